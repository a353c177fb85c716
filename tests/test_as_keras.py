"""A client's round against `model.fit`: every stock loss and metric, and generated models."""

import inspect

import keras
import numpy as np
import pytest
from keras import layers, losses, metrics, ops

import federated
import tfgda
from helpers import assert_close, classifier, flat, population
from tfgda import InputError

ROWS, SHORT, STEPS, CLASSES = 37, 5, 4, 3
ON_TENSORFLOW = keras.config.backend() == "tensorflow"


def assert_as_fit(make, data, lowering="eager", atol=2e-5):
    """Trains on a short batch, then scores a full and a short one. Returns whether it padded."""
    keras.utils.set_random_seed(0)
    ours, theirs = make(), make()
    theirs.set_weights(ours.get_weights())
    theirs.run_eagerly, theirs.jit_compile = lowering == "eager", False
    short = keras.tree.map_structure(lambda array: array[:SHORT], data)
    clients = {"short": short, "idle": data}
    simulation = federated.Simulation(
        ours, federated.FedAvg(), clients, batch_size=8, lowering=lowering
    )
    start = flat(ours.get_weights())
    for _ in range(2):
        logs = simulation.run_round(["short"])
        expected = theirs.fit(*short[:2], sample_weight=(*short, None)[2], verbose=0).history
        for name, (value,) in expected.items():
            np.testing.assert_allclose(logs[name], value, rtol=1e-4, atol=atol, err_msg=name)
    assert_close(ours.get_weights(), theirs.get_weights(), atol * max(1, abs(start).max()))
    scores = theirs.evaluate(*data[:2], sample_weight=(*data, None)[2], verbose=0, return_dict=True)
    for name, value in simulation.evaluate(data).items():
        np.testing.assert_allclose(value, scores[name], rtol=1e-4, atol=atol, err_msg=name)
    return simulation._model.pads


def stock(module, base, *left_out):
    found = {k for k in vars(module).values() if inspect.isclass(k) and issubclass(k, base)}
    return sorted((k for k in found if k.__name__ not in left_out), key=lambda k: k.__name__)


def task(name, axes):
    """Inputs, labels of the form that a loss or metric so named takes, and a last activation."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(ROWS, *axes, 4)).astype("float32")
    y = rng.integers(CLASSES, size=(ROWS, *axes))
    if (
        name.startswith("Sparse")
        or name in ("MeanIoU", "IoU", "CTC", "Circle")
        or "General" in name
    ):
        return x, y, "softmax"
    return x, np.eye(CLASSES, dtype="float32")[y], "sigmoid" if "Binary" in name else "softmax"


def dense(x, activation, loss, **compiled):
    model = keras.Sequential([keras.Input(x.shape[1:]), layers.Dense(CLASSES, activation)])
    model.compile(keras.optimizers.SGD(0.05), loss, **compiled)
    return model


@pytest.mark.parametrize("kind", stock(losses, losses.Loss, "Loss"), ids=lambda k: k.__name__)
def test_every_stock_loss(kind):
    name = kind.__name__
    x, y, activation = task(name, (STEPS,) if name == "CTC" else ())
    y = 1 + y[:, :2] % 2 if name == "CTC" else y + 0.1 * ("Percentage" in name) if y.ndim > 1 else y
    pads = assert_as_fit(lambda: dense(x, activation, kind()), (x, y), atol=1e-4)
    assert pads == (name not in ("CTC", "Circle", "Dice", "Tversky") and "General" not in name)


def test_a_subclass_of_a_stock_loss_gets_the_labels_as_they_are():
    class Own(losses.SparseCategoricalCrossentropy):
        pass

    x, y, _ = task("Sparse", ())
    assert_as_fit(lambda: dense(x, "softmax", Own(ignore_class=-1)), (x, y - 1))


@pytest.mark.parametrize("reduction", ["sum_over_batch_size", "sum", "mean_with_sample_weight"])
@pytest.mark.parametrize("weighted", [False, True])
def test_ignored_labels_under_each_reduction(reduction, weighted):
    x, y, _ = task("Sparse", (STEPS,))
    y[::2, 1:] = 255
    weights = [np.random.default_rng(1).random(y.shape).astype("float32")] * weighted
    settings = {"ignore_class": 255, "reduction": reduction, "from_logits": True}

    def make():
        return dense(x, None, losses.SparseCategoricalCrossentropy(**settings))

    assert assert_as_fit(make, (x, y, *weights))


_ARGUMENTS = {
    **{"num_classes": CLASSES, "target_class_ids": [0, 1], "k": 2, "sparse_y_pred": False},
    **dict.fromkeys(("precision", "recall", "sensitivity", "specificity"), 0.5),
}
METRICS = stock(metrics, metrics.Metric, "Metric", "Mean", "Sum", "MeanMetricWrapper")


@pytest.mark.slow
@pytest.mark.parametrize("kind", METRICS, ids=lambda kind: kind.__name__)
def test_every_stock_metric_also_over_time(kind):
    name, parameters = kind.__name__, inspect.signature(kind).parameters
    settings = {key: value for key, value in _ARGUMENTS.items() if key in parameters}
    settings = {} if name == "BinaryIoU" else settings
    only_tables = name in ("F1Score", "FBetaScore", "R2Score")
    for axes in [()] if only_tables else [(), (STEPS,)][0 if ON_TENSORFLOW else 1 :]:
        x, y, activation = task(name, axes)
        loss = "sparse_categorical_crossentropy" if y.ndim < x.ndim else "mse"

        def make(x=x, activation=activation, loss=loss):
            return dense(x, activation, loss, metrics=[kind(name="own", **settings)])

        assert_as_fit(make, (x, y))


class Centred(layers.Layer):
    def call(self, x):
        return x - ops.mean(x, axis=0)


class OverMaximum(layers.Layer):
    def call(self, x):
        return x / ops.max(ops.abs(x))


_ON_SEQUENCES = [
    lambda: layers.Dense(4, "tanh", activity_regularizer="l2"),
    lambda: layers.Dense(4, "gelu", kernel_regularizer="l1"),
    lambda: layers.Conv1D(4, 2, padding="causal"),
    lambda: layers.GRU(4, return_sequences=True),
    lambda: layers.TimeDistributed(layers.BatchNormalization()),
    layers.BatchNormalization,
    lambda: layers.BatchNormalization(axis=1),
    layers.LayerNormalization,
    lambda: layers.GroupNormalization(2),
    lambda: layers.Softmax(axis=0),
    layers.Masking,
    Centred,
]


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*does not support masking")
@pytest.mark.parametrize("seed", range(len(_ON_SEQUENCES)))
def test_generated_models(seed):
    """Each kind of layer comes first once. Odd seeds have a second output, and row weights."""
    rng = np.random.default_rng(seed)
    kinds = [_ON_SEQUENCES[seed], *rng.choice(_ON_SEQUENCES[:9], 1)]
    x, y, _ = task("Sparse", (STEPS,))
    x[::3, -1] = 0

    def make():
        hidden = inputs = keras.Input(x.shape[1:])
        for kind in kinds:
            hidden = kind()(hidden)
        pooled = tfgda.layers.FeatureNormalization()(layers.GlobalAveragePooling1D()(hidden))
        outputs = {"kind": layers.Dense(CLASSES, "softmax", name="kind")(pooled)}
        outputs |= {"size": layers.Dense(1, name="size")(pooled)} if seed % 2 else {}
        model = keras.Model(inputs, outputs)
        loss = {"kind": "sparse_categorical_crossentropy", "size": "huber"}
        model.compile("sgd", {name: loss[name] for name in outputs}, metrics={"kind": "accuracy"})
        return model

    labels = {"kind": y[:, 0]} | ({"size": x[:, 0, :1]} if seed % 2 else {})
    weights = [dict.fromkeys(labels, rng.random(ROWS).astype("float32"))] * (seed % 2)
    assert_as_fit(make, (x, labels, *weights), atol=1e-4)


@pytest.mark.parametrize(
    ("middle", "pads"),
    [
        (layers.BatchNormalization, True),
        (tfgda.layers.FeatureNormalization, True),
        (Centred, False),
        (OverMaximum, False),
    ],
)
def test_compiled_steps_pad_where_that_is_exact(middle, pads):
    def make():
        model = classifier(middle())
        model.layers[-1].kernel.assign(np.zeros((5, 3)))  # which must not hide the mixing
        return model

    assert assert_as_fit(make, population(ROWS)["a"], "xla") == pads


def test_dropout_and_augmentation_do_not_rule_padding_out():
    model = keras.Sequential([keras.Input((4, 4, 1)), layers.Dropout(0.5), layers.Flatten()])
    model.add(layers.Dense(1))
    model.compile("sgd", "mse")
    x = np.random.default_rng(0).random((9, 4, 4, 1))
    options = {"augmentation": tfgda.layers.MirrorAndShift(1)}
    assert federated.Simulation(
        model, federated.FedAvg(), {0: (x, x[:, 0, 0])}, **options
    )._model.pads


class Noisy(layers.Layer):
    def __init__(self, generator):
        super().__init__()
        self.draw = lambda shape: keras.random.normal(shape, seed=generator)  # Keras can't see it

    def call(self, x):
        return x + self.draw(ops.shape(x))

    def compute_output_shape(self, shape):
        return shape


@pytest.mark.usefixtures("quick_lowering")
@pytest.mark.parametrize("seeded", [False, True])
def test_noise_that_the_model_does_not_track_is_fresh_and_follows_the_seed(seeded):
    """The loss is minus the output, so a step adds its noise to the kernel."""

    def draws(seed):
        noise = Noisy(keras.random.SeedGenerator(1) if seeded else None)
        dense = layers.Dense(1, use_bias=False, kernel_initializer="zeros")
        model = keras.Sequential([keras.Input((4,)), noise, dense])
        model.compile(keras.optimizers.SGD(1.0), lambda _, outputs: -ops.mean(outputs, -1))
        clients = dict.fromkeys("ab", (np.zeros((1, 4)), np.zeros(1)))
        simulation, kernels = (
            federated.Simulation(model, federated.FedAvg(), clients, seed=seed),
            [],
        )
        for client in "aba":
            simulation.run_round(client)
            kernels.append(flat(model.get_weights()))
        return np.diff(kernels, axis=0, prepend=0)

    if not (seeded or ON_TENSORFLOW):
        with pytest.raises(InputError, match="JAX RNG"):  # as Keras's own fit does
            draws(0)
        return
    first = draws(0)
    assert len(np.unique(np.round([first, draws(1)], 5))) == 24
    assert_close(draws(0), first, 0)


@pytest.mark.usefixtures("quick_lowering")
def test_layers_with_one_seed_draw_alike():
    inputs = keras.Input((50,))
    same, twin, other = (layers.Dropout(0.5, seed=seed)(inputs) for seed in (7, 7, 8))
    bias = layers.Dense(1, kernel_initializer="zeros")(inputs)
    model = keras.Model(inputs, {"twin": same - twin + bias, "other": same - other + bias})
    model.compile(keras.optimizers.SGD(0.0), "mse")
    x = np.ones((4, 50))
    clients = {0: (x, {"twin": 0 * x, "other": 0 * x})}
    logs = federated.Simulation(model, federated.FedAvg(), clients).run_round([0])
    assert logs["loss"] == pytest.approx(2, abs=0.5)  # of the other alone; both would give 4


def tagger(first=()):
    stack = [*first, layers.Embedding(10, 3, mask_zero=True), layers.Dense(CLASSES)]
    keras.utils.set_random_seed(0)
    model = keras.Sequential([keras.Input((2,), dtype="int32"), *stack])
    model.compile("sgd", losses.SparseCategoricalCrossentropy(from_logits=True))
    return model


@pytest.mark.usefixtures("quick_lowering")
def test_ids_are_checked_where_they_reach_the_embedding():
    x, y = np.tile([[1, 9]], (300, 1)), np.zeros((300, 2))
    bad = np.vstack([x[1:], [[10, 1]]])
    simulation = federated.Simulation(tagger(), federated.FedAvg(), {"a": (x, y)})
    with pytest.raises(InputError, match="x of data holds the id 10"):
        simulation.evaluate((bad, y))
    with pytest.raises(InputError, match="client 'b' holds the id 10"):
        simulation.add_clients({"b": (bad, y)})
    halving = layers.Lambda(lambda ids: ids // 2)
    federated.Simulation(tagger([halving]), federated.FedAvg(), {"a": (bad, y)})
    with pytest.raises(InputError, match="holds the id 13"):
        federated.Simulation(tagger([halving]), federated.FedAvg(), {"a": (3 * x, y)})


@pytest.mark.usefixtures("quick_lowering")
def test_a_label_that_a_mask_or_a_weight_hides_may_be_anything():
    x, weights = np.array([[1, 0], [2, 3], [4, 0]]), np.float32([[1, 1], [1, 0], [1, 1]])
    ours, theirs = tagger(), tagger()
    clients = {"a": (x, np.array([[1, -100], [2, 7], [0, -1]]), weights)}
    federated.Simulation(ours, federated.FedAvg(), clients).run_round("a")
    theirs.train_on_batch(x, np.array([[1, 0], [2, 0], [0, 0]]), weights)
    assert_close(ours.get_weights(), theirs.get_weights())
    with pytest.raises(InputError, match="holds the label 7"):
        federated.Simulation(ours, federated.FedAvg(), {"a": clients["a"][:2]})


def test_a_variable_outside_the_model_is_refused():
    counter, model = keras.Variable(0.0, name="calls"), classifier()

    def loss(_, outputs):
        counter.assign_add(1.0)
        return ops.sum(outputs, -1)

    model.compile("sgd", loss)
    with pytest.raises(InputError, match="changes the variable calls"):
        federated.Simulation(model, federated.FedAvg(), population(4))


@pytest.mark.filterwarnings("ignore:Explicitly requested dtype")
def test_float64(request):
    request.addfinalizer(lambda: keras.config.set_floatx("float32"))
    keras.config.set_floatx("float64")
    x = np.random.default_rng(0).normal(size=(ROWS, 4))

    def make():
        model = keras.Sequential([keras.Input((4,)), layers.Dense(1, dtype="float64")])
        model.compile(keras.optimizers.SGD(0.125), "mse", metrics=["mae"])
        return model

    if ON_TENSORFLOW:
        assert_as_fit(make, (x, x[:, :1]), "graph", atol=1e-7)
    else:
        with pytest.raises(InputError, match="JAX_ENABLE_X64"):
            federated.Simulation(make(), federated.FedAvg(), {0: (x, x[:, :1])})


@pytest.mark.once
@pytest.mark.usefixtures("quick_lowering")
@pytest.mark.parametrize("length", [None, 5])
def test_the_models_input_shows_whether_a_dataset_is_batched(length):
    import tensorflow as tf

    model = keras.Sequential([keras.Input((length, 1)), layers.Dense(1)])
    model.compile("sgd", "mse")
    series = tf.data.Dataset.from_tensor_slices(np.arange(21, dtype="float32")[:, None])
    windows = series.window(6, shift=1, drop_remainder=True).flat_map(lambda one: one.batch(6))
    pairs = windows.map(lambda window: (window[:-1], window[1:]))
    clients = {"single": pairs, "batched": pairs.batch(5)}
    rows = federated.Simulation(model, federated.FedAvg(), clients).evaluate_clients(clients)
    assert [row["examples"] for row in rows.values()] == [16, 16]
