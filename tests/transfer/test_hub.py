import json

import keras
import numpy as np
import pytest
from keras.optimizers import SGD

import tfgda

pytestmark = pytest.mark.slow
IMAGES = np.random.default_rng(0).uniform(0, 255, (2, 32, 32, 3)).astype("float32")


@pytest.fixture
def keras_hub():
    return pytest.importorskip("keras_hub", reason="the hub extra is not installed")


def test_the_real_resnet_keeps_its_preprocessing_and_its_source_head(keras_hub):
    preset = "hf://timm/resnet18.a1_in1k"
    classifier = keras_hub.models.ImageClassifier.from_preset(preset)
    classifier.preprocessor.image_size = 32, 32
    expected = classifier.predict_on_batch(IMAGES)
    model = tfgda.adapt(tfgda.load_pretrained(preset, image_size=32), 10)
    assert model.head.kernel.shape == (512, 10)
    np.testing.assert_allclose(model.source_model().predict_on_batch(IMAGES), expected, atol=2e-3)


def test_a_transformer_gives_its_class_token_with_or_without_its_top(keras_hub, tmp_path):
    backbone = keras_hub.models.ViTBackbone((16, 16, 3), 8, 2, 2, hidden_dim=8, mlp_dim=8)
    converter = keras_hub.layers.ViTImageConverter(
        image_size=(16, 16), scale=0.01, offset=-1.0, interpolation="bicubic"
    )
    preprocessor = keras_hub.models.ViTImageClassifierPreprocessor(converter)
    classifier = keras_hub.models.ViTImageClassifier(backbone, 4, preprocessor)
    prepared = 0.01 * keras.ops.image.resize(IMAGES, (16, 16), "bilinear") - 1
    for pretrained, x in [(backbone, prepared), (classifier, IMAGES)]:
        tfgda.adapt(pretrained, 3, "fast").save(tmp_path / "model.keras")
        model = tfgda.load_pretrained(tmp_path / "model.keras")
        extractor = keras.Model(model.input, model.head.input)
        extractor.compile(jit_compile=True)  # as on a GPU
        features = extractor.predict_on_batch(x)
        np.testing.assert_allclose(features, backbone(prepared)[:, 0], atol=1e-4)

    before = model.get_weights()
    optimizer = tfgda.optimizers.FAST(model, SGD(1.0), SGD(0.5), layer_decay=0.5)
    optimizer.apply([keras.ops.ones(v.shape) for v in model.weights], model.weights)
    moved = [
        round(float(np.mean(a - b)), 4) for a, b in zip(before, model.get_weights(), strict=True)
    ]
    # The embedding, two blocks and the head.
    assert list(dict.fromkeys(moved)) == [0.125, 0.25, 0.5, 1]


def test_a_folder_of_transformers_files_gives_its_preprocessing(keras_hub, tmp_path, monkeypatch):
    config = {"model_type": "dinov2", "architectures": ["Dinov2Model"]}
    settings = {"image_mean": [0.5, 0.4, 0.3], "image_std": [0.2, 0.5, 1.0], "size": 32}
    (tmp_path / "config.json").write_text(json.dumps(config))
    (tmp_path / "preprocessor_config.json").write_text(json.dumps(settings))
    unchanged = keras.Input((None, None, 3))
    backbone = keras.Model(unchanged, keras.layers.Identity()(unchanged))
    monkeypatch.setattr(keras_hub.models.Backbone, "from_preset", lambda *_, **__: backbone)
    expected = (IMAGES / 255 - settings["image_mean"]) / settings["image_std"]
    np.testing.assert_allclose(tfgda.load_pretrained(tmp_path)(IMAGES), expected, atol=1e-4)


def test_a_preset_that_cannot_be_had_says_how_to_give_a_local_model(keras_hub, tmp_path):
    with pytest.raises(tfgda.InputError, match=r"path of a \.keras file"):
        tfgda.load_pretrained(tmp_path)
