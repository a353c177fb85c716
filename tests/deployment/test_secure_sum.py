"""Flower's SecAgg+ as we drive it, with all parties in this process."""

import copy
import itertools

import numpy as np
import pytest
from flwr.app import Message

from federated.deployment.flower import secure_sum
from federated.deployment.flower.link import Link

pytestmark = [pytest.mark.once, pytest.mark.slow]
NAMES = "abcde"
VECTORS = dict(zip(NAMES, np.random.default_rng(0).integers(-(2**29), 2**29, (5, 7)), strict=True))


class Direct(Link):
    """`gone` has the exchange from which on each site is silent, or has lost its memory."""

    def __init__(self, gone, restarts=False):
        super().__init__(dict)
        self._gone, self._restarts, self._count = gone, restarts, itertools.count()
        self._maskers = {name: self._masker(name) for name in NAMES}

    def _masker(self, name):
        return secure_sum.Masker(lambda _: (VECTORS[name].astype(float), name.encode()))

    def number_of(self, name):
        return 10 + NAMES.index(name)

    def exchange(self, contents, seconds, limit, kind):
        step, replies = next(self._count), {}
        for name, content in contents.items():
            if self._restarts and step == self._gone.get(name):
                self._maskers[name] = self._masker(name)
            if self._restarts or step < self._gone.get(name, np.inf):
                asked = Message(copy.deepcopy(content), self.number_of(name), kind)
                replies[name] = Message(self._maskers[name](asked), reply_to=asked)
        return replies


@pytest.mark.parametrize("restarts", [False, True])
@pytest.mark.parametrize("steps", [(), *itertools.product(range(4)), (2, 2), (2, 3), (3, 3)])
def test_the_sum_is_exactly_that_of_the_sites_that_it_names(steps, restarts):
    link = Direct(dict(zip("bd", steps, strict=False)), restarts)
    total, own = secure_sum.add_up(link, dict.fromkeys(NAMES, b""), 7, 1.0, 3)
    assert {"a", "c", "e"} <= own.keys()
    np.testing.assert_array_equal(total, sum(VECTORS[name] for name in own))


def test_nothing_is_unmasked_without_a_majority():
    link = Direct(dict.fromkeys("abc", 2))
    assert secure_sum.add_up(link, dict.fromkeys(NAMES, b""), 7, 1.0, 2) is None
