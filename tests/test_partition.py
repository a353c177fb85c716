import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from federated import partition
from federated.scheduling import sampling
from tfgda import InputError

pytestmark = pytest.mark.once
ROWS = np.arange(6000)
LABELS = ROWS % 10


def assert_complete(clients, labels):
    rows, dealt = map(np.concatenate, zip(*clients.values(), strict=True))
    assert sorted(rows) == list(range(len(labels)))
    assert np.array_equal(dealt, labels[rows])


def sizes(clients):
    return np.array([len(y) for _, y in clients.values()])


@pytest.mark.parametrize("alpha", [0.001, 0.1, 10_000])
def test_f10_dirichlet_is_disjoint_complete_and_equal(alpha):
    clients = partition.dirichlet(ROWS, LABELS, clients=100, alpha=alpha, seed=0)
    assert_complete(clients, LABELS)
    assert set(sizes(clients)) == {60}


@given(st.integers(1, 40), st.floats(1e-6, 1e6), st.floats(0, 5), st.integers(0, 99))
def test_any_dirichlet_partition_is_complete(clients, alpha, sigma, seed):
    labels = np.random.default_rng(seed).geometric(0.4, 40)
    dealt = partition.dirichlet(ROWS[:40], labels, clients, alpha, size_sigma=sigma, seed=seed)
    assert_complete(dealt, labels)
    assert len(dealt) == clients
    assert sizes(dealt).min() >= 1


@pytest.mark.parametrize("alpha", [0.1, 1.0])
def test_two_rows_of_a_client_share_a_class_as_the_dirichlet_says(alpha):
    rows = np.arange(100_000)
    clients = partition.dirichlet(rows, rows % 10, 5000, alpha)
    counts = np.array([np.bincount(y, minlength=10) for _, y in clients.values()])
    same = (counts * (counts - 1)).sum(1).mean() / (20 * 19)
    assert same == pytest.approx((alpha + 1) / (10 * alpha + 1), rel=0.05)


def test_all_clients_share_a_shortage_alike():
    """All want both classes equally, so each must get about its part of the rare one."""
    labels = (ROWS < 1200).astype(int)
    clients = partition.dirichlet(ROWS, labels, 10, 10_000)
    assert [y.sum() for _, y in clients.values()] == pytest.approx([120] * 10, rel=0.3)


def test_log_normal_sizes():
    rows = np.arange(200_000)
    assert np.log(sizes(partition.iid(rows, rows, 1000, size_sigma=0.3))).std() == pytest.approx(
        0.3, rel=0.1
    )


def test_shards_give_few_classes():
    clients = partition.shards(ROWS, LABELS, 50, 2)
    assert_complete(clients, LABELS)
    assert max(len(set(y)) for _, y in clients.values()) == 2


def test_labels_may_be_one_hot_a_column_or_text():
    expected = partition.dirichlet(ROWS, LABELS, 5, 0.3)[3][0]
    for labels in (np.eye(10)[LABELS], LABELS[:, None], LABELS.astype(str), LABELS.tolist()):
        assert np.array_equal(partition.dirichlet(ROWS, labels, 5, 0.3)[3][0], expected)


def test_held_out_clients_do_not_train():
    train, validation = partition.hold_out(partition.iid(ROWS, LABELS, 11), 3)
    assert len(validation) == 3
    assert sorted([*train, *validation]) == list(range(11))


def test_cohorts_are_uniform_and_without_repeats():
    cohorts = [sampling.draw_cohort(range(10), 3, 0, round_) for round_ in range(3000)]
    assert all(len(set(cohort)) == 3 for cohort in cohorts)
    assert np.bincount(np.ravel(cohorts)) == pytest.approx([900] * 10, rel=0.1)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: partition.iid(ROWS, LABELS, 6001), "at most 6000 clients"),
        (lambda: partition.iid(ROWS, LABELS[1:], 2), "a row for every example"),
        (lambda: partition.dirichlet(ROWS, LABELS, 2, 0), "alpha must be"),
        (lambda: partition.dirichlet(ROWS, LABELS / 3, 2, 1), "needs a class"),
        (lambda: partition.shards(ROWS, LABELS, 6000), "fewer clients or shards"),
        (lambda: partition.hold_out({0: None}, 1), "leaves none"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(InputError, match=message):
        call()
