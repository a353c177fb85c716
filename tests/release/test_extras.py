"""A missing extra gives the command that installs it."""

import importlib
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

import federated
import tfgda
from federated.privacy import accounting
from programs import assert_one_line, call

pytestmark = pytest.mark.once


def command(extra):
    """It names the clone, since the project is on no index."""
    return f"pip install -e {shlex.quote(f'{Path(__file__).resolve().parents[2]}[{extra}]')}"


def test_hub(monkeypatch):
    monkeypatch.setitem(sys.modules, "keras_hub", None)
    with pytest.raises(tfgda.InputError, match=re.escape(command("hub"))):
        tfgda.load_pretrained("hf://timm/resnet18.a1_in1k")


def test_privacy(monkeypatch):
    monkeypatch.setitem(sys.modules, "dp_accounting", None)
    monkeypatch.setattr(accounting, "library", accounting.library.__wrapped__)
    with pytest.raises(tfgda.InputError, match=re.escape(command("privacy"))):
        federated.Privacy(epsilon=8)


def test_deploy(monkeypatch):
    monkeypatch.setitem(sys.modules, "flwr", None)
    monkeypatch.delitem(sys.modules, "federated.deployment.flower", raising=False)
    with pytest.raises(tfgda.InputError, match=re.escape(command("deploy"))):
        importlib.import_module("federated.deployment.flower")


def test_explain(monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "shap", None)
    monkeypatch.delitem(sys.modules, "federated.reproducing.studies.additive", raising=False)
    assert_one_line(call("reproduce", tmp_path, "additive"), command("explain"))


def test_jax(tmp_path):
    (tmp_path / "jax.py").write_text("raise ModuleNotFoundError(name='jax')")
    environment = os.environ | {"KERAS_BACKEND": "jax", "PYTHONPATH": str(tmp_path)}
    program = Path(sys.executable).with_name("tfgda-federate")
    result = subprocess.run(program, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert_one_line(result, command("jax"))
