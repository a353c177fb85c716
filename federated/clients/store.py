"""The state that clients keep between rounds."""

from collections.abc import Hashable

import numpy as np
import psutil

from federated import trees
from federated.trees import Tree
from tfgda.errors import InputError


class StateStore:
    """Holds state for the clients that have trained: on the device, then in host memory.

    A round's new states wait for `commit`, so an interrupted or diverged round changes nothing.

    Args:
        initial: the state of a client that has not trained yet.
        device_bytes: how much state may stay on the device.
    """

    def __init__(self, initial: Tree, device_bytes: int) -> None:
        self.initial = initial
        self.states: dict[Hashable, Tree] = {}
        self.changed: set[Hashable] = set()  # since whoever saves the states last cleared it
        self._staged: dict[Hashable, Tree] = {}
        self._on_device: set[Hashable] = set()
        self._state_bytes = sum(np.asarray(leaf).nbytes for leaf in trees.leaves(initial))
        # Half, since a state and its staged successor exist side by side.
        self._device_states = device_bytes // 2 // max(self._state_bytes, 1)

    def __getitem__(self, id_: Hashable) -> Tree:
        return self.states.get(id_, self.initial)

    def check_room(self, clients: int, cohort_size: int) -> None:
        needed, memory = (clients + cohort_size) * self._state_bytes, psutil.virtual_memory().total
        if needed > memory:
            raise InputError(
                f"The state of {clients:,} clients needs {needed / 1e9:.1f} GB, but the machine "
                f"has {memory / 1e9:.1f} GB. Use fewer clients or rounds, or a smaller model."
            )

    def stage(self, id_: Hashable, state: Tree) -> None:
        if not self._state_bytes:
            return
        if len(self._on_device) < self._device_states:
            self._on_device.add(id_)
        self._staged[id_] = state if id_ in self._on_device else trees.map_leaves(np.array, state)

    def commit(self) -> None:
        self.states.update(self._staged)
        self.changed.update(self._staged)
        self.discard()

    def put(self, id_: Hashable, state: Tree) -> None:
        self.stage(id_, state)
        self.commit()

    def discard(self) -> None:
        self._staged.clear()
