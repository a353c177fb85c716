"""Several processes, through `jax.distributed`."""

import functools
import socket
import sys
import zlib
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils

from federated.runtime.cluster import Cluster, ClusterError
from tfgda.errors import InputError, first_line

# After so long without a sign of life from one process, JAX ends the others.
_HEARTBEAT_SECONDS = 20
_LOOPBACK = ("127.0.0.1:", "localhost:", "[::1]:")


def reporting_losses(function: Callable[..., Any]) -> Callable[..., Any]:
    """Tells a failed exchange between processes from JAX's other errors."""

    @functools.wraps(function)
    def guarded(*args: Any) -> Any:
        try:
            return function(*args)
        except (jax.errors.JaxRuntimeError, ValueError) as error:
            if jax.process_count() > 1 and any(n in str(error).lower() for n in ("gloo", "nccl")):
                raise ClusterError(
                    "Another process of this run has ended or cannot be reached. Look at its "
                    "output, and start all of them again."
                ) from error
            raise

    return guarded


class JaxCluster(Cluster):
    @property
    def size(self) -> int:
        return jax.process_count()

    @property
    def is_lead(self) -> bool:
        return jax.process_index() == 0

    def join(self, coordinator: str | None, processes: int | None, process_id: int | None) -> None:
        # That service would swallow SIGTERM, on which a run saves and ends.
        jax.config.update("jax_enable_preemption_service", False)
        # JAX listens on all interfaces otherwise.
        private = coordinator if coordinator and coordinator.startswith(_LOOPBACK) else None
        explicit = None not in (coordinator, processes, process_id)
        try:
            jax.distributed.initialize(
                coordinator,
                processes,
                process_id,
                # Or it would give a process under Slurm one GPU, however many there are.
                cluster_detection_method="deactivate" if explicit else None,
                heartbeat_timeout_seconds=_HEARTBEAT_SECONDS,
                coordinator_bind_address=private,
            )
        except ValueError as error:
            raise InputError(
                "No batch system says where the other processes are. Give the coordinator's "
                f"address, their number and this one's id. JAX said: {first_line(error)}"
            ) from error
        self.joined, report = True, sys.excepthook

        def report_and_leave(*exception: Any) -> None:
            report(*exception)
            self.leave(1)

        sys.excepthook = report_and_leave
        self.wait()  # connects them while all are here

    @reporting_losses
    def bytes_of_lead(self, content: bytes) -> bytes:
        if self.size == 1:
            return content
        # In two halves, since JAX has no 64-bit integers.
        high, low = multihost_utils.broadcast_one_to_all(np.array(divmod(len(content), 2**30)))
        length = int(high) * 2**30 + int(low)
        own = np.frombuffer(content, np.uint8) if self.is_lead else np.zeros(length, np.uint8)
        return np.asarray(multihost_utils.broadcast_one_to_all(own), np.uint8).tobytes()

    @reporting_losses
    def largest(self, *numbers: float) -> list[float]:
        if self.size == 1:
            return list(numbers)
        return multihost_utils.process_allgather(np.array(numbers, "float32")).max(axis=0).tolist()

    @reporting_losses
    def neighbours(self) -> int:
        if self.size == 1:
            return 1
        own = np.uint32(zlib.crc32(socket.gethostname().encode()))
        return int((multihost_utils.process_allgather(own) == own).sum())
