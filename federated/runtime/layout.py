"""How a vectorized cohort is laid out: on each device, groups of lanes that take turns."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from federated.runtime.backends import backend


def _sizes() -> Iterator[int]:
    yield from (1, 2, 4, 5, 8, 10, 12, 16, 20, 25, 32, 40, 50, 64, 80)
    for power in itertools.count():
        yield from (size * 10**power for size in (100, 128, 160, 200, 256, 320, 400, 500, 640, 800))


def padded_size(count: int) -> int:
    """Rounds up by at most a third, to sizes that people choose, so that few are ever compiled."""
    return next(size for size in _sizes() if size >= count)


class Layout(NamedTuple):
    groups: int
    lanes: int

    @property
    def clients(self) -> int:
        return self.groups * self.lanes * backend.devices()


def widest(clients: int, most_lanes: int) -> Layout:
    each = padded_size(-(-clients // backend.devices()))
    groups = -(-each // most_lanes)
    return Layout(groups, -(-each // groups))


def quickest(steps: np.ndarray, most_lanes: int, idle_lanes: float) -> Layout:
    """For clients with so many `steps`, the most first. A group lasts as long as its longest.

    Args:
        steps: of a typical cohort.
        most_lanes: that fit on a device.
        idle_lanes: the fixed cost of a step, in lanes.
    """

    def cost(layout: Layout) -> float:
        longest = steps[:: layout.lanes * backend.devices()]
        return float(longest.sum()) * (idle_lanes + layout.lanes)

    narrower = itertools.takewhile(lambda lanes: lanes < most_lanes, _sizes())
    return min((widest(len(steps), lanes) for lanes in (most_lanes, *narrower)), key=cost)
