"""What a table's file unpacks to, found in little memory and no further than the limit."""

import functools
import gzip
import re
import zipfile
from pathlib import Path
from typing import Any

from tfgda.data.checks import most_bytes
from tfgda.data.tables import PARQUET, WORKBOOKS, suffix_of

# While it is read, text takes many times its size.
_TEXT, _CELL_BYTES = 4, 32
_LAST_CELL = re.compile(rb'<(?:\w+:)?dimension ref="(?:\w+:)?([A-Z]+)(\d+)"')


def unpacked(path: Path) -> int:
    """In the bytes of `check_size`. Past its limit, this is a lower bound."""
    status = path.stat()
    return _unpacked(path.resolve(), status.st_size, status.st_mtime_ns, most_bytes())


@functools.lru_cache(maxsize=4096)
def _unpacked(path: Path, size: int, _: int, limit: int) -> int:
    if suffix_of(path) in PARQUET:
        return _of_parquet(path, limit)
    if suffix_of(path) in WORKBOOKS and zipfile.is_zipfile(path):
        return _of_workbook(path)
    if path.suffix.lower() == ".gz":
        # Its last bytes give a size too, but only the remainder after 4 GB.
        with gzip.open(path) as file:
            while _TEXT * file.tell() <= limit and file.read(2**24):
                pass
            size = file.tell()
    return _TEXT * size


def _of_workbook(path: Path) -> int:
    """A sheet is read as a full grid, up to its last cell."""
    total = 0
    with zipfile.ZipFile(path) as archive:
        for member in archive.infolist():
            with archive.open(member) as file:
                letters, rows = next(iter(_LAST_CELL.findall(file.read(4096))), (b"", 0))
            columns = functools.reduce(lambda sum_, letter: 26 * sum_ + letter - 64, letters, 0)
            total += max(_TEXT * member.file_size, _CELL_BYTES * columns * int(rows))
    return total


def _of_parquet(path: Path, limit: int) -> int:
    """A text that repeats is stored once, so the file's own sizes say little of it."""
    from pyarrow import parquet

    metadata = parquet.read_metadata(path)
    groups = map(metadata.row_group, range(metadata.num_row_groups))
    chunks = [group.column(at) for group in groups for at in range(group.num_columns)]
    total = sum(max(8 * chunk.num_values, chunk.total_uncompressed_size) for chunk in chunks)
    texts = [chunk for chunk in chunks if chunk.physical_type.endswith("BYTE_ARRAY")]
    if not texts or total > limit:
        return total
    names = list({chunk.path_in_schema for chunk in texts})
    coded = list({chunk.path_in_schema for chunk in texts if chunk.has_dictionary_page})
    with parquet.ParquetFile(path, read_dictionary=coded) as file:
        for batch in file.iter_batches(4096, columns=names):
            total += sum(map(_spelled_out, batch.columns))
            if total > limit:
                break
    return total


def _spelled_out(array: Any) -> int:
    from pyarrow import compute, types

    if types.is_dictionary(array.type):
        lengths = compute.binary_length(array.dictionary).take(array.indices)
        return compute.sum(lengths).as_py() or 0
    if types.is_nested(array.type) and not types.is_map(array.type):
        inner = array.flatten()
        return sum(map(_spelled_out, inner if isinstance(inner, list) else [inner]))
    return array.nbytes
