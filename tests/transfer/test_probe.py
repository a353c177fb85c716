"""The linear probe and the calibration, beside scikit-learn and closed forms."""

import numpy as np
import pytest
from scipy import special
from sklearn import linear_model

from tfgda.data import Split, held_out
from tfgda.data.texts import Tokens
from tfgda.finetuning import probe
from tfgda.finetuning.batches import RemainingBatches
from tfgda.finetuning.targets import Targets

pytestmark = pytest.mark.once


@pytest.mark.parametrize("task", ["multiclass", "multilabel", "regression"])
def test_the_probe_converges_to_the_penalized_linear_model(task, monkeypatch):
    monkeypatch.setattr(probe, "_PENALTIES", np.full(3, 5.0))
    rng = np.random.default_rng(0)
    x = (rng.normal(size=(600, 6)) @ rng.normal(size=(6, 6)) + 3).astype("float32")
    scores = (x - 3) @ rng.normal(size=(6, 3)) + 3 * rng.normal(size=(600, 3))
    y = {
        "multiclass": scores.argmax(1),
        "multilabel": 1.0 * (scores > 0),
        "regression": scores[:, :1],
    }[task]
    targets = Targets(task, [] if task == "regression" else list("abc"))
    found = probe.fit((x[:300], y[:300]), (x[300:], y[300:]), targets, lambda: False)
    z = (x[:300] - found.mean) / np.sqrt(found.variance)
    logistic = linear_model.LogisticRegression(C=1 / 5, tol=1e-8)
    if task == "regression":
        expected = linear_model.Ridge(5 / 2).fit(z, y[:300]).coef_
    else:
        columns = [y[:300]] if task == "multiclass" else y[:300].T
        expected = np.vstack([logistic.fit(z, one).coef_ for one in columns])
    np.testing.assert_allclose(found.kernel.T, np.atleast_2d(expected), atol=0.02)


@pytest.mark.parametrize("task", ["multiclass", "multilabel"])
def test_calibration_undoes_a_known_overconfidence_and_is_not_certain_of_a_few_rows(task):
    rng, targets = np.random.default_rng(0), Targets(task, list("abcd"))
    logits = 2 * rng.normal(size=(20_000, 4))
    if task == "multiclass":
        y, right = (logits + rng.gumbel(size=logits.shape)).argmax(1), np.arange(4)
    else:
        y, right = 1.0 * (rng.random(logits.shape) < special.expit(logits)), np.eye(4)
    assert targets.calibration(4 * logits, y) == pytest.approx(0.25, rel=0.04)
    sure = 2 * np.eye(4) - 1
    assert 0.05 < targets.losses(targets.calibration(sure, right) * sure, right).mean() < 0.3


@pytest.mark.parametrize("seed", range(5))
def test_groups_stay_whole_and_every_class_still_trains(seed):
    rng = np.random.default_rng(seed)
    groups, y = rng.integers(25, size=120), rng.geometric(0.4, 120)
    marked = held_out.draw_groups(y, groups, 0.3)
    assert marked.any() and not set(groups[marked]) & set(groups[~marked])
    assert set(y[~marked]) == set(y)


@pytest.mark.parametrize("large", range(10))
def test_a_large_group_does_not_take_most_rows_from_training(large):
    groups = np.repeat(np.arange(10), np.where(np.arange(10) == large, 100, 3))
    assert 20 < held_out.draw_groups(np.zeros(127), groups, 0.2).sum() < 30


def test_texts_of_like_length_share_a_batch_and_each_comes_once_in_a_pass():
    lengths = np.random.default_rng(0).integers(3, 120, 256)
    rows = Tokens([np.full(length, at + 1) for at, length in enumerate(lengths)], 0)
    split = Split(rows, np.arange(256) % 2)
    batches = [RemainingBatches(range(32), split, 8)[at][0] for at in range(32)]
    assert sorted(np.concatenate([x[:, 0] for x in batches])) == list(range(1, 257))
    assert sum(x.size for x in batches) < 1.3 * lengths.sum()
    np.testing.assert_array_equal(RemainingBatches(range(5, 9), split, 8)[1][0], batches[6])
