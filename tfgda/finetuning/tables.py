"""The texts or images that a table lists, with their labels and groups."""

import itertools
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from tfgda.data import Dataset, Split, held_out
from tfgda.data.tables import cells, labels, listed, reading
from tfgda.errors import InputError, some
from tfgda_settings import Finetune
from tfgda_settings.in_memory import value_of

#: From the listed texts or paths, and what names each by its number, to an `x`.
Examples = Callable[[list[Any], Callable[[int], str]], Any]


class Listed(NamedTuple):
    data: Dataset
    names: list[str]  # of several labels
    groups: np.ndarray | None  # of the training rows
    origin: np.ndarray  # each training row's number in its table


def _read(source: str, options: Finetune) -> tuple[Any, pd.DataFrame]:
    """With the columns that are used, under the names that the options have."""
    given = value_of(source)
    given = Path(given) if isinstance(given, str) else given
    name = given if isinstance(given, Path) else "The table"
    used = [n for n in (options.example_column, *options.label_column, options.group_column) if n]
    table = reading.read(given, used, [options.example_column or ""], options.encoding)
    if not (options.example_column and options.label_column):
        flag = "--label_column" if options.example_column else "--text_column or --image_column"
        raise InputError(f"{name} needs {flag}, one of: {some(list(table.columns), 40)}.")
    found = [reading.require_column(table.columns, one, name) for one in used]
    if len(set(found)) < len(found):
        raise InputError("One column is named twice in the settings. Give each role its own.")
    return given, table[found].set_axis(used, axis=1)


def _task(table: pd.DataFrame, options: Finetune) -> str | None:
    first, *others = options.label_column
    if others and options.task not in (None, "multilabel"):
        raise InputError(f"--task={options.task} takes one --label_column. Drop the others.")
    if not (others or options.task) and labels.may_be_lists(table[first]):
        raise InputError(
            f"Cells of the column {first!r} may list several labels. Set --task to multilabel, or "
            "to classification if each cell is one class."
        )
    return "multilabel" if others else options.task


def read(options: Finetune, examples: Examples) -> Listed:
    """Both tables are read as one, so that labels and groups are spelled alike."""
    sources = {"the data": options.data, "the test data": options.test_data}
    read = {name: _read(source, options) for name, source in sources.items() if source}
    table = pd.concat({name: own for name, (_, own) in read.items()})
    task, columns = _task(table, options), list(options.label_column)

    def leave_out(marked: np.ndarray, reason: str) -> pd.DataFrame:
        if set(table.index[~marked].get_level_values(0)) != set(read):
            raise InputError(f"All rows of a table {reason}. Give other data.")
        if marked.any():
            first = cells.place(table.iloc[:, 0], int(marked.argmax()))
            warnings.warn(
                f"Left out {marked.sum():,} rows that {reason}, such as {first}.", stacklevel=2
            )
        return table[~marked]

    if task != "multilabel":  # where an empty cell lists no label
        table = leave_out(labels.is_missing(table[columns[0]]), "have no label")
    found = list[Any]()
    for name, (source, _) in read.items():
        own = table[options.example_column][table.index.get_level_values(0) == name]
        is_text, folder = options.text_column, options.image_folder
        found += listed.texts(own) if is_text else listed.paths(own, source, folder)
    groups = labels.linked(found, table[options.group_column] if options.group_column else None)
    trains = table.index.get_level_values(0) == "the data"
    shared = trains & np.isin(groups, groups[~trains])
    table = leave_out(
        shared, "repeat a test row" + " or share its group" * bool(options.group_column)
    )
    found, groups, trains = (
        list(itertools.compress(found, ~shared)),
        groups[trains & ~shared],
        trains[~shared],
    )
    if task == "multilabel":
        y, names = labels.several([table[name] for name in columns])
        if len(names) < 2:
            raise InputError(f"{columns[0]!r} lists under two labels. Drop --task=multilabel.")
    else:
        y, names = labels.single(table[columns[0]], task), []
    whole = Split(examples(found, lambda at: cells.place(table[columns[0]], at)), y)
    train, test = (held_out.take(whole, np.flatnonzero(one)) for one in (trains, ~trains))
    data = Dataset(train, None, test if len(test.y) else None)
    has_groups = len(np.unique(groups)) < len(groups)
    rows = table.index.get_level_values(1).to_numpy()[trains]
    return Listed(data, names, groups if has_groups else None, rows)
