"""Runs that differ only in numbers share their programs, and no others do."""

import keras
import numpy as np
import pytest
from keras import layers

import federated
from federated.execution import fused
from federated.runtime import backend
from federated.runtime.programs import shared_program
from helpers import assert_close, assert_same, classifier, flat, linear, population
from tfgda import InputError, host

pytestmark = pytest.mark.usefixtures("quick_lowering")


def variant(number, **options):
    """Each number changes the seed, the rows, the start and every numeric setting."""
    optimizer = keras.optimizers.SGD(
        0.1 / number, momentum=0.2 * number, weight_decay=0.1 * number, global_clipnorm=number
    )
    scaling = layers.Normalization(mean=[number] * 4, variance=[1 / number] * 4)
    model = classifier(
        scaling,
        optimizer=optimizer,
        metrics=[keras.metrics.SparseCategoricalAccuracy(f"m{number}")],
    )
    model.set_weights([number * weight for weight in model.get_weights()])
    return federated.Simulation(
        model,
        federated.AdaBest(mu=0.1 * number, beta=0.9 / number),
        population(4, 3, 4, seed=number),
        local_epochs=number,
        batch_size=4,
        seed=number,
        **options,
    )


def fitted(simulation, rounds=2):
    simulation.fit(rounds, 2, verbose=0)
    return simulation.get_weights("cloud")


def test_a_shared_program_follows_each_runs_own_settings():
    fitted(variant(1))
    other = variant(2)  # its trial of padding is a small program of its own
    compiled = shared_program.cache_info().misses
    second = fitted(other)
    assert shared_program.cache_info().misses == compiled
    assert_close(second, fitted(variant(2, lowering="eager")))


def test_a_constant_within_the_local_steps_keeps_programs_apart():
    class Branching(federated.FedProx):
        def correction(self, client, weights):
            return super().correction(client, weights) if self.mu > 0.5 else weights * self.mu

    x, y = np.ones((1, 1)), np.ones(1)
    for mu in (0.25, 0.5):
        simulation = federated.Simulation(linear(inputs=1), Branching(mu), {"a": (x, y)})
        simulation.run_round("a")
        assert_close(simulation.get_weights(), [1 - 0.05 * mu])


def test_a_program_that_calls_python_is_not_shared():
    def spy(seen):
        def note(x):
            if backend.name == "jax":
                pytest.importorskip("jax").debug.callback(lambda: seen.append(1))
            else:
                pytest.importorskip("tensorflow").py_function(lambda: seen.append(1), [], [])
            return x

        return layers.Lambda(note, output_shape=(4,))

    for seen in ([], []):
        federated.Simulation(classifier(spy(seen)), federated.FedAvg(), population(4)).run_round(
            "a"
        )
        assert seen


@pytest.mark.slow
def test_runs_that_train_together_end_as_they_do_alone(monkeypatch):
    sizes, groups = [], fused._groups
    monkeypatch.setattr(fused, "_groups", lambda b: sizes.extend(map(len, groups(b))) or groups(b))
    lowering = "vmap" if backend.name == "jax" else "auto"
    together = [variant(number, lowering=lowering) for number in (1, 2, 3)]
    stop = keras.callbacks.LambdaCallback(
        on_epoch_end=lambda epoch, _: setattr(together[2].model, "stop_training", epoch == 1)
    )
    histories = federated.fit_together(together, 4, 2, each=[{}, {}, {"callbacks": [stop]}])
    assert [len(history.epoch) for history in histories] == [4, 4, 2]
    assert len(histories[1].history["m2"]) == 4
    assert sizes[:3] == ([3, 3, 2] if lowering == "vmap" else [])
    for number, simulation in enumerate(together, 1):
        alone = variant(number, lowering=lowering)
        assert_close(simulation.get_weights("cloud"), fitted(alone, simulation.rounds))
        assert_close(simulation.client_state("a"), alone.client_state("a"))


def test_runs_that_would_disturb_each_other_are_refused():
    first, second = (
        federated.Simulation(linear(), federated.FedAvg(), population(4)) for _ in "12"
    )
    with pytest.raises(InputError, match="a model of its own"):
        federated.fit_together([first, first], 1)
    with pytest.raises(InputError, match="cannot share callbacks"):
        federated.fit_together([first, second], 1, callbacks=[keras.callbacks.History()])


# The lowerings in which whole layers are lowered, as on a GPU.
WHOLE_LAYERS = "vmap" if "vmap" in backend.lowerings else "eager"


def test_a_cpu_without_bfloat16_trains_in_float32(monkeypatch):
    monkeypatch.setattr(host, "has_bfloat16", lambda: False)
    clients, options = population(16), {"lowering": "xla"}
    with pytest.warns(UserWarning, match="trains in float32") as caught:
        lower = federated.Simulation(
            classifier(), federated.FedAvg(), clients, precision="bfloat16", **options
        )
    assert caught.pop(UserWarning).filename == __file__
    exact = federated.Simulation(classifier(), federated.FedAvg(), clients, **options)
    assert lower.run_round("a")["loss"] == exact.run_round("a")["loss"]
    assert_same(lower.get_weights(), exact.get_weights())


@pytest.mark.parametrize(("lowering", "width"), [(WHOLE_LAYERS, 5), ("xla", 128)])
def test_bfloat16_rounds_the_steps_and_leaves_the_model_as_it_is(lowering, width, monkeypatch):
    def network():
        return classifier(
            *(
                layers.Dense(
                    width, "tanh", kernel_initializer=keras.initializers.Orthogonal(seed=seed)
                )
                for seed in (1, 2)
            )
        )

    monkeypatch.setattr(host, "has_bfloat16", lambda: True)
    model, clients, options = network(), population(128), {"lowering": lowering, "batch_size": 128}
    config, start = model.get_config(), flat(model.get_weights())
    lower = federated.Simulation(
        model, federated.FedAvg(), clients, precision="bfloat16", **options
    )
    exact = federated.Simulation(network(), federated.FedAvg(), clients, **options)
    assert lower.evaluate(clients) == exact.evaluate(clients)
    lower.run_round("a")
    exact.run_round("a")
    step = flat(exact.get_weights()) - start
    error = np.linalg.norm(flat(lower.get_weights()) - start - step) / np.linalg.norm(step)
    assert 1e-4 < error < 3e-2
    assert model.get_config() == config
    assert_same(model.get_weights(), lower.get_weights())
    with pytest.raises(InputError, match="has no effect"):
        federated.Simulation(linear(), federated.FedAvg(), clients, precision="bfloat16")
