"""A folder that holds the last two checkpoints of a run.

A checkpoint is `state_N.zip` and the `records_M.zip` files that it lists. A record is one client's
state, as bytes. Each save writes only the records that changed, and later files win.
Frozen weights are in `frozen_K.zip`, once for both checkpoints and for all callbacks' copies.
"""

import re
import warnings
import zipfile
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from tfgda import files
from tfgda.checkpoints import archive
from tfgda.errors import InputError

FORMAT_VERSION = 2
_LEAST_FROZEN_BYTES = 2**20

_NAME = re.compile(rf"({re.escape(files.PARTIAL)})?(state|records|frozen)_(\d+)\.zip")
_DAMAGED = (zipfile.BadZipFile, EOFError, KeyError, ValueError, NotImplementedError, OSError)


class Records(NamedTuple):
    changed: Collection[int] | None  # since the last save or load; None if that is not known
    live: int  # how many there are
    all_keys: Callable[[], Iterable[int]]
    read: Callable[[int], bytes]


class Checkpoint(NamedTuple):
    step: int
    content: Any
    records: Iterator[tuple[int, bytes]]  # read from the files, so take them before the next save
    version: int  # of its format


class CheckpointFolder:
    """Call `load` before `save`. `unit` names what a step is, such as "round"."""

    def __init__(self, path: Path, unit: str) -> None:
        self.path, self._unit = path, unit
        self.step: int | None = None
        self._state: list[str] = []
        self._chain: dict[str, int] = {}  # the files of records, oldest first, with their counts
        self._frozen: tuple[str, list[str]] | None = None  # its file, and the arrays' digests

    def _files(self) -> dict[Path, int]:
        found = self.path.iterdir() if self.path.is_dir() else ()
        return {path: int(match[3]) for path in found if (match := _NAME.fullmatch(path.name))}

    def load(self) -> Checkpoint | None:
        """The newest checkpoint that is whole, or None in a new folder."""
        serials, damage = self._files(), []
        states = [path for path in serials if path.name.startswith("state")]
        for path in sorted(states, key=serials.__getitem__, reverse=True):
            try:
                checkpoint = self._read(path)
            except (InputError, PermissionError):
                raise
            except _DAMAGED as error:
                damage.append(f"{path.name} or its records ({error})")
                continue
            if damage:
                warnings.warn(
                    f"The newest checkpoint in {self.path} is damaged: {damage[0]}. Going on from "
                    f"the one before, of {self._unit} {checkpoint.step}.",
                    stacklevel=2,
                )
            return checkpoint
        if damage:
            raise InputError(
                f"Every checkpoint in {self.path} is damaged: {'; '.join(damage)}. Restore that "
                "folder from a copy, or remove it to start again."
            )
        return None

    def _read(self, path: Path) -> Checkpoint:
        state = archive.read(path)
        if state["format_version"] > FORMAT_VERSION:
            raise InputError(f"{path} was written by a newer tfgda. Upgrade to resume from it.")
        names = list(state["records"])
        for _ in self._records(names):  # a damaged one raises
            pass
        self.step, self._chain, self._frozen = state["step"], state["records"], state.get("frozen")
        self._state = [path.name, *(self._frozen or ())[:1]]
        return Checkpoint(
            state["step"], state["content"], self._records(names), state["format_version"]
        )

    def _records(self, names: Sequence[str]) -> Iterator[tuple[int, bytes]]:
        """One at a time, since they need not fit in memory."""
        seen: set[str] = set()
        for name in reversed(names):
            with zipfile.ZipFile(self.path / Path(name).name) as file:
                yield from ((int(n), file.read(n)) for n in file.namelist() if n not in seen)
                seen.update(file.namelist())

    def save(
        self, step: int, content: Any, records: Records | None = None, frozen: Iterable[Any] = ()
    ) -> None:
        """If it fails, the earlier checkpoints stay as they were."""
        serial = 1 + max(self._files().values(), default=0)
        name = f"state_{serial:06}.zip"
        try:
            chain = self._write_records(f"records_{serial:06}.zip", records) if records else {}
            state = {"format_version": FORMAT_VERSION, "step": step, "records": chain}
            shared = self._write_frozen(f"frozen_{serial:06}.zip", frozen)
            kept = shared and (shared.name, list(shared.arrays))
            archive.write(self.path / name, state | {"frozen": kept, "content": content}, shared)
        except OSError as error:
            last = f"The last good one is of {self._unit} {self.step}" if self._state else "None is"
            raise OSError(
                error.errno,
                f"{error.strerror}: the checkpoint of {self._unit} {step} was not written. "
                f"{last} in {self.path}",
            ) from error
        own = [name, *([shared.name] if shared else [])]
        needed = {*own, *chain, *self._state, *self._chain}
        self.step, self._state, self._chain, self._frozen = step, own, chain, kept
        for path in self._files():
            if path.name not in needed:
                path.unlink()

    def _write_frozen(self, name: str, tensors: Iterable[Any]) -> archive.Shared | None:
        arrays = archive.by_digest(tensors)
        # Few are not worth a file whose damage would spoil both checkpoints.
        if sum(array.nbytes for array in arrays.values()) < _LEAST_FROZEN_BYTES:
            return None
        if self._frozen and arrays.keys() <= set(self._frozen[1]):
            return archive.Shared(self._frozen[0], arrays)
        archive.write(self.path / name, arrays)
        return archive.Shared(name, arrays)

    def _write_records(self, name: str, records: Records) -> dict[str, int]:
        chain, keys = self._chain, records.changed
        # Once half of what is stored is outdated, writing all costs no more than that half did.
        if keys is None or sum(chain.values()) + len(keys) > 2 * records.live:
            chain, keys = {}, list(records.all_keys())
        if not keys:
            return chain
        with files.replacing(self.path / name) as partial, zipfile.ZipFile(partial, "w") as file:
            for key in keys:
                file.writestr(str(key), records.read(key))
        return chain | {name: len(keys)}
