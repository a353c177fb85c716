"""New texts, or the images that a table lists."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import keras
import pandas as pd

from tfgda.data.tables import cells, columns, listed, reading
from tfgda.data.tables.labels import ruled
from tfgda.data.texts import Tokenizer, as_texts
from tfgda.errors import InputError
from tfgda.predicting.inputs import Images, Inputs


def _read(
    source: Path | pd.DataFrame,
    example: str,
    roles: Mapping[str, Any],
    label_column: str | None,
    id_columns: Sequence[str],
    encoding: str | None,
    column_names: Sequence[str],
) -> tuple[pd.Series, Any, dict[str, Any]]:
    """The column of examples, any labels, and the ids to carry."""
    name, asked = source if isinstance(source, Path) else "The table", [*id_columns]
    table = reading.read(source, [example], [example, *asked], encoding, column_names)
    example = reading.require_column(table.columns, example, name)
    for given in filter(None, [label_column, *asked]):
        reading.require_column(table.columns, given, name)
    wanted = keras.tree.flatten(label_column or roles.get("label", ""))
    found = [reading.find_column(table.columns, one) for one in wanted]
    labels = None if None in found else table[found if found[1:] else found[0]]
    if labels is not None and not label_column:
        labels = ruled(labels, roles.get("positive"))
    usual = [roles.get(role, "") for role in ("client", "group")]
    usual += [one for one in table.columns if columns.LOOKS_LIKE_AN_ID.search(one)]
    ids = [one for given in asked or usual if (one := reading.find_column(table.columns, given))]
    return table[example], labels, {one: cells.as_written(table[one]) for one in ids}


def of_texts(data: Any, tokenizer: Tokenizer, roles: Mapping[str, Any], **of_tables: Any) -> Inputs:
    if isinstance(data, Path | pd.DataFrame):
        column, labels, carried = _read(data, roles.get("text", "text"), roles, **of_tables)
        texts = listed.texts(column)
        carried["text"] = texts
        return Inputs(column.index, tokenizer.tokens(texts), labels, carried)
    is_pair = isinstance(data, tuple) and len(data) == 2 and not isinstance(data[0], str)
    x, y = data if is_pair else (data, None)
    if isinstance(x, str) or (found := as_texts(x)) is None:
        raise InputError(
            "The model takes text. Give a table with its column, or a list of strings."
        )
    found = listed.texts(pd.Series(found, name="text"))
    return Inputs(range(len(found)), tokenizer.tokens(found), y)


def of_images(
    source: Path | pd.DataFrame,
    how: Images,
    roles: Mapping[str, Any],
    folder: Any,
    **of_tables: Any,
) -> Inputs:
    column, labels, carried = _read(source, roles["image"], roles, **of_tables)
    read = how.reader(listed.paths(column, source, folder))
    return Inputs(pd.Index(listed.texts(column)), read, labels, carried)
