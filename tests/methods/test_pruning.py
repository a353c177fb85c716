import keras
import numpy as np
import pytest
from keras import optimizers

import federated
import tfgda
from helpers import assert_close, assert_same, classifier, flat, population
from tfgda import InputError, pruning
from tfgda.pruning import masks, scores

pytestmark = pytest.mark.usefixtures("quick_lowering")
X, Y = population(24)["a"]


def kernels(model):
    return flat([layer.kernel.numpy() for layer in masks.prunable_layers(model)])


def assert_exactly_pruned(model, kept):
    np.testing.assert_array_equal(kernels(model) != 0, kept)


@pytest.mark.parametrize(
    "make",
    [
        lambda _: optimizers.Lion(0.1, weight_decay=0.1, use_ema=True),
        lambda _: optimizers.LossScaleOptimizer(optimizers.Muon(0.1)),
        lambda model: tfgda.optimizers.FAST(model, 0.1, optimizers.SGD(0.1, momentum=0.9)),
    ],
    ids=["lion", "muon", "fast"],
)
def test_pruned_weights_stay_zero_despite_old_momentum_and_after_loading(make, tmp_path):
    model = classifier(keras.layers.Dense(4, kernel_constraint=keras.constraints.UnitNorm()))
    model.compile(make(model), model.loss)
    model.train_on_batch(X, Y)
    largest = abs(kernels(model)) > np.sort(abs(kernels(model)))[-21]
    pruning.prune(model, 31 / 51)
    model.fit(X, Y, verbose=0)
    assert_exactly_pruned(model, largest)
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    loaded.train_on_batch(X, Y)
    assert_exactly_pruned(loaded, largest)
    norms = np.linalg.norm(loaded.get_weights()[0], axis=0)
    loaded.fit(X, Y, verbose=0)
    assert_exactly_pruned(loaded, largest)
    assert_close(norms, pruning.get_masks(loaded)[0].any(axis=0) * 1.0)


def test_snip_and_grasp_match_finite_differences():
    model = classifier()
    w = kernels(model).astype(float)

    def loss(at):
        logits = np.tanh(X @ at[:20].reshape(4, 5)) @ at[20:].reshape(5, 3)
        return np.mean(np.log(np.exp(logits).sum(axis=1)) - logits[range(24), Y])

    def slope(function, at):
        return np.array([function(at + e) - function(at - e) for e in 1e-4 * np.eye(35)]) / 2e-4

    variables = [layer.kernel for layer in model.layers]
    assert_close(scores.snip(model, variables, (X, Y)), abs(w * slope(loss, w)))
    flow = w * slope(lambda at: np.sum(slope(loss, at) ** 2) / 2, w)
    assert_close(scores.grasp(model, variables, (X, Y)), flow)
    pruning.prune(model, 0.8, "grasp", (X, Y))
    assert_exactly_pruned(model, flow >= np.sort(flow)[-7])


def test_synflow_sums_paths_and_empties_no_layer_where_magnitude_does():
    def network():
        keras.utils.set_random_seed(0)
        small = {"kernel_initializer": keras.initializers.RandomNormal(stddev=0.01)}
        hidden = keras.layers.Dense(8, "relu"), keras.layers.Dense(8, "tanh", **small)
        first = keras.Input((6,)), keras.layers.Rescaling(1, -5)
        return keras.Sequential([*first, *hidden, keras.layers.Dense(3, "softmax")])

    model, other = network(), network()
    a, b, c = map(abs, model.get_weights()[::2])
    found = scores.synflow(model, masks.prunable_layers(model), pruning.get_masks(model))
    assert_close(found[1], np.outer(a.sum(axis=0), c.sum(axis=1)) * b)
    assert [one.sum() for one in found] == pytest.approx([(a @ b @ c).sum()] * 3, rel=1e-4)
    pruning.prune(model, 0.9, "synflow")
    with pytest.warns(UserWarning, match="No weight of"):
        pruning.prune(other, 0.9)
    assert np.linalg.multi_dot(pruning.get_masks(model)).any()
    assert not pruning.get_masks(other)[1].any()
    assert pruning.sparsity(model) == pytest.approx(0.9, abs=0.005)


def test_a_ticket_has_its_start_under_nested_masks_of_trained_magnitudes():
    model, trained = classifier(optimizer=optimizers.Adam(0.05)), []
    start = kernels(model)

    def train(own):
        assert int(own.optimizer.iterations) == 0
        own.fit(X, Y, epochs=3, verbose=0)
        trained.append(kernels(own))

    pruning.find_ticket(model, train, sparsity=0.8, rounds=2)
    assert list(map(np.count_nonzero, trained)) == [35, 16]
    assert_same(kernels(model), start * (abs(trained[1]) >= np.sort(abs(trained[1]))[-7]))
    with pytest.raises(InputError, match=r"from the model's 0\.8"):
        pruning.prune(model, 0.5)


def test_instability_is_the_rise_between_two_minima():
    """Both (1, 1) and (−1, −1) fit y = x, and halfway lies the zero function."""
    model = keras.Sequential(
        [keras.Input((1,)), *(keras.layers.Dense(1, use_bias=False) for _ in "ab")]
    )
    model.compile("sgd", "mse")
    before, x = model.get_weights(), np.array([[2.0], [-2.0]])
    found = pruning.instability(
        model, lambda own, seed: own.set_weights([np.full((1, 1), 2.0 * seed - 1)] * 2), (x, x), 5
    )
    assert_close([found.barrier, found.errors], np.array([4, 0, 2.25, 4, 2.25, 0]))
    assert_same(model.get_weights(), before)


def test_early_bird_stops_a_federation_when_the_mask_settles():
    model, bird = classifier(), pruning.EarlyBird(0.6, tolerance=0.0, patience=3)
    simulation = federated.Simulation(model, federated.FedAvg(), population(9, 9), local_epochs=40)
    simulation.fit(100, callbacks=[bird], verbose=0)
    assert bird.distances[-3:] == [0, 0, 0] and any(bird.distances[-4:])
    assert bird.settled_epoch + 1 == simulation.rounds < 100
    assert np.count_nonzero(kernels(model)) == 14
    with pytest.raises(InputError, match="pruned, after this Simulation"):
        simulation.fit(1)


@pytest.mark.parametrize(
    ("algorithm", "parts", "down", "up"),
    [
        (federated.Scaffold, dict, 2 * 15 * 4, 2 * 15 * 4),
        (federated.FedAdam, lambda: {"privacy": federated.Privacy(noise_multiplier=1)}, 60, 60),
        (federated.AdaBest, lambda: {"compression": federated.compression.TopK(0.2)}, 60, 3 * 8),
    ],
    ids=["scaffold", "privacy", "compression"],
)
def test_a_federation_keeps_the_zeros_and_does_not_count_them(algorithm, parts, down, up):
    """Of 35 weights 7 are left, beside 8 biases."""
    model = classifier(optimizer=optimizers.Adam(0.05))
    pruning.prune(model, 0.8, "random")
    start = kernels(model)
    simulation = federated.Simulation(model, algorithm(), population(5, 8), **parts())
    history = simulation.fit(6, verbose=0).history
    assert (history["bytes_down"][0], history["bytes_up"][0]) == (2 * down, 2 * up)
    assert (kernels(model) != start).any()
    assert_exactly_pruned(model, start != 0)
    np.testing.assert_array_equal(flat(simulation.get_weights("cloud")[::2]) != 0, start != 0)


def test_an_adapted_model_keeps_its_new_head_and_can_be_pruned_while_it_fits():
    model = tfgda.adapt(classifier(), 3)
    model.compile(optimizers.Adam(0.05))
    with pytest.raises(InputError, match="Train a few steps first"):
        pruning.prune(model, 0.5, "snip", (X, Y))
    gradual = keras.callbacks.LambdaCallback(
        on_epoch_begin=lambda epoch, _: pruning.prune(gradual.model, 0.25 * (epoch + 1))
    )
    model.fit(X, Y, batch_size=12, epochs=2, callbacks=[gradual], verbose=0)
    assert np.count_nonzero(kernels(model)) == 10
    assert model.head.kernel.numpy().all()
