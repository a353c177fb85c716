"""Clients that join a run after it was built."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from federated.algorithms.base import gossips
from federated.execution.federation import Federation
from federated.population.checks import sizes_of
from federated.population.examples import Examples
from tfgda.errors import InputError


def check_open(federation: Federation) -> None:
    algorithm = federation.run.algorithm
    if algorithm.needs_fixed_population and federation.ledger.counts.rounds:
        raise InputError(
            f"No client can join a run of {type(algorithm).__name__}: its server state is "
            "a mean over a fixed number of clients. Start with all of them, or use AdaBest, "
            "FedAvg or FedProx."
        )
    if federation.run.privacy or gossips(algorithm):
        raise InputError(
            "No client can join under privacy or gossip, whose rate of sampling or graph is "
            "fixed by the number of clients. Start with all of them."
        )


def add(federation: Federation, clients: Mapping[Any, Examples]) -> None:
    trainer, run = federation.trainer, federation.run
    sizes = {*federation.distinct_sizes, *sizes_of(clients).values()}
    run.setup(trainer.model.keras_model, sizes)
    data_type = federation.population.data_type
    federation.add_clients(clients)
    too_small = trainer.batch_size < min(run.batch_size, max(sizes))
    if too_small or data_type != federation.population.data_type:
        # At least doubled, so that ever larger newcomers cause few compilations.
        rows = min(run.batch_size, max(*sizes, 2 * trainer.batch_size))
        federation.build(dataclasses.replace(trainer, batch_size=rows))
