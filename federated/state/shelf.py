"""Records of one length: the latest in memory, and the others in a file."""

import collections
import itertools
import tempfile
import weakref
from pathlib import Path
from typing import IO

#: What Python needs to keep track of a record, wherever that lies.
BOOKKEEPING_BYTES = 250


class Shelf:
    """The file has no name, so it vanishes with the process, however that ends.

    Attributes:
        memory_bytes: how much may stay in memory.
    """

    def __init__(self, record_bytes: int, memory_bytes: int, folder: Path) -> None:
        self.memory_bytes, self._record_bytes, self._folder = memory_bytes, record_bytes, folder
        self._tickets = itertools.count()
        self._in_memory: collections.OrderedDict[int, bytes] = collections.OrderedDict()
        self._offsets: dict[int, int] = {}
        self._free_offsets: list[int] = []
        self._file: IO[bytes] | None = None

    @property
    def disk_bytes(self) -> int:
        return (len(self._offsets) + len(self._free_offsets)) * self._record_bytes

    def add(self, record: bytes) -> int:
        """Returns the ticket with which to read it."""
        self._in_memory[ticket := next(self._tickets)] = record
        while len(self._in_memory) * self._record_bytes > self.memory_bytes:
            self._spill(next(iter(self._in_memory)))
        return ticket

    def read(self, ticket: int) -> bytes:
        if ticket in self._in_memory:
            return self._in_memory[ticket]
        return self._at(self._offsets[ticket]).read(self._record_bytes)

    def remove(self, ticket: int) -> None:
        if self._in_memory.pop(ticket, None) is None:
            self._free_offsets.append(self._offsets.pop(ticket))

    def _at(self, offset: int) -> IO[bytes]:
        if self._file is None:
            self._file = tempfile.TemporaryFile(dir=self._folder)  # noqa: SIM115
            weakref.finalize(self, self._file.close)
        self._file.seek(offset)
        return self._file

    def _spill(self, ticket: int) -> None:
        """The record leaves memory last, so a full disk loses nothing."""
        offset = self._free_offsets[-1] if self._free_offsets else self.disk_bytes
        try:
            file = self._at(offset)
            file.write(self._in_memory[ticket])
            file.flush()
        except OSError as error:
            raise OSError(
                error.errno, f"{error.strerror}: client state could not be put in {self._folder}"
            ) from error
        del self._free_offsets[-1:]
        self._offsets[ticket] = offset
        del self._in_memory[ticket]
