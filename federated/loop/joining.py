"""Clients that join a run after it was built."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from federated.algorithms.base import gossips
from federated.clients.checks import sizes_of
from federated.clients.examples import Examples
from federated.loop import agreement
from federated.loop.federation import Federation
from federated.training.trainer import setup_of
from tfgda.errors import InputError


def check_open(federation: Federation) -> None:
    algorithm = federation.algorithm
    if algorithm.needs_fixed_population and federation.ledger.counts.rounds:
        raise InputError(
            f"No client can join a run of {type(algorithm).__name__}: its server state is "
            "a mean over a fixed number of clients. Start with all of them, or use AdaBest, "
            "FedAvg or FedProx."
        )
    if federation.parts.privacy or gossips(algorithm):
        raise InputError(
            "No client can join under privacy or gossip, whose rate of sampling or graph is "
            "fixed by the number of clients. Start with all of them."
        )


def add(federation: Federation, clients: Mapping[Any, Examples]) -> None:
    trainer = federation.trainer
    sizes = {*federation.distinct_sizes, *sizes_of(clients).values()}
    work = trainer.nominal_batch_size, trainer.local_steps, federation.parts.conditions
    federation.algorithm.check(setup_of(trainer.model.keras_model.optimizer, sizes, *work))
    data_type = federation.population.data_type
    federation.add_clients(clients)
    agreement.check_run(federation)
    too_small = trainer.batch_size < min(trainer.nominal_batch_size, max(sizes))
    if too_small or data_type != federation.population.data_type:
        # At least doubled, so that ever larger newcomers cause few compilations.
        rows = min(trainer.nominal_batch_size, max(*sizes, 2 * trainer.batch_size))
        federation.build(dataclasses.replace(trainer, batch_size=rows))
