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
from tfgda.data.tables import cells, reading
from tfgda.data.tables.columns import MOST_CATEGORIES, Column
from tfgda.errors import some

#: The kind of column that says whose own weights a row gets.
CLIENT = "client"


@dataclasses.dataclass(frozen=True)
class Fitted(Column):
    mean: float = 0.0
    scale: float = 1.0
    #: Each gets an input that is 1 where a cell has it. "" stands for a missing cell.
    categories: Sequence[str] = ()
    #: Whole numbers of scales from the mean, between which the training values lay.
    extent: Sequence[float] = (-6, 6)

    def parse(self, column: pd.Series) -> np.ndarray:
        return cells.as_written(column) if self.kind == CLIENT else super().parse(column)

    @property
    def input_names(self) -> list[str]:
        if self.kind == CLIENT:
            return [self.name]
        flags = [f"{self.name}={c}" if c else f"{self.name} is missing" for c in self.categories]
        return flags if self.kind == "category" else [self.name, *flags]

    def write(self, values: Any, inputs: np.ndarray) -> None:
        if self.kind == CLIENT:
            inputs[:, 0] = 1 + self._codes(values)
        elif self.kind == "category":
            codes = self._codes(values)
            inputs[np.flatnonzero(codes >= 0), codes[codes >= 0]] = 1
        else:
            values = np.asarray(values)
            inputs[:, 0] = np.nan_to_num((values - self.mean) / self.scale)
            inputs[:, 1:] = np.isnan(values)[:, None]

    def _codes(self, values: Any) -> np.ndarray:
        return pd.Index(self.categories).get_indexer(np.asarray(values))

    def cautions(self, values: np.ndarray) -> dict[Any, str]:
        """By the position of each cell that is unlike those of training."""
        if self.kind == CLIENT:
            new = np.flatnonzero(self._codes(values) < 0)
            shared = "so the shared model is used"
            return {
                at: f"{self.name} is {'new' if values[at] else 'not given'}, {shared}" for at in new
            }
        if self.kind == "category":
            seen = (
                "was not seen" if len(self.categories) < MOST_CATEGORIES else "was rare or unseen"
            )
            new = np.flatnonzero((self._codes(values) < 0) & (values != ""))
            return {at: f"{self.name}={values[at]} {seen} in training" for at in new}
        (low, high), steps = self.extent, (values - self.mean) / self.scale
        # Beyond it by half its width. The slack is for the rounding of a constant's mean.
        far = np.flatnonzero(np.abs(steps - (low + high) / 2) > high - low + 1e-6)
        return {
            at: f"{self.name}{f'={values[at]:g}' * (self.kind == 'number')} is far "
            f"{'above' if steps[at] > 0 else 'below'} the training range"
            for at in far
        }


class TableEncoding:
    """Numbers and dates are standardized, and the 100 commonest categories are one-hot.

    A missing number becomes the mean, and sets an input of its own if training had any such.
    An unknown category sets none. For a model with clients' own weights, a last input is the
    client's number from 1, or 0 for a new one.

    Attributes:
        column_names: those that were given for the training files, and so for any without a header.
        roles: the training table's "label", "time", "client" and "group" columns, if it had them,
            and any rule for the "positive" labels.
    """

    def __init__(self, columns: Sequence[Fitted], column_names: Sequence[str] = ()) -> None:
        self._columns, self.column_names = columns, column_names
        self.roles: Mapping[str, str] = {}

    def with_clients(self, ids: Sequence[str]) -> Self:
        name = self.roles.get("client", CLIENT)
        while name in self.names:  # the clients are files, and a feature has that name
            name += " file"
        twin = type(self)([*self._columns, Fitted(name, CLIENT, categories=ids)], self.column_names)
        twin.roles = self.roles
        return twin

    @property
    def input_names(self) -> list[str]:
        return [name for column in self._columns for name in column.input_names]

    @property
    def names(self) -> list[str]:
        """Of the columns that the model needs."""
        return [column.name for column in self._columns if column.kind != CLIENT]

    def parse(self, table: pd.DataFrame, source: object) -> pd.DataFrame:
        """The cells that the model uses, of what `reading.read` gave for the `source`."""
        parsed, unknown = pd.DataFrame(index=table.index), []
        for column in self._columns:
            if column.kind == CLIENT and not reading.find_column(table.columns, column.name):
                name, values = column.name, np.full(len(table), self._client_of(source, column))
            else:
                name = reading.require_column(table.columns, column.name, source)
                values = column.parse(table[name])
            parsed[column.name] = values
            if column.kind == CLIENT:
                new = sorted(set(values) - {*column.categories})
                unknown += [f"{name}={one}" if one else f"no {name}" for one in new]
            elif column.kind == "category" and len(column.categories) < MOST_CATEGORIES:
                unknown += [f"{name}={c}" for c in sorted(set(values) - {"", *column.categories})]
        if unknown:
            warnings.warn(f"Not seen in training, and so ignored: {some(unknown)}.", stacklevel=2)
        return parsed

    def _client_of(self, source: object, column: Fitted) -> str:
        """Where training had no column of clients, a file or its folder named them."""
        if "client" in self.roles or not isinstance(source, Path):
            return ""
        names = Path(source.name.removesuffix(".gz")).stem, source.parent.name
        return next((name for name in names if name in column.categories), "")

    def cautions(self, parsed: pd.DataFrame) -> np.ndarray:
        """For each row, why a prediction for it deserves little trust, or ""."""
        found, inputs = dict[Any, list[str]](), parsed[self.names]
        for at in np.flatnonzero((inputs.isna() | (inputs == "")).all(axis=1)):
            found[at] = ["all inputs are missing"]
        for column in self._columns:
            for at, text in column.cautions(parsed[column.name].to_numpy()).items():
                found.setdefault(at, []).append(text)
        texts = np.full(len(parsed), "", object)
        texts[list(found)] = list(map("; ".join, found.values()))
        return texts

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
        source, ids = Path(source) if is_file else source, [self.roles.get("client", CLIENT)]
        table = reading.read(source, self.names, ids, None, self.column_names)
        return self.apply(self.parse(table, source if is_file else "It"))

    def get_config(self) -> list[dict[str, Any]]:
        return [vars(column) for column in self._columns]

    @classmethod
    def from_config(cls, config: Sequence[Mapping[str, Any]]) -> Self:
        return cls([Fitted(**column) for column in config])
