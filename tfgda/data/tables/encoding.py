"""Turns a table's columns into a model's inputs, by what the training rows held."""

import dataclasses
import os
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from tfgda.data.checks import check_size
from tfgda.data.tables import reading
from tfgda.data.tables.columns import MOST_CATEGORIES, Column
from tfgda.errors import some


@dataclasses.dataclass(frozen=True)
class _Fitted(Column):
    mean: float = 0.0
    scale: float = 1.0
    #: Each gets an input that is 1 where a cell has it. "" stands for a missing cell.
    categories: Sequence[str] = ()

    @classmethod
    def on(cls, column: Column, values: pd.Series) -> Self:
        if column.kind == "category":
            counts = values.value_counts().sort_index().sort_values(ascending=False, kind="stable")
            common = counts[counts > 0].index[:MOST_CATEGORIES]
            return cls(**vars(column), categories=sorted(common))
        mean, scale = np.nan_to_num([values.mean(), values.std(ddof=0)]).tolist()
        scale = scale if scale > 1e-12 * abs(mean) else 1.0
        return cls(**vars(column), mean=mean, scale=scale, categories=[""] * values.hasnans)

    @property
    def input_names(self) -> list[str]:
        flags = [f"{self.name}={c}" if c else f"{self.name} is missing" for c in self.categories]
        return flags if self.kind == "category" else [self.name, *flags]

    def write(self, values: Any, inputs: np.ndarray) -> None:
        if self.kind == "category":
            codes = pd.Index(self.categories).get_indexer(np.asarray(values))
            inputs[np.flatnonzero(codes >= 0), codes[codes >= 0]] = 1
        else:
            values = np.asarray(values)
            inputs[:, 0] = np.nan_to_num((values - self.mean) / self.scale)
            inputs[:, 1:] = np.isnan(values)[:, None]


class TableEncoding:
    """Numbers and dates are standardized, and the 100 commonest categories are one-hot.

    A missing number becomes the mean, and sets an input of its own if training had any such.
    An unknown category sets none.

    Attributes:
        column_names: those that were given for the training files, and so for any without a header.
        roles: the training table's "label", "client" and "group" columns, if it had them.
    """

    def __init__(self, columns: Sequence[_Fitted], column_names: Sequence[str] = ()) -> None:
        self._columns, self.column_names = columns, column_names
        self.roles: Mapping[str, str] = {}

    @classmethod
    def fit(cls, columns: Sequence[Column], parsed: pd.DataFrame) -> Self:
        return cls([_Fitted.on(column, parsed[column.name]) for column in columns])

    @property
    def input_names(self) -> list[str]:
        return [name for column in self._columns for name in column.input_names]

    @property
    def names(self) -> list[str]:
        """Of the columns that the model uses."""
        return [column.name for column in self._columns]

    def parse(self, table: pd.DataFrame, source: object) -> pd.DataFrame:
        """The cells that the model uses, of what `reading.read` gave for the `source`."""
        parsed, unknown = pd.DataFrame(index=table.index), []
        for column in self._columns:
            name = reading.require_column(table.columns, column.name, source)
            parsed[column.name] = values = column.parse(table[name])
            if column.kind == "category" and len(column.categories) < MOST_CATEGORIES:
                unknown += [f"{name}={c}" for c in sorted(set(values) - {"", *column.categories})]
        if unknown:
            warnings.warn(f"Not seen in training, and so ignored: {some(unknown)}.", stacklevel=2)
        return parsed

    def apply(self, parsed: pd.DataFrame) -> np.ndarray:
        ends = np.cumsum([len(column.input_names) for column in self._columns])
        check_size(4 * len(parsed) * ends[-1], f"The table, with {ends[-1]:,} inputs a row,")
        x = np.zeros((len(parsed), ends[-1]), "float32")
        for column, inputs in zip(self._columns, np.split(x, ends[:-1], axis=1), strict=True):
            column.write(parsed[column.name], inputs)
        return x

    def __call__(self, source: Any) -> np.ndarray:
        """The model's inputs for the rows of a file or a DataFrame. Other columns are ignored."""
        is_file = isinstance(source, str | os.PathLike)
        table = reading.read(
            Path(source) if is_file else source, self.names, (), None, self.column_names
        )
        return self.apply(self.parse(table, source if is_file else "It"))

    def get_config(self) -> list[dict[str, Any]]:
        return [vars(column) for column in self._columns]

    @classmethod
    def from_config(cls, config: Sequence[Mapping[str, Any]]) -> Self:
        return cls([_Fitted(**column) for column in config])
