"""Clients whose rows are on other machines."""

from collections.abc import Callable, Hashable, Mapping
from typing import Any

from federated.population.examples import Examples
from federated.population.population import Population


class Elsewhere(dict[Hashable, Any]):
    """For a `Simulation`, in place of its clients.

    Args:
        sizes: each one's number of training rows.
        stand_in: a few made-up examples of their form.
        executor: takes the rounds to them, and makes their `scheduler(ledger, ids, traffic)`.
    """

    def __init__(self, sizes: Mapping[Any, int], stand_in: Any, executor: Any) -> None:
        super().__init__(dict.fromkeys(sizes, stand_in))
        self.sizes, self.executor = sizes, executor


class Absent(Population):
    """It knows the clients' sizes and the form of their rows, and holds none."""

    def __init__(self, stand_ins: Mapping[Hashable, Examples], clients: Elsewhere) -> None:
        super().__init__(stand_ins, 0)
        self.sizes, self.total_size = dict(clients.sizes), sum(clients.sizes.values())
        self.in_memory, self.executor = {}, clients.executor

    def place(self, to_device: Callable[[Any], Any], features: Any = None) -> None:
        pass
