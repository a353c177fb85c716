"""The executor that suits any round: the runtime takes the cohort chunk by chunk."""

from collections.abc import Hashable, Mapping, Sequence

import numpy as np

from federated.execution.federation import Federation, Logs, Outcome
from federated.round.messages import ClientState, to_logs
from federated.scheduling.scheduler import RoundPlan
from federated.weights import Tensor, Weights
from tfgda.errors import InputError

_NONE = Weights([])
_BOOKED = {"clients", "clients_left_out", "bytes_down", "bytes_up", "seconds", "epsilon"}


def takes(federation: Federation, plan: RoundPlan) -> bool:
    return True


def run(plans: Mapping[Federation, Sequence[RoundPlan]]) -> dict[Federation, list[Logs]]:
    return {one: one.commit(_round(one, own[0])) for one, own in plans.items()}


def _round(federation: Federation, plan: RoundPlan) -> Outcome:
    (order, arguments), store = federation.arguments(plan), federation.store
    reported: dict[Hashable, Weights] = {}

    def receive(position: int, state: ClientState, good: Tensor, update: Weights = _NONE) -> None:
        if np.asarray(good):
            reported[order[position]] = update.map(np.array)
            store.stage(order[position], state)

    store.discard()
    result = federation.runtime.invoke(federation.process.next, arguments, receive)
    metrics = to_logs(result.metrics)
    if diagnostics := federation.run.diagnostics:
        updates = {id_: reported[id_] for id_ in plan.cohort if id_ in reported}
        metrics |= _checked(diagnostics(updates), metrics) if updates else {}
    rounds = [(plan, list(reported), metrics)]
    return Outcome(result.state, rounds, lambda ids: store.commit() if ids else store.discard())


def _checked(figures: object, metrics: Logs) -> Logs:
    if not isinstance(figures, Mapping):
        raise InputError(f"diagnostics must return a dict of figures by name; got {figures!r}.")
    for name in figures.keys() & {*metrics, *_BOOKED}:
        raise InputError(f"diagnostics returned {name!r}, which the logs have already. Rename it.")
    return to_logs(figures)
