"""What a table's file unpacks to, found in little memory and no further than the limit."""

import functools
import gzip
import re
import zipfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from tfgda.data.checks import most_bytes
from tfgda.data.tables import PARQUET, WORKBOOKS, suffix_of

# While it is read, text takes many times its size, and short cells take most.
_TEXT, _TEXT_CELL_BYTES, _CELL_BYTES = 4, 24, 32
_FILLED_CELL = re.compile(rb'<(?:\w+:)?c r="([A-Z]+)(\d+)"[^<>]*(?<!/)>')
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
        return _of_workbook(path, limit)
    return _of_text(path, size, limit)


def _of_text(path: Path, size: int, limit: int) -> int:
    is_packed = path.suffix.lower() == ".gz"
    with gzip.open(path) if is_packed else path.open("rb") as file:
        start = file.read(2**20)
        cells = sum(map(start.count, b",;\t|\n"))
        growth = max(_TEXT, _TEXT_CELL_BYTES * cells / max(1, len(start)))
        # The last bytes of a gzip file give a size too, but only the remainder after 4 GB.
        while is_packed and growth * file.tell() <= limit and file.read(2**24):
            pass
        return int(growth * (file.tell() if is_packed else size))


def _grid_bytes(cells: Iterable[tuple[bytes, ...]]) -> int:
    columns = rows = 0
    for letters, row in cells:
        column = functools.reduce(lambda sum_, letter: 26 * sum_ + letter - 64, letters, 0)
        columns, rows = max(columns, column), max(rows, int(row))
    return _CELL_BYTES * columns * rows


def _of_workbook(path: Path, limit: int) -> int:
    """A sheet is read as a full grid, up to its last filled cell."""
    total = 0
    with zipfile.ZipFile(path) as archive:
        for member in archive.infolist():
            with archive.open(member) as file:
                text = _TEXT * member.file_size
                grid = _grid_bytes(_LAST_CELL.findall(file.read(4096)))
                # A sheet need not state its extent, and one that does counts formatted cells too.
                if total + text <= limit and not 0 < grid <= limit / 4:
                    file.seek(0)
                    blocks = iter(functools.partial(file.read, 2**24), b"")
                    grid = _grid_bytes(m.groups() for b in blocks for m in _FILLED_CELL.finditer(b))
            total += max(text, grid)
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
