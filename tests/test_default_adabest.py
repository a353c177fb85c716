"""`AdaBest()` with nothing set, against closed forms and against FedAvg."""

import keras
import numpy as np
import pytest

import federated
import tfgda
from helpers import assert_close, flat, linear, pulling, quadratics

pytestmark = [pytest.mark.once, pytest.mark.usefixtures("quick_lowering")]


@pytest.mark.parametrize(
    ("clients", "momentum", "beta"),
    [(1, 0, 0), (2, 0, 0), (4, 0, 0.5), (4, 0.5, 0), (10, 0.5, 0.2)],
)
def test_beta_follows_the_cohort_and_the_clients_optimizer(clients, momentum, beta):
    model, data = pulling(np.full((clients, 1), 1e-3))
    model.set_weights([np.ones((1, 1))])
    model.compile(keras.optimizers.SGD(1.0, float(momentum)), "mae")
    simulation = federated.Simulation(model, federated.AdaBest(), data)
    simulation.fit(5, verbose=0)
    before = flat(simulation.get_weights())
    simulation.fit(1, verbose=0)
    assert_close(simulation.server_state, beta * (before - flat(simulation.get_weights())), 1e-6)


def test_a_few_clients_that_always_take_part_reach_the_optimum():
    """With the thesis's rule for h_i they stall short of it, at a point that μ(1 − β) sets."""
    clients, a, c = quadratics(2)
    model = linear(keras.optimizers.SGD(0.01), inputs=1)
    model.set_weights([np.full((1, 1), 50.0)])
    federated.Simulation(model, federated.AdaBest(), clients).fit(600, verbose=0)
    assert_close(model.get_weights(), a @ c / a.sum(), 1e-3)


@pytest.mark.slow
@pytest.mark.parametrize(("cohort", "rounds"), [(1, 300), (10, 40), (100, 8)])
def test_it_keeps_up_with_fedavg_on_digits(cohort, rounds):
    x, y = tfgda.data.load("digits").train
    model = tfgda.models.mlp((64,), 10, tfgda.models.standardization(x))
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(keras.optimizers.SGD(0.1), loss, metrics=["accuracy"])
    clients = federated.partition.dirichlet(x[:1500], y[:1500], clients=100, alpha=0.3)
    options = {"local_epochs": 5, "validation_data": (x[1500:], y[1500:]), "verbose": 0}
    algorithms = [federated.FedAvg(), federated.AdaBest()]
    runs = federated.compare(model, algorithms, clients, rounds, cohort, **options)
    fedavg, adabest = (np.mean(h.history["val_accuracy"][-rounds // 5 :]) for h in runs.values())
    assert adabest > max(fedavg - 0.01, 0.5)
