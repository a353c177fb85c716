"""The ways to fine-tune a `--backbone` across clients that `--method` names."""

import dataclasses
from typing import Any

from .. import parts

DEFAULT = CLASS_MEANS = "class_means"


@dataclasses.dataclass(frozen=True)
class Method:
    """The settings that a `--method` may give."""

    head: str = "kaiming"  # as in `tfgda.adapt`, or "class_means"
    normalize: bool | str = False  # by the federation's statistics, or by each "batch"
    freeze: bool = False
    head_learning_rate_factor: float = 1.0  # on the clients' learning rate
    batch_norm: str = "frozen"

    def __post_init__(self) -> None:
        if self.normalize not in (True, False, "batch") or not isinstance(self.freeze, bool):
            raise ValueError("freeze must be true or false, and normalize one of those or batch.")
        if (
            not isinstance(self.head_learning_rate_factor, int | float)
            or self.head_learning_rate_factor <= 0
        ):
            raise ValueError("head_learning_rate_factor must be a number above 0.")
        if self.head == CLASS_MEANS and self.normalize is not True:
            raise ValueError("a head of class means needs normalize=true.")
        if self.freeze and self.batch_norm != "frozen":
            raise ValueError("a frozen backbone takes no batch_norm. Drop one of them.")


METHODS: dict[str, dict[str, Any]] = {
    CLASS_MEANS: {"head": CLASS_MEANS, "normalize": True, "freeze": True},
    "entame": {"head": "zeros", "normalize": True},
    "fast": {"head": "zeros", "head_learning_rate_factor": 10.0},
    "baseline": {},
    "frozen": {"freeze": True},
}
_SHORTHANDS = parts.Shorthands("method", Method, METHODS)
parse, settings = _SHORTHANDS.parse, _SHORTHANDS.settings
