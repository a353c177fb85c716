"""Arrays that Python gives where a command gives a path."""

from typing import Any

import numpy as np

from tfgda.data import readers
from tfgda.data.dataset import Dataset, assemble
from tfgda.errors import InputError
from tfgda_settings.in_memory import InMemory


def dataset_of(data: Any, name: str, task: str | None = None) -> Dataset:
    """From `(x, y)` or a `Dataset`, checked as a file's arrays are."""
    splits = data._asdict() if isinstance(data, Dataset) else {"train": data}
    parts, arrays = {}, {}
    for split, pair in ((split, pair) for split, pair in splits.items() if pair is not None):
        if not isinstance(pair, tuple | list) or len(pair) != 2:
            raise InputError(f"Give {name} as (x, y), not as a {type(pair).__name__}.")
        for role, given in zip("xy", pair, strict=True):
            parts[split, role] = key = f"{role}_{split}"
            array = np.asarray(given)
            arrays[key] = array.astype(str) if array.dtype.hasobject and role == "y" else array
    return assemble(parts, arrays, name, task)


def load(source: str, task: str | None = None) -> Dataset:
    if isinstance(source, InMemory):
        return dataset_of(source.value, "the data", task)
    return readers.load_for(source, task)
