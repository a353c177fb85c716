"""Cohorts that a user's own function draws."""

import copy
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from federated.scheduling.ledger import Ledger
from federated.scheduling.scheduler import RoundPlan, Scheduler
from tfgda.errors import InputError

Losses = Callable[[Iterable[Hashable]], dict[Hashable, float]]


class Draw(NamedTuple):
    """What a sampler knows when it chooses a round's cohort."""

    round: int  # t, from 1
    size: int  # `clients_per_round`, or fewer if fewer are online
    clients: Sequence[Hashable]  # the ids to choose from
    sizes: Mapping[Hashable, int]  # n_i, by id
    rng: np.random.Generator  # it follows from the run's seed and the round
    losses: Losses  # takes ids, and gives each one's loss of the cloud model on its training rows
    state: dict[str, Any]  # numbers, arrays, lists and dicts that it keeps here go to checkpoints


Sampler = Callable[[Draw], Iterable[Hashable]]


def plan(
    sampler: Sampler, scheduler: Scheduler, ledger: Ledger, losses: Losses, size: int
) -> RoundPlan:
    """The next round. A client that is asked for its loss gets the model and sends a number."""
    state, asked, drawn = copy.deepcopy(ledger.counts.sampler or {}), set[Hashable](), []

    def pick(ids: Sequence[Hashable], count: int, seed: int, round_: int) -> list[Hashable]:
        def ask(some: Iterable[Hashable]) -> dict[Hashable, float]:
            asked.update(some := _known(some, ids, "draw.losses must get"))
            return losses(some)

        rng = np.random.default_rng([seed, round_])
        draw = Draw(round_, count, tuple(ids), ledger.sizes, rng, ask, state)
        drawn.extend(_known(sampler(draw), ids, "The sampler must return"))
        return drawn

    (own,) = scheduler.draw(1, size, pick)
    return own._replace(
        room=max(len(own.cohort), len(drawn)),
        downloads=own.downloads + len(asked.difference(drawn)),
        losses_sent=len(asked),
        sampler=state,
    )


def _known(given: Any, ids: Collection[Hashable], who: str) -> list[Hashable]:
    """In the population's own spelling, where NumPy has made strings or integers of its own."""
    known, some = {id_: id_ for id_ in ids}, list(given) if isinstance(given, Iterable) else []
    is_known = all(isinstance(id_, Hashable) and id_ in known for id_ in some)
    if not (some and is_known and len(set(some)) == len(some)):
        raise InputError(f"{who} one or more ids of draw.clients, each once; got {given!r}.")
    return [known[id_] for id_ in some]
