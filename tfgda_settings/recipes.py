"""The ways to fine-tune that `--method` names, alone or across clients."""

import dataclasses
from collections.abc import Collection, Mapping
from typing import Any

from tfgda_settings import parts
from tfgda_settings.defaults import Defaults
from tfgda_settings.errors import InputError

CLASS_MEANS, AUTO = "class_means", "auto"
TEXT_BACKBONE = "hf://sentence-transformers/all-MiniLM-L6-v2"


@dataclasses.dataclass(frozen=True)
class Recipe:
    """A way to fine-tune, as the `method` of `tfgda.finetune` or of `federated.federate`.

    A method's name stands for one of these, and takes the same settings as text:
    `"entame(head=small)"`. A federation refuses the five that are marked as not federated.

    Args:
        head: as in `adapt`, or the deviation of normal weights. In a federation, "class_means"
            starts it as the nearest-mean classifier.
        normalize: whether to standardize the features. A federation uses statistics of all its
            clients, or each batch's for "batch".
        scale: a factor on the normalized features.
        freeze: whether the head trains alone.
        batch_norm: "train" or "frozen". By default the job's.
        head_learning_rate_factor: on the head's rate.
        learning_rate: of the backbone. By default the job's. Not federated.
        head_learning_rate: of the head. By default the job's. Not federated.
        layer_decay: the factor on the rate from one layer to the one below. Not federated.
        warmup: how long the head trains alone: steps, a share of the run, or "validation" for as
            long as that gains. Not federated.
        l2_sp: the pull toward the pretrained kernels. Not federated.
    """

    head: str | float = "kaiming"
    normalize: bool | str = False
    scale: float = 1.0
    freeze: bool = False
    batch_norm: str | None = None
    head_learning_rate_factor: float = 1.0
    learning_rate: float | None = None
    head_learning_rate: float | None = None
    layer_decay: float = 1.0
    warmup: int | float | str | None = None
    l2_sp: float = 0.0

    def __post_init__(self) -> None:
        if self.normalize not in (True, False, "batch") or not isinstance(self.freeze, bool):
            raise InputError("freeze must be true or false, and normalize one of those or batch.")
        factor = self.head_learning_rate_factor
        if not isinstance(factor, int | float) or factor <= 0:
            raise InputError("head_learning_rate_factor must be a number above 0.")
        if self.head == CLASS_MEANS and self.normalize is not True:
            raise InputError("a head of class means needs normalize=true.")
        if self.scale != 1 and not self.normalize:
            raise InputError("scale has no effect without normalize=true.")
        backbone_settings = self.learning_rate, self.warmup, self.l2_sp, self.layer_decay != 1
        if self.freeze and (any(backbone_settings) or self.batch_norm not in (None, "frozen")):
            raise InputError("a frozen backbone takes no settings. Give only those of the head.")
        warmup = self.warmup
        steps, share = type(warmup) is int and warmup > 0, type(warmup) is float and 0 < warmup < 1
        if not (steps or share or warmup in (None, "validation")):
            raise InputError("warmup must be a number of steps, a share below 1, or validation.")


@dataclasses.dataclass(frozen=True)
class Auto(Recipe):
    """The default: a linear probe, and then training for as long as validation gains.

    Args:
        frozen_share: of the backbone's layers, from the input on. By default by the backbone.
        average: whether a running average of the weights is what is scored and kept.
    """

    head: str | float = "zeros"
    normalize: bool | str = True
    frozen_share: float | None = None
    average: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if (self.head, self.normalize, self.scale, self.warmup) != ("zeros", True, 1, None):
            raise InputError(
                "its head starts as the probe, so head, normalize, scale and warmup are fixed."
            )
        share = self.frozen_share or 0
        if not (isinstance(share, int | float) and 0 <= share < 1):
            raise InputError("frozen_share must be a number from 0 to below 1.")


@dataclasses.dataclass(frozen=True)
class Named:
    """A job's names for recipes, which the user's own settings override."""

    recipes: Mapping[str, Mapping[str, Any]]
    refused: Collection[str] = ()  # the settings that the job cannot follow

    @property
    def known(self) -> dict[str, str]:
        return {n: f"{__name__}:{'Auto' if n == AUTO else 'Recipe'}" for n in self.recipes}

    def parse(self, text: str, default: Defaults) -> parts.Part:
        part = parts.parse("method", text, self.known, default, own=False)
        for name in part.settings.keys() & set(self.refused):
            raise InputError(
                f"{part.text}: {name} is no setting of a federation's method. Drop it."
            )
        self.recipe(part)
        return part

    def recipe(self, part: parts.Part) -> Recipe:
        return part.build(Recipe, self.recipes[part.name])


_BOTH: dict[str, dict[str, Any]] = {
    "entame": {"head": "zeros", "normalize": True},
    "fast": {"head": "zeros"},
    "baseline": {},
    "frozen": {"freeze": True},
}
ALONE = Named(
    {
        **_BOTH,
        "warmup": {"warmup": "validation"},
        "lp_ft": {"warmup": 0.5},
        "l2_sp": {"l2_sp": 0.01},
        AUTO: {},
    }
)
FEDERATED = Named(
    {
        CLASS_MEANS: {"head": CLASS_MEANS, "normalize": True, "freeze": True},
        **_BOTH,
        "fast": {"head": "zeros", "head_learning_rate_factor": 10.0},  # clients have one rate
    },
    refused=("learning_rate", "head_learning_rate", "layer_decay", "warmup", "l2_sp"),
)
TWO_RATES = ("fast", "frozen", "lp_ft", AUTO)


def rate_settings(part: parts.Part) -> tuple[str | None, str | None]:
    """Those of a fine-tuning that give the head's and the backbone's rate. None where it does."""
    recipe = ALONE.recipe(part)
    backbone = None if recipe.freeze or recipe.learning_rate is not None else "learning_rate"
    if recipe.head_learning_rate is not None:
        return None, backbone
    return "head_learning_rate" if part.name in TWO_RATES or recipe.freeze else backbone, backbone
