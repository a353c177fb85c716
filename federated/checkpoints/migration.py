"""Brings the content of a checkpoint of format 1, which release 0.1.0 wrote, to format 2."""

import re
from typing import Any

#: The defaults of 0.1.0 that have changed since. A part's description shows its settings.
_DEFAULTS: dict[str, dict[str, Any]] = {
    "the algorithm": {"mu": 0.02, "beta": 0.96},
    "privacy": {"clip": 1.0, "weight_noise": None},
}


def from_version_1(content: dict[str, Any]) -> dict[str, Any]:
    run, server = {"sampler": "None", **content["run"]}, dict(content["server"])
    for setting in (
        "antialias",
        "crop_to_aspect_ratio",
    ):  # a backbone now resizes as files are read
        run.pop(f"the model's {setting}", None)
    if run["privacy"] != "None":
        run["privacy"] = f"{run['privacy'].removesuffix(')')}, weight_noise=None)"
        # It kept no journal, and its clip did not depend on the planned rounds.
        server["roster"] |= {"planned": None, "journal": {"name": "0"}}
    defaults = {
        part.removeprefix("the "): {
            n: v for n, v in old.items() if re.search(rf"\b{n}={v}[,)]", run[part])
        }
        for part, old in _DEFAULTS.items()
    }
    diverged = len(server["counts"]["failures"]) > 0 and content["stopped_with"] is not None
    return content | {"run": run, "server": server, "defaults": defaults, "diverged": diverged}
