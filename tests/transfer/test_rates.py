"""`find_rates`."""

import keras
import numpy as np
import pytest
from keras import layers

import tfgda
from sources import blobs, source, values
from tfgda.transfer.rates import _search

pytestmark = pytest.mark.usefixtures("no_grappler")


def test_the_model_and_its_optimizer_are_left_as_they_were(tmp_path):
    model = tfgda.adapt(source(layers.BatchNormalization(), layers.Dropout(0.2)), 3, "entame")
    model.compile(tfgda.optimizers.FAST(model))
    model.train_on_batch(*blobs())
    optimizer = model.optimizer
    before = values([*model.variables, *optimizer.variables])
    rates = tfgda.find_rates(model, *blobs(80), steps=8, batch_size=8)
    assert model.optimizer is optimizer
    np.testing.assert_array_equal(values([*model.variables, *optimizer.variables]), before)
    assert rates == tfgda.find_rates(model, *blobs(80), steps=8, batch_size=8)
    assert len(rates.plot(tmp_path / "rates.png").axes) == 2
    assert (tmp_path / "rates.png").stat().st_size


@pytest.mark.parametrize("scale", [0.1, 30])
def test_the_heads_rate_follows_the_curvature_of_a_regression(scale):
    # The loss is (w·a − y)², with features a = ±scale. SGD diverges above 1 / (scale² + 1).
    pretrained = keras.Sequential([keras.Input((1,)), layers.Rescaling(scale), layers.Dense(2)])
    model = tfgda.adapt(pretrained, 1, "fast", task="regression")
    x = np.tile([[-1.0], [1.0]], (200, 1)).astype("float32")
    rates = tfgda.find_rates(model, x, x, steps=5, batch_size=300, optimizer="sgd")
    limit = 1 / max(scale**2, 1)
    assert limit / 10 < rates.head < 2 * limit
    assert rates.backbone == 0


@pytest.mark.parametrize(
    ("loss_at", "expected"),
    [
        (lambda rate: 1.0, 1e-2),
        (lambda rate: 1 + 1e-3 * np.log10(rate), 1e-2),
        (lambda rate: -np.log(rate), 1),
        (lambda rate: np.log(rate / 2e-4) ** 2, 2e-4),
        (lambda rate: np.log(rate / 1e-5) ** 2 if rate < 1e-4 else np.nan, 1e-5),
    ],
    ids=["flat", "nearly flat", "ever better", "a dip", "divergent at first"],
)
def test_the_search_stops_at_a_dip_a_plateau_or_the_end_of_its_ladder(loss_at, expected):
    assert _search(loss_at, 1e-2, reach=2, tolerance=0.005)[0] == pytest.approx(expected)


def test_bad_input_is_refused():
    with pytest.raises(tfgda.InputError, match=r"tfgda\.adapt"):
        tfgda.find_rates(source(), *blobs())
    with pytest.raises(tfgda.InputError, match="8 examples or more"):
        tfgda.find_rates(tfgda.adapt(source(), 3), *blobs(5))
    with pytest.raises(tfgda.InputError, match="not finite at any rate"):
        tfgda.find_rates(tfgda.adapt(source(), 3), np.full((24, 6), np.nan), blobs()[1], steps=2)
