"""Models and optimizers of many kinds, against Keras's own steps and scores."""

import keras
import numpy as np
import pytest
from keras import layers, ops, optimizers
from keras.optimizers import schedules

import federated
import tfgda
from helpers import assert_close, assert_same, assert_steps_as_keras, classifier, flat, population
from tfgda import InputError

STOCK = [
    kind
    for kind in vars(optimizers).values()
    if isinstance(kind, type)
    and issubclass(kind, optimizers.Optimizer)
    and kind.__name__ not in ("Optimizer", "LossScaleOptimizer", "MultiOptimizer")
    # On TensorFlow, Keras's own step takes this one's new momentum for the old.
    and (kind is not optimizers.ScheduleFreeAdamW or keras.config.backend() == "jax")
]


def a_layer_for_each(each):
    """One model, and so one compilation, in which each optimizer trains a layer of its own."""
    keras.utils.set_random_seed(0)
    inputs = keras.Input((4,))
    branches = [layers.Dense(3, name=f"part{index}")(inputs) for index in range(len(each))]
    model = keras.Model(inputs, layers.Average()(branches))
    routes = {f".*part{index}/.*": optimizer for index, optimizer in enumerate(each[1:], 1)}
    model.compile(
        optimizers.MultiOptimizer(optimizers.OptimizerMap(each[0], routes)),
        keras.losses.SparseCategoricalCrossentropy(from_logits=True),
    )
    return model


@pytest.mark.slow
def test_every_stock_optimizer_in_a_later_round_too():
    def make():
        return a_layer_for_each([kind(learning_rate=0.05) for kind in STOCK])

    assert len(STOCK) >= 12
    ours, theirs, clients = make(), make(), population(7)
    simulation = federated.Simulation(ours, federated.FedAvg(), clients, local_epochs=3)
    simulation.run_round("a")
    # A schedule-free optimizer starts from a copy of the weights, which are new in each round.
    theirs.set_weights(ours.get_weights())
    simulation.run_round("a")
    for _ in range(3):
        theirs.train_on_batch(*clients["a"])
    assert_close(ours.get_weights(), theirs.get_weights())


class WithoutConfig(schedules.LearningRateSchedule):
    def __call__(self, step):
        return 1 / (1 + ops.cast(step, "float32"))


@pytest.mark.slow
@pytest.mark.usefixtures("quick_lowering")
def test_every_stock_schedule_and_ones_own():
    def make():
        each = [
            schedules.CosineDecay(0.1, 4, warmup_target=1.0, warmup_steps=2),
            schedules.CosineDecayRestarts(1.0, 2),
            schedules.ExponentialDecay(1.0, 2, 0.5, staircase=True),
            schedules.InverseTimeDecay(1.0, 1, 0.5),
            schedules.PiecewiseConstantDecay([1, 3], [1.0, 0.5, 0.1]),
            schedules.PolynomialDecay(1.0, 3, cycle=True),
            WithoutConfig(),
        ]
        return a_layer_for_each([optimizers.SGD(schedule) for schedule in each])

    assert_steps_as_keras(make, population(7)["a"], steps=5)


@pytest.mark.usefixtures("quick_lowering")
def test_fast_keeps_its_two_rates_under_a_callback():
    def make():
        model = classifier()
        fast = tfgda.optimizers.FAST(model, optimizers.SGD(0.5), optimizers.SGD(0.05))
        model.compile(fast, model.loss)
        return model

    ours, theirs, clients = make(), make(), population(7)
    halve = [keras.callbacks.LearningRateScheduler(lambda _, rate: rate / 2)]
    history = federated.Simulation(ours, federated.FedAvg(), clients).fit(3, callbacks=halve)
    theirs.fit(*clients["a"], epochs=3, callbacks=halve, verbose=0)
    assert_close(ours.get_weights(), theirs.get_weights())
    assert history.history["client_learning_rate"] == [0.25, 0.125, 0.0625]


@pytest.mark.slow
def test_f1_a_masked_lstm_over_an_embedding_with_sparse_gradients():
    def make():
        stack = [layers.Embedding(40, 4, mask_zero=True), layers.LSTM(3), layers.Dense(1)]
        model = keras.Sequential([keras.Input((6,), dtype="int32"), *stack])
        model.compile(optimizers.Adam(0.05, epsilon=1e-3), "mse", metrics=["mae"])
        return model

    rng = np.random.default_rng(0)
    # All different: on TensorFlow, Keras's Adam squares a repeated word's gradients unsummed.
    tokens = rng.permutation(np.arange(1, 31)).reshape(5, 6) * np.tri(5, 6, dtype=int)
    assert_steps_as_keras(make, (tokens, rng.normal(size=(5, 1)).astype("float32")))


class Penalized(keras.Model):
    def __init__(self):
        super().__init__()
        self.norms = [layers.GroupNormalization(2), layers.BatchNormalization()]
        self.heads = {"kind": layers.Dense(3, "softmax"), "size": layers.Dense(1)}

    def call(self, inputs):
        hidden = self.norms[0](inputs["a"]) + self.norms[1](inputs["b"])
        self.add_loss(0.1 * ops.mean(hidden**2))
        return {name: head(hidden) for name, head in self.heads.items()}


@pytest.mark.slow
def test_f1_f2_a_subclassed_model_with_normalizations_two_outputs_and_add_loss():
    x, y = population(6)["a"]
    inputs = {"a": x, "b": x[::-1].copy()}

    def make():
        model = Penalized()
        model(inputs)
        model.compile("sgd", {"kind": "sparse_categorical_crossentropy", "size": "mse"})
        return model

    assert_steps_as_keras(make, (inputs, {"kind": y, "size": x[:, :1]}))


@pytest.mark.slow
@pytest.mark.usefixtures("quick_lowering")
def test_f2_each_output_has_its_own_sample_weights():
    def make():
        inputs = keras.Input((4,))
        model = keras.Model(inputs, {n: layers.Dense(1, name=n)(inputs) for n in ("v", "u")})
        model.compile("sgd", {"u": "mse", "v": "mae"}, loss_weights={"u": 2.0, "v": 1.0})
        return model

    x = population(5)["a"][0]
    weights = {"u": np.arange(5, dtype="float32"), "v": np.float32([2, 0, 0, 1, 1])}
    assert_steps_as_keras(make, (x, {"u": x[:, :1], "v": x[:, 1:2]}, weights))


@pytest.mark.usefixtures("quick_lowering")
def test_f2_class_weights_are_keras_and_weight_0_removes_a_class():
    (x, y), weights = population(12)["a"], {0: 0.0, 2: 3.0}
    theirs = classifier()
    theirs.train_on_batch(x, y, class_weight=weights)
    clients = {"a": (x, y), "spoiled": (np.where(y[:, None] == 0, 9, x), y)}
    simulation = federated.Simulation(
        classifier(), federated.FedAvg(), clients, class_weight=weights
    )
    start = simulation.get_weights()
    for id_ in clients:
        simulation.set_weights(start)
        simulation.run_round([id_])
        assert_close(simulation.get_weights(), theirs.get_weights())


@pytest.mark.usefixtures("quick_lowering")
def test_balanced_class_weights_are_scikit_learns():
    from sklearn.utils.class_weight import compute_sample_weight

    clients = population(4, 13)
    simulation = federated.Simulation(
        classifier(), federated.FedAvg(), clients, class_weight="balanced"
    )
    labels = np.concatenate([y for _, y in clients.values()])
    stored = simulation.next_arguments("a")[4][0].sample_weight
    assert_close(stored[: len(labels)], compute_sample_weight("balanced", labels))


def in_precision(policy, optimizer):
    stack = [layers.Conv2D(16, 1, dtype=policy), layers.Conv2D(16, 5, dtype=policy)]
    stack += [layers.Flatten(dtype=policy), layers.Dense(3, dtype=policy)]
    keras.utils.set_random_seed(0)
    model = keras.Sequential([keras.Input((6, 6, 1)), *stack])
    model.compile(optimizer, keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    return model


@pytest.mark.slow
@pytest.mark.parametrize(
    ("policy", "scale", "error"), [("mixed_float16", 2.0**30, 0.01), ("mixed_bfloat16", None, 0.05)]
)
def test_mixed_precision_takes_the_float32_step_even_if_the_scale_overflows(policy, scale, error):
    rng = np.random.default_rng(0)
    data = rng.normal(size=(8, 6, 6, 1)).astype("float32"), rng.integers(3, size=8)
    sgd, theirs = optimizers.SGD(0.1), in_precision("float32", optimizers.SGD(0.1))
    ours = in_precision(policy, optimizers.LossScaleOptimizer(sgd, scale) if scale else sgd)
    start = flat(ours.get_weights())
    federated.Simulation(ours, federated.FedAvg(), {"a": data}, local_epochs=2).run_round("a")
    theirs.fit(*data, epochs=2, verbose=0)
    expected = flat(theirs.get_weights())
    distance = np.linalg.norm(flat(ours.get_weights()) - expected)
    assert 0 < distance < error * np.linalg.norm(expected - start)


@pytest.mark.slow
@pytest.mark.usefixtures("quick_lowering")
def test_a_scaled_loss_keeps_gradients_that_float16_would_lose():
    moved = []
    for wrap in (optimizers.LossScaleOptimizer, lambda optimizer: optimizer):
        dense = layers.Dense(1, dtype="mixed_float16", kernel_initializer="zeros", use_bias=False)
        model = keras.Sequential([keras.Input((1,)), dense])
        model.compile(wrap(optimizers.SGD(1e8)), "mse", auto_scale_loss=False)
        federated.Simulation(model, federated.FedAvg(), {0: ([[1.0]], [5e-9])}).run_round([0])
        moved.append(model.get_weights()[0].item())
    assert moved == pytest.approx([1, 0], abs=0.01)


def test_f8_metrics_over_unequal_clients_are_those_of_the_pool_and_of_each():
    model = keras.Sequential([keras.Input((4,)), layers.Dropout(0.5), layers.Dense(1, "sigmoid")])
    metrics = ["accuracy", keras.metrics.Precision(name="precision"), keras.metrics.AUC(name="auc")]
    model.compile("sgd", "binary_crossentropy", metrics=metrics)
    clients = {id_: (x, y % 2) for id_, (x, y) in population(1, 7, 600, 0).items()}
    simulation = federated.Simulation(model, federated.FedAvg(), clients)

    def keras_scores(x, y):
        return pytest.approx(model.evaluate(x, y, verbose=0, return_dict=True), abs=1e-5)

    pooled = map(np.concatenate, zip(*clients.values(), strict=True))
    assert simulation.evaluate(clients) == keras_scores(*pooled)
    rows = simulation.evaluate_clients(clients)
    assert [row.pop("examples") for row in rows.values()] == [1, 7, 600]
    assert rows == {id_: keras_scores(*clients[id_]) for id_ in "abc"}
    assert_same(simulation.get_weights(), model.get_weights())


class OwnStep(keras.Sequential):
    def train_step(self, *args):
        raise AssertionError


class Largest(keras.metrics.Metric):
    def __init__(self):
        super().__init__(name="largest")
        self.value = self.add_variable((), "zeros", name="value")

    def update_state(self, y, y_pred, sample_weight=None):
        self.value.assign(ops.maximum(self.value, ops.max(ops.abs(y_pred))))

    def result(self):
        return ops.copy(self.value)


def test_what_cannot_work_is_refused_by_name():
    custom = OwnStep([keras.Input((4,)), layers.Dense(1)])
    stateful = keras.Sequential([layers.Reshape((4, 1)), layers.GRU(1, stateful=True)])
    for model in (custom, stateful):
        model.compile("sgd", "mse")
    for model, message in [
        (custom, "overrides train_step"),
        (stateful, "stateful=True"),
        (keras.Sequential([layers.Dense(1)]), "not compiled"),
        (classifier(optimizer=optimizers.SGD(use_ema=True)), "use_ema"),
        (classifier(optimizer=optimizers.SGD(gradient_accumulation_steps=2)), "accumulation"),
        (classifier(metrics=[Largest()]), "largest/value is no sum"),
    ]:
        with pytest.raises(InputError, match=message):
            federated.Simulation(model, federated.FedAvg(), population(4))
