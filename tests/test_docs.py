import re
from pathlib import Path

import numpy as np
import pytest

import federated
from helpers import classifier, population

pytestmark = [pytest.mark.once, pytest.mark.usefixtures("quick_lowering")]
ROOT = Path(__file__).parent.parent
EXAMPLES = [
    pytest.param(code, id=page.name)
    for page in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
    for code in re.findall(r"```python\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)
]


def test_examples_are_found():
    assert len(EXAMPLES) >= 4


@pytest.mark.slow
@pytest.mark.parametrize("code", EXAMPLES)
def test_example_trains(code):
    labels = np.arange(4)
    images = np.random.default_rng(0).integers(256, size=(4, 32, 32, 3))
    names = {"__name__": "example", "images": images, "labels": labels}
    names |= {"federated": federated, "model": classifier(), "clients": population(5, 8, 6, 7)}
    exec(code, names)
    if "algorithm" in names:
        simulation = federated.Simulation(classifier(), names["algorithm"], population(5, 8))
        names["history"] = simulation.fit(5)
    if "history" in names:
        logs = names["history"].history
        losses = logs.get("loss") or logs["val_loss"]
        assert losses[-1] < losses[0]
    else:
        assert int(names["state"].round) == 1
