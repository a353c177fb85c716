"""What a client's examples pass through before they train."""

from collections.abc import Hashable, Mapping
from typing import Any

from federated.configured import overrides
from federated.population import class_weights, lazy
from federated.population.checks import check_clients
from federated.population.examples import Examples
from federated.run import Run
from federated.training.model import StatelessModel
from federated.training.value_checks import ValueChecks


class Admission:
    """Checks them against the model, and falsifies those of attackers among the first `clients`."""

    def __init__(
        self,
        run: Run,
        model: StatelessModel,
        check_values: ValueChecks,
        class_weight: Any,
        clients: Mapping[Any, Examples],
    ) -> None:
        self._model, self.check_values, self.class_weight = model, check_values, class_weight
        attack = run.attack
        self._false_labels = attack.labels if attack and overrides(attack, "labels") else None
        self.attackers = attack._choose(list(clients), run.seed) if attack else frozenset()
        if self._false_labels:  # tried now, since lazy attackers load later
            model.relabelled(next(iter(lazy.at_hand(clients).values())).y, self._false_labels)

    def __call__(self, clients: Mapping[Any, Examples]) -> Mapping[Any, Examples]:
        return lazy.map_clients(self._admit, clients)

    def newcomers(self, clients: Mapping[Any, Any]) -> Mapping[Any, Examples]:
        checked = check_clients(clients, self._model.keras_model)
        return self(class_weights.apply(self.class_weight, checked))

    def _admit(self, id_: Hashable, data: Examples) -> Examples:
        self.check_values({f"client {id_!r}": data})
        if self._false_labels and id_ in self.attackers:
            return data._replace(y=self._model.relabelled(data.y, self._false_labels))
        return data
