"""Keras numbers an unnamed metric anew each time that one is made: auc, auc_1, auc_2 and so on."""

import collections
import re
from collections.abc import Mapping
from typing import Any

import keras

_NUMBERED = re.compile(r"((?:val_|test_)?(\w+?))(?:_[1-9]\d*)?")


def stable(logs: Mapping[str, Any]) -> dict[str, Any]:
    """Without those numbers, so that runs agree. Several metrics of one class keep theirs."""
    classes = [keras.metrics.Metric]
    for kind in classes:  # which grows by their subclasses, the user's too
        classes += kind.__subclasses__()
    known = {kind.__name__.lower() for kind in classes}
    matches = ((name, _NUMBERED.fullmatch(name)) for name in logs)
    plain = {name: m[1] for name, m in matches if m and m[2].replace("_", "") in known}
    counts = collections.Counter(plain.values())
    return {plain[n] if counts[plain.get(n, "")] == 1 else n: value for n, value in logs.items()}
