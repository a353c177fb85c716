"""The settings of the studies of shifting classes, and the checks that need no data."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

from tfgda_settings.declaring import Settings, setting
from tfgda_settings.errors import InputError
from tfgda_settings.values import Values

_HEADS = ("xavier", "kaiming", "kaiming_fan_out", "small", "same_rows", "zeros")
_ALPHAS = {"episodes": (0.03,), "similarity": (0.03, 0.3, 1.0, 10.0)}
_ONLY_FOR = {
    "episodes": "episodes",
    "pretraining_epochs": "similarity",
    "pretraining_learning_rate": "similarity",
}
_DATA = "an NPZ file or a folder of IDX files"


@dataclasses.dataclass(frozen=True, kw_only=True)
class Continual(Settings):
    name = "continual"

    study: str = setting(
        "episodes",
        "A chain of domains with one head, or one transfer between more or less alike halves.",
        *_ALPHAS,
    )
    data: str = setting("digits", f"digits, {_DATA}.", objects=True)
    test_data: str | None = setting(
        None, "The test set. Unset: the data's own, or else a fifth of each class.", objects=True
    )
    model: str = setting("mlp", "The network.", "mlp", "cnn")
    head: tuple[str, ...] = setting(_HEADS[:-1], "The heads to compare.", *_HEADS)
    normalize: str = setting("both", "Feature normalization before each head.", "on", "off", "both")
    learning_rate: tuple[float, ...] = setting(
        (1e-3, 1e-2, 1e-1), "The rates of SGD that each method may choose from.", sign="above"
    )
    scale: tuple[float, ...] = setting(
        (1.0,), "The factors on the features that each method may choose from.", sign="above"
    )
    alpha: tuple[float, ...] = setting(
        None, "The smaller, the less alike the domains. Unset: by the study.", sign="above"
    )
    episodes: int | None = setting(
        10, "For episodes: how many domains the data is dealt into.", sign="above"
    )
    epochs: int = setting(1, "The passes over a domain.", sign="above")
    batch_size: int = setting(16, "The examples in a step.", sign="above")
    pretraining_epochs: int | None = setting(
        10, "For similarity: the passes over the source half.", sign="above"
    )
    pretraining_learning_rate: float | None = setting(
        1e-2, "For similarity: their rate.", sign="above"
    )
    seed: int = setting(0, "Of the weights, the domains and the batches.", sign="at least")
    seeds: int = setting(
        1, "How many times to repeat the run, with seeds from --seed on.", sign="above"
    )
    output_dir: Path = setting(None, "A new or empty folder. Unset: runs/DATE-TIME.")

    @classmethod
    def read(cls, given: Mapping[str, Any]) -> Self:
        values = Values.of(cls, cls.converted(given))
        values.check(cls)
        values["alpha"] = values["alpha"] or _ALPHAS[values["study"]]
        for name in ("head", "learning_rate", "scale", "alpha"):
            values.check_distinct(name)
        for name, study in _ONLY_FOR.items():
            if values["study"] != study:
                values.drop(name, f"in this study. Drop it, or use --study={study}.")
        if values["study"] == "episodes" and len(values["alpha"]) > 1:
            raise InputError("The episodes take one --alpha. Keep one, or use --study=similarity.")
        if values["batch_size"] < 2 and values["normalize"] != "off":
            raise InputError("Normalized features are all 0 in a batch of one. Raise --batch_size.")
        values.resolve("data", f"digits, {_DATA}", ["digits"])
        values.resolve("test_data", _DATA)
        return cls(**values)
