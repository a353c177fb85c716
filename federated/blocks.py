"""Several rounds, of one run or of several, as one call of one program.

The program loops over `process.next`. The host plans the rounds as if every client will report,
and the loop ends after the first round in which one does not.
"""

import dataclasses
import functools
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from keras import ops

from federated import runtime, trees
from federated.clients.ledger import Settings, Visit
from federated.clients.population import ClientData
from federated.clients.table import INITIAL_ROW, SPARE_ROW, StateTable
from federated.federation import Federation, Logs
from federated.process import Process
from federated.round_steps import ClientState, ServerState
from federated.runtime import stacked
from federated.runtime.dials import Dials
from federated.runtime.layout import Layout
from federated.trees import Tree
from federated.weights import Tensor, Weights
from tfgda.checkpoints.signals import DeferredSignals

MOST_ROUNDS = 64

Cohorts = Sequence[Sequence[Hashable]]


class _Seats(NamedTuple):
    """For each round and each place in its cohort."""

    real: Tensor
    source: Tensor  # the row of the table that the client reads
    target: Tensor  # the one that it writes
    start: Tensor
    n: Tensor
    key: Tensor
    running_mean_size: Tensor


class _Fixed(NamedTuple):
    """What a run's rounds only read."""

    dials: Tensor
    initial: ClientState
    frozen: Weights
    data: tuple[Tree, Tree, Tree]
    short_batch: Tensor
    settings: Settings  # of each round
    seats: _Seats


class _Carried(NamedTuple):
    state: ServerState
    table: ClientState  # of stacked tensors


class _Report(NamedTuple):
    """Of each round."""

    metrics: dict[str, Tensor]
    reported: Tensor


def _metric_types(process: Process) -> list[tuple[str, Any]]:
    return list(process.next.type_signature.result.metrics.member.items())


def _round(process: Process, lanes: int, dials: Dials, index: Tensor, *run: Any) -> Any:
    """Takes and returns a run's `_Carried` and `_Report`, and says whether it went as planned."""
    (state, table), report, fixed = run
    x, y, sample_weight = fixed.data
    settings, seats = trees.map_leaves(lambda own: own[index], (fixed.settings, fixed.seats))
    argument = (
        state,
        settings,
        fixed.frozen,
        trees.map_leaves(lambda column: column[seats.source], table),
        ClientData(x, y, sample_weight, seats.start, seats.n),
        Visit(seats.key, seats.running_mean_size, fixed.short_batch),
    )
    next_round = dials.reading(
        lambda: stacked.as_function(process.next, lanes)(seats.real, argument)
    )
    state, states, reported, metrics = next_round(fixed.dials)
    targets = ops.where(reported & metrics["applied"], seats.target, SPARE_ROW)[:, None]
    table = trees.map_leaves(lambda old, new: ops.scatter_update(old, targets, new), table, states)
    report = trees.map_leaves(
        lambda rows, row: ops.slice_update(rows, [index, *[0] * row.ndim], row[None]),
        report,
        _Report(metrics, reported),
    )
    as_planned = metrics["applied"] & ops.all(reported == (seats.n > 0))
    return _Carried(state, table), report, as_planned


def _rounds(federation: Federation, layout: Layout, count: Tensor, runs: Sequence[Any]) -> Any:
    """Returns how many rounds were run, and each run's `_Carried` and `_Report`."""
    process = federation.process
    step = functools.partial(_round, process, layout.lanes, federation.runtime.dials)
    metrics = _metric_types(process)
    empty = _Report(
        {name: ops.zeros((MOST_ROUNDS, *t.shape), t.dtype.name) for name, t in metrics},
        ops.zeros((MOST_ROUNDS, layout.clients), "bool"),
    )

    def begin(carried: _Carried, fixed: _Fixed) -> tuple[Any, ...]:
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


class Block:
    """A run's next rounds, planned. It may take fewer of the `cohorts` than it is given."""

    def __init__(self, federation: Federation, cohorts: Cohorts) -> None:
        self.federation, store = federation, federation.store
        self.layout = federation.layout(len(cohorts[0]))
        self.cohorts, members = list[Sequence[Hashable]](), dict[Hashable, None]()
        for cohort in cohorts[: MOST_ROUNDS if federation.population.is_resident else 1]:
            new = [id_ for id_ in cohort if id_ not in members]
            if store.dtype.itemsize and len(members) + len(new) > federation.table_capacity:
                break
            members |= dict.fromkeys(federation.in_work_order(new))
            self.cohorts.append(cohort)
        self._orders = list(map(federation.in_work_order, self.cohorts))
        self._rows, columns = dict.fromkeys(members, SPARE_ROW), list[Tensor]()
        if store.dtype.itemsize:
            if store.table is None:
                store.table = StateTable(store.dtype, federation.table_capacity, federation.runtime)
            with DeferredSignals(saving=False):
                self._rows = store.to_device(members, store.table)
            columns = list(store.table.columns)
        data = federation.population.at_once(members)
        carried = _Carried(federation.state, trees.flatten(store.initial)[1].unflatten(columns))
        self.arguments = (
            carried,
            _Fixed(
                federation.runtime.dials.vector,
                store.initial,
                federation.frozen,
                data[self._orders[0][0]][:3],
                federation.trainer.short_batch(max(federation.distinct_sizes)),
                *self._plan(data),
            ),
        )

    def _plan(self, data: Mapping[Hashable, ClientData]) -> tuple[Settings, _Seats]:
        federation, shape = self.federation, (MOST_ROUNDS, self.layout.clients)
        ledger, rates = federation.ledger, federation.trainer.optimizer.base_rates()
        seats = _Seats(
            real=np.zeros(shape, bool),
            source=np.full(shape, INITIAL_ROW, "int32"),
            target=np.full(shape, SPARE_ROW, "int32"),
            start=np.zeros(shape, "int32"),
            n=np.zeros(shape, "int32"),
            key=np.zeros((*shape, 2), "int32"),
            running_mean_size=np.zeros(shape, "float32"),
        )
        settings, trained, counts = [], set[Hashable](), ledger.counts
        ledger.counts = dataclasses.replace(counts)
        for index, order in enumerate(self._orders):
            settings.append(ledger.settings(rates))
            visits = ledger.visits(order)
            taken = []
            for id_ in order:
                row, has_state = self._rows[id_], id_ in trained or id_ in federation.store
                source = row if has_state else INITIAL_ROW
                taken.append((True, source, row, *data[id_][3:], *visits[id_][:2]))
            for column, values in zip(seats, zip(*taken, strict=True), strict=True):
                column[index, : len(order)] = values
            reporting = [id_ for id_ in order if ledger.sizes[id_]]
            ledger.record(order, reporting)
            trained.update(reporting)
        ledger.counts = counts
        settings += settings[-1:] * (MOST_ROUNDS - len(settings))
        return trees.map_leaves(lambda *own: np.array(own, "float32"), *settings), seats

    def finish(self, done: int, carried: _Carried, report: _Report) -> list[Logs]:
        federation, store = self.federation, self.federation.store
        federation.state = carried.state
        # The report has the names of its group's first run, which Keras may number otherwise.
        names = [name for name, _ in _metric_types(federation.process)]
        named = dict(zip(sorted(names), trees.leaves(report.metrics), strict=True))
        metrics = {name: np.asarray(named[name])[:done].tolist() for name in names}
        logs, written, latest = [], dict[Hashable, None](), list[Hashable]()
        for index, flags in enumerate(np.asarray(report.reported)[:done]):
            reported = [id_ for id_, flag in zip(self._orders[index], flags, strict=False) if flag]
            own = {name: values[index] for name, values in metrics.items()}
            if own["applied"]:
                written, latest = written | dict.fromkeys(reported), reported
            logs.append(federation.conclude(self.cohorts[index], reported, own))
        if store.table:
            store.table.columns = trees.leaves(carried.table)
            store.note_written(written, self._rows, store.table)
        federation.average_local_layers(latest)
        return logs


def _call(blocks: Sequence[Block]) -> tuple[runtime.Program, list[Any], list[Any]]:
    """The first run's program for so many, its arguments, and the structure of its result."""
    federation, layout = blocks[0].federation, blocks[0].layout
    count = np.array(min(len(block.cohorts) for block in blocks), "int32")
    runs = [block.arguments for block in blocks]
    arguments, structure = trees.flatten((count, runs))
    if (layout, len(blocks)) not in federation.block_programs:
        result = list[Any]()

        def flat(*tensors: Tensor) -> list[Tensor]:
            leaves, *result[:] = trees.flatten(
                _rounds(federation, layout, *structure.unflatten(tensors))
            )
            return leaves

        tables = {id(column) for run in runs for column in trees.leaves(run[0].table)}
        donated = [index for index, leaf in enumerate(arguments) if id(leaf) in tables]
        program = federation.runtime.program(flat, range(len(arguments)), donated)
        federation.block_programs[layout, len(blocks)] = program, result
    program, result = federation.block_programs[layout, len(blocks)]
    return program, arguments, result


def kind(block: Block) -> Hashable:
    """Blocks of the same kind can run together."""
    program, arguments, _ = _call([block])
    return program.trace(arguments).digest or id(block), trees.flatten(block.arguments)[1]


def run(blocks: Sequence[Block]) -> list[list[Logs]]:
    """Each run's logs of the rounds that were run."""
    program, arguments, result = _call(blocks)
    compiled = program.compiled(arguments)
    # The call destroys the old tables, so the new ones must be taken.
    with DeferredSignals(saving=False):
        done, ends = result[0].unflatten(compiled(*arguments))
        count = int(np.asarray(done))
        return [block.finish(count, *end) for block, end in zip(blocks, ends, strict=True)]
