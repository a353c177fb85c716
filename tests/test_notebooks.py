"""Each notebook runs in a kernel of its own. They hold their own assertions."""

import os
import sys
from pathlib import Path

import nbclient
import nbformat
import pytest

import tff_environment

NOTEBOOKS = sorted((Path(__file__).parent.parent / "notebooks").glob("*.ipynb"))
SHRUNK = {
    "fashion_mnist": "digits",
    r"\"fedavg\", \"feddyn\", ": "",
    "0.03, 0.1, 0.3": "0.1",
    "local_epochs=1": "rounds=2, seeds=1",
}
TINY_MODEL = {
    "Backbone.from_preset(PRESET, dropout=0.0)": "GPT2Backbone(50257, 1, 2, 8, 8, dropout=0.0)",
    "fit(5,": "fit(1,",
}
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
    text = path.read_text(encoding="utf-8")
    for whole, small in {"6": SHRUNK, "7": TINY_MODEL}.get(path.name[0], {}).items():
        assert whole in text
        text = text.replace(whole, small)
    notebook = nbclient.execute(nbformat.reads(text, 4), cwd=tmp_path)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    shown = [output.get("data", {}) for output in outputs]
    assert any("image/png" in one or "<img" in one.get("text/html", "") for one in shown)
