"""From a user's data to the clients of a simulation."""

import dataclasses
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from federated import trees
from federated.data import holding_out, origins, sources, texts
from federated.data.rows import TRAIN, Reading
from tfgda.errors import InputError, check_count

Clients = dict[Hashable, tuple[Any, np.ndarray]]


@dataclasses.dataclass(frozen=True)
class FederatedData:
    """Each split maps the ids of the clients that have rows in it to their `(x, y)`.

    Attributes:
        class_names: what the numbers in `y` stand for, or None if `y` is a quantity.
        table_encoding: for a table, what made `x`. Call it with a file or a DataFrame of new rows.
    """

    train: Clients = dataclasses.field(repr=False)
    validation: Clients = dataclasses.field(repr=False)
    test: Clients = dataclasses.field(repr=False)
    class_names: list[str] | None
    table_encoding: Any


def load(
    source: Any,
    *,
    client_column: str | None = None,
    label_column: str | None = None,
    positive_label: str | None = None,
    group_column: str | None = None,
    split_column: str | None = None,
    text_column: str | None = None,
    image_column: str | None = None,
    image_folder: str | None = None,
    drop_columns: Sequence[str] | str = (),
    categorical_columns: Sequence[str] | str = (),
    column_names: Sequence[str] | None = None,
    encoding: str | None = None,
    task: str | None = None,
    subset: str | None = None,
    folders: str | None = None,
    image_size: int | None = None,
    test_data: Any = None,
    test_share: float | None = None,
    validation_share: float | None = None,
    seed: int = 0,
) -> FederatedData:
    """Reads data whose rows belong to clients, and splits each client's rows.

    >>> import pandas as pd
    >>> table = pd.DataFrame({"user": ["007", "008"] * 5, "age": range(10), "ill": "no"})
    >>> table.loc[5:, "ill"] = "yes"
    >>> data = load(table, client_column="user", label_column="ill")
    >>> list(data.train), data.class_names, data.table_encoding.input_names
    (['007', '008'], ['no', 'yes'], ['age'])

    Args:
        source: a CSV, TSV, Excel or Parquet file or a DataFrame; a folder with a table, an NPZ file
            or class folders for each client; LEAF's JSON; TFF's `ClientData` or SQLite file.
        client_column: says whose each row of a table is.
        label_column: the column or feature to predict.
        positive_label: makes the classes 1 and 0 of a table's labels: a threshold such as ">0", or
            the labels that count as 1, as in "3,4".
        group_column: rows with the same value here, such as a patient's, stay in one split. The
            `client_column` holds out whole clients.
        split_column: says train, validation or test. By default any column that only says so.
        text_column: holds the inputs, as strings for a text model's `tokenizer`. Without a label,
            `x` and `y` are characters and those after them, for `tfgda.models.gru`.
        image_column: lists image files, which are the inputs.
        image_folder: where their paths start. By default beside the table.
        drop_columns: are not used.
        categorical_columns: hold categories, though their cells look like numbers.
        column_names: for tables that have no header.
        encoding: of text files. By default UTF-8.
        task: "classification" or "regression". A table's labels usually show which.
        subset: of a SQLite file that holds several, such as EMNIST's "digits_only".
        folders: "clients", if it is unclear that the top folders of images are those.
        image_size: the side to which images are cropped and resized. By default 32.
        test_data: another source, to take the place of the test split.
        test_share: of each client's rows, where the data has no test split. By default 0.2.
        validation_share: the same for validation. By default 0.15.
        seed: of the splits.
    """
    dropped, categorical = (
        [names] if isinstance(names, str) else list(names)
        for names in (drop_columns, categorical_columns)
    )
    columns = client_column, label_column, group_column, dropped, categorical
    header = column_names.split(",") if isinstance(column_names, str) else column_names or ()
    listed = text_column, image_column, image_folder
    how = Reading(*columns, encoding, task, subset, folders, image_size, list(header), *listed)
    how = dataclasses.replace(how, split_column=split_column, positive_label=positive_label)
    rows = sources.read(source, test_data, how)
    rows = texts.prepared(rows) if text_column or rows.is_language else rows
    if rows.clients is None:
        raise InputError(
            "The data does not say whose each row is. Give a table's client_column, or read "
            "other data with tfgda.data and deal it out with federated.partition."
        )
    seed = check_count("seed", seed, 0)
    split = holding_out.split_within(rows, rows.clients, test_share, validation_share, seed)
    owned = holding_out.by_client(rows.clients, split)
    x, fitted = rows.inputs(owned[TRAIN].values())
    names, y = None, rows.y
    if rows.is_language:
        x, y = texts.examples(x)
    elif y.dtype.kind != "f":
        labels, y = np.unique(y, return_inverse=True)
        names = [str(label) for label in labels]
    train, validation, test = (
        {id_: trees.map_leaves(lambda a, at=own: a[at], (x, y)) for id_, own in part.items()}
        for part in owned
    )
    notes = {"class_names": names or [], "encoding": fitted, "pixel_range": rows.pixel_range}
    origins.note(train, notes)
    return FederatedData(train, validation, test, names, fitted)
