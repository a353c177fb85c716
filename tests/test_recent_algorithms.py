"""The algorithms that use the open local step, beyond their stored trajectories."""

import keras
import numpy as np
import pytest
import recent_reference
from keras import layers

import federated
from helpers import RECENT, assert_close, assert_same, classifier, flat, population
from tfgda import InputError

pytestmark = pytest.mark.usefixtures("quick_lowering")
SETTINGS = {
    "fedsam": {"rho": 0.05},
    "fedcm": {"alpha": 0.6},
    "mofedsam": {"alpha": 0.5, "rho": 0.2},
    "fedacg": {"lam": 0.5, "mu": 0.1},
    "fedspeed": {"mu": 0.2, "rho": 0.1},
    "fedsmoo": {"mu": 0.2, "rho": 0.1},
    "fedgmt": {"mu": 0.1, "gamma": 0.5, "tau": 2.0, "alpha": 0.5},
    "fedntd": {"beta": 0.7, "tau": 3.0},
    "fedlc": {"tau": 0.4},
    "moon": {"mu": 2.0, "tau": 0.3},
    "ditto": {"lam": 0.3, "personal_epochs": 1},
    "fedrep": {"head_epochs": 3},
    "qfedavg": {"q": 2.5},
}
MODELS_DOWN = {"fedcm": 2, "mofedsam": 2, "fedsmoo": 2, "fedgmt": 2}


@pytest.mark.slow
@pytest.mark.once
@pytest.mark.parametrize("name", RECENT)
def test_follows_its_rule_with_unequal_clients_and_decays(name):
    clients, schedule = population(3, 9, 14, 7), ["cab", "db", "ac", "abcd"]
    model = classifier(optimizer=keras.optimizers.SGD(0.2, weight_decay=0.05))
    start = flat(model.get_weights()).astype("float64")
    expected = recent_reference.run(
        name, SETTINGS[name], start, clients, schedule, 0.2, 0.8, 2, 0.05
    )
    options = {"local_epochs": 2, "batch_size": 16, "learning_rate_decay": 0.8}
    simulation = federated.Simulation(model, RECENT[name](**SETTINGS[name]), clients, **options)
    for cohort, (cloud, scored) in zip(schedule, expected, strict=True):
        logs = simulation.run_round(cohort)
        assert_close(simulation.get_weights("cloud"), cloud)
        assert_close(list(map(simulation.get_client_weights, clients)), scored)
    each = 4 * (25 if name == "fedrep" else 43)
    assert logs["bytes_down"] == 4 * each * MODELS_DOWN.get(name, 1)
    assert logs["bytes_up"] == 4 * {"fedsmoo": 2 * each, "qfedavg": each + 4}.get(name, each)


def noisy(algorithm):
    model = classifier(layers.BatchNormalization(momentum=0.5), layers.Dropout(0.3))
    return federated.Simulation(model, algorithm, population(3, 9, 6), batch_size=4)


# Between them these have every kind of pass, carry and state.
@pytest.mark.slow
@pytest.mark.parametrize("name", ["fedsmoo", "fedgmt", "moon", "ditto", "fedrep", "qfedavg"])
def test_resumes_bit_for_bit_with_statistics_and_dropout(name, tmp_path):
    unbroken, resumed = noisy(RECENT[name]()), noisy(RECENT[name]())
    unbroken.fit(2, 2, verbose=0, checkpoint_dir=tmp_path)
    unbroken.fit(2, 2, verbose=0)
    resumed.fit(4, 2, verbose=0, checkpoint_dir=tmp_path)
    assert_same(*([*map(one.get_client_weights, "abc")] for one in (resumed, unbroken)))


@pytest.mark.slow
@pytest.mark.once
@pytest.mark.parametrize(
    "idle",
    [federated.FedSAM(rho=0, unequal="weight"), federated.FedNTD(beta=0), federated.FedLC(tau=0)],
    ids=repr,
)
def test_more_passes_see_the_same_dropout_and_leave_statistics_and_logs_alone(idle):
    runs = noisy(idle), noisy(federated.FedAvg())
    assert_close(*(one.fit(2, verbose=0).history["loss"] for one in runs))
    assert_close(*(one.get_weights() for one in runs))


@pytest.mark.once
def test_personal_models_score_their_clients_and_can_be_put_back():
    clients = population(6, 6, 6)
    simulation = federated.Simulation(classifier(), federated.Ditto(lam=0.1), clients)
    simulation.run_round("ab")
    kept, scores = simulation.get_local_weights(), simulation.evaluate_clients(clients)
    judge = classifier()
    for id_, own in clients.items():
        judge.set_weights(simulation.get_client_weights(id_))
        assert scores[id_]["loss"] == pytest.approx(judge.evaluate(*own, verbose=0)[0], abs=1e-5)
    mean = np.mean([own["loss"] for own in scores.values()])
    assert simulation.evaluate(clients)["loss"] == pytest.approx(mean, abs=1e-5)
    simulation.run_round("ac")
    simulation.set_local_weights(kept)
    assert simulation.evaluate_clients(clients) == scores


@pytest.mark.once
def test_weights_set_before_the_first_round_start_the_states_too():
    simulation = federated.Simulation(classifier(), federated.FedGMT(), population(4))
    simulation.set_weights(halved := [weight / 2 for weight in simulation.get_weights()])
    assert_same(simulation.server_state.ema, halved)


@pytest.mark.slow
@pytest.mark.once
@pytest.mark.parametrize("name", ["fedgmt", "fedlc"])
def test_probabilities_and_one_hot_labels_give_what_logits_give(name):
    clients, plain = population(5, 8), classifier()
    federated.Simulation(plain, RECENT[name](), clients).fit(2, verbose=0)
    model = keras.Sequential([keras.Input((4,)), *classifier().layers, layers.Softmax()])
    model.compile(keras.optimizers.SGD(0.1), "categorical_crossentropy")
    one_hot = {id_: (x, np.eye(3)[y]) for id_, (x, y) in clients.items()}
    federated.Simulation(model, RECENT[name](), one_hot).fit(2, verbose=0)
    assert_close(model.get_weights(), plain.get_weights())


@pytest.mark.once
@pytest.mark.parametrize(
    ("name", "message"), [("fedntd", "needs a classifier"), ("fedrep", "nothing would be shared")]
)
def test_a_model_that_cannot_serve_is_refused(name, message):
    model = keras.Sequential([keras.Input((4,)), layers.Dense(1)])
    model.compile("sgd", "mse")
    with pytest.raises(InputError, match=message):
        federated.Simulation(model, RECENT[name](), population(4))
