"""Picks the scheduler that a run's parts call for."""

from collections.abc import Hashable, Sequence

from federated.privacy.accounts import RowScheduler
from federated.privacy.poisson import PoissonScheduler
from federated.run import Run
from federated.scheduling.clock import BufferedScheduler, SynchronousScheduler
from federated.scheduling.ledger import Ledger
from federated.scheduling.scheduler import Scheduler, Traffic


def choose(run: Run, ledger: Ledger, ids: Sequence[Hashable], traffic: Traffic) -> Scheduler:
    if run.client_privacy:
        return PoissonScheduler(ledger, ids, traffic, run.client_privacy)
    if run.row_privacy:
        return RowScheduler(ledger, ids, traffic, run.row_privacy)
    if run.conditions is None:
        return Scheduler(ledger, ids, traffic)
    arguments = ledger, ids, traffic, run.conditions, run.algorithm.overlaps_communication
    if run.buffer:
        return BufferedScheduler(*arguments, reads_latest=run.algorithm.reads_latest_cloud)
    return SynchronousScheduler(*arguments)
