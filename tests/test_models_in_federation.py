"""A client's steps against Keras's own."""

import keras
import numpy as np
import pytest
from keras import layers, optimizers

import federated
from helpers import (
    ALGORITHMS,
    COMPILED_LOWERINGS,
    assert_close,
    assert_same,
    assert_steps_as_keras,
    classifier,
    population,
)
from tfgda import InputError


@pytest.mark.parametrize(
    "optimizer",
    [
        lambda: optimizers.SGD(0.1, momentum=0.9, nesterov=True, clipnorm=0.1),
        lambda: optimizers.AdamW(0.01, weight_decay=0.1),
    ],
)
def test_f7_a_short_batch_gives_keras_unpadded_step(optimizer):
    assert_steps_as_keras(lambda: classifier(optimizer=optimizer()), population(7)["a"])


@pytest.mark.parametrize("reduction", ["sum_over_batch_size", "sum", "mean_with_sample_weight"])
@pytest.mark.usefixtures("quick_lowering")
def test_f2_sample_weights_regularizers_and_constraints(reduction):
    def make():
        dense = layers.Dense(
            3, kernel_regularizer="l2", kernel_constraint=keras.constraints.MaxNorm(0.5)
        )
        model = keras.Sequential([keras.Input((4,)), dense])
        loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True, reduction=reduction)
        model.compile(
            optimizers.SGD(0.1), loss, metrics=["accuracy"], weighted_metrics=["accuracy"]
        )
        return model

    assert_steps_as_keras(make, (*population(5)["a"], np.array([0, 1, 2, 0.5, 3], "float32")))


@pytest.mark.slow
def test_f1_named_inputs_an_embedding_and_outputs_over_time():
    def make():
        inputs = {
            "tokens": keras.Input((6,), dtype="int32", name="tokens"),
            "bias": keras.Input((1, 4), name="bias"),
        }
        hidden = layers.Embedding(9, 4)(inputs["tokens"]) + inputs["bias"]
        model = keras.Model(inputs, layers.Dense(3, "softmax")(hidden))
        model.compile(optimizers.SGD(0.1), "sparse_categorical_crossentropy", metrics=["accuracy"])
        return model

    rng = np.random.default_rng(0)
    x = {"tokens": rng.integers(9, size=(5, 6)), "bias": rng.normal(size=(5, 1, 4))}
    assert_steps_as_keras(make, (x, rng.integers(3, size=(5, 6))))


def pooled_error(y, y_pred):
    return keras.ops.sqrt(keras.ops.mean((y - y_pred) ** 2))


def regressor(*middle, loss="mse", metrics=("mae",), flat=False):
    keras.utils.set_random_seed(0)
    last = [layers.Reshape(())] if flat else []
    model = keras.Sequential([keras.Input((4,)), *middle, layers.Dense(1, "sigmoid"), *last])
    model.compile(optimizers.SGD(0.5), loss, metrics=list(metrics))
    return model


@pytest.mark.parametrize(
    "make",
    [
        lambda: regressor(loss=pooled_error),
        *(
            pytest.param(make, marks=pytest.mark.slow)
            for make in (
                lambda: regressor(layers.Dense(3, activity_regularizer="l2")),
                lambda: regressor(loss=keras.losses.Dice()),
                lambda: regressor(metrics=[pooled_error]),
                lambda: regressor(flat=True),
            )
        ),
    ],
)
def test_f7_holds_where_the_loss_or_a_metric_mixes_rows(make):
    x, y = population(5)["a"]
    assert_steps_as_keras(
        make, (x, (y / 2).astype("float32").reshape(-1, *make().output_shape[1:]))
    )


@pytest.mark.slow
def test_f7_holds_for_masked_sequences():
    def make():
        stack = [layers.Embedding(9, 4, mask_zero=True), layers.Dense(3, "softmax")]
        model = keras.Sequential([keras.Input((6,), dtype="int32"), *stack])
        # No metric: on JAX, Keras's own steps drop the mask before they reach the metrics.
        model.compile(optimizers.SGD(0.5), "sparse_categorical_crossentropy")
        return model

    rng = np.random.default_rng(0)
    tokens = rng.integers(1, 9, (5, 6)) * np.tri(5, 6, dtype=int)
    assert_steps_as_keras(make, (tokens, rng.integers(3, size=(5, 6))))


@pytest.mark.slow
@pytest.mark.parametrize("lowering", COMPILED_LOWERINGS)
def test_padded_and_unpadded_epochs_agree(lowering):
    clients = {id_: (x, y[:, None] / 2) for id_, (x, y) in population(3, 8, 11, 0).items()}
    results = []
    for loss in ("mse", lambda y, y_pred: keras.ops.mean((y - y_pred) ** 2)):
        simulation = federated.Simulation(
            regressor(loss=loss),
            federated.FedAvg(),
            clients,
            local_epochs=2,
            batch_size=4,
            lowering=lowering,
        )
        with pytest.warns(RuntimeWarning, match="Left out"):
            logs = simulation.run_round("abcd")
        results.append([simulation.get_weights(), logs["loss"], logs["mae"]])
    assert_close(*results)


@pytest.mark.slow
@pytest.mark.usefixtures("quick_lowering")
def test_f1_two_named_outputs():
    def make():
        inputs = keras.Input((4,))
        outputs = [
            layers.Dense(3, "softmax", name="label")(inputs),
            layers.Dense(1, name="age")(inputs),
        ]
        model = keras.Model(inputs, outputs)
        model.compile("sgd", {"label": "sparse_categorical_crossentropy", "age": "mse"})
        return model

    x, y = population(5)["a"]
    assert_steps_as_keras(make, (x, {"label": y, "age": 0.5 + y[:, None]}))
    with pytest.raises(InputError, match="from 0 to 2"):
        federated.Simulation(
            make(), federated.FedAvg(), {0: (x, {"label": y + 3, "age": x[:, :1]})}
        )


def test_stock_models_need_one_program_for_all_client_sizes():
    simulation = federated.Simulation(classifier(), federated.FedAvg(), population(1, 2, 3, 9))
    simulation.run_round("ab")
    before = simulation._runtime.compilations
    simulation.run_round("cd")
    assert simulation._runtime.compilations == before


@pytest.mark.slow
@pytest.mark.usefixtures("quick_lowering")
def test_f1_an_unbuilt_subclassed_model_with_a_binary_head():
    class Net(keras.Model):
        def __init__(self):
            super().__init__()
            start = keras.initializers.RandomNormal(seed=1)
            self.head = layers.Dense(1, "sigmoid", kernel_initializer=start)

        def call(self, x):
            return self.head(x)

    x, y = population(9)["a"]
    ours, theirs = Net(), Net()
    for model in (ours, theirs):
        model.compile(optimizers.SGD(0.1), "binary_crossentropy", metrics=[keras.metrics.AUC()])
    simulation = federated.Simulation(ours, federated.FedAvg(), {"a": (x, y % 2)})
    simulation.run_round("a")
    theirs.train_on_batch(x, y % 2)
    assert_close(ours.get_weights(), theirs.get_weights())
    pooled = simulation.evaluate({0: (x[:2], y[:2] % 2), 1: (x[2:], y[2:] % 2)})
    assert list(pooled.values()) == pytest.approx(theirs.evaluate(x, y % 2, verbose=0), abs=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("name", ALGORITHMS)
@pytest.mark.usefixtures("quick_lowering")
def test_f3_moving_statistics_are_the_size_weighted_mean(name):
    clients = population(4, 12)
    clients["b"] = clients["b"][0] + 10, clients["b"][1]
    norm = layers.BatchNormalization(momentum=0.5)
    algorithm = ALGORITHMS[name](unequal="rescale")
    simulation = federated.Simulation(classifier(norm), algorithm, clients, batch_size=12)
    simulation.fit(3, verbose=0)
    (a, _), (b, _) = clients.values()
    mean = 0.875 * (a.mean(0) + 3 * b.mean(0)) / 4
    variance = 0.125 + 0.875 * (a.var(0) + 3 * b.var(0)) / 4
    for which in ("cloud", "aggregate"):
        assert_close(simulation.get_weights(which)[2:4], [mean, variance], 1e-4)


@pytest.mark.usefixtures("quick_lowering")
def test_f4_frozen_layers_stay_and_do_not_travel():
    frozen = [layers.Dense(4, trainable=False), layers.BatchNormalization(trainable=False)]
    model = classifier(*frozen, optimizer=optimizers.SGD(0.1, weight_decay=0.1))
    before = [layer.get_weights() for layer in frozen]
    simulation = federated.Simulation(model, federated.AdaBest(), population(5, 7, 9))
    history = simulation.fit(3, verbose=0).history
    assert_same([layer.get_weights() for layer in frozen], before)
    assert history["bytes_down"] == history["bytes_up"] == [3 * 43 * 4] * 3


@pytest.mark.parametrize("optimizer", [lambda: optimizers.SGD(0.1, momentum=0.9), optimizers.Adam])
@pytest.mark.usefixtures("quick_lowering")
def test_f5_optimizer_state_is_fresh_for_each_client_and_round(optimizer):
    clients, model = population(6, 10), classifier(optimizer=optimizer())
    simulation = federated.Simulation(model, federated.FedAvg(), clients, local_epochs=2)
    alone = classifier(optimizer=optimizer())
    alone.optimizer.build(alone.trainable_weights)
    fresh = [variable.numpy() for variable in alone.optimizer.variables]
    for cohort in ("ab", "ba"):
        start, ends = model.get_weights(), []
        for data in clients.values():
            alone.set_weights(start)
            alone.optimizer.set_weights(fresh)
            alone.train_on_batch(*data)
            alone.train_on_batch(*data)
            ends.append(alone.get_weights())
        simulation.run_round(cohort)
        assert_close(
            model.get_weights(), [(6 * a + 10 * b) / 16 for a, b in zip(*ends, strict=True)]
        )


@pytest.mark.usefixtures("quick_lowering")
def test_f15_a_schedule_follows_the_whole_run():
    def make():
        return classifier(optimizer=optimizers.SGD(optimizers.schedules.CosineDecay(0.5, 12)))

    clients, theirs = population(6), make()
    simulation = federated.Simulation(make(), federated.FedAvg(), clients, local_epochs=3)
    simulation.fit(2, verbose=0)
    simulation.fit(2, verbose=0)
    for _ in range(12):
        theirs.train_on_batch(*clients["a"])
    assert_close(simulation.get_weights(), theirs.get_weights())


@pytest.mark.usefixtures("quick_lowering")
def test_f15_the_decay_multiplies_a_schedule_that_moves_by_the_mean_steps():
    schedule = optimizers.schedules.CosineDecay(0.5, 12)
    simulation = federated.Simulation(
        classifier(optimizer=optimizers.SGD(schedule)),
        federated.FedAvg(),
        population(4, 20),
        batch_size=4,
        learning_rate_decay=0.5,
    )
    rates = simulation.fit(4, verbose=0).history["client_learning_rate"]
    assert rates == pytest.approx([float(schedule(3 * t)) * 0.5**t for t in range(4)])


@pytest.mark.slow
@pytest.mark.parametrize("lowering", COMPILED_LOWERINGS)
def test_dropout_follows_the_round_and_the_client(lowering):
    x = np.ones((1, 64), "float32")
    model = keras.Sequential([keras.Input((64,)), layers.Dropout(0.5), layers.Dense(1)])
    model.compile(optimizers.SGD(1e-3), "mse")
    clients = {"a": (x, [9.0]), "b": (x, [9.0])}
    simulation = federated.Simulation(model, federated.FedAvg(), clients, lowering=lowering)
    masks = []
    for cohort in "aab":
        before = model.get_weights()[0]
        simulation.run_round(cohort)
        masks.append(tuple((model.get_weights()[0] != before).ravel()))
    assert len(set(masks)) == 3
    assert all(16 < sum(mask) < 48 for mask in masks)


@pytest.mark.usefixtures("quick_lowering")
def test_freezing_or_compiling_afterwards_is_not_ignored():
    model = classifier()
    simulation = federated.Simulation(model, federated.FedAvg(), population(4))
    model.layers[0].trainable = False
    with pytest.raises(InputError, match="Make a new Simulation"):
        simulation.run_round("a")
