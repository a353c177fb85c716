"""If Keras changes its private API, these say which use of it broke."""

import keras
import numpy as np
import pytest
from keras import ops

from helpers import assert_close, assert_same, classifier, population
from tfgda import keras_internals

X, Y = population(6)["a"]


@pytest.mark.parametrize(
    "name",
    [
        "SGD",
        "Adam",
        "RMSprop",
        "Adagrad",
        "Lion",
        "Adafactor",
        "Lamb",
        "Nadam",
        "Adamax",
        "Adadelta",
        "Ftrl",
    ],
)
def test_a_stateless_copy_steps_as_the_original_and_touches_nothing(name):
    optimizer = getattr(keras.optimizers, name)(1.0, weight_decay=0.1, clipnorm=0.5)
    weights = classifier().trainable_weights
    for weight in weights:
        weight.assign_add(ops.ones(weight.shape))
    optimizer.exclude_from_weight_decay(var_list=weights[:1], var_names=["bias"])
    start, gradients = [w.numpy() for w in weights], [ops.cos(w.value) for w in weights]
    copy = keras_internals.stateless_copy(optimizer, weights)
    with keras.StatelessScope() as scope:
        copy.apply(gradients, weights)
    assert_same([w.numpy() for w in weights], start)
    optimizer.apply(gradients, weights)
    assert_close([scope.get_current_value(w) for w in weights], [w.numpy() for w in weights])


def test_schedule_of():
    schedule = keras.optimizers.schedules.CosineDecay(0.1, 5)
    assert keras_internals.schedule_of(keras.optimizers.SGD(schedule)) is schedule
    assert keras_internals.schedule_of(keras.optimizers.SGD(0.1)) is None


def test_loss_and_metrics_leave_out_the_padding():
    model = classifier()
    expected = classifier().evaluate(X[:4], Y[:4], verbose=0, return_dict=True)
    keras_internals.build(model, (X, Y, None))
    assert len(model.metrics_variables) == 4
    mask = np.array([1, 1, 1, 1, 0, 0], "float32")
    y_pred = keras_internals.forward(model, X, training=False)
    loss = keras_internals.loss(model, X, Y, y_pred, mask * 1.5, training=False)
    keras_internals.track_loss(model, loss, rows=4)
    keras_internals.update_metrics(model, Y, y_pred, mask, mask)
    assert {k: float(v) for k, v in model.get_metrics_result().items()} == pytest.approx(expected)
    assert float(model.metrics_variables[0].numpy()) == pytest.approx(4 * expected["loss"])


def test_all_layers_reaches_nested_ones():
    inner = keras.layers.Dense(1)
    assert inner in keras_internals.all_layers(keras.Sequential([keras.Sequential([inner])]))


def test_running_a_graph_calls_each_layer_in_turn():
    inputs = keras.Input((2,))
    inner = keras.Sequential([keras.layers.Dense(2), keras.layers.ReLU()])
    model, called = keras.Model(inputs, inner(inputs) + inputs), []

    def call(operation, *args, **kwargs):
        if keras_internals.is_graph(operation):
            return keras_internals.run_graph(operation, args[0], call)
        called.append(type(operation).__name__)
        return operation(*args, **kwargs)

    x = keras.ops.ones((1, 2))
    np.testing.assert_array_equal(call(model, x), model(x))
    assert called == ["Dense", "ReLU", "Add"]
    assert keras_internals.inner_layers(inner)[-2:] == inner.layers


def test_an_optimizer_steps_only_some_variables_with_their_own_slots():
    variables, optimizer = (
        [keras.Variable(0.0), keras.Variable(0.0)],
        keras.optimizers.SGD(1.0, 0.5),
    )
    optimizer.build(variables)
    one = keras.ops.array(1.0)
    keras_internals.train_only(optimizer, variables[1:], some=True)
    optimizer.apply([one])
    keras_internals.train_only(optimizer, variables, some=False)
    optimizer.apply([one, one])
    assert [float(variable.numpy()) for variable in variables] == [-1, -2.5]
    assert keras_internals.slot_index(optimizer, variables[1]) == 1
    assert len(keras_internals.variables_trained_by(optimizer)) == 2


def test_masks():
    assert keras_internals.mask_of(keras.layers.Masking()(X[None])).shape == (1, 6)
    outputs, mask = ops.ones((2, 1)) * ops.array([[1.0], [3.0]]), ops.array([True, False])
    with keras_internals.with_mask(outputs, mask):
        assert float(keras.losses.MeanAbsoluteError()(np.zeros((2, 1)), outputs)) == 1
    assert keras_internals.mask_of(outputs) is None


def test_batch_normalization_takes_other_moments():
    layer = keras.layers.BatchNormalization(epsilon=0.0)
    layer.build(X.shape)
    with keras_internals.with_moments(layer, lambda axes, x, _: (ops.min(x, axes), ops.ones(4))):
        assert_close(layer(X, training=True), X - X.min(axis=0))


def test_a_scope_notes_the_generator_that_stands_in_for_the_global_one():
    own = keras.random.SeedGenerator(3)
    with keras_internals.WatchfulScope([]) as scope, keras_internals.with_global_generator(own):
        keras.random.normal(())
    assert [id(variable) for variable in scope.strangers] == [id(own.state)]
    assert keras_internals.is_seed(own.state)


def test_compiled_losses_and_what_their_logs_count_for():
    inputs = keras.Input((4,))
    model = keras.Model(inputs, [keras.layers.Dense(1)(inputs) for _ in range(2)])
    model.compile("sgd", ["mae", keras.losses.Huber()])
    keras_internals.build(model, (X, (Y, Y), None))
    assert type(keras_internals.compiled_losses(model)[1]) is keras.losses.Huber
    with keras_internals.tracking_outputs_by(model, 2):
        keras_internals.loss(model, X, (Y, Y), model(X), None, training=False)
    assert [float(v.numpy()) for v in model.metrics_variables if v.name == "count"] == [0, 2, 2]


def test_what_a_metric_takes_and_which_way_it_is_better():
    for kind in (keras.metrics.AUC, keras.metrics.BinaryCrossentropy):
        assert [keras_internals.takes_logits(kind(from_logits=b)) for b in (0, 1)] == [False, True]
    plain = keras.metrics.Mean()
    keras_internals.take_direction(plain, keras.metrics.AUC())
    assert plain._direction == "up"


def test_all_metrics_and_their_functions():
    def own(y, y_pred):
        return ops.max(y_pred, axis=-1)

    model = classifier(metrics=[own])
    keras_internals.build(model, (X, Y, None))
    metrics = keras_internals.all_metrics(model)
    assert [keras_internals.metric_function(metric) for metric in metrics] == [None, own]


def test_loss_weights_and_a_config_at_another_rate():
    model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(1)])
    model.compile(keras.optimizers.SGD(0.5, momentum=0.25), "mse", loss_weights=[3.0])
    assert keras_internals.loss_weights(model) == [3.0]
    config = keras_internals.config_at_rate(model.optimizer, 2.0)
    assert config == model.optimizer.get_config() | {"learning_rate": 2.0}
    assert float(model.optimizer.learning_rate) == 0.5


def test_the_global_seed_and_what_compile_was_given_are_read():
    model, metric = classifier(), keras.metrics.AUC()
    keras.utils.set_random_seed(5)
    model.compile("sgd", "mse", metrics=[metric])
    assert keras_internals.global_seed() == 5
    assert keras_internals.compiled_with(model)[1:] == ["mse", [metric], None]
