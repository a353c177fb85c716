"""`.keras` files that know their classes and their inputs, and that Keras still loads."""

import json
import os
import warnings
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import keras
import numpy as np

from tfgda import files
from tfgda.errors import InputError, first_line

_MEMBER = "tfgda.json"
_FORMAT_VERSION = 2
_SAMPLE_ROWS = 1024
_LEAST_SIDE = 8  # below it, two axes are more likely a series and its channels


class Examples(NamedTuple):
    """What a model's training inputs were like."""

    shape: tuple[int, ...]
    scale: str | None  # of their values: "0 to 1", "0 to 255" or "other", if it is known

    @classmethod
    def of(cls, x: np.ndarray) -> "Examples":
        low, high = x.min(), x.max()
        scale = "other" if low < 0 or high > 255 else "0 to 1" if high <= 1 else "0 to 255"
        return cls(x.shape[1:], scale)

    def matched(self, x: np.ndarray, name: str, *, convert: bool = True) -> np.ndarray:
        """Pixels on another scale give confident nonsense. Tables vary too much to tell."""
        if not self.scale or len(self.shape) < 2 or (scale := self.of(x).scale) == self.scale:
            return x
        is_image = self.shape[2:] in ((), (1,), (3,)) and min(self.shape[:2]) >= _LEAST_SIDE
        # Whole numbers up to 1 are a dark image, and fractions above 1 may be a bright one.
        usual = "f" if scale == "0 to 1" else "iuf" if x.max() > 2 else ""
        converts = (
            convert and is_image and "other" not in (scale, self.scale) and x.dtype.kind in usual
        )
        warnings.warn(
            f"The values of {name} are on another scale ({scale}) than those that the model "
            f"learns from ({self.scale})"
            + (", and were converted." if converts else ". If they are images, scale both alike."),
            stacklevel=2,
        )
        return x * np.float32(255 if scale == "0 to 1" else 1 / 255) if converts else x


def save_model(
    model: keras.Model,
    path: str | os.PathLike[str],
    class_names: Sequence[str] | None,
    x: np.ndarray | None = None,
    encoding: Any = None,
    *,
    pixel_range: Sequence[int] | None = None,
    class_weights: Sequence[float] | None = None,
    roles: Mapping[str, Any] | None = None,
    interval_ends: Sequence[float] = (),
) -> None:
    """`x` holds training inputs, so that image files can later be put in their form.

    A table's `encoding` does the same for its rows. A regression has empty `class_names`.
    `pixel_range` is that of 16-bit files, and `class_weights` what each class counted in training.
    `roles` name the columns of a table that listed the examples: text or image, label and group.
    A survival model has `interval_ends`, one for each output.
    """
    content: dict[str, Any] = {"format_version": _FORMAT_VERSION}
    content["class_names"] = None if class_names is None else list(class_names)
    content |= {"pixel_range": pixel_range, "class_weights": class_weights}
    if roles:
        content["roles"] = dict(roles)
    if interval_ends:
        content["interval_ends"] = list(interval_ends)
    if x is not None:
        content["examples"] = Examples.of(x)._asdict()
    if encoding is not None:
        content["columns"] = encoding.get_config()
        content["column_names"] = list(encoding.column_names)
        content["roles"] = dict(encoding.roles)
    with files.replacing(Path(path)) as partial:
        model.save(partial)
        with zipfile.ZipFile(partial, "a") as archive:
            archive.writestr(_MEMBER, json.dumps(content))


def save_fitted(
    model: keras.Model, folder: Path, x: Any, class_names: Any = None, **notes: Any
) -> None:
    """For a user's own model, which need not be one that Keras can save. `x` may be anything."""
    try:
        sample = x[:_SAMPLE_ROWS] if hasattr(x, "shape") and len(x) else None
        save_model(
            model,
            folder / "model.keras",
            class_names,
            sample if sample is None else np.asarray(sample),
            **notes,
        )
    except (NotImplementedError, TypeError, ValueError) as error:
        model.save_weights(folder / "model.weights.h5")
        warnings.warn(
            f"Keras cannot save the model ({first_line(error)}), so {folder} has only its weights. "
            "Give its custom layers a get_config.",
            stacklevel=2,
        )


def _notes(path: str | os.PathLike[str]) -> dict[str, Any]:
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"Expected the path of a run's model.keras, got {type(path).__name__}.")
    with zipfile.ZipFile(path) as archive:
        if _MEMBER not in archive.namelist():
            return {}
        content = json.loads(archive.read(_MEMBER))
    if content["format_version"] > _FORMAT_VERSION:
        raise InputError(f"{path} was written by a newer tfgda. Upgrade to read it.")
    if content["format_version"] == 1:  # which kept the top 8 of 16 bits
        content |= {"pixel_range": [0, 2**16 - 1], "class_weights": None, "column_names": []}
    return content


def class_names(path: str | os.PathLike[str]) -> list[str] | None:
    """The class of each output of a run's `model.keras`, or None for a model from elsewhere."""
    return _notes(path).get("class_names")


def table_encoding(path: str | os.PathLike[str]) -> Any:
    """What turns a file or a DataFrame into the inputs of a run's `model.keras`, when called.

    None if the model was not trained on a table.
    """
    if "columns" not in (notes := _notes(path)):
        return None
    from tfgda.data.tables.encoding import TableEncoding  # pandas is slow to import

    encoding = TableEncoding.from_config(notes["columns"])
    encoding.column_names = notes["column_names"]
    encoding.roles = notes.get("roles", {})
    return encoding


def roles(path: str | os.PathLike[str]) -> dict[str, Any]:
    return _notes(path).get("roles", {})


def interval_ends(path: str | os.PathLike[str]) -> list[float]:
    return _notes(path).get("interval_ends", [])


def pixel_range(path: str | os.PathLike[str]) -> list[int] | None:
    return _notes(path).get("pixel_range")


def class_weights(path: str | os.PathLike[str]) -> list[float] | None:
    return _notes(path).get("class_weights")


def examples(path: str | os.PathLike[str]) -> Examples | None:
    found = _notes(path).get("examples")
    return found and Examples(tuple(found["shape"]), found["scale"])
