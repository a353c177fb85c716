"""Local layers and local tuning, against loops of Keras's own steps."""

import keras
import numpy as np
import pytest

import federated
from helpers import assert_close, assert_same, classifier, population
from tfgda import InputError

pytestmark = pytest.mark.usefixtures("quick_lowering")


def with_norm():
    return classifier(keras.layers.BatchNormalization(momentum=0.5, name="norm"))


@pytest.mark.parametrize(
    ("choose", "local"),
    [
        (lambda _: keras.layers.BatchNormalization, range(4)),
        (lambda model: [model.layers[-1]], range(6, 8)),
    ],
    ids=["fedbn", "personal head"],
)
def test_clients_keep_their_own_layers_and_share_the_rest(choose, local):
    clients, model, theirs = population(8, 8, 8, 8), with_norm(), with_norm()
    simulation = federated.Simulation(
        model, federated.FedAvg(), clients, local_layers=choose(model)
    )
    shared = theirs.get_weights()
    own = dict.fromkeys(clients, shared)

    def weights_of(id_):
        return [(own[id_] if at in local else shared)[at] for at in range(len(shared))]

    for cohort in ("ab", "bc", "ac"):
        logs = simulation.run_round(cohort)
        for id_ in cohort:
            theirs.set_weights(weights_of(id_))
            theirs.train_on_batch(*clients[id_])
            own[id_] = theirs.get_weights()
        shared = [(a + b) / 2 for a, b in zip(*(own[id_] for id_ in cohort), strict=True)]
    travelling = sum(array.nbytes for at, array in enumerate(shared) if at not in local)
    assert logs["bytes_up"] == logs["bytes_down"] == 2 * travelling
    # The model, and a client that has not trained, have the last cohort's mean.
    assert_close([model.get_weights(), simulation.get_client_weights("d")], [shared, shared])
    losses = []
    for id_ in "abc":
        assert_close(simulation.get_client_weights(id_), weights_of(id_))
        theirs.set_weights(weights_of(id_))
        losses.append(theirs.test_on_batch(*clients[id_])[0])
    held = {id_: clients[id_] for id_ in "abc"}
    assert simulation.evaluate(held)["loss"] == pytest.approx(np.mean(losses), abs=1e-5)


@pytest.mark.slow
def test_an_algorithm_corrects_the_shared_weights_alone():
    model, clients = with_norm(), population(8, 8)
    simulation = federated.Simulation(model, federated.Scaffold(), clients, local_layers="norm")
    simulation.run_round("b")
    shapes = [tuple(tensor.shape) for tensor in simulation.client_state("b").tensors]
    assert shapes == [weight.shape for weight in model.get_weights()[4:]]
    saved = simulation.get_local_weights()
    simulation.fit(1, verbose=0)
    simulation.set_local_weights(saved)
    assert_same(simulation.get_client_weights("b")[:4], saved["b"])
    assert_same(simulation.get_client_weights("a")[:4], saved[None])


def test_tuning_scores_keras_steps_and_changes_nothing():
    clients, held, theirs = population(6, 9), population(5, 4, seed=1), classifier()
    simulation = federated.Simulation(classifier(), federated.AdaBest(), clients)
    before = simulation.get_weights()
    rows = simulation.evaluate_clients(held, tuning_epochs=3)
    for id_, row in rows.items():
        theirs.set_weights(before)
        assert [row["loss"], row["accuracy"]] == pytest.approx(theirs.test_on_batch(*held[id_]))
        for _ in range(3):
            theirs.train_on_batch(*clients[id_])
        tuned = [row["tuned_loss"], row["tuned_accuracy"]]
        assert tuned == pytest.approx(theirs.test_on_batch(*held[id_]), abs=1e-5)
    assert_same(simulation.get_weights(), before)


def test_a_local_layer_that_matches_nothing_lists_the_layers():
    with pytest.raises(InputError, match=r"'tail' matches nothing.*norm, dense"):
        federated.Simulation(with_norm(), federated.FedAvg(), population(4), local_layers=["tail"])
