"""Reads the SQLite files that TensorFlow Federated's datasets download, without TensorFlow."""

import contextlib
import functools
import itertools
import lzma
import math
import os
import sqlite3
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from google.protobuf import descriptor_pb2, descriptor_pool, message, message_factory

from tfgda.data.checks import check_size
from tfgda.errors import InputError

Features = dict[str, np.ndarray]

SUFFIXES = (".sqlite", ".sqlite3", ".db", ".lzma")
# The file holds no shapes. These are those of TFF's EMNIST, CIFAR-100 and CelebA.
IMAGE_SHAPES: dict[str, list[tuple[int, ...]]] = {
    "pixels": [(28, 28)],
    "image": [(32, 32, 3), (84, 84, 3)],
}
_DTYPES: dict[str, Any] = {"bytes": object, "floats": "float32", "integers": "int64"}


@functools.cache
def _example_class() -> Any:
    """A message with the wire format of `tf.train.Example`."""
    field = descriptor_pb2.FieldDescriptorProto

    def of(name: str, number: int, kind: Any, repeated: bool = False) -> Any:
        typed = {"type_name": kind} if isinstance(kind, str) else {"type": kind}
        label = field.LABEL_REPEATED if repeated else field.LABEL_OPTIONAL
        return field(name=name, number=number, label=label, **typed)

    messages = {
        "Bytes": [of("value", 1, field.TYPE_BYTES, True)],
        "Floats": [of("value", 1, field.TYPE_FLOAT, True)],
        "Integers": [of("value", 1, field.TYPE_INT64, True)],
        "Feature": [of(name, at + 1, name.title()) for at, name in enumerate(_DTYPES)],
        "Entry": [of("name", 1, field.TYPE_STRING), of("feature", 2, "Feature")],
        "Features": [of("entries", 1, "Entry", True)],
        "Example": [of("features", 1, "Features")],
    }
    types = [{"name": name, "field": fields} for name, fields in messages.items()]
    pool = descriptor_pool.DescriptorPool()
    pool.Add(descriptor_pb2.FileDescriptorProto(name="example.proto", message_type=types))
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Example"))


def _parse(blob: bytes) -> Features:
    features = {}
    for entry in _example_class().FromString(blob).features.entries:
        for kind, values in entry.feature.ListFields():
            features[entry.name] = np.array(values.value, _DTYPES[kind.name])
    return features


def _stacked(name: str, rows: Sequence[np.ndarray]) -> np.ndarray:
    if len({len(row) for row in rows}) > 1:
        return np.fromiter(rows, object)
    array = np.stack(rows)
    for shape in IMAGE_SHAPES.get(name, ()):
        if array.shape[1] == math.prod(shape):
            are_bytes = array.dtype.kind == "i" and 0 <= array.min() <= array.max() < 256
            return array.reshape(-1, *shape).astype("uint8" if are_bytes else array.dtype)
    return array[:, 0] if array.shape[1] == 1 else array


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[sqlite3.Connection]:
    try:
        with tempfile.TemporaryDirectory() as scratch:
            plain = path
            if path.suffix.lower() == ".lzma":
                plain = Path(scratch, "unpacked")
                with lzma.open(path) as packed, plain.open("wb") as file:
                    while file.write(packed.read(2**24)):
                        check_size(file.tell(), path)
            uri = f"{plain.resolve().as_uri()}?mode=ro"
            with contextlib.closing(sqlite3.connect(uri, uri=True)) as database:
                yield database
    except (sqlite3.Error, message.DecodeError, lzma.LZMAError, EOFError, KeyError) as error:
        raise InputError(
            f"{path} cannot be read as a data set of TensorFlow Federated ({error}). Get it "
            "again, or export another database's rows as CSV."
        ) from error


def read_sqlite(
    path: str | os.PathLike[str], subset: str | None = None
) -> dict[str, dict[str, Features]]:
    """For each split's name and each client's id, its features as arrays with a row per example.

    Args:
        path: a `.sqlite` or `.sqlite.lzma` file.
        subset: reads only the splits whose names start with this, such as "digits_only".
    """
    source, size = Path(path).expanduser(), 0
    with _opened(source) as database:
        splits: dict[str, dict[str, Features]] = {}
        for name, id_ in database.execute("SELECT split_name, client_id FROM client_metadata"):
            splits.setdefault(name, {})[id_] = {}
        chosen = [name for name in splits if name.startswith(subset or "")]
        if not chosen:
            raise InputError(f"{path} has no subset {subset!r}. Its splits are: {list(splits)}.")
        query = "SELECT client_id, serialized_example_proto FROM examples WHERE split_name = ?"
        for name in chosen:
            rows = database.execute(f"{query} ORDER BY client_id, rowid", [name])
            for id_, own in itertools.groupby(rows, lambda row: row[0]):
                parsed = [_parse(blob) for _, blob in own]
                features = {n: _stacked(n, [one[n] for one in parsed]) for n in sorted(parsed[0])}
                splits[name][id_] = features
                size += sum(array.nbytes for array in features.values())
                check_size(size, source)
    return {name: splits[name] for name in chosen}
