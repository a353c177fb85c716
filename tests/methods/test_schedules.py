import keras
import numpy as np
import pytest

import federated
import tfgda
from helpers import assert_close, classifier, flat, linear, population
from tfgda.optimizers import FAST, DemonAdam, DemonSGD, UnifiedMomentum
from tfgda.schedules import REX, Demon, OneCycle

pytestmark = pytest.mark.usefixtures("quick_lowering")
STEPS = np.arange(0, 121, 10)
DONE = np.minimum(STEPS / 100, 1)


def values(schedule):
    again = keras.optimizers.schedules.deserialize(keras.optimizers.schedules.serialize(schedule))
    return np.array([float(again(step)) for step in STEPS])


def walk(optimizer, steps=6):
    w = keras.Variable([1.0, -2.0])
    for _ in range(steps):
        optimizer.apply([keras.ops.array([1.0, 3.0]) * w], [w])
    return w.numpy()


def test_the_schedules_have_their_shapes_and_hold_their_ends():
    assert_close(values(REX(0.3, 100)), 0.3 * (1 - DONE) / (1 - DONE / 2))
    assert_close(values(OneCycle(0.5, 100)), np.interp(DONE, [0, 0.5, 1], [0.05, 0.5, 0.05]))
    assert_close(
        values(OneCycle(0.85, 100, 0.95)), np.interp(DONE, [0, 0.5, 1], [0.95, 0.85, 0.95])
    )
    beta = values(Demon(0.9, 100))
    assert_close(beta / (1 - beta), 9 * (1 - DONE), 1e-4)


@pytest.mark.parametrize(
    ("lookahead", "stock"),
    [
        (0, {"momentum": 0.8}),
        (1, {"momentum": 0.8, "nesterov": True}),
        (5, {"learning_rate": 0.25}),
    ],
)
def test_unified_momentum_is_the_heavy_ball_nesterov_or_plain_sgd(lookahead, stock):
    theirs = keras.optimizers.SGD(**{"learning_rate": 0.05} | stock)
    assert_close(walk(UnifiedMomentum(0.05, 0.8, lookahead)), walk(theirs))


def test_demon_follows_its_rules():
    betas = values(Demon(0.9, 50))[:6]
    (w, x), (v, m, squares) = np.tile([1.0, -2.0], (2, 1)), np.zeros((3, 2))
    for step, beta in enumerate(betas, 1):
        v = beta * v - 0.05 * w * [1, 3]
        m, squares = beta * m + x * [1, 3], 0.999 * squares + 0.001 * (x * [1, 3]) ** 2
        w, x = w + v, x - 0.05 * m / np.sqrt(squares / (1 - 0.999**step))
    assert_close(walk(DemonSGD(0.05, total_steps=5)), w)
    assert_close(walk(DemonAdam(0.05, total_steps=5)), x, 1e-4)
    assert_close(walk(DemonAdam(0.05, 0, total_steps=5)), walk(keras.optimizers.Adam(0.05, 0.0)))


def test_in_a_federation_the_momentum_follows_the_run_and_not_the_round():
    model = linear(inputs=1)
    model.compile(DemonSGD(0.01, total_steps=10), "mae")
    clients = {"a": (np.ones((1, 1)), np.full(1, -9.0))}
    simulation = federated.Simulation(model, federated.FedAvg(), clients, local_steps=2)
    drifts = simulation.fit(5, verbose=0).history["client_drift"]
    assert_close(drifts, 0.01 * (2 + values(Demon(0.9, 100))[1:10:2]))


def test_under_fast_a_loaded_model_takes_the_next_step(tmp_path):
    model, (x, y) = classifier(), population(9)["a"]
    head = UnifiedMomentum(OneCycle(0.3, 4), OneCycle(0.85, 4, 0.95), lookahead=0.5)
    model.compile(FAST(model, head, DemonAdam(REX(0.01, 4), total_steps=4)), model.loss)
    model.fit(x, y, batch_size=5, verbose=0)
    model.save(tmp_path / "model.keras")
    loaded, before = keras.saving.load_model(tmp_path / "model.keras"), flat(model.get_weights())
    for one in (model, loaded):
        one.train_on_batch(x, y)
    assert_close(loaded.get_weights(), model.get_weights(), 1e-6)
    assert abs(flat(model.get_weights()) - before).min() > 0


def test_cyclic_precision_rounds_kernels_and_inputs_and_counts_their_bits(tmp_path):
    rng, dense = np.random.default_rng(0), keras.layers.Dense(3, use_bias=False)
    plain = keras.Sequential([keras.Input((4,)), dense])
    model = tfgda.with_cyclic_precision(plain, total_steps=8, min_bits=2, max_bits=6, cycles=2)
    x, kernel = rng.uniform(size=(5, 4)).astype("float32"), dense.kernel.numpy()

    def expected(bits):
        own = (
            x.max(axis=1, keepdims=True) / (2**bits - 1),
            abs(kernel).max() / (2 ** (bits - 1) - 1),
        )
        return (np.round(x / own[0]) * own[0]) @ (np.round(kernel / own[1]) * own[1])

    cycle = [2, 3, 4, 5]
    for bits in cycle * 2:
        assert_close(model(x, training=True), expected(bits))
    assert tfgda.bit_operations(model) == 2 * 5 * 12 * sum(np.square(cycle))
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    assert_close([loaded.predict(x, verbose=0), plain(x)], [expected(6), x @ kernel])
    assert tfgda.bit_operations(loaded) == tfgda.bit_operations(model)


def test_cyclic_precision_learns_in_a_federation_and_counts_its_steps():
    images = keras.layers.Reshape((2, 2, 1)), keras.layers.Conv2D(3, 2), keras.layers.Flatten()
    plain = classifier(*images)
    model = tfgda.with_cyclic_precision(plain, total_steps=40, cycles=4)
    model.compile(keras.optimizers.SGD(0.2), plain.loss)
    simulation = federated.Simulation(model, federated.FedAvg(), population(6, 6), local_steps=4)
    losses = simulation.fit(10, verbose=0).history["loss"]
    assert losses[-1] < 0.8 * losses[0]
    assert float(model.layers[-1].step.numpy()) == pytest.approx(40)


@pytest.mark.once
def test_cyclic_precision_keeps_the_groups_of_fast_and_the_pull_of_l2_sp():
    def rates(model):
        fast = FAST(model, 1.0, 0.5, layer_decay=0.5)
        return [float(fast.optimizer_of(v).learning_rate) for v in model.trainable_variables]

    plain = classifier(keras.layers.Dense(4))
    for model in (plain, adapted := tfgda.adapt(plain, 3, l2_sp=1.0)):
        model.set_weights([w + 1 if i == 0 else w for i, w in enumerate(model.get_weights())])
        wrapped = tfgda.with_cyclic_precision(model, 1000)
        assert rates(wrapped) == rates(model) == [0.25, 0.25, 0.5, 0.5, 1, 1]
    assert float(sum(wrapped.losses)) == float(sum(adapted.losses)) == pytest.approx(8)
