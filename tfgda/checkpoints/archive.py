"""Plain data as a ZIP file of JSON and NPY members. Nothing in it is a pickle."""

import hashlib
import json
import zipfile
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from keras import ops

from tfgda import files

_CONTENT, _SHARED = "content.json", "shared.json"
_COLLECTIONS = {"tuple": tuple, "set": set, "dict": dict}


def encode(value: Any, arrays: list[np.ndarray]) -> Any:
    """`value` as JSON data. Its arrays are appended to `arrays`, and stand in it by number.

    Raises:
        TypeError: if it holds anything but numbers, text, arrays and Python's collections.
    """
    if value is None or type(value) in (bool, int, float, str):
        return value
    if isinstance(value, list):
        return [encode(item, arrays) for item in value]
    if type(value) is dict:
        return {"dict": [[encode(k, arrays), encode(v, arrays)] for k, v in value.items()]}
    if type(value) in (tuple, set):
        return {type(value).__name__: [encode(item, arrays) for item in value]}
    numeric = isinstance(value, np.ndarray | np.generic) or ops.is_tensor(value)
    if not numeric or (array := np.asarray(value)).dtype.hasobject:
        raise TypeError(f"A {type(value).__name__} is not plain data.")
    arrays.append(array)
    # NPY has no name for bfloat16.
    dtype = array.dtype.name if array.dtype.kind == "V" else None
    return {"array": len(arrays) - 1, "dtype": dtype, "scalar": isinstance(value, np.generic)}


def _decode(value: Any, archive: zipfile.ZipFile, shared: Mapping[int, np.ndarray]) -> Any:
    if isinstance(value, list):
        return [_decode(item, archive, shared) for item in value]
    if not isinstance(value, dict):
        return value
    if "array" not in value:
        ((kind, items),) = value.items()
        return _COLLECTIONS[kind](_decode(items, archive, shared))
    if value["array"] in shared:
        return shared[value["array"]]
    with archive.open(f"{value['array']}.npy") as member:
        array = np.lib.format.read_array(member, allow_pickle=False)
        member.read()  # the checksum is compared at the end
    array = array.view(value["dtype"] or array.dtype)
    return array[()] if value["scalar"] else array


def _digest(array: np.ndarray) -> str:
    content = np.ascontiguousarray(array).reshape(-1).view("uint8")
    return f"{array.dtype}{array.shape}{hashlib.sha256(content.data).hexdigest()}"


def by_digest(tensors: Iterable[Any]) -> dict[str, np.ndarray]:
    """Scalars are left out."""
    return {_digest(array): array for array in map(np.asarray, tensors) if array.ndim}


class Shared(NamedTuple):
    """Arrays that another archive of the same folder holds, so that this one need not."""

    name: str
    arrays: Mapping[str, np.ndarray]  # `by_digest`


def write(path: Path, content: Any, shared: Shared | None = None) -> None:
    arrays: list[np.ndarray] = []
    text, known = json.dumps(encode(content, arrays)), shared.arrays if shared else {}
    shapes = {array.shape for array in known.values()}
    digests = ((at, _digest(array)) for at, array in enumerate(arrays) if array.shape in shapes)
    left_out = {at: digest for at, digest in digests if digest in known}
    with files.replacing(path) as partial, zipfile.ZipFile(partial, "w") as archive:
        archive.writestr(_CONTENT, text)
        if shared:
            archive.writestr(_SHARED, json.dumps([shared.name, [*left_out.items()]]))
        for index in (index for index in range(len(arrays)) if index not in left_out):
            with archive.open(f"{index}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, arrays[index], allow_pickle=False)


def read(path: Path) -> Any:
    with zipfile.ZipFile(path) as archive:
        shared = {}
        if _SHARED in archive.namelist():
            name, left_out = json.loads(archive.read(_SHARED))
            arrays = read(path.with_name(name))
            shared = {at: arrays[digest] for at, digest in left_out}
        return _decode(json.loads(archive.read(_CONTENT)), archive, shared)
