"""What a user's own algorithm gets, and what it is told when it returns the wrong thing."""

import keras
import numpy as np
import pytest
from keras import ops

import federated
from helpers import assert_close, classifier, flat, population
from tfgda import InputError

pytestmark = [pytest.mark.usefixtures("quick_lowering")]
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
    "personal_model": lambda self, client, local: cut(client.cloud),
}


@pytest.mark.parametrize("hook", WRONG)
def test_a_wrong_structure_names_the_hook_and_both_shapes(hook):
    with pytest.raises(InputError, match=rf"^{hook} must .*{MODEL}.*got Weights\(float32\[4,5\]\)"):
        federated.Simulation(classifier(), mine(**{hook: WRONG[hook]}), population(4)).fit(1)


def test_an_error_in_a_hook_says_that_it_is_traced():
    class Branches(federated.Algorithm):
        def update_server(self, server, cohort):
            return server.cloud - max(1, cohort.share) * cohort.pseudo_gradient, ()

    with pytest.raises(TypeError, match=r"Branches\.update_server is traced"):
        federated.Simulation(classifier(), Branches(), population(4))


class Draws(federated.Algorithm):
    def initial_client_state(self, zeros):
        return ops.zeros(4)

    def initial_server_state(self, zeros):
        return keras.random.normal((2,))

    def train(self, client, local):
        return local.train(local.model, carry=ops.zeros(2))

    def gradient(self, client, step):
        step.carry = ops.stack([step.carry[1], keras.random.normal(())])
        return step.gradient(step.weights)

    def update_client(self, client, training):
        return ops.concatenate([training.carry, *(keras.random.normal((1,)) for _ in "12")]), ()

    def update_server(self, server, cohort):
        return cohort.aggregate, keras.random.normal((2,))


def test_unseeded_draws_differ_by_call_step_client_and_round_and_follow_the_seed():
    def drawn(seed):
        run = federated.Simulation(classifier(), Draws(), population(8, 8), batch_size=4, seed=seed)
        seen = [run.server_state]
        for _ in range(2):
            run.run_round("ab")
            seen += [run.server_state, *map(run.client_state, "ab")]
        return flat(seen)

    first = drawn(0)
    assert len({*first, *drawn(1)}) == 2 * len(first) == 44
    assert_close(drawn(0), first)


class Remembers(federated.Algorithm):
    """Scores a client with the cloud model of the round before, after an epoch of its own."""

    def server_state_from(self, model):
        return model.weights

    def broadcast(self, server):
        return server.state

    def update_server(self, server, cohort):
        return cohort.aggregate, server.cloud

    def figures(self, server):
        return {"moved": (server.cloud - server.state).norm()}

    def personal_model(self, client, local):
        return local.train(local.model._replace(weights=client.broadcast), epochs=1).model


def test_a_personal_model_may_train_and_is_put_back_with_the_servers_state():
    clients, judge = population(5, 8), classifier()
    simulation = federated.Simulation(classifier(), Remembers(), clients)
    logs, kept = simulation.run_round("b"), simulation.get_local_weights()
    moved = np.linalg.norm(flat(simulation.get_weights()) - flat(judge.get_weights()))
    assert logs["moved"] == pytest.approx(moved, abs=1e-6)
    simulation.run_round("b")
    simulation.set_local_weights(kept)
    judge.train_on_batch(*clients["a"])
    assert_close(simulation.get_client_weights("a"), judge.get_weights())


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
