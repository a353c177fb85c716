"""The manual builds, and its examples run."""

import importlib
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import federated
import surface
from helpers import classifier, population

pytestmark = [pytest.mark.once, pytest.mark.usefixtures("quick_lowering")]
ROOT = Path(__file__).parent.parent


def examples(page):
    """A tutorial's blocks are one program. A block with a title is a notebook's, and runs there."""
    blocks = re.findall(r"```python\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)
    if page.parent.name == "tutorials":
        return ["\n".join(blocks).replace("seeds=3", "seeds=1")]
    return blocks


EXAMPLES = [
    pytest.param(code, id=str(page.relative_to(ROOT)))
    for page in [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
    for code in examples(page)
]


def test_examples_are_found():
    assert len(EXAMPLES) >= 20


@pytest.mark.slow
@pytest.mark.parametrize("code", EXAMPLES)
def test_example_trains(code, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    labels = np.arange(4)
    images = np.random.default_rng(0).integers(256, size=(4, 32, 32, 3))
    names = {"__name__": "example", "images": images, "labels": labels}
    names |= {"federated": federated, "model": classifier(), "clients": population(5, 8, 6, 7)}
    exec(code, names)
    if "algorithm" in names:
        simulation = federated.Simulation(classifier(), names["algorithm"], population(5, 8))
        names["history"] = simulation.fit(5)
    if "results" in names:
        losses = names["results"].curves["test_loss" if "federate" in code else "val_loss"].dropna()
        assert losses.iloc[-1] < losses.iloc[0]
    elif "history" in names:
        logs = names["history"].history
        losses = logs.get("loss") or logs["val_loss"]
        assert losses[-1] < losses[0]
    else:
        assert int(names["state"].round) == 1


@pytest.mark.slow
def test_the_site_builds_strictly_fetches_nothing_and_has_every_public_name(tmp_path):
    command = [sys.executable, "-m", "mkdocs", "build", f"--site-dir={tmp_path}"]
    built = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert built.returncode == 0, built.stderr
    text = "".join(page.read_text(encoding="utf-8") for page in tmp_path.rglob("*.html"))
    assert not re.findall(r"<(?:script|link|img)[^>]*(?:src|href)=.https?:", text)
    names = {f"{one.owner}.{one.name}" for one in surface.EXPORTS}
    assert not names - set(re.findall(r'id="([\w.]+)"', text))


def test_the_figures_on_algorithms_are_those_of_the_kept_results(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks" / "algorithms")
    pages = importlib.import_module("pages")
    blocks, _ = pages.contents()
    for page in pages.PAGES:
        assert pages.filled(page, blocks) == (pages.DOCS / page).read_text(encoding="utf-8")


@pytest.mark.parametrize("name", ["README.md", "CHANGELOG.md", "CONTRIBUTING.md"])
def test_links_from_outside_the_site_lead_somewhere(name):
    links = re.findall(
        r"\]\((?!http)([^)#]+)#?([^)]*)\)", (ROOT / name).read_text(encoding="utf-8")
    )
    assert links
    for path, anchor in links:
        assert (ROOT / path).exists(), path
        headings = re.findall(r"(?m)^#+ (.*)", (ROOT / path).read_text("utf-8")) if anchor else [""]
        assert anchor in [re.sub(r"[^\w -]", "", one.lower()).replace(" ", "-") for one in headings]
