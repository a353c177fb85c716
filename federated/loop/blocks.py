"""Several rounds, of one run or of several, as one call of one program.

The host plans the rounds as if every client will report, and the program ends after the first
round in which one does not.
"""

import copy
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from federated import runtime, trees
from federated.clients.ledger import Orders, Settings
from federated.clients.population import ClientData
from federated.clients.roster import Turnout
from federated.clients.table import INITIAL_ROW, SPARE_ROW, StateTable
from federated.loop import block_program
from federated.loop.block_program import MOST_ROUNDS, Carried, Fixed, Report, Seats, metric_types
from federated.loop.federation import Federation, Logs
from federated.weights import Tensor
from tfgda.checkpoints.signals import DeferredSignals


def _stacked(*values: Any) -> np.ndarray:
    """Keys stay whole numbers."""
    return np.array(values, "int32" if np.asarray(values[0]).dtype == np.int32 else "float32")


class Block:
    """A run's next rounds, planned. It may take fewer of the `turnouts` than it is given."""

    def __init__(self, federation: Federation, turnouts: Sequence[Turnout]) -> None:
        self.federation, store = federation, federation.store
        self.layout = federation.layout(turnouts[0].seats)
        self.turnouts, members = list[Turnout](), dict[Hashable, None]()
        for turnout in turnouts[: MOST_ROUNDS if federation.population.is_resident else 1]:
            # A round must run as it would at the start of a block, or a resumed run would differ.
            if not turnout.cohort or federation.layout(turnout.seats) != self.layout:
                break
            new = [id_ for id_ in turnout.cohort if id_ not in members]
            if store.dtype.itemsize and len(members) + len(new) > federation.table_capacity:
                break
            members |= dict.fromkeys(federation.in_work_order(new))
            self.turnouts.append(turnout)
        self._orders = [federation.in_work_order(turnout.cohort) for turnout in self.turnouts]
        self._rows, columns = dict.fromkeys(members, SPARE_ROW), list[Tensor]()
        if store.dtype.itemsize:
            if store.table is None:
                store.table = StateTable(store.dtype, federation.table_capacity, federation.runtime)
            with DeferredSignals(saving=False):
                self._rows = store.to_device(members, store.table)
            columns = list(store.table.columns)
        data = federation.population.at_once(members)
        carried = Carried(federation.state, trees.flatten(store.initial)[1].unflatten(columns))
        self.arguments = (
            carried,
            Fixed(
                federation.runtime.dials.vector,
                store.initial,
                federation.frozen,
                data[self._orders[0][0]][:3],
                federation.trainer.short_batch(max(federation.distinct_sizes)),
                *self._plan(data),
            ),
        )

    def _plan(self, data: Mapping[Hashable, ClientData]) -> tuple[Settings, Seats]:
        federation, shape = self.federation, (MOST_ROUNDS, self.layout.clients)
        ledger, rates = copy.copy(federation.ledger), federation.trainer.optimizer.base_rates()
        ledger.counts = copy.copy(ledger.counts)
        seats = Seats(
            real=np.zeros(shape, bool),
            source=np.full(shape, INITIAL_ROW, "int32"),
            target=np.full(shape, SPARE_ROW, "int32"),
            start=np.zeros(shape, "int32"),
            n=np.zeros(shape, "int32"),
            key=np.zeros((*shape, 2), "int32"),
            running_mean_size=np.zeros(shape, "float32"),
            orders=(),
        )
        if federation.process.takes_orders:
            dtypes = Orders("int32", "float32", "int32", "int32")
            seats = seats._replace(orders=Orders(*(np.zeros(shape, one) for one in dtypes)))
        settings, trained = [], set[Hashable]()
        for index, (turnout, order) in enumerate(zip(self.turnouts, self._orders, strict=True)):
            settings.append(ledger.settings(rates)._replace(noise=turnout.noise))
            visits = federation.visits(turnout, ledger)
            taken = []
            for id_ in order:
                row, has_state = self._rows[id_], id_ in trained or id_ in federation.store
                source = row if has_state else INITIAL_ROW
                visit = visits[id_]
                taken.append((True, source, row, *data[id_][3:], *visit[:2], *visit.orders))
            for column, values in zip(trees.leaves(seats), zip(*taken, strict=True), strict=True):
                column[index, : len(order)] = values
            reporting = [id_ for id_ in order if ledger.sizes[id_]]
            ledger.record(order, reporting)
            trained.update(reporting)
        settings += settings[-1:] * (MOST_ROUNDS - len(settings))
        return trees.map_leaves(_stacked, *settings), seats

    def finish(self, done: int, carried: Carried, report: Report) -> list[Logs]:
        federation, store = self.federation, self.federation.store
        federation.state = carried.state
        # The report has the names of its group's first run, which Keras may number otherwise.
        names = [name for name, _ in metric_types(federation.process)]
        named = dict(zip(sorted(names), trees.leaves(report.metrics), strict=True))
        metrics = {name: np.asarray(named[name])[:done].tolist() for name in names}
        logs, written, latest = [], dict[Hashable, None](), list[Hashable]()
        for index, flags in enumerate(np.asarray(report.reported)[:done]):
            reported = [id_ for id_, flag in zip(self._orders[index], flags, strict=False) if flag]
            own = {name: values[index] for name, values in metrics.items()}
            if own["applied"]:
                written, latest = written | dict.fromkeys(reported), reported
            logs.append(federation.conclude(self.turnouts[index], reported, own))
        if store.table:
            store.table.columns = trees.leaves(carried.table)
            store.note_written(written, self._rows, store.table)
        federation.average_local_layers(latest)
        return logs


def _call(blocks: Sequence[Block]) -> tuple[runtime.Program, list[Any], list[Any]]:
    """The first run's program for so many, its arguments, and the structure of its result."""
    federation, layout = blocks[0].federation, blocks[0].layout
    count = np.array(min(len(block.turnouts) for block in blocks), "int32")
    runs = [block.arguments for block in blocks]
    arguments, structure = trees.flatten((count, runs))
    if (layout, len(blocks)) not in federation.block_programs:
        result = list[Any]()
        fixed = federation.process, federation.runtime.dials, layout

        def flat(*tensors: Tensor) -> list[Tensor]:
            outputs = block_program.run_rounds(*fixed, *structure.unflatten(tensors))
            leaves, *result[:] = trees.flatten(outputs)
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
