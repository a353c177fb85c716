"""The exact properties of maximum-entropy heads and feature normalization."""

import keras
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from keras.optimizers import SGD, Adam
from scipy.special import softmax

import tfgda
from sources import blobs, source, values
from tfgda import backend
from tfgda.layers import FeatureNormalization
from tfgda.optimizers import FAST

pytestmark = pytest.mark.usefixtures("no_grappler")


@pytest.mark.parametrize(("head", "classes"), [("zeros", 3), ("same_rows", 7)])
def test_the_first_step_has_the_largest_entropy_and_spares_the_backbone(head, classes):
    x, y = blobs(classes=classes)
    model = tfgda.adapt(source(), classes, head=head)
    error = softmax(np.asarray(model(x, training=True)), axis=1) - np.eye(classes)[y]
    np.testing.assert_allclose((error**2).sum(axis=1), (classes - 1) / classes, rtol=1e-5)
    before = values(model.backbone.weights)
    model.compile(SGD(1.0))
    assert model.train_on_batch(x, y)[0] == pytest.approx(np.log(classes), rel=1e-5)
    np.testing.assert_allclose(values(model.backbone.weights), before, rtol=0, atol=1e-6)


def test_under_adam_only_exact_zeros_spare_the_backbone():
    moved = {}
    for head in ("zeros", "small"):
        model = tfgda.adapt(source(), 3, head=head)
        before = values(model.backbone.weights)
        model.compile(Adam(0.1, epsilon=1e-12))
        model.train_on_batch(*blobs())
        moved[head] = np.abs(values(model.backbone.weights) - before).max()
    assert moved == {"zeros": 0, "small": pytest.approx(0.1, rel=0.01)}


def test_rows_of_unseen_classes_stay_equal_under_sgd():
    model = tfgda.adapt(source(), 5, head="same_rows", normalize=False)
    model.compile(SGD(0.5, momentum=0.9))
    for seed in range(4):
        model.train_on_batch(*blobs(seed=seed))
    kernel = model.head.kernel.numpy()
    np.testing.assert_allclose(kernel[:, 3], kernel[:, 4], atol=1e-6)
    assert np.abs(kernel[:, 2] - kernel[:, 3]).max() > 0.1


def test_with_normalization_a_one_class_batch_leaves_the_kernel_at_zero():
    model = tfgda.adapt(source(), 3, "entame")
    model.compile(SGD(1.0))
    model.train_on_batch(blobs()[0], np.ones(24))
    np.testing.assert_allclose(model.head.kernel.numpy(), 0, atol=1e-6)
    np.testing.assert_allclose(model.head.bias.numpy(), [-1 / 3, 2 / 3, -1 / 3], atol=1e-6)


def test_the_backbones_second_step_is_linear_in_its_rate():
    steps = []
    for rate in (0.1, 0.3):
        model = tfgda.adapt(source(), 3, "fast")
        before = values(model.backbone.weights)
        model.compile(FAST(model, SGD(1.0), SGD(rate)))
        for seed in range(2):
            model.train_on_batch(*blobs(seed=seed))
        steps.append(values(model.backbone.weights) - before)
    assert np.abs(steps[0]).max() > 1e-4
    np.testing.assert_allclose(steps[1], 3 * steps[0], atol=1e-6)


@pytest.mark.parametrize(
    ("head", "variance"),
    [("small", 1e-12), ("xavier", 2 / 500), ("kaiming", 2 / 400), ("kaiming_fan_out", 2 / 100)],
)
def test_random_heads_have_their_variance(head, variance):
    wide = keras.Sequential([keras.Input((2,)), keras.layers.Dense(400, "relu")])
    kernel = tfgda.adapt(wide, 100, head=head).head.kernel.numpy()
    assert kernel.var() / variance == pytest.approx(1, rel=0.03)


def test_normalization_and_its_gradient_are_batch_normalizations():
    x, weights = (keras.ops.array(blobs(seed=seed)[0]) for seed in range(2))
    ours = FeatureNormalization(scale=2.0)
    theirs = keras.layers.BatchNormalization(epsilon=1e-5, center=False, scale=False)
    np.testing.assert_allclose(ours(x, training=True), 2 * theirs(x, training=True), atol=1e-5)
    with keras.StatelessScope():
        mine, reference = (
            backend.gradient(
                lambda a, layer=layer: keras.ops.sum(weights * layer(a, training=True)), x
            )
            for layer in (ours, theirs)
        )
    np.testing.assert_allclose(mine, 2 * reference, atol=1e-4)
    assert not ours.trainable_weights


@given(
    st.lists(st.sampled_from([1, 2, 9]), min_size=1, max_size=4), st.sampled_from([0.0, 0.9, 1.0])
)
def test_the_moving_average_is_the_weighted_statistics_of_all_examples(sizes, momentum):
    layer = FeatureNormalization(momentum=momentum)
    batches = [blobs(size, seed=seed)[0] for seed, size in enumerate(sizes)]
    for batch in batches:
        layer(batch, training=True)
    x, weights = np.concatenate(batches), np.repeat(momentum ** np.arange(len(sizes))[::-1], sizes)
    mean = np.average(x, 0, weights)
    np.testing.assert_allclose(layer.mean.numpy(), mean, atol=1e-5)
    np.testing.assert_allclose(
        layer.variance.numpy(), np.average((x - mean) ** 2, 0, weights), atol=1e-4
    )


def test_last_batch_inference_repeats_the_last_training_call():
    layer, (first, last) = FeatureNormalization("last_batch"), np.split(blobs()[0], 2)
    layer(first, training=True)
    trained = layer(last, training=True)
    np.testing.assert_allclose(layer(last[:1]), trained[:1], atol=1e-5)


def test_recalibration_measures_the_trained_backbone_and_its_absence_warns():
    x, y = blobs()
    model = tfgda.adapt(source(), 3, normalize=FeatureNormalization("recalibration"))
    model.compile(SGD(0.5))
    with pytest.warns(UserWarning, match="callbacks.Recalibration"):
        model.fit(x, y, batch_size=8, verbose=0)
    best = tfgda.callbacks.ProgressiveAccuracy((x, y), restore_best_weights=True)
    model.fit(x, y, batch_size=8, verbose=0, callbacks=[tfgda.callbacks.Recalibration(x), best])
    normalized = np.asarray(model.normalization(model.backbone(x)))
    np.testing.assert_allclose([normalized.mean(0), normalized.var(0) - 1], 0, atol=1e-2)


def test_t6_a_last_batch_of_one_costs_no_accuracy_by_default():
    x, y = blobs(97)
    test_x, test_y = blobs(300, seed=5)
    accuracy = {}
    for name, normalize, rows in [
        ("even", True, 96),
        ("odd", True, 97),
        ("thesis", FeatureNormalization("last_batch"), 97),
    ]:
        model = tfgda.adapt(source(), 3, normalize=normalize)
        model.compile(Adam(0.01))
        model.fit(x[:rows], y[:rows], batch_size=16, epochs=3, shuffle=False, verbose=0)
        accuracy[name] = np.mean(np.argmax(model(test_x), axis=1) == test_y)
        assert np.isfinite(model(test_x[:1])).all()
    assert accuracy["odd"] >= accuracy["even"] - 0.01 > accuracy["thesis"] + 0.05


def test_normalization_does_not_overflow_in_float16():
    layer = FeatureNormalization(dtype="mixed_float16")
    result = layer(np.array([[-3e4], [3e4]], "float16"), training=True)
    np.testing.assert_allclose(result, [[-1], [1]])
