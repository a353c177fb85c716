"""Simulated clients that work against the others."""

from collections.abc import Collection, Hashable, Sequence

import numpy as np

from federated.uploads import Output, Sender, Stage, Upload
from tfgda.errors import InputError, check_number

__all__ = ["Attack", "LabelFlip", "SignFlip"]

_STREAM = 1


class Attack(Stage):
    """The base of attacks. On its own, attackers train honestly and scale their updates.

    Its `apply` acts on the attackers' uploads alone.

    Args:
        attackers: a share of the clients, chosen by the run's seed, or a list of their ids.
        scale: the factor on an attacker's update.
    """

    keeps_mean = True  # or no attack on the algorithms that need it could be tried

    def __init__(self, attackers: float | Collection[Hashable] = 0.2, scale: float = 10.0) -> None:
        self.attackers: float | list[Hashable]
        if isinstance(attackers, Collection) and not isinstance(attackers, str):
            self.attackers = sorted(attackers, key=str)
        elif isinstance(attackers, int) and attackers:
            raise InputError(f"attackers={attackers} is no share. Give one such as 0.2, or ids.")
        else:
            self.attackers = check_number("attackers", attackers, 1)
        self.scale = check_number("scale", scale, positive=True)

    @property
    def factor(self) -> float:
        """What an attacker's update is multiplied by."""
        return self.scale

    def apply(self, upload: Upload, sender: Sender) -> Output:
        return Output(upload._replace(pseudo_gradient=self.factor * upload.pseudo_gradient))

    def labels(self, classes: int) -> np.ndarray:
        """For each class, the one that attackers learn in its place."""
        return np.arange(classes)

    def _choose(self, ids: Sequence[Hashable], seed: int) -> frozenset[Hashable]:
        if isinstance(self.attackers, list):
            for id_ in set(self.attackers).difference(ids):
                raise InputError(
                    f"The attacker {id_!r} is no client. The ids start with {ids[:5]}."
                )
            return frozenset(self.attackers)
        count = round(self.attackers * len(ids))
        if self.attackers and not count:
            raise InputError(
                f"A share of {self.attackers:g} of {len(ids)} clients is no attacker. Raise it."
            )
        order = np.random.default_rng([seed, 0, _STREAM]).permutation(len(ids))
        return frozenset(ids[position] for position in order[:count])


class SignFlip(Attack):
    """Attackers send their update reversed and scaled. The arguments are those of `Attack`."""

    @property
    def factor(self) -> float:
        return -self.scale


class LabelFlip(Attack):
    """Of C classes, attackers learn class c as C − 1 − c, and scale their update.

    The arguments are those of `Attack`.
    """

    def labels(self, classes: int) -> np.ndarray:
        return np.arange(classes)[::-1]
