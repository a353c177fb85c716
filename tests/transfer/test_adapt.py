import keras
import numpy as np
import pytest
from keras import layers
from keras.optimizers import SGD

import federated
import tfgda
from sources import blobs, source, values
from tfgda import InputError

IMAGES = np.random.default_rng(0).uniform(0, 255, (6, 8, 8, 3)).astype("float32")


def convolutional(*top):
    return keras.Sequential([keras.Input((8, 8, 3)), layers.Conv2D(4, 3, name="maps"), *top])


def features(model, x):
    return np.asarray(keras.Model(model.input, model.head.input)(x))


def test_t1_a_saved_model_with_a_nested_backbone(tmp_path):
    standardize = layers.Normalization()
    standardize.adapt(IMAGES)
    inputs = keras.Input((8, 8, 3))
    maps = layers.BatchNormalization()(layers.Conv2D(4, 3, padding="same")(inputs))
    nested = keras.Model(inputs, layers.Conv2D(4, 3, padding="same")(maps) + maps)
    top = [layers.GlobalAveragePooling2D(), layers.Dropout(0.3), layers.Dense(5, "softmax")]
    keras.Sequential([keras.Input((8, 8, 3)), standardize, nested, *top]).save(tmp_path / "s.keras")
    pretrained = tfgda.load_pretrained(tmp_path / "s.keras")
    before, expected = values(pretrained.weights), pretrained(IMAGES)

    model = tfgda.adapt(pretrained, 3, "baseline")
    pooled = top[0](nested(standardize(IMAGES)))
    np.testing.assert_allclose(features(model, IMAGES), pooled, atol=1e-5)
    np.testing.assert_allclose(model.source_model()(IMAGES), expected, atol=1e-5)
    assert model.get_layer("head_dropout").rate == 0.3
    model.compile(SGD(0.1, weight_decay=0.1))
    model.train_on_batch(IMAGES, np.arange(6) % 3)
    assert np.abs(features(model, IMAGES) - pooled).max() > 1e-3
    np.testing.assert_array_equal(values(pretrained.weights), before)
    np.testing.assert_array_equal(values(model.source_head.weights), values(top[-1].weights))


@pytest.mark.parametrize(
    "top",
    [
        list,
        lambda: [layers.GlobalAveragePooling2D()],
        lambda: [layers.GlobalAveragePooling2D(), layers.Dense(7), layers.Softmax()],
        lambda: [keras.Sequential([layers.GlobalAveragePooling2D(), layers.Dense(1, "sigmoid")])],
        lambda: [
            layers.GlobalAveragePooling2D(keepdims=True),
            layers.Conv2D(7, 1),
            layers.Flatten(),
            layers.Activation("softmax"),
        ],
    ],
    ids=["maps", "pooled", "softmax apart", "nested head", "convolutional head"],
)
def test_the_features_are_found_under_any_top(top):
    pretrained = convolutional(*top())
    expected = np.mean(pretrained.get_layer("maps")(IMAGES), axis=(1, 2))
    np.testing.assert_allclose(features(tfgda.adapt(pretrained, 3, "fast"), IMAGES), expected, 1e-4)


def test_a_hidden_dense_layer_at_the_end_is_no_head():
    pretrained = keras.Sequential([keras.Input((6,)), layers.Dense(4), layers.ReLU()])
    model = tfgda.adapt(pretrained, 3, "fast")
    np.testing.assert_allclose(features(model, blobs()[0]), pretrained(blobs()[0]), atol=1e-6)
    with pytest.raises(InputError, match="no head to keep"):
        model.source_model()


def test_an_ambiguous_cut_lists_the_layers_and_a_name_settles_it():
    pretrained = convolutional(
        layers.Conv2D(7, 1), layers.GlobalAveragePooling2D(), layers.Softmax()
    )
    for name in (None, "mpas"):
        with pytest.raises(InputError, match=r"Set features to .* maps \(6, 6, 4\)"):
            tfgda.adapt(pretrained, 3, features=name)
    model = tfgda.adapt(pretrained, 3, "fast", features="maps", pooling="max")
    maps = pretrained.get_layer("maps")(IMAGES)
    np.testing.assert_allclose(features(model, IMAGES), np.max(maps, axis=(1, 2)), 1e-4)
    np.testing.assert_allclose(model.source_model()(IMAGES), pretrained(IMAGES), atol=1e-4)


def test_a_head_before_a_function_is_never_taken_for_features():
    inputs = keras.Input((6,))
    scores = layers.Dense(2)(layers.Dense(16, "relu")(inputs))
    assert tfgda.adapt(keras.Model(inputs, keras.ops.sigmoid(scores)), 3).head.kernel.shape[0] == 16
    for output in (
        scores / 2,
        layers.Lambda(keras.ops.softmax)(scores),
        layers.Dense(1, "relu")(scores),
    ):
        with pytest.raises(InputError, match="Set features to"):
            tfgda.adapt(keras.Model(inputs, output), 3)


@pytest.mark.skipif(keras.config.backend() != "tensorflow", reason="lookups need TensorFlow")
def test_an_adapted_vocabulary_is_kept():
    lookup, x = layers.IntegerLookup(output_mode="multi_hot"), np.array([[3, 9], [9, 12]])
    lookup.adapt(x)
    pretrained = keras.Sequential(
        [keras.Input((2,), dtype="int64"), lookup, layers.Dense(4, "tanh")]
    )
    np.testing.assert_allclose(tfgda.adapt(pretrained, 3).backbone(x), pretrained(x))


def test_a_text_model_keeps_its_masks_lambdas_and_shared_layers():
    inputs = {name: keras.Input((4,), dtype="int32", name=name) for name in ("left", "right")}
    embed, attend = layers.Embedding(9, 6, mask_zero=True), layers.MultiHeadAttention(2, 3)
    sides = [layers.GlobalAveragePooling1D()(attend(e, e)) for e in map(embed, inputs.values())]
    doubled = layers.Lambda(lambda x: np.float32(2) * x)(layers.Concatenate()(sides))
    pretrained = keras.Model(inputs, layers.Dense(2)(doubled))
    x = {"left": np.array([[1, 2, 0, 0]]), "right": np.array([[3, 0, 0, 0]])}
    model = tfgda.adapt(pretrained, 3, "fast")
    np.testing.assert_allclose(features(model, x), keras.Model(inputs, doubled)(x), atol=1e-6)
    assert len(model.backbone.weights) == len(pretrained.weights) - 2


def test_an_adapted_model_is_adapted_again_without_a_second_normalization():
    first = tfgda.adapt(source(), 3, head="kaiming")
    second = tfgda.adapt(first, 4)
    assert len(second.backbone.weights) == len(first.backbone.weights)
    np.testing.assert_allclose(second.source_model()(blobs()[0]), first(blobs()[0]), atol=1e-6)


@pytest.mark.slow
def test_a_keras_application_at_another_size_with_preprocessing():
    pretrained = keras.applications.MobileNet(alpha=0.25, weights=None, classes=7)
    model = tfgda.adapt(pretrained, 3, input_shape=(32, 32, 3), preprocessing=layers.Rescaling(0.5))
    assert (model.input_shape, model.head.kernel.shape) == ((None, 32, 32, 3), (256, 3))
    assert model.source_head.output_shape == (None, 7)
    np.testing.assert_array_equal(values(model.backbone.weights), values(pretrained.weights[:-2]))


@pytest.mark.parametrize(
    ("task", "count", "targets", "first_loss"),
    [
        ("binary", 2, lambda y: y == 0, np.log(2)),
        ("multilabel", 2, lambda y: np.stack([y == 0, y < 2], 1), np.log(2)),
        ("regression", 1, lambda y: y - 1, 2 / 3),
    ],
)
def test_other_tasks_learn_with_their_default_loss(task, count, targets, first_loss):
    x, y = blobs(60)
    y = targets(y).astype("float32").reshape(60, -1)
    model = tfgda.adapt(source(), count, task=task)
    model.compile(SGD(0.1))
    losses = model.fit(x, y, batch_size=60, epochs=25, verbose=0).history["loss"]
    assert losses[0] == pytest.approx(first_loss, rel=1e-5)
    assert losses[-1] < losses[0] / 2


@pytest.mark.parametrize("loss", ["bce", ["BinaryCrossentropy"], keras.losses.binary_crossentropy])
def test_names_of_losses_and_metrics_are_read_for_logits(loss):
    model = tfgda.adapt(source(), 1, "baseline")
    model.head.set_weights([np.zeros((8, 1)), np.array([0.2])])
    model.compile("sgd", loss, metrics=["accuracy", "recall"])
    scores = model.evaluate(blobs()[0], np.ones(24), verbose=0)
    assert scores == pytest.approx([np.log1p(np.exp(-0.2)), 1, 1])
    with pytest.raises(InputError, match="from_logits=True"):
        model.compile("sgd", keras.losses.BinaryCrossentropy())


def test_t3_batch_normalization_stays_frozen_when_the_backbone_is_unfrozen():
    model = tfgda.adapt(
        source(layers.BatchNormalization()), 3, "baseline", freeze=True, batch_norm="frozen"
    )
    dense, normalization = model.backbone.layers[1:]
    kernel, statistics = values(dense.weights), values(normalization.weights)
    for frozen in (True, False):
        model.backbone.trainable = not frozen
        model.compile(SGD(0.1))
        model.train_on_batch(*blobs())
        assert np.array_equal(values(dense.weights), kernel) == frozen
        np.testing.assert_array_equal(values(normalization.weights), statistics)


def test_l2_sp_pulls_toward_the_pretrained_kernel_also_after_loading(tmp_path):
    model = tfgda.adapt(source(), 3, "entame", l2_sp=0.5)
    start = model.backbone.weights[0].numpy()
    model.compile(SGD(0.0))
    model.train_on_batch(*blobs())
    model.backbone.weights[0].assign(start + 1)
    model.save(tmp_path / "model.keras")
    model = keras.saving.load_model(tmp_path / "model.keras")
    model.compile(SGD(0.1))
    # The zero head sends no gradient, so the penalty acts alone.
    assert model.train_on_batch(*blobs())[0] == pytest.approx(np.log(3) + 0.25 * start.size)
    np.testing.assert_allclose(model.backbone.weights[0].numpy(), start + 0.95, atol=1e-6)


def test_a_fast_model_warns_of_a_single_rate():
    model = tfgda.adapt(source(), 3, "fast")
    with pytest.warns(UserWarning, match="single rate"):
        model.compile("adam")


def test_an_adapted_model_takes_the_same_step_in_a_federation():
    x, y = IMAGES / 255, np.arange(6) % 3
    pretrained = convolutional(layers.MaxPooling2D(3), layers.Conv2D(4, 3, padding="same"))
    models = [tfgda.adapt(pretrained, 3) for _ in range(2)]
    for model in models:
        model.compile(SGD(0.1))
    models[0].fit(x, y, epochs=2, verbose=0)
    clients = {"a": (x, y)}
    federated.Simulation(models[1], federated.FedAvg(), clients, local_epochs=2, batch_size=6).fit(
        1, verbose=0
    )
    np.testing.assert_allclose(values(models[1].weights), values(models[0].weights), atol=1e-4)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"method": "ENTAM"}, "entame, fast, baseline"),
        ({"num_classes": 0}, "at least 2"),
        ({"task": "binary"}, "Is it multilabel"),
        ({"task": "regression", "head": "same_rows"}, "only in a softmax"),
        ({"pooling": "token"}, "does not suit"),
        ({"input_shape": (7,)}, "do not fit inputs of this shape"),
        ({"pretrained": "resnet"}, "load_pretrained"),
        ({"pretrained": keras.Sequential([layers.Dense(2)])}, "no weights yet"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises(InputError, match=message):
        tfgda.adapt(**{"pretrained": source(), "num_classes": 3} | arguments)
