"""Plain data as a ZIP file of JSON and NPY members. Nothing in it is a pickle."""

import json
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
from keras import ops

from tfgda import files

_CONTENT = "content.json"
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


def _decode(value: Any, archive: zipfile.ZipFile) -> Any:
    if isinstance(value, list):
        return [_decode(item, archive) for item in value]
    if not isinstance(value, dict):
        return value
    if "array" not in value:
        ((kind, items),) = value.items()
        return _COLLECTIONS[kind](_decode(items, archive))
    with archive.open(f"{value['array']}.npy") as member:
        array = np.lib.format.read_array(member, allow_pickle=False)
        member.read()  # the checksum is compared at the end
    array = array.view(value["dtype"] or array.dtype)
    return array[()] if value["scalar"] else array


def write(path: Path, content: Any) -> None:
    arrays: list[np.ndarray] = []
    text = json.dumps(encode(content, arrays))
    with files.replacing(path) as partial, zipfile.ZipFile(partial, "w") as archive:
        archive.writestr(_CONTENT, text)
        for index, array in enumerate(arrays):
            with archive.open(f"{index}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)


def read(path: Path) -> Any:
    with zipfile.ZipFile(path) as archive:
        return _decode(json.loads(archive.read(_CONTENT)), archive)
