"""What a user's own algorithm gets, and what it is told when it returns the wrong thing."""

import keras
import numpy as np
import pytest
from keras import ops

import federated
from helpers import assert_close, classifier, population
from tfgda import InputError

pytestmark = [pytest.mark.once, pytest.mark.usefixtures("quick_lowering")]
MODEL = r"Weights\(float32\[4,5\], float32\[5\], float32\[5,3\], float32\[3\]\)"


def mine(**hooks):
    return type("Mine", (federated.Algorithm,), hooks)()


def cut(weights):
    return federated.Weights(weights.tensors[:1])


WRONG = {
    "gradient": lambda self, client, step: cut(step.weights),
    "correction": lambda self, client, weights: cut(weights),
    "starting_weights": lambda self, client: cut(client.cloud),
    "client_upload": lambda self, client, training: cut(client.cloud),
    "aggregate_step": lambda self, cohort: cut(cohort.aggregate),
    "update_server": lambda self, server, cohort: (cut(server.cloud), ()),
    "train": lambda self, client, local: cut(client.cloud),
    "personal_model": lambda self, server, state, model: cut(model.weights),
}


@pytest.mark.parametrize("hook", WRONG)
def test_a_wrong_structure_names_the_hook_and_both_shapes(hook):
    with pytest.raises(InputError, match=rf"^{hook} must .*{MODEL}.*got Weights\(float32\[4,5\]\)"):
        federated.Simulation(classifier(), mine(**{hook: WRONG[hook]}), population(4)).fit(1)


def test_a_state_that_changes_its_shape_is_named():
    algorithm = mine(
        initial_client_state=lambda self, zeros: ops.zeros(2),
        update_client=lambda self, client, training: (ops.zeros(3), ()),
    )
    with pytest.raises(InputError, match=r"update_client .*float32\[2\]; got float32\[3\]"):
        federated.Simulation(classifier(), algorithm, population(4))


def test_steps_see_each_row_once_with_their_index_rate_and_a_key_of_their_own():
    def gradient(self, client, step):
        total, rates, keys = step.carry
        rows = ops.cast(step.batch.mask, "float32")[:, None] * step.batch.x
        keys = keys + step.key * ops.cast(ops.equal(ops.arange(3), step.index), "int32")
        step.carry = total + ops.sum(rows, axis=0), rates + step.learning_rate, keys
        return step.gradient(step.weights)

    algorithm = mine(
        initial_client_state=lambda *_: (ops.zeros(4), ops.zeros(()), ops.zeros(3, "int32")),
        train=lambda self, client, local: local.train(local.model, carry=client.state),
        gradient=gradient,
        update_client=lambda self, client, training: (training.carry, ()),
    )
    clients = population(10, 9)
    simulation = federated.Simulation(classifier(), algorithm, clients, batch_size=4)
    simulation.run_round("ab")
    assert_close(simulation.client_state("a")[:2], (clients["a"][0].sum(axis=0), 0.3))
    assert len({int(key) for id_ in "ab" for key in simulation.client_state(id_)[2]}) == 6


def test_a_penalty_is_averaged_as_keras_averages_a_loss():
    def gradient(self, client, step):
        return step.gradient(step.weights, penalty=lambda own: ops.sum(own.outputs**2, axis=1))

    def loss(y, z):
        return keras.losses.sparse_categorical_crossentropy(y, z, True) + ops.sum(z**2, axis=1)

    clients = {id_: (x, y, np.arange(len(y)) / 2) for id_, (x, y) in population(5, 8).items()}
    ours, theirs = classifier(), classifier()
    federated.Simulation(ours, mine(gradient=gradient), clients).run_round("a")
    theirs.compile(keras.optimizers.SGD(0.1), loss)
    theirs.train_on_batch(*clients["a"])
    assert_close(ours.get_weights(), theirs.get_weights())


@pytest.mark.parametrize(
    ("hooks", "part", "message"),
    [
        ({"update_server": lambda _, s, c: (2 * c.aggregate - s.cloud, ())}, "server", "beyond"),
        ({"initial_client_state": lambda _, zeros: zeros}, "privacy", "what clients keep"),
        ({"update_client": lambda _, c, t: ((), c.size)}, "privacy", "without noise"),
        ({"needs_fixed_population": True}, "median", "mean of its clients' states"),
        ({"needs_same_model": True}, "buffer", "the same model"),
    ],
)
def test_the_rules_hold_for_an_algorithm_of_ones_own(hooks, part, message):
    options = {
        "server": {"server_optimizer": keras.optimizers.SGD(1.0)},
        "privacy": {"privacy": federated.Privacy(noise_multiplier=1)},
        "median": {"aggregator": federated.aggregators.Median()},
        "buffer": {"conditions": federated.Conditions(buffer=1)},
    }
    with pytest.raises(InputError, match=f"cannot go with.*{message}"):
        federated.Simulation(classifier(), mine(**hooks), population(4, 4), **options[part])
