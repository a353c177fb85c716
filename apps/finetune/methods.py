"""The ways to fine-tune that `--method` names."""

import dataclasses
from typing import Any

from .. import parts


@dataclasses.dataclass(frozen=True)
class Method:
    """The settings that a `--method` may give. Where one is None, its flag decides."""

    head: str | float = "kaiming"  # a name, or the deviation of normal weights
    normalize: bool = False
    scale: float = 1.0  # of the normalized features
    learning_rate: float | None = None
    head_learning_rate: float | None = None
    layer_decay: float = 1.0
    batch_norm: str | None = None
    warmup: int | float | str | None = None  # steps, a share of the run, or "validation"
    freeze: bool = False
    l2_sp: float = 0.0

    def __post_init__(self) -> None:
        if self.scale != 1 and not self.normalize:
            raise ValueError("scale has no effect without normalize=true.")
        backbone_settings = self.learning_rate, self.warmup, self.l2_sp, self.layer_decay != 1
        if self.freeze and any((*backbone_settings, self.batch_norm)):
            raise ValueError("a frozen backbone takes no settings. Give only those of the head.")
        warmup = self.warmup
        steps, share = type(warmup) is int and warmup > 0, type(warmup) is float and 0 < warmup < 1
        if not (steps or share or warmup in (None, "validation")):
            raise ValueError("warmup must be a number of steps, a share below 1, or validation.")


METHODS: dict[str, dict[str, Any]] = {
    "entame": {"head": "zeros", "normalize": True},
    "fast": {"head": "zeros"},
    "baseline": {},
    "warmup": {"warmup": "validation"},
    "frozen": {"freeze": True},
    "lp_ft": {"warmup": 0.5},
    "l2_sp": {"l2_sp": 0.01},
}
TWO_RATES = ("fast", "frozen", "lp_ft")
_SHORTHANDS = parts.Shorthands("method", Method, METHODS)
parse, settings = _SHORTHANDS.parse, _SHORTHANDS.settings


def rate_flags(part: parts.Part) -> tuple[str | None, str | None]:
    """The flags that give the head's and the backbone's rate. None where the method does."""
    method = settings(part)
    backbone = None if method.freeze or method.learning_rate is not None else "learning_rate"
    if method.head_learning_rate is not None:
        return None, backbone
    return "head_learning_rate" if part.name in TWO_RATES or method.freeze else backbone, backbone
