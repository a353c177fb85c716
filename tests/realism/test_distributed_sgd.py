"""On quadratics, against closed forms and the rules written with matrices."""

import keras
import numpy as np
import pytest

import federated
from helpers import assert_close, classifier, flat, linear, population, quadratics
from tfgda import InputError

pytestmark = [pytest.mark.once, pytest.mark.usefixtures("quick_lowering")]
RATE = 0.05


def fitted(algorithm, clients, rounds, **options):
    simulation = federated.Simulation(linear(inputs=1), algorithm, clients, **options)
    history = simulation.fit(rounds, verbose=0).history
    return simulation, history


def own_models(simulation, clients):
    return flat([simulation.client_state(id_).x for id_ in clients])


@pytest.mark.parametrize("steps", [1, 7])
def test_local_sgd_has_its_known_fixed_point_and_synchronous_sgd_the_optimum(steps):
    clients, a, c = quadratics(4)
    simulation, _ = fitted(federated.FedAvg(), clients, 200 // steps, local_steps=steps)
    weights = a if steps == 1 else 1 - (1 - RATE * a) ** steps
    assert_close(simulation.get_weights(), np.average(c, weights=weights), 1e-4)


@pytest.mark.parametrize("pads", [True, False])
def test_steps_run_on_through_epochs_and_stop_within_one(pads):
    """With a constant gradient, the distance counts the steps."""
    model = linear(inputs=1)
    model.compile(keras.optimizers.SGD(0.01), "mae" if pads else lambda y, out: out[:, 0])
    clients = {n: (np.ones((n, 1)), np.full(n, -9.0)) for n in (5, 11, 20)}
    simulation = federated.Simulation(
        model, federated.FedAvg(), clients, local_steps=4, batch_size=4
    )
    for id_ in clients:
        assert simulation.run_round([id_])["client_drift"] == pytest.approx(0.04, rel=1e-4)


def test_easgd_follows_its_rule_to_the_optimum_of_the_penalized_objective():
    (clients, a, c), alpha = quadratics(4), 0.2
    simulation, _ = fitted(federated.EASGD(alpha), clients, 5)
    x, z = np.ones(4), 1.0
    for _ in range(5):
        x, z = x - RATE * a * (x - c) - alpha * (x - z), z + alpha * (x - z).sum()
    assert_close([own_models(simulation, clients), simulation.get_weights()], [x, z])
    simulation.fit(250, verbose=0)
    assert_close(simulation.get_weights(), np.average(c, weights=a / (a + alpha / RATE)), 1e-4)


def test_asynchronous_easgd_exchanges_with_the_latest_centre_one_client_at_a_time():
    (clients, a, c), alpha = quadratics(3), 0.3
    conditions = federated.Conditions(buffer=1)
    simulation, history = fitted(federated.EASGD(alpha), clients, 8, conditions=conditions)
    x, z = np.ones(3), 1.0
    for i in np.arange(8) % 3:  # equally fast clients arrive in turn
        pull = alpha * (x[i] - z)
        x[i], z = x[i] - RATE * a[i] * (x[i] - c[i]) - pull, z + pull
    assert_close([own_models(simulation, clients), simulation.get_weights()], [x, z])
    assert history["clients"] == [1] * 8


def test_overlap_pulls_toward_the_mean_of_the_round_before_and_hides_the_link():
    clients, a, c = quadratics(3)
    conditions = federated.Conditions(step_seconds=1, latency=1)
    options = {"local_steps": 3, "conditions": conditions}
    simulation, history = fitted(federated.OverlapLocalSGD(0.6), clients, 5, **options)
    x, z = np.ones(3), 1.0
    for _ in range(5):
        x = c + (1 - RATE * a) ** 3 * (x - c)
        x -= 0.6 * (x - z)
        z = x.mean()
    assert_close([own_models(simulation, clients), simulation.get_weights()], [x, z])
    assert history["simulated_seconds"] == pytest.approx([3, 6, 9, 12, 15])


@pytest.mark.parametrize(
    ("graph", "turns"),
    [("ring", [[1, -1]]), ("exponential", [[1, 2, 4]]), ("one_peer", [[1], [2], [4]])],
)
def test_dmsgd_mixes_models_and_momenta_over_its_graph(graph, turns):
    clients, a, c = quadratics(6)
    simulation, history = fitted(federated.DmSGD(graph, momentum=0.8), clients, 7)
    x, m = np.ones(6), np.zeros(6)
    for round_ in range(7):
        hops = [0, *turns[round_ % len(turns)]]
        mixing = sum(np.roll(np.eye(6), hop, axis=1) for hop in hops) / len(hops)
        m = 0.8 * m + a * (x - c)
        x, m = mixing @ (x - RATE * m), mixing @ m
    assert_close([own_models(simulation, clients), simulation.get_weights()], [x, x.mean()])
    simulation.set_weights([np.full((1, 1), 9.0)])
    simulation.run_round(clients)
    assert_close(simulation.get_weights(), np.mean(9 - RATE * a * (9 - c)))
    assert history["bytes_up"][0] == history["bytes_down"][0] == 6 * len(turns[0]) * 2 * 4


def test_exponential_graphs_have_their_spectral_gap_and_average_exactly():
    def matrices(graph, n):
        rows = federated.DmSGD(graph).mixing(n)
        return [np.array([np.roll(row, i) for i in range(n)]) for row in rows]

    for n in (4, 6, 16, 50):
        second = np.sort(abs(np.linalg.eigvals(matrices("exponential", n)[0])))[-2]
        assert 1 - second == pytest.approx(2 / (1 + np.ceil(np.log2(n))))
    assert_close(np.linalg.multi_dot(matrices("one_peer", 16)), np.full((16, 16), 1 / 16))
    for graph in ("ring", "exponential", "one_peer"):
        assert_close(matrices(graph, 1), np.ones(1))


def test_what_would_not_converge_is_refused():
    clients = population(4, 4, 4)
    with pytest.raises(InputError, match=r"Give alpha=0\.3"):
        federated.Simulation(classifier(), federated.EASGD(0.6), clients).fit(1)
    with pytest.raises(InputError, match="needs all 3 clients"):
        federated.Simulation(classifier(), federated.DmSGD(), clients).run_round("ab")
    with pytest.raises(InputError, match="no server to average batch statistics"):
        model = classifier(keras.layers.BatchNormalization())
        federated.Simulation(model, federated.DmSGD(), clients)
    with pytest.raises(InputError, match="Give one of them"):
        federated.Simulation(model, federated.FedAvg(), clients, local_epochs=2, local_steps=2)


def test_synthetic_data_has_its_stated_distribution():
    clients = federated.data.synthetic(1, 4, clients=400)
    x, _ = max(clients.values(), key=lambda own: len(own[1]))
    assert x.var(axis=0) == pytest.approx(np.arange(1, 61) ** -1.2, rel=0.1)
    assert np.var([own.mean() for own, _ in clients.values()]) == pytest.approx(4, rel=0.2)
    sizes = np.array([len(y) for _, y in clients.values()])
    assert [np.mean(sizes >= n) for n in (50, 100, 400)] == pytest.approx([1, 0.44, 0.08], abs=0.05)
    alike = federated.data.synthetic(iid=True, clients=2)
    assert abs(alike[0][0].mean() - alike[1][0].mean()) < 0.05
