"""The executor that runs a block of rounds, of one run or of several, as one program.

The host plans the rounds as if every client will report, and the program ends after the first
round in which one does not.
"""

import collections
import copy
from collections.abc import Collection, Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from federated import runtime, trees
from federated.execution import fused_program
from federated.execution.federation import Federation, Logs, Outcome
from federated.execution.fused_program import (
    MOST_ROUNDS,
    Carried,
    CohortArrays,
    Fixed,
    Record,
    metric_types,
)
from federated.population.population import ClientData
from federated.runtime import backend
from federated.scheduling.ledger import Assignment, Settings
from federated.scheduling.scheduler import RoundPlan
from federated.state.table import INITIAL_ROW, SPARE_ROW, StateTable
from federated.weights import Tensor
from tfgda.checkpoints.signals import DeferredSignals


def takes(federation: Federation, plan: RoundPlan) -> bool:
    """Whether the whole round can be on the device at once, with one shape for all clients."""
    trainer, cohort = federation.trainer, plan.cohort
    return (
        federation.runtime.vectorized
        and not (federation.run.diagnostics or federation.run.row_privacy)
        and len(cohort) > 0
        and (len(cohort) <= federation.table_capacity or not federation.store.dtype.itemsize)
        and federation.population.fits_at_once(cohort)
        and (trainer.pads or len(set(map(trainer.short_rows, federation.distinct_sizes))) == 1)
    )


def run(plans: Mapping[Federation, Sequence[RoundPlan]]) -> dict[Federation, list[Logs]]:
    logs, blocks = dict[Federation, list[Logs]](), [Block(*one) for one in plans.items()]
    for group in _groups(blocks):
        program, arguments, result = _call(group)
        compiled = program.compiled(arguments)
        # The call destroys the old tables, so the new ones must be taken.
        with DeferredSignals(saving=False):
            done, ends = result[0].unflatten(compiled(*arguments))
            for block, end in zip(group, ends, strict=True):
                outcome = block.outcome(int(np.asarray(done)), *end)
                logs[block.federation] = block.federation.commit(outcome)
    return logs


def _stacked(*values: Any) -> np.ndarray:
    """Keys stay whole numbers."""
    return np.array(values, "int32" if np.asarray(values[0]).dtype == np.int32 else "float32")


class Block:
    """A run's next rounds, planned. It may take fewer of the `plans` than it is given."""

    def __init__(self, federation: Federation, plans: Sequence[RoundPlan]) -> None:
        self.federation, store = federation, federation.store
        self.layout = federation.layout(plans[0].room)
        self.plans, members = list[RoundPlan](), dict[Hashable, None]()
        for plan in plans[: MOST_ROUNDS if federation.population.is_resident else 1]:
            # A round must run as it would at the start of a block, or a resumed run would differ.
            if not plan.cohort or federation.layout(plan.room) != self.layout:
                break
            new = [id_ for id_ in plan.cohort if id_ not in members]
            if store.dtype.itemsize and len(members) + len(new) > federation.table_capacity:
                break
            members |= dict.fromkeys(federation.in_work_order(new))
            self.plans.append(plan)
        self._orders = [federation.in_work_order(plan.cohort) for plan in self.plans]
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
                federation.runtime.hyperparameters.vector,
                store.initial,
                federation.frozen,
                data[self._orders[0][0]][:3],
                federation.trainer.short_batch(max(federation.distinct_sizes)),
                *self._plan(data),
            ),
        )

    def _plan(self, data: Mapping[Hashable, ClientData]) -> tuple[Settings, CohortArrays]:
        federation, shape = self.federation, (MOST_ROUNDS, self.layout.clients)
        ledger, rates = copy.copy(federation.ledger), federation.trainer.optimizer.base_rates()
        ledger.counts = copy.copy(ledger.counts)
        cohorts = CohortArrays(
            real=np.zeros(shape, bool),
            source=np.full(shape, INITIAL_ROW, "int32"),
            target=np.full(shape, SPARE_ROW, "int32"),
            start=np.zeros(shape, "int32"),
            n=np.zeros(shape, "int32"),
            key=np.zeros((*shape, 2), "int32"),
            running_mean_size=np.zeros(shape, "float32"),
            assignment=(),
        )
        if federation.run.takes_assignments:
            dtypes = Assignment("int32", "float32", "int32", "int32", "int32")
            cohorts = cohorts._replace(
                assignment=Assignment(*(np.zeros(shape, one) for one in dtypes))
            )
        settings, trained = [], set[Hashable]()
        for index, (plan, order) in enumerate(zip(self.plans, self._orders, strict=True)):
            settings.append(ledger.settings(rates)._replace(noise=plan.noise))
            configs = federation.configs(plan, ledger)
            taken = []
            for id_ in order:
                row, has_state = self._rows[id_], id_ in trained or id_ in federation.store
                source = row if has_state else INITIAL_ROW
                config = configs[id_]
                taken.append((True, source, row, *data[id_][3:], *config[:2], *config.assignment))
            for column, values in zip(trees.leaves(cohorts), zip(*taken, strict=True), strict=True):
                column[index, : len(order)] = values
            reporting = [id_ for id_ in order if ledger.sizes[id_]]
            ledger.record(order, reporting)
            trained.update(reporting)
        settings += settings[-1:] * (MOST_ROUNDS - len(settings))
        return trees.map_leaves(_stacked, *settings), cohorts

    def outcome(self, done: int, carried: Carried, record: Record) -> Outcome:
        store = self.federation.store
        # The record has the names of its group's first run, which Keras may number otherwise.
        names = [name for name, _ in metric_types(self.federation.process)]
        named = dict(zip(sorted(names), trees.leaves(record.metrics), strict=True))
        metrics = {name: np.asarray(named[name])[:done].tolist() for name in names}
        rounds = []
        for index, flags in enumerate(np.asarray(record.reported)[:done]):
            reported = [id_ for id_, flag in zip(self._orders[index], flags, strict=False) if flag]
            rounds.append((self.plans[index], reported, {n: v[index] for n, v in metrics.items()}))

        def keep(ids: Collection[Hashable]) -> None:
            if store.table:
                store.table.columns = trees.leaves(carried.table)
                store.note_written(ids, self._rows, store.table)

        return Outcome(carried.state, rounds, keep)


def _call(blocks: Sequence[Block]) -> tuple[runtime.Program, list[Any], list[Any]]:
    """The first run's program for so many, its arguments, and the structure of its result."""
    federation, layout = blocks[0].federation, blocks[0].layout
    count = np.array(min(len(block.plans) for block in blocks), "int32")
    runs = [block.arguments for block in blocks]
    arguments, structure = trees.flatten((count, runs))
    if (layout, len(blocks)) not in federation.block_programs:
        result = list[Any]()
        fixed = federation.process, federation.runtime.hyperparameters, layout

        def flat(*tensors: Tensor) -> list[Tensor]:
            outputs = fused_program.run_rounds(*fixed, *structure.unflatten(tensors))
            leaves, *result[:] = trees.flatten(outputs)
            return leaves

        tables = {id(column) for run in runs for column in trees.leaves(run[0].table)}
        donated = [index for index, leaf in enumerate(arguments) if id(leaf) in tables]
        program = federation.runtime.program(flat, range(len(arguments)), donated)
        federation.block_programs[layout, len(blocks)] = program, result
    program, result = federation.block_programs[layout, len(blocks)]
    return program, arguments, result


def _groups(blocks: Sequence[Block]) -> list[Sequence[Block]]:
    """Blocks of one program run together, as far as the device has room."""
    if len(blocks) == 1:
        return [blocks]
    kinds, groups = collections.defaultdict(list), list[Sequence[Block]]()
    for block in blocks:
        program, arguments, _ = _call([block])
        digest = program.trace(arguments).digest or id(block)
        kinds[digest, trees.flatten(block.arguments)[1]].append(block)
    for alike in kinds.values():
        # Their tables and data are copied side by side.
        copied = sum(leaf.nbytes for leaf in trees.leaves(alike[0].arguments))
        lanes = alike[0].federation.runtime.most_lanes // alike[0].layout.lanes
        size = max(1, min(lanes, backend.memory() // 4 // copied))
        groups += [alike[start : start + size] for start in range(0, len(alike), size)]
    return groups
