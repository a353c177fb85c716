"""Finds the reader for whatever a user gives as data."""

import dataclasses
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import tfgda
from federated.data import folders, leaf, named_features, rows, tff_sqlite
from federated.data.rows import Piece, Reading, Rows
from federated.population import tf_data
from tfgda.data import Dataset, class_folders, images, in_memory, keras_datasets, readers
from tfgda.data.checks import check_size
from tfgda.data.dataset import split_named
from tfgda.data.tables import ANY_TEXT, WORKBOOKS, is_table, suffix_of
from tfgda.errors import InputError, check_choice

_OF_TABLES = (
    *("client_column", "label_column", "group_column", "drop_columns", "categorical_columns"),
    *("split_column", "time_column", "text_column", "image_column", "image_folder"),
    *("encoding", "column_names"),
)


def read(source: Any, test_source: Any, how: Reading) -> Rows:
    """A `test_source` takes the place of the source's own test split."""
    if how.task is not None:
        check_choice("task", how.task, ("classification", "regression"))
    parts, name = (
        _parts(source, how),
        source if isinstance(source, str | os.PathLike) else "The data",
    )
    if test_source is not None:
        scale = getattr(parts[0], "pixel_range", None)
        others = _parts(test_source, dataclasses.replace(how, pixel_range=scale))
        if type(others[0]) is not type(parts[0]):
            raise InputError("The data and the test data are of different kinds. Store both alike.")
        given = {part.split for part in others}
        chosen = next(split for split in ("test", "train", "validation") if split in given)
        if isinstance(parts[0], rows.Table) and chosen == "train" and _same(source, test_source):
            raise InputError("The test data is the training data. Drop it to have a split made.")
        parts = [part for part in parts if part.split != "test"]
        parts += [part._replace(split="test") for part in others if part.split == chosen]
    if all(part.split != "train" for part in parts):
        raise InputError(f"{name} has no training split, such as x_train and y_train.")
    if isinstance(parts[0], Piece):
        return rows.join(parts, name)
    from federated.data import table_rows  # pandas is slow to import

    return table_rows.read(parts, how, replaces_test=test_source is not None)


def reads_images(source: Any, image_column: str | None, label_column: str | None) -> bool:
    """Whether image files will be decoded. A folder may as well hold tables or arrays."""
    if image_column or label_column or not isinstance(source, str | os.PathLike):
        return bool(image_column)
    path = Path(source)
    return source != "digits" and class_folders.holds_images(path) and bool(images.find(path, []))


def _sizes(how: Reading) -> list[str]:
    return ["image_size"] if how.image_column else []


def _same(first: Any, second: Any) -> bool:
    paths = [Path(one) for one in (first, second) if isinstance(one, str | os.PathLike)]
    return first is second or (len(paths) == 2 and paths[0].resolve() == paths[1].resolve())


def _parts(source: Any, how: Reading) -> list[Any]:
    """Pieces of arrays, or tables that are yet to be read."""
    if tf_data.is_client_data(source):
        how.refuse_all_but(named_features.OPTIONS, "ClientData")
        return named_features.from_client_data(source, "train", how)
    if hasattr(source, "columns") and hasattr(source, "iloc"):
        how.refuse_all_but([*_OF_TABLES[:-2], *_sizes(how)], "a DataFrame")
        return [rows.Table(source)]
    if isinstance(source, Mapping | tuple | list) and source:
        how.refuse_all_but([], "arrays")
        owned = source.items() if isinstance(source, Mapping) else [(None, source)]
        sets = ((id_, _in_memory(own, id_, how)) for id_, own in owned)
        return [piece for id_, own in sets for piece in rows.pieces_of(own, id_)]
    if not isinstance(source, str | os.PathLike):
        raise InputError(f"Give a path, a DataFrame or ClientData, not a {type(source).__name__}.")
    path = Path(source).expanduser()
    if source != "digits" and path.is_dir():
        return _of_folder(path, how)
    if path.is_file() and path.suffix.lower() in tff_sqlite.SUFFIXES:
        how.refuse_all_but([*named_features.OPTIONS, "subset"], "a SQLite file")
        return named_features.from_sqlite(path, how)
    if path.is_file() and how.label_column and not is_table(path):
        raise InputError(
            f"{path} is not named as a table is, so label_column has no effect. Drop it, or save "
            "the table as .csv, .tsv, .xlsx or .parquet."
        )
    if path.is_file() and (path.suffix.lower() == ".json" or is_table(path)):
        return _of_files([folders.Entry(path, "train", ())], how)
    if source in keras_datasets.NAMES or source == "digits" or path.exists():
        return _arrays(source, None, how)
    raise InputError(f"There is no {path}. Give a table, a folder, or an NPZ, JSON or SQLite file.")


def _in_memory(data: Any, client: Any, how: Reading) -> Dataset:
    name = "the data" if client is None else f"the data of client {client!r}"
    return in_memory.dataset_of(data, name, how.task)


def _arrays(source: Any, client: str | None, how: Reading) -> list[Piece]:
    how.refuse_all_but([], "arrays")
    return rows.pieces_of(tfgda.data.load(source, regression=how.task == "regression"), client)


def _tables(paths: list[Path], how: Reading) -> list[Path]:
    # Excel keeps a lock file beside an open workbook.
    named = [path for path in paths if is_table(path) and not path.name.startswith("~$")]
    # Beside CSV files, a workbook may be their code book, or what one was saved from.
    plain = {(p.parent, folders.stem(p)) for p in named if suffix_of(p) not in ANY_TEXT + WORKBOOKS}
    doubtful = ANY_TEXT + WORKBOOKS if plain else ANY_TEXT
    texts = [path for path in named if suffix_of(path) in doubtful]
    if texts and how.label_column:
        from federated.data import table_rows  # pandas is slow to import

        own = [path for path in texts if (path.parent, folders.stem(path)) not in plain]
        kept = table_rows.among_texts(own, how, alone=texts == named)
        return [path for path in named if path in kept or path not in texts]
    return [path for path in named if path not in texts or suffix_of(path) != ".txt"]


def _refuse_copies(found: list[folders.Entry]) -> None:
    """A table that was also saved in another format would count twice."""
    first: dict[Any, Path] = {}
    for path, _, _ in found:
        if (other := first.setdefault((path.parent, folders.stem(path)), path)) != path:
            raise InputError(f"{other} and {path.name} seem to hold the same rows. Move one away.")


def _of_folder(root: Path, how: Reading) -> list[Any]:
    # Images and labels, whereas one such name may be a class_to_idx.json.
    if sum(map(readers.is_idx_file, root.iterdir())) > 1 and not how.label_column:
        return _arrays(root, None, how)
    # Before the images, of which LEAF keeps 800,000 raw ones beside FEMNIST's files.
    if not how.label_column and (of_leaf := leaf.find(root)):
        return _of_files(folders.entries(root, of_leaf), how)
    others: list[Path] = []
    pictures = images.find(root, others)
    tables = _tables(others, how)
    kinds = [tables, *([p for p in others if p.suffix.lower() == s] for s in (".npz", ".json"))]
    # A folder of images often has a table or two beside them, and one of tables a plot.
    files = tables if how.label_column else max(kinds, key=len)
    if len(pictures) > len(files) and not how.label_column:
        how.refuse_all_but(["folders", "image_size"], "images")
        return folders.read_images(root, pictures, others, how)
    if not files:
        raise InputError(
            f"{root} has no {'' if how.label_column else 'images, NPZ, JSON or IDX files or '}"
            "tables. Give the folder that holds the data."
        )
    found = folders.entries(root, files)
    _refuse_copies(found)
    if files[0].suffix.lower() == ".json" and any(entry.split for entry in found):
        found = [entry for entry in found if entry.split]  # LEAF keeps its raw data beside them
    return _of_files(found, how)


def _of_files(found: list[folders.Entry], how: Reading) -> list[Any]:
    parts: list[Any] = []
    size = 0
    several = len({entry.names[:1] for entry in found}) > 1
    for path, split, names in found:
        client = names[0] if names and several else None
        if path.suffix.lower() == ".json":
            how.refuse_all_but([], "JSON, which is read as LEAF's")
            split = split or split_named(path.stem) or "train"
            parts += leaf.read(path, split, how)
        elif path.suffix.lower() == ".npz":
            before = len(parts)
            parts += [p._replace(split=split or p.split) for p in _arrays(path, client, how)]
            size += sum(piece.x.nbytes for piece in parts[before:])
            check_size(size, path.parent)
        else:
            how.refuse_all_but([*_OF_TABLES, *_sizes(how)], "tables")
            pairs = (unquote(name).partition("=") for name in names[:-1] if "=" in name)
            constants = tuple((column, value) for column, _, value in pairs)
            parts.append(rows.Table(path, split or "train", client, constants))
    return parts
