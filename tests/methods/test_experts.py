import keras
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special, stats

import federated
import tfgda
from helpers import assert_close, assert_steps_as_keras, classifier, population
from tfgda import layers

pytestmark = pytest.mark.usefixtures("quick_lowering")
X = np.random.default_rng(0).normal(size=(12, 4)).astype("float32")


def built(kind, **settings):
    """With each expert's outputs and the gate's logits, computed apart."""
    layer = kind(3, 4, hidden_units=5, **settings)
    layer.build(X.shape)
    rng = np.random.default_rng(1)
    layer.set_weights([rng.normal(size=w.shape) for w in layer.weights])
    (w1, w2), (b1, b2) = ([v.numpy() for v in own] for own in (layer.kernels, layer.biases))
    outputs = np.stack([np.maximum(X @ w1[e] + b1[e], 0) @ w2[e] + b2[e] for e in range(4)], 1)
    return layer, outputs, X @ layer.gate_kernel.numpy() + layer.gate_bias.numpy()


def mixed(gates, outputs):
    return (gates[..., None] * outputs).sum(axis=1)


def test_dense_hierarchical_and_multi_gate_mixtures():
    layer, outputs, logits = built(layers.MixtureOfExperts, balance=0.5)
    gates = special.softmax(logits, 1)
    assert_close(layer(X.reshape(3, 4, 4), training=True), mixed(gates, outputs))
    assert_close(layer.losses, 0.5 * stats.variation(gates.sum(axis=0)) ** 2)
    layer, outputs, logits = built(layers.HierarchicalMixtureOfExperts)
    groups = [
        mixed(special.softmax(logits[:, 2 + g : 4 + g], 1), outputs[:, g : g + 2]) for g in (0, 2)
    ]
    assert_close(layer(X), mixed(special.softmax(logits[:, :2], 1), np.stack(groups, 1)))
    layer, outputs, logits = built(layers.MultiGateMixtureOfExperts)
    assert_close(
        layer(X), [mixed(special.softmax(own, 1), outputs) for own in np.split(logits, 2, 1)]
    )


@pytest.mark.parametrize(("factor", "room"), [(None, 12), (2, 12), (0.5, 3)])
def test_top_k_seats_first_choices_first_and_drops_the_rest(factor, room):
    layer, outputs, logits = built(layers.TopKMixtureOfExperts, inference_capacity_factor=factor)
    best, gates, seated = np.argsort(-logits)[:, :2], np.zeros((12, 4)), np.zeros(4)
    weights = special.softmax(np.take_along_axis(logits, best, 1), 1)
    for choice, row in np.ndindex(2, 12):
        seated[expert := best[row, choice]] += 1
        gates[row, expert] = weights[row, choice] * (seated[expert] <= room)
    assert (np.count_nonzero(gates) < 24) == (factor == 0.5)
    assert_close(layer(X), mixed(gates, outputs))


def test_switch_weights_by_the_chance_and_has_its_loss():
    layer, outputs, logits = built(layers.SwitchMixtureOfExperts, capacity_factor=4)
    chances, picked = special.softmax(logits, 1), np.eye(4)[logits.argmax(axis=1)]
    assert_close(layer(X, training=True), mixed(chances * picked, outputs))
    assert_close(layer.losses, 0.01 * 4 * picked.mean(axis=0) @ chances.mean(axis=0))


@pytest.mark.parametrize("kind", [layers.TopKMixtureOfExperts, layers.SwitchMixtureOfExperts])
def test_the_balancing_loss_evens_a_skewed_load_in_fit_and_the_model_loads(kind, tmp_path):
    x, layer = np.random.default_rng(0).normal(size=(300, 4)), kind(3, 4, balance=1.0)
    model = keras.Sequential([keras.Input((4,)), layer])
    layer.gate_bias.assign([3, 3, 0, -1])

    def least_share():
        return np.mean(np.asarray(layer.gates(x.astype("float32"))) > 0, axis=0).min()

    before = least_share()
    model.compile(keras.optimizers.Adam(0.05), "mse", loss_weights=[0.0])
    model.fit(x, x[:, :3], batch_size=150, epochs=30, verbose=0)
    assert before < 0.03 < 0.15 < least_share()
    model.save(tmp_path / "model.keras")
    assert_close(keras.saving.load_model(tmp_path / "model.keras")(x[:7]), model(x)[:7])


def test_routed_steps_in_a_federation_are_those_of_keras():
    def make():
        dense = layers.HierarchicalMixtureOfExperts(4, 4, hidden_units=3, balance=0.1)
        return classifier(dense, layers.SwitchMixtureOfExperts(4, 3, capacity_factor=3))

    assert_steps_as_keras(make, population(9)["a"])


def test_noisy_routing_learns_in_a_compiled_federation_with_fast():
    model = classifier(layers.TopKMixtureOfExperts(4, 4, hidden_units=8))
    model.compile(tfgda.optimizers.FAST(model, 0.05, 0.01), model.loss)
    options = {"local_epochs": 3, "lowering": "xla"}
    simulation = federated.Simulation(model, federated.FedAvg(), population(8, 8), **options)
    losses = simulation.fit(15, verbose=0).history["loss"]
    assert losses[-1] < 0.7 * losses[0]


@pytest.mark.once
@settings(max_examples=12)
@given(st.integers(0, 999), st.integers(1, 5), st.integers(6, 60))
def test_the_likelihood_never_falls(seed, experts, rows):
    rng = np.random.default_rng(seed)
    x, y = rng.normal(size=(rows, 2)), rng.standard_t(2, size=(rows, 2))
    history = tfgda.models.GaussianExperts(experts, 2).fit_em(x, y, 25, tolerance=-np.inf)
    assert len(history) == 25 and np.diff(history).min() > -1e-8


def test_em_finds_three_lines_and_the_model_loads(tmp_path):
    rng = np.random.default_rng(0)
    x = rng.uniform(-3, 3, (900, 1))
    truth = np.interp(x, [-3, -1, 1, 3], [0, 4, -2, 0])
    y, model = truth + rng.normal(0, 0.1, x.shape), tfgda.models.GaussianExperts(3)
    x = 1e3 * x + 1e4
    history = model.fit_em(x, y)
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    assert_close(1e3 * np.sort(loaded.kernels.numpy()[:, 0, 0]), np.array([-3, 1, 2]), 0.05)
    assert abs(loaded.predict(x, verbose=0) - truth).mean() < 0.02
    ideal = stats.norm(truth, 0.1).logpdf(y).mean()
    assert [history[-1], loaded.log_likelihood(x, y).mean()] == pytest.approx([ideal] * 2, abs=0.02)


@pytest.mark.parametrize("kind", [layers.MixtureOfExperts, layers.SwitchMixtureOfExperts])
def test_masked_padding_changes_neither_the_result_nor_the_loss(kind):
    room = {} if kind is layers.MixtureOfExperts else {"capacity_factor": 3}
    embedding = keras.layers.Embedding(9, 4, mask_zero=True)
    stack = embedding, kind(3, 3, balance=1.0, **room), keras.layers.GlobalAveragePooling1D()
    model, ids = keras.Sequential(list(stack)), np.array([[1, 5, 2], [7, 3, 8]])
    plain = model(ids, training=True), list(model.losses)
    assert_close((model(np.pad(ids, [(0, 0), (4, 0)]), training=True), model.losses), plain)
