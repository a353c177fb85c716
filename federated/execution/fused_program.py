"""The function behind a block: a loop over `process.next`, with the clients' states in a table."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from keras import ops

from federated import runtime, trees
from federated.population.population import ClientData
from federated.round.messages import ClientState, ServerState
from federated.round.process import Process
from federated.runtime import fusing
from federated.runtime.hyperparameters import Hyperparameters
from federated.runtime.layout import Layout
from federated.scheduling.ledger import ClientConfig, Settings
from federated.state.table import INITIAL_ROW, SPARE_ROW
from federated.trees import Tree
from federated.weights import Tensor, Weights

MOST_ROUNDS = 64


class CohortArrays(NamedTuple):
    """For each round and each place in its cohort."""

    real: Tensor
    source: Tensor  # the row of the table that the client reads
    target: Tensor  # the one that it writes
    start: Tensor
    n: Tensor
    key: Tensor
    running_mean_size: Tensor
    assignment: Tree


class Fixed(NamedTuple):
    """What a run's rounds only read."""

    hyperparameters: Tensor
    initial: ClientState
    frozen: Weights
    data: tuple[Tree, Tree, Tree]
    short_batch: Tensor
    settings: Settings  # of each round
    cohorts: CohortArrays


class Carried(NamedTuple):
    state: ServerState
    table: ClientState  # of stacked tensors


class Record(NamedTuple):
    """Of each round."""

    metrics: dict[str, Tensor]
    reported: Tensor


def metric_types(process: Process) -> list[tuple[str, Any]]:
    return list(process.next.type_signature.result.metrics.member.items())


def _round(
    process: Process, lanes: int, hyperparameters: Hyperparameters, index: Tensor, *run: Any
) -> Any:
    """Takes and returns a run's `Carried` and `Record`, and says whether it went as planned."""
    (state, table), record, fixed = run
    x, y, sample_weight = fixed.data
    settings, cohort = trees.map_leaves(lambda own: own[index], (fixed.settings, fixed.cohorts))
    argument = (
        state,
        settings,
        fixed.frozen,
        trees.map_leaves(lambda column: column[cohort.source], table),
        ClientData(x, y, sample_weight, cohort.start, cohort.n),
        ClientConfig(cohort.key, cohort.running_mean_size, fixed.short_batch, cohort.assignment),
    )
    next_round = hyperparameters.reading(
        lambda: fusing.as_function(process.next, lanes)(cohort.real, argument)
    )
    state, states, reported, metrics = next_round(fixed.hyperparameters)
    targets = ops.where(reported & metrics["applied"], cohort.target, SPARE_ROW)[:, None]
    table = trees.map_leaves(lambda old, new: ops.scatter_update(old, targets, new), table, states)
    record = trees.map_leaves(
        lambda rows, row: ops.slice_update(rows, [index, *[0] * row.ndim], row[None]),
        record,
        Record(metrics, reported),
    )
    as_planned = metrics["applied"] & ops.all(reported == (cohort.n > 0))
    return Carried(state, table), record, as_planned


def run_rounds(
    process: Process,
    hyperparameters: Hyperparameters,
    layout: Layout,
    count: Tensor,
    runs: Sequence[Any],
) -> Any:
    """Returns how many rounds were run, and each run's `Carried` and `Record`."""
    step = functools.partial(_round, process, layout.lanes, hyperparameters)
    metrics = metric_types(process)
    empty = Record(
        {name: ops.zeros((MOST_ROUNDS, *t.shape), t.dtype.name) for name, t in metrics},
        ops.zeros((MOST_ROUNDS, layout.clients), "bool"),
    )

    def begin(carried: Carried, fixed: Fixed) -> tuple[Any, ...]:
        first = np.array([[INITIAL_ROW]])
        table = trees.map_leaves(
            lambda column, own: ops.scatter_update(column, first, own[None]),
            carried.table,
            fixed.initial,
        )
        return carried._replace(table=table), empty, fixed

    starts, several = [begin(*run) for run in runs], len(runs) > 1
    *start, fixed = trees.map_leaves(lambda *own: ops.stack(own), *starts) if several else starts[0]

    def advance(loop: tuple[Any, ...]) -> tuple[Any, ...]:
        one = functools.partial(step, loop[0])
        *moved, as_planned = (runtime.vectorize(one) if several else one)(*loop[2:], fixed)
        return loop[0] + 1, ops.all(as_planned), *moved

    first = ops.zeros((), "int32"), ops.array(True), *start
    done, _, *end = runtime.loop(lambda loop: (loop[0] < count) & loop[1], advance, first)
    if not several:
        return done, [end]
    return done, [trees.map_leaves(lambda own, at=at: own[at], end) for at in range(len(runs))]
