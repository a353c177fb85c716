"""What a client's examples pass through before they train."""

from collections.abc import Hashable, Mapping
from typing import Any

from federated.attacks import Attack
from federated.clients import lazy
from federated.clients.examples import Examples
from federated.configured import overrides
from federated.training.model import StatelessModel
from federated.training.value_checks import ValueChecks


class Admission:
    """Checks them against the model, and falsifies those of attackers among the first `clients`."""

    def __init__(
        self,
        model: StatelessModel,
        check_values: ValueChecks,
        attack: Attack | None,
        clients: Mapping[Any, Examples],
        seed: int,
    ) -> None:
        self._model, self._check_values = model, check_values
        self._false_labels = attack.labels if attack and overrides(attack, "labels") else None
        self.attackers = attack._choose(list(clients), seed) if attack else frozenset()
        if self._false_labels:  # tried now, since lazy attackers load later
            model.relabelled(next(iter(lazy.at_hand(clients).values())).y, self._false_labels)

    def __call__(self, clients: Mapping[Any, Examples]) -> Mapping[Any, Examples]:
        return lazy.map_clients(self._admit, clients)

    def _admit(self, id_: Hashable, data: Examples) -> Examples:
        self._check_values({f"client {id_!r}": data})
        if self._false_labels and id_ in self.attackers:
            return data._replace(y=self._model.relabelled(data.y, self._false_labels))
        return data
