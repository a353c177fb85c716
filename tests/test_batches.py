import collections

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from keras import ops
from scipy import stats

from federated.population.population import ClientData
from federated.runtime import backend
from federated.training import batches


def int32(value):
    return ops.array(value, "int32")


def permutation(n, key):
    return np.asarray(batches.shuffle(ops.arange(n, dtype="int32"), int32(n), int32(key)))


@given(st.sampled_from([1, 2, 7, 16, 17, 545, 4097]), st.integers(-(2**31), 2**31 - 1))
def test_a_shuffle_is_a_permutation(n, key):
    assert sorted(permutation(n, key)) == list(range(n))


@given(st.integers(-(2**31), 2**31 - 1), st.integers(0, 2**31 - 1))
def test_the_hash_is_exact_so_all_backends_agree(key, value):
    hashed = (key + value * 0x2545F491) % 2**32
    for multiplier in (0x7FEB352D, 0x46CA68B5):
        hashed = (hashed ^ hashed >> 15) * multiplier % 2**32
    assert int(batches.mix(int32(key), int32(value))) == (hashed ^ hashed >> 16) % 2**31


@pytest.mark.parametrize(("n", "taken"), [(4, 4), (30, 2), (17, 2)])
def test_all_orders_are_as_likely(n, taken):
    keys = int32(np.arange(20_000)[:, None])
    orders = batches.shuffle(int32(np.tile(np.arange(taken), (20_000, 1))), int32(n), keys)
    counts = collections.Counter(map(tuple, np.asarray(orders)))
    assert len(counts) == np.prod(np.arange(n, n - taken, -1))
    assert stats.chisquare(list(counts.values())).pvalue > 1e-3


@pytest.mark.parametrize("fill", [False, True])
def test_an_epoch_takes_each_of_the_clients_rows_once(fill):
    rows = backend.to_device(np.arange(100, dtype="int32"))
    data = ClientData(rows, rows, None, start=int32(20), n=int32(11))
    drawn = [batches.shuffled(data, 4, int32(step), int32(5), fill=fill) for step in range(6)]
    epochs = np.array([np.asarray(batch.x) for batch in drawn]).reshape(2, 12)
    for epoch in epochs:
        assert sorted(epoch[:11]) == list(range(20, 31))
        assert 20 <= epoch[11] < 31
    assert list(epochs[0]) != list(epochs[1])
    assert [int(ops.sum(batch.mask)) for batch in drawn] == [4, 4, 4 if fill else 3] * 2
