"""The exact properties of the algorithms."""

import keras
import numpy as np
import pytest

import federated
import reference
from helpers import ALGORITHMS, assert_close, assert_same, classifier, flat, linear, population
from tfgda import InputError

SCHEDULE = ["ab", "cd", "a", "bcd", "ad"]

pytestmark = pytest.mark.usefixtures("quick_lowering")


def simulate(algorithm, clients=None, optimizer=None):
    clients = clients or population(8, 8, 8, 8)
    model = classifier(optimizer=optimizer)
    return federated.Simulation(model, algorithm, clients, local_epochs=2, batch_size=4)


def quadratics(*sizes):
    """Least squares with unlike curvatures and optima, and the pooled data."""
    rng = np.random.default_rng(1)
    clients = {}
    for index, size in enumerate(sizes):
        x = rng.normal(size=(size, 2)) * rng.uniform(0.4, 1.3, 2)
        clients[index] = x, x @ rng.normal(0, 2, 2)
    return clients, *map(np.concatenate, zip(*clients.values(), strict=True))


def solve(algorithm, clients, rounds, optimizer=None):
    model = linear(optimizer, inputs=2)
    simulation = federated.Simulation(model, algorithm, clients, local_epochs=10, batch_size=5000)
    simulation.fit(rounds, verbose=0)
    return flat(simulation.get_weights("cloud"))


def test_adabest_h_is_a_power_series_of_pseudo_gradients():
    simulation, series = simulate(federated.AdaBest(mu=0.1, beta=0.8)), 0
    for cohort in SCHEDULE:
        cloud = flat(simulation.get_weights("cloud"))
        logs = simulation.run_round(cohort)
        series = 0.8 * (series + cloud - flat(simulation.get_weights("aggregate")))
        assert_close(simulation.server_state, series)
        assert logs["h_norm"] == pytest.approx(np.linalg.norm(series), rel=1e-4)


@pytest.mark.parametrize(("rate", "limited"), [(0.001, False), (2.0, True)])
def test_automatic_beta_follows_the_cohort_and_the_round_until_the_step_is_long(rate, limited):
    optimizer = keras.optimizers.SGD(rate)
    simulation = simulate(federated.AdaBest(beta="auto"), optimizer=optimizer)
    for t, cohort in enumerate(SCHEDULE, 1):
        before = flat(simulation.get_weights("aggregate"))
        simulation.run_round(cohort)
        after, m = flat(simulation.get_weights("aggregate")), len(cohort)
        step = before - after
        limit = 0.03 * m**0.5 * np.linalg.norm(after) / np.linalg.norm(step)
        beta = limit if limited else min(m / (m + 1), t / (t + 3))
        assert_close(simulation.get_weights("cloud"), after - beta * step, atol=1e-6)


@pytest.mark.once
def test_automatic_beta_conforms():
    federated.conformance.check(federated.AdaBest(beta="auto"))


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (federated.AdaBest(mu=0, beta=0), federated.FedAvg()),
        (federated.ScaffoldM(), federated.Scaffold()),
    ],
    ids=repr,
)
@pytest.mark.once
def test_algorithms_that_coincide_on_equal_clients(first, second):
    first, second = simulate(first), simulate(second)
    for cohort in SCHEDULE:
        first.run_round(cohort)
        second.run_round(cohort)
    assert_close(first.get_weights("cloud"), second.get_weights("cloud"))


@pytest.mark.parametrize(
    ("algorithm", "factor"), [(federated.FedDyn(0.3), 0.3), (federated.Scaffold(), 1)]
)
@pytest.mark.once
def test_server_h_is_the_mean_of_all_clients_h(algorithm, factor):
    simulation = simulate(algorithm)
    for cohort in SCHEDULE:
        simulation.run_round(cohort)
        mean = np.mean([flat(simulation.client_state(id_)) for id_ in "abcd"], axis=0)
        assert np.abs(mean).max() > 1e-3
        assert_close(factor * flat(simulation.server_state), mean)


@pytest.mark.parametrize(
    ("algorithm", "reaches"),
    [(federated.FedDyn(mu=1.0), True), (federated.Scaffold(), True), (federated.FedAvg(), False)],
    ids=repr,
)
@pytest.mark.once
def test_optimum_of_unlike_quadratics(algorithm, reaches):
    clients, x, y = quadratics(20, 20, 20)
    error = np.abs(solve(algorithm, clients, 80) - np.linalg.lstsq(x, y)[0]).max()
    assert error < 1e-4 if reaches else error > 1e-2


@pytest.mark.slow
@pytest.mark.once
def test_adabest_stops_where_the_gradient_balances_a_pull_to_the_start():
    clients, x, y = quadratics(20, 20, 20)
    pull = 0.8 * (1 - 0.5)
    expected = np.linalg.solve(2 * x.T @ x / 60 + pull * np.eye(2), 2 * x.T @ y / 60 + pull)
    assert np.abs(expected - np.linalg.lstsq(x, y)[0]).max() > 1e-2
    assert_close(solve(federated.AdaBest(mu=0.8, beta=0.5), clients, 120), expected, 1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("name", ALGORITHMS)
@pytest.mark.once
def test_f7_converges_with_clients_of_1_7_and_5000(name):
    clients, x, y = quadratics(1, 7, 5000)
    assert_close(solve(ALGORITHMS[name](), clients, 300), np.linalg.lstsq(x, y)[0], 0.02)


def test_scaffold_with_momentum_keeps_the_mean_raw_gradient():
    clients = population(4, 4)
    simulation = simulate(federated.Scaffold(), clients, keras.optimizers.SGD(0.1, momentum=0.9))
    theta = flat(simulation.get_weights())
    simulation.run_round("ab")
    first = reference.gradient(theta, *clients["a"])
    second = reference.gradient(theta - 0.1 * first, *clients["a"])
    assert_close(simulation.client_state("a"), (first + second) / 2)


@pytest.mark.parametrize("algorithm", [federated.Scaffold(), federated.ScaffoldM()], ids=repr)
def test_scaffold_rests_at_a_rate_of_zero(algorithm):
    simulation = simulate(algorithm)
    simulation.run_round("ab")
    before = simulation.server_state, simulation.client_state("a")
    simulation.model.optimizer.learning_rate = 0.0
    assert simulation.run_round("ab")["clients"] == 2
    assert_same((simulation.server_state, simulation.client_state("a")), before)


def test_scaffold_m_refuses_what_it_cannot_do():
    with pytest.raises(InputError, match="without momentum"):
        simulate(federated.ScaffoldM(), optimizer=keras.optimizers.SGD(momentum=0.9))
    with pytest.raises(InputError, match="as many local steps"):
        simulate(federated.ScaffoldM(), population(4, 9))


@pytest.mark.parametrize(
    "settings",
    [{"beta": -0.1}, {"beta": 1.1}, {"beta": np.nan}, {"mu": -1}, {"mu": "1"}, {"unequal": "x"}],
)
def test_bad_settings_are_named(settings):
    with pytest.raises(InputError, match=f"^{next(iter(settings))} must be"):
        federated.AdaBest(**settings)


class SignVote(federated.Algorithm):
    """Counts its visits in a dict, and moves the model by the clients' mean sign."""

    def initial_client_state(self, zeros):
        return {"visits": 0}

    def update_client(self, client, training):
        return {"visits": client.state["visits"] + 1}, training.pseudo_gradient.map(keras.ops.sign)

    def update_server(self, server, cohort):
        return server.cloud - 0.01 * cohort.message, ()


def test_a_researchers_own_algorithm():
    clients = population(3, 1)
    simulation = federated.Simulation(classifier(), SignVote(), clients)
    theta = flat(simulation.get_weights())
    simulation.run_round("ab")
    a, b = (np.sign(reference.gradient(theta, *clients[id_])) for id_ in "ab")
    assert_close(simulation.get_weights("cloud"), theta - 0.01 * (3 * a + b) / 4)
    simulation.run_round("a")
    assert [int(simulation.client_state(id_)["visits"]) for id_ in "ab"] == [2, 1]


def test_a_state_that_changes_its_form_is_refused():
    class Forgetful(SignVote):
        def update_client(self, client, training):
            return (), ()

    with pytest.raises(InputError, match="update_client must return a state like the initial"):
        simulate(Forgetful())
