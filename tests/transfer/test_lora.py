import keras
import numpy as np
import pytest
from keras import layers

import federated
import tfgda
import tiny_encoders
from sources import blobs, source, values

RNG = np.random.default_rng(0)


def attention():
    x = inputs = keras.Input((5, 8))
    x = layers.LayerNormalization()(x + layers.MultiHeadAttention(2, 4)(x, x))
    return keras.Model(inputs, layers.GlobalAveragePooling1D()(x)), RNG.normal(size=(8, 5, 8)), 2


def convolutions():
    stack = layers.Conv2D(4, 3), layers.BatchNormalization(), layers.ReLU(), layers.Conv2D(6, 3)
    return keras.Sequential([keras.Input((8, 8, 3)), *stack]), RNG.normal(size=(8, 8, 8, 3)), 2


@pytest.fixture(params=["attention", "convolutions", "bert"])
def pretrained(request, tmp_path):
    """With inputs, and how many of its layers get an adapter."""
    keras.utils.set_random_seed(0)
    if request.param == "bert":
        model = tfgda.load_pretrained(tiny_encoders.bert(tmp_path / "bert"))
        return model, RNG.integers(1, 12, (8, 6)), 4
    return globals()[request.param]()


@pytest.mark.slow
def test_adapters_alone_train_and_survive_saving_merging_and_being_kept_apart(pretrained, tmp_path):
    (pretrained, x, count), y = pretrained, np.arange(8) % 2
    model = tfgda.adapt(pretrained, 2, lora=2)
    factors = model.backbone.trainable_weights
    assert [one.name for one in factors] == ["lora_kernel_a", "lora_kernel_b"] * count
    start, fixed = np.asarray(model.backbone(x)), values(model.backbone.non_trainable_weights)
    model.compile()
    model.fit(x, y, epochs=10, verbose=0)
    assert np.abs(model.backbone(x) - start).max() > 1e-3
    np.testing.assert_array_equal(values(model.backbone.non_trainable_weights), fixed)

    model.save(tmp_path / "model.keras")
    model.save_adapters(tmp_path / "adapters.npz")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    fresh, merged = tfgda.adapt(pretrained, 2, lora=2), model.merged()
    fresh.load_adapters(tmp_path / "adapters.npz")
    for other in (loaded, fresh, merged):
        np.testing.assert_allclose(other(x), model(x), atol=1e-4)
    np.testing.assert_array_equal(values(loaded.trainable_weights), values(model.trainable_weights))
    assert merged.count_params() == tfgda.adapt(pretrained, 2).count_params()
    with pytest.raises(tfgda.InputError, match="do not fit this model"):
        tfgda.adapt(pretrained, 2, lora=3).load_adapters(tmp_path / "adapters.npz")


def federate(algorithm, clients):
    """The kernel, with its adapter, after one round."""
    model = tfgda.adapt(source(), 3, "baseline", lora=2)
    layer = model.backbone.layers[-1]
    model.compile(keras.optimizers.SGD(0.3))
    simulation = federated.Simulation(model, algorithm, clients, local_epochs=5, batch_size=24)
    history = simulation.fit(1, verbose=0).history
    return np.asarray(layer.kernel), history["bytes_up"][0] / len(clients)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("algorithm", "is_exact", "floats"),
    [("FedAvg", False, 12 + 16), ("FFALoRA", True, 16), ("FedExLoRA", True, 48 + 12 + 16)],
)
def test_a_round_gives_the_mean_of_the_clients_kernels(algorithm, is_exact, floats):
    x, y = blobs()
    clients = {"a": (x[y < 2], y[y < 2]), "b": (x[y == 2], y[y == 2])}
    kind = getattr(federated, algorithm)
    a, b = (federate(kind(), {id_: rows})[0] for id_, rows in clients.items())
    together, sent = federate(kind(), clients)
    assert np.allclose(together, (2 * a + b) / 3, atol=1e-5) == is_exact
    assert sent == 4 * (floats + 27)


def test_what_has_no_adapters_or_no_place_for_them_is_refused():
    with pytest.raises(tfgda.InputError, match="no trainable kernel"):
        tfgda.adapt(source(), 3, lora=2, freeze=True)
    model = tfgda.adapt(source(), 3)
    model.compile()
    with pytest.raises(tfgda.InputError, match="Give lora=8"):
        federated.Simulation(model, federated.FFALoRA(), {"a": blobs()})
