"""The processes that share a run. All make the same calls in the same order, and one writes."""

import json
import os
import sys
from typing import Any, NoReturn

from tfgda.errors import InputError


class ClusterError(ConnectionError):
    """Another process of the run has ended, or cannot be reached."""


class Cluster:
    """As it is, a cluster of one."""

    joined = False

    @property
    def size(self) -> int:
        return 1

    @property
    def is_lead(self) -> bool:
        return True

    def join(self, coordinator: str | None, processes: int | None, process_id: int | None) -> None:
        """Call it before anything is computed. What is None is asked of the batch system."""
        raise InputError("Several processes need JAX. Set KERAS_BACKEND=jax.")

    def leave(self, status: int) -> NoReturn:
        """Ends this process at once. A usual exit waits for the others, while they wait for it."""
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(status)

    def bytes_of_lead(self, content: bytes) -> bytes:
        return content

    def of_lead(self, value: Any) -> Any:
        """The lead's `value`, which must be JSON data."""
        return json.loads(self.bytes_of_lead(json.dumps(value).encode()))

    def largest(self, *numbers: float) -> list[float]:
        """For each of the `numbers`, the largest that any process gave. It waits for them all."""
        return list(numbers)

    def neighbours(self) -> int:
        """How many of the processes run on this host. It waits for them all."""
        return 1

    def wait(self) -> None:
        """Returns when all processes have called it."""
        self.largest(0)
