"""Picks the roster that a run's parts call for."""

from collections.abc import Hashable, Sequence

from federated.algorithms.base import Algorithm
from federated.clients.clock import BufferedRoster, SynchronousRoster
from federated.clients.ledger import Ledger
from federated.clients.roster import Roster, Traffic
from federated.parts import Parts
from federated.privacy.poisson import PoissonRoster


def choose(
    parts: Parts, algorithm: Algorithm, ledger: Ledger, ids: Sequence[Hashable], traffic: Traffic
) -> Roster:
    if parts.privacy:
        return PoissonRoster(ledger, ids, traffic, parts.privacy)
    if parts.conditions is None:
        return Roster(ledger, ids, traffic)
    arguments = ledger, ids, traffic, parts.conditions, algorithm.overlaps_communication
    if parts.is_buffered:
        return BufferedRoster(*arguments, reads_latest=algorithm.reads_latest_cloud)
    return SynchronousRoster(*arguments)
