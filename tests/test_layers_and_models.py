import keras
import numpy as np
import pytest

import federated
import tfgda
from tfgda.layers import MirrorAndShift


def test_augmentation_mirrors_half_and_crops_half():
    image = np.arange(1, 1 + 6 * 7 * 2, dtype="float32").reshape(6, 7, 2)
    layer = MirrorAndShift(padding=1, fill=[-1, -2], seed=0)
    results = np.asarray(layer(np.tile(image, (4000, 1, 1, 1)), training=True))
    shares = np.zeros((2, 3, 3))
    for mirrored, top, left in np.ndindex(shares.shape):
        padded = np.tile([-1.0, -2.0], (8, 9, 1))
        padded[1:-1, 1:-1] = image[:, ::-1] if mirrored else image
        crop = padded[top : top + 6, left : left + 7]
        shares[mirrored, top, left] = (results == crop).all(axis=(1, 2, 3)).mean()
    expected = np.full((2, 3, 3), 0.25 / 9)
    expected[:, 1, 1] += 0.25
    assert shares.sum() == pytest.approx(1)
    assert shares == pytest.approx(expected, abs=0.015)
    assert np.array_equal(layer(image[None]), image[None])


def test_augmentation_saves_and_loads(tmp_path):
    keras.Sequential([keras.Input((8, 8)), MirrorAndShift(2, 0.5)]).save(tmp_path / "m.keras")
    (layer,) = keras.saving.load_model(tmp_path / "m.keras").layers
    assert (layer.padding, layer.fill) == (2, 0.5)


def test_a_simulation_augments_training_batches_only():
    x = np.zeros((16, 3, 3), "uint8")
    x[:, 1, 0] = 1
    dense = keras.layers.Dense(1, use_bias=False, kernel_initializer="zeros")
    model = keras.Sequential([keras.Input((3, 3)), keras.layers.Flatten(), dense])
    model.compile(keras.optimizers.SGD(0.1), "mse")
    data = x, np.ones(16)
    simulation = federated.Simulation(
        model, federated.FedAvg(), {0: data}, augmentation=MirrorAndShift(0)
    )
    simulation.run_round([0])
    kernel = model.get_weights()[0].ravel()
    assert np.flatnonzero(kernel).tolist() == [3, 5]
    assert simulation.evaluate(data)["loss"] == pytest.approx((1 - kernel[3]) ** 2)


def test_weights_start_uniform_within_one_over_root_fan_in():
    weights = tfgda.models.cnn((32, 32, 3), 100).get_weights()
    for kernel, bias in zip(weights[::2], weights[1::2], strict=True):
        limit = np.prod(kernel.shape[:-1]) ** -0.5
        assert np.abs(kernel).max() == pytest.approx(limit, rel=0.01)
        assert 0.8 * limit < np.abs(bias).max() <= limit


@pytest.mark.parametrize(
    ("shape", "dtype", "axes"),
    [((50, 4, 4, 3), "uint8", (0, 1, 2)), ((50, 4, 3), "uint8", None), ((50, 3), "float32", 0)],
)
def test_standardization(shape, dtype, axes):
    x = (np.random.default_rng(0).random(shape) * [20, 90, 250]).astype(dtype)
    result = np.asarray(tfgda.models.standardization(x)(x))
    assert result.mean(axis=axes) == pytest.approx(0, abs=1e-4)
    assert result.std(axis=axes) == pytest.approx(1, abs=1e-4)
