"""How much client state may lie on the device, in memory and on disk."""

import dataclasses
import os
import tempfile
from pathlib import Path

from federated.runtime import backend
from tfgda import host
from tfgda.errors import InputError, check_number

GB = 10**9


@dataclasses.dataclass(frozen=True)
class StateBudget:
    """Room for the state that clients keep. What exceeds one level spills to the next.

    >>> budget = StateBudget(memory_gb=1, disk_gb=8)

    Args:
        device_gb: on each device, for the "vmap" lowering. By default a quarter of a GPU's memory.
        memory_gb: in the host's memory. By default a sixteenth, or more if the disk is too small.
        disk_gb: in `dir`. By default all that is free.
        dir: on a local disk. By default the system's for temporary files.
    """

    device_gb: float | None = None
    memory_gb: float | None = None
    disk_gb: float | None = None
    dir: str | os.PathLike[str] | None = None

    def __post_init__(self) -> None:
        for name in ("device_gb", "memory_gb", "disk_gb"):
            if getattr(self, name) is not None:
                check_number(name, getattr(self, name))
        if not (self._path.is_dir() and os.access(self._path, os.W_OK)):
            raise InputError(f"{self._path} is no folder that client state can be put in. Make it.")

    @property
    def _path(self) -> Path:
        return Path(self.dir or tempfile.gettempdir()).expanduser()

    @property
    def _device_bytes(self) -> int:
        if self.device_gb is not None:
            return round(self.device_gb * GB)
        # A CPU's share comes out of the host's memory, and is no faster than the rest.
        return backend.memory() // (4 if backend.accelerator() else 50)

    @property
    def _memory_bytes(self) -> int:
        return host.memory() // 16 if self.memory_gb is None else round(self.memory_gb * GB)
