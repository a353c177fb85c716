"""Refuses, before the first round, a run that the machine cannot hold."""

import math
import shutil
from pathlib import Path

from federated.algorithms.base import gossips
from federated.execution.federation import Federation
from federated.runtime import backend
from federated.state.budget import GB
from federated.state.shelf import BOOKKEEPING_BYTES
from tfgda import host
from tfgda.errors import InputError

_FLOAT_BYTES = 4
_FEWER = "use fewer rounds or clients per round, or an algorithm without client state"


def _gb(count: float) -> str:
    return f"{count / GB:,.1f} GB" if count >= GB / 10 else f"{count / 1e6:.3g} MB"


def clients_with_state(population: int, known: int, cohort: int, rounds: int) -> int:
    """How many can be expected after uniform draws, with three deviations to spare."""
    drawn = 1 - (1 - cohort / population) ** rounds
    new = (population - known) * drawn
    most = min(population, known + cohort * rounds)
    return min(most, known + math.ceil(new + 3 * math.sqrt(new * (1 - drawn))))


def check(
    federation: Federation, rounds: int, cohort: int, checkpoints: Path | None, runs: int
) -> None:
    """Each of so many `runs`, in each process of this host, gets an equal share.

    It may let the store keep more in memory, if the user has set no limit on that.
    """
    store, budget, sharers = (
        federation.store,
        federation.budget,
        runs * backend.cluster.neighbours(),
    )
    clients = clients_with_state(len(federation.population.ids), len(store), cohort, rounds)
    state = clients * store.dtype.itemsize
    on_device = federation.table_bytes if cohort <= federation.table_capacity else 0
    # A round's new states lie beside the old ones until it has succeeded.
    off_device = max(0, state + cohort * store.dtype.itemsize - on_device)
    spare = host.memory() // sharers - _host_bytes(federation, cohort, runs)
    spare -= clients * BOOKKEEPING_BYTES if state else 0
    free = shutil.disk_usage(budget._path).free // sharers + store.shelf.disk_bytes
    disk = free if budget.disk_gb is None else min(free, round(budget.disk_gb * GB))
    memory = budget._memory_bytes
    if budget.memory_gb is None:
        memory = max(0, min(spare, max(memory, off_device - disk)))
    about = f"The state of about {clients:,} clients needs {_gb(state)}"
    about += f" in each of the {sharers} runs or processes on this host" if sharers > 1 else ""
    if state and min(memory, off_device) > spare:
        raise InputError(
            f"{about}, of which the budget lets {_gb(memory)} stay in memory, but the machine has "
            f"{_gb(max(spare, 0))} to spare. Lower the budget's memory_gb, or {_FEWER}."
        )
    if off_device > memory + disk:
        raise InputError(
            f"{about}, and {_gb(off_device)} off the device during a round. There is room for "
            f"{_gb(memory)} in memory and {_gb(disk)} in {budget._path}. Give the budget more "
            f"memory_gb or disk_gb, or a folder on a larger disk; or {_FEWER}."
        )
    if checkpoints is not None and backend.cluster.is_lead:
        spilled = max(0, off_device - memory - store.shelf.disk_bytes)
        # Outdated records stay until they are half of a checkpoint, and two checkpoints are kept.
        saved = min(3 * state, (len(store) + cohort * rounds) * store.dtype.itemsize)
        _check_checkpoints(checkpoints, runs * saved, sharers * spilled, budget._path, about)
    store.shelf.memory_bytes = memory


def _host_bytes(federation: Federation, cohort: int, runs: int) -> int:
    """What the data and the clients at work take of the host's memory. They must fit the device."""
    population, executor = federation.population, federation.runtime
    at_work = min(-(-cohort // executor.devices), executor.most_lanes)
    # The estimate that sizes chunks errs on the large side; a refusal must not.
    each = federation.trainer.model.bytes_per_client // 4
    rows = population.total_size if population.is_resident else max(federation.distinct_sizes)
    kept, device = rows * population.row_bytes + federation.table_bytes, backend.known_memory()
    model = federation.trainer.model.variables.trainable.size * _FLOAT_BYTES
    holds_all = federation.run.combiner.needs_each_upload or gossips(federation.run.algorithm)
    # All reports side by side, and a sorted or mixed copy of them.
    if holds_all and device is not None and (stacked := 3 * cohort * model * runs) > device:
        raise InputError(
            f"The {cohort:,} reports of a round, which this rule holds at once, need "
            f"{_gb(stacked)}, but the device has {_gb(device)}. Draw fewer clients."
        )
    if device is not None and at_work * each + runs * kept > device:
        remedy = "chunk_size or batch_size" if at_work > 1 else "batch_size, or use a smaller model"
        raise InputError(
            f"Training {at_work:,} at a time, the clients need at least {_gb(at_work * each)}, and "
            f"their data and state {_gb(runs * kept)}, but the device has {_gb(device)}. "
            + (f"Fit fewer than {runs} runs together." if runs > 1 else f"Lower {remedy}.")
        )
    on_host = sum(map(population.sizes.__getitem__, population.in_memory)) * population.row_bytes
    if federation.run.diagnostics and (updates := cohort * model) > host.memory() // 2:
        raise InputError(
            f"diagnostics get the {cohort:,} updates of a round at once, which need "
            f"{_gb(updates)} of memory. Draw fewer clients."
        )
    return on_host + (0 if backend.accelerator() else at_work * each + kept)


def _check_checkpoints(path: Path, saved: int, spilled: int, spill_path: Path, about: str) -> None:
    existing = next(folder for folder in (path, *path.resolve().parents) if folder.exists())
    written = sum(file.stat().st_size for file in path.glob("records_*.zip"))
    free = shutil.disk_usage(existing).free + written
    if existing.stat().st_dev == spill_path.stat().st_dev:
        free -= spilled
    if saved > free:
        raise InputError(
            f"{about}, and the checkpoints up to {_gb(saved)}, but {path} has room for "
            f"{_gb(max(free, 0))}. Choose a folder on a larger disk, or {_FEWER}."
        )
