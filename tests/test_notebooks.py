"""Each notebook runs in a kernel of its own. They hold their own assertions."""

import os
import sys
from pathlib import Path

import nbclient
import nbformat
import pytest

import tff_environment

NOTEBOOKS = sorted((Path(__file__).parent.parent / "notebooks").glob("*.ipynb"))
pytestmark = pytest.mark.once


def test_notebooks_are_found():
    assert len(NOTEBOOKS) >= 5


@pytest.mark.slow
@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_notebook_runs_and_draws(path, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    monkeypatch.setenv("KERAS_BACKEND", "tensorflow")
    monkeypatch.delenv("XLA_FLAGS", raising=False)
    if "tff" in path.name:
        monkeypatch.setenv("TFF_PYTHON", str(tff_environment.python()))
    notebook = nbclient.execute(nbformat.read(path, 4), cwd=tmp_path)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    assert any("image/png" in output.get("data", ()) for output in outputs)
