"""Fits several simulations side by side."""

from collections.abc import Mapping, Sequence
from typing import Any

import keras

from federated.fitting import loop
from federated.fitting.request import Request
from federated.simulation import Simulation
from tfgda.errors import InputError


def fit_together(
    simulations: Sequence[Simulation],
    rounds: int,
    clients_per_round: int | None = None,
    *,
    each: Sequence[Mapping[str, Any]] | None = None,
    **options: Any,
) -> list[keras.callbacks.History]:
    """Fits several simulations side by side, and returns their histories.

    Under the "vmap" lowering, those that differ only in their seeds, numeric settings and rows
    train in one program, as far as the device has room. Others take turns.

    Args:
        simulations: each with a model of its own.
        rounds: as for `Simulation.fit`.
        clients_per_round: as for `Simulation.fit`.
        each: for each simulation, keywords of `fit` that are its own, such as `callbacks`.
        **options: keywords of `fit` for all.
    """
    each = [{}] * len(simulations) if each is None else each
    if len({id(one.model) for one in simulations}) < len(simulations) or not simulations:
        raise InputError("Give one or more simulations, each with a model of its own.")
    if len(each) != len(simulations):
        raise InputError(f"each has {len(each)} entries. Give one for every simulation.")
    if len(simulations) > 1 and any(
        map(options.get, ("callbacks", "checkpoint_dir", "output_dir"))
    ):
        raise InputError("Simulations cannot share callbacks or a folder. Put them in each.")
    given_keys = [(p, p._key) for p in (one._federation.run.privacy for one in simulations) if p]
    for privacy, key in given_keys:
        privacy._check_one_run([other for _, other in given_keys].count(key))
    requests: list[Request] = []
    for simulation, own in zip(simulations, each, strict=True):
        given = {**options, **({"verbose": 0} if requests else {}), **own}  # one progress bar
        requests.append(simulation._request(len(each), rounds, clients_per_round, **given))
    return loop.run(requests)
