"""The adapted model computes what its source does, and the saved one what was scored."""

import keras
import numpy as np
import pytest
from keras import layers, metrics, ops
from PIL import Image
from scipy import special
from sklearn import metrics as reference

import tfgda
from sources import blobs, source, values
from tfgda import InputError
from tfgda.data import images


def test_batch_normalization_is_frozen_by_default():
    model = tfgda.adapt(source(layers.BatchNormalization()), 3, "baseline")
    before = values(model.backbone.layers[-1].weights)
    model.compile("sgd")
    model.train_on_batch(*blobs())
    np.testing.assert_array_equal(values(model.backbone.layers[-1].weights), before)


def test_adapters_are_copied_with_their_scale_and_train_alone():
    pretrained, x = source(), blobs()[0]
    first = pretrained.layers[0]
    first.enable_lora(2, lora_alpha=8)
    first.lora_kernel_b.assign(np.ones(first.lora_kernel_b.shape))
    model = tfgda.adapt(pretrained, 3)
    np.testing.assert_allclose(model.source_model()(x), pretrained(x), atol=1e-6)
    trained = [variable.name for variable in model.backbone.trainable_weights]
    assert trained == [variable.name for variable in first.trainable_weights]


class Forgetful(layers.Layer):
    def __init__(self, factor=1.0, **kwargs):
        super().__init__(**kwargs)
        self.factor = factor

    def call(self, x):
        return self.factor * x

    def get_config(self):
        return {"name": self.name}


def test_a_copy_that_differs_is_refused_and_a_random_layer_is_not():
    with pytest.raises(InputError, match="get_config of Forgetful"):
        tfgda.adapt(source(Forgetful(2.0)), 3)
    inputs = keras.Input((6,))
    always = layers.Dropout(0.5)(layers.Dense(30)(inputs), training=True)
    tfgda.adapt(keras.Model(inputs, layers.Dense(2)(always)), 3)
    for seed in range(8):
        keras.utils.set_random_seed(seed)
        flipping = [keras.Input((4, 4, 1)), layers.RandomFlip(), layers.Flatten(), layers.Dense(2)]
        tfgda.adapt(keras.Sequential(flipping), 3)


def test_metrics_get_what_they_take_also_after_loading(tmp_path):
    x, y = blobs(60)
    y = (y == 0).astype("float32")[:, None]
    model = tfgda.adapt(source(), 1, "baseline")
    given = {
        "auc": (metrics.AUC(2000, name="auc"), reference.roc_auc_score),
        "told": (metrics.AUC(2000, from_logits=True, name="told"), reference.roc_auc_score),
        "binary_crossentropy": ("binary_crossentropy", reference.log_loss),
        "mse": ("mse", reference.brier_score_loss),
        "sure": (metrics.Recall(0.6, name="sure"), lambda y, p: reference.recall_score(y, p > 0.6)),
        "zero": (metrics.Recall(0.0, name="zero"), lambda y, p: reference.recall_score(y, p > 0.5)),
    }
    model.compile("sgd", metrics=[metric for metric, _ in given.values()])
    model.fit(x, y, verbose=0)
    model.save(tmp_path / "model.keras")
    probabilities = special.expit(model.predict(x, verbose=0))
    expected = {name: score(y, probabilities) for name, (_, score) in given.items()}
    for one in (model, keras.saving.load_model(tmp_path / "model.keras")):
        scores = one.evaluate(x, y, verbose=0, return_dict=True)
        assert {name: scores[name] for name in given} == pytest.approx(expected, abs=3e-3)
    with pytest.raises(InputError, match="takes probabilities"):
        model.compile("sgd", "kl_divergence")


def test_a_transformer_gets_a_lower_rate_by_default():
    for middle, rate in ((layers.BatchNormalization(), 1e-4), (layers.LayerNormalization(), 3e-6)):
        model = tfgda.adapt(source(middle), 3, "fast")
        model.compile()
        assert float(model.optimizer.backbone.learning_rate) == pytest.approx(rate)


@pytest.mark.parametrize("shape", [(90, 60), (24, 40), (8, 8)])
def test_resizing_is_that_of_image_files_and_compiles(tmp_path, shape):
    photo = np.random.default_rng(0).integers(256, size=(*shape, 3), dtype="uint8")
    Image.fromarray(photo).save(tmp_path / "photo.png")
    resizing = layers.Resizing(12, 12, crop_to_aspect_ratio=True, antialias=True)
    model = tfgda.adapt(keras.Sequential([keras.Input((None, None, 3)), resizing]), 2)
    model.backbone.compile(jit_compile=True)
    resized = model.backbone.predict_on_batch(photo[None].astype("float32"))[0]
    np.testing.assert_allclose(resized, resizing(photo.astype("float32")), atol=0.01)
    # Pillow rounds to bytes, and at a cut edge looks a little beyond it.
    read = images.ImageFiles([tmp_path / "photo.png"], 12)[0]
    np.testing.assert_allclose(resized[1:-1, 1:-1], read[1:-1, 1:-1], atol=1.5)


@pytest.mark.slow
@pytest.mark.parametrize("lora", [False, True])
def test_dinov2_is_loaded_as_it_was_trained(tmp_path, lora):
    keras_hub = pytest.importorskip("keras_hub", reason="the hub extra is not installed")
    sizes = {"image_shape": (8, 8, 3), "position_embedding_shape": (20, 20)}
    backbone = keras_hub.models.DINOV2Backbone(4, 1, 8, 2, 8, **sizes)
    if lora:
        backbone.enable_lora(2, ["query"])
    model, rng = tfgda.adapt(backbone, 3, "baseline"), np.random.default_rng(0)
    for variable in model.trainable_weights:
        variable.assign_add(ops.array(rng.normal(0, 0.3, variable.shape), "float32"))
    x = rng.random((2, 8, 8, 3), "float32")
    expected = model(x)
    model.save(tmp_path / "model.keras")
    np.testing.assert_allclose(keras.saving.load_model(tmp_path / "model.keras")(x), expected, 1e-4)
