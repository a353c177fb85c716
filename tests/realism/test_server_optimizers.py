import json
from pathlib import Path

import keras
import numpy as np
import pytest

import federated
import tfgda
from helpers import assert_close, classifier, flat, linear, population, quadratics
from tfgda import InputError

pytestmark = pytest.mark.usefixtures("quick_lowering")
HERE = Path(__file__).parent
OF_TFF = json.loads((HERE / "tff_servers.json").read_text())["runs"]


@pytest.mark.parametrize("name", OF_TFF)
def test_agrees_with_tff(name):
    spec = json.loads((HERE.parent / "trajectories" / "fedavg_unbalanced.json").read_text())
    model = classifier(optimizer=keras.optimizers.SGD(0.2))
    w1, b1, w2, b2 = np.split(np.array(spec["theta0"]), [20, 25, 40])
    model.set_weights([w1.reshape(5, 4).T, b1, w2.reshape(3, 5).T, b2])
    clients = {index: (own["x"], own["y"]) for index, own in enumerate(spec["clients"])}
    algorithm = getattr(federated, name)()
    simulation = federated.Simulation(model, algorithm, clients, local_epochs=3, batch_size=99)
    for cohort in spec["schedule"]:
        simulation.run_round(cohort)
    assert_close(model.get_weights(), np.array(OF_TFF[name]["weights"]))


def test_a_keras_optimizer_steps_as_in_keras_and_its_schedule_counts_rounds():
    def optimizer():
        schedule = keras.optimizers.schedules.PolynomialDecay(0.1, 4, 0.01)
        return keras.optimizers.RMSprop(schedule, momentum=0.5, weight_decay=0.1)

    clients, curvatures, optima = quadratics(3)
    model, theirs, w = linear(inputs=1), optimizer(), keras.Variable([1.0])
    simulation = federated.Simulation(
        model, federated.FedAvg(), clients, server_optimizer=optimizer()
    )
    simulation.fit(4, verbose=0)
    for _ in range(4):
        update = np.mean(0.05 * curvatures * (w.numpy() - optima), keepdims=True, dtype="float32")
        theirs.apply([keras.ops.array(update)], [w])
    assert_close(model.get_weights(), w.numpy())


@pytest.mark.once
def test_f3_batch_statistics_are_averaged_and_not_stepped():
    x = np.random.default_rng(0).normal(size=(12, 4)).astype("float32")
    clients = {"a": (x[:4], np.zeros(4)), "b": (x[4:] + 10, np.ones(8))}
    model = classifier(keras.layers.BatchNormalization(momentum=0.5))
    federated.Simulation(
        model, federated.FedAdam(learning_rate=5), clients, batch_size=8
    ).run_round("ab")
    mean = np.concatenate([own[0] for own in clients.values()]).mean(axis=0)
    assert_close(model.layers[0].moving_mean.numpy(), mean / 2)
    assert model.layers[0].moving_variance.numpy().min() > 0


@pytest.mark.once
def test_fednova_finds_the_optimum_that_unequal_work_takes_fedavg_from():
    optima, sizes = np.array([0.0, 3.0]), np.array([1, 5])
    clients = {
        i: (np.ones((n, 1)), np.full(n, c))
        for i, (n, c) in enumerate(zip(sizes, optima, strict=True))
    }
    kept, found = (1 - 2 * 0.01) ** sizes, {}
    for algorithm, weights in ((federated.FedAvg(), sizes), (federated.FedNova(), 1)):
        model = linear(keras.optimizers.SGD(0.01), inputs=1)
        federated.Simulation(model, algorithm, clients, batch_size=1).fit(150, verbose=0)
        found[type(algorithm)] = flat(model.get_weights())
        assert_close(model.get_weights(), np.average(optima, weights=weights * (1 - kept)), 1e-4)
    best = np.average(optima, weights=sizes)
    assert abs(found[federated.FedNova] - best) < 0.02 < 0.3 < abs(found[federated.FedAvg] - best)


def test_fednova_needs_plain_sgd():
    with pytest.raises(InputError, match="SGD without momentum"):
        federated.Simulation(classifier(optimizer="adam"), federated.FedNova(), population(4))


def test_yogi_fits_saves_and_loads(tmp_path):
    model, (x, y) = classifier(optimizer=tfgda.optimizers.Yogi(0.1, beta_2=0.9)), population(9)["a"]
    model.train_on_batch(x, y)
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    for one in (model, loaded):
        one.train_on_batch(x, y)
    assert_close(loaded.get_weights(), model.get_weights(), 1e-6)
