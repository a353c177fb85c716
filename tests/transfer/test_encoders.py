"""Encoders from the files of the Transformers library, and the models that adapt them."""

import keras
import numpy as np
import pytest

import tfgda
import tiny_encoders
from tfgda.data.images import ImageFiles
from tfgda.transfer import hub, preprocessing
from tfgda.transfer.halves import halves

IMAGES = np.random.default_rng(0).uniform(0, 255, (2, 16, 16, 3)).astype("float32")


@pytest.mark.slow
@pytest.mark.once
def test_the_real_sentence_encoder_gives_the_features_of_its_source():
    """The numbers are those of Transformers 5.27."""
    model = tfgda.adapt(tfgda.load_pretrained("hf://sentence-transformers/all-MiniLM-L6-v2"), 2)
    features = halves(model)[0](model.tokenizer(["Hi", "Où est le café? It costs £3.50."]))
    expected = [[-0.55494, 0.24804, 0.14663], [0.28276, 0.09631, 0.27852]]
    np.testing.assert_allclose(features[:, :3], expected, atol=1e-4)


@pytest.mark.slow
@pytest.mark.once
def test_a_vision_encoder_agrees_with_that_of_keras_hub(tmp_path):
    keras_hub = pytest.importorskip("keras_hub", reason="the hub extra is not installed")
    folder = tiny_encoders.dinov2(tmp_path / "dinov2")
    theirs = keras_hub.models.Backbone.from_preset(str(folder), image_shape=(16, 16, 3))
    expected = theirs({"images": IMAGES / 127.5 - 1})[:, 0]
    np.testing.assert_allclose(tfgda.load_pretrained(folder)(IMAGES), expected, atol=1e-4)
    older = tfgda.adapt(hub.load_preset(str(folder), None, None, own_encoders=False), 2)
    np.testing.assert_allclose(halves(older)[0](IMAGES), expected, atol=1e-4)


def test_a_transformer_is_cut_and_frozen_by_block(tmp_path):
    pretrained = tfgda.load_pretrained(tiny_encoders.dinov2(tmp_path / "dinov2"))
    tokens = pretrained.layers[-1].get_layer("block_1").output
    expected = keras.Model(pretrained.layers[-1].input, tokens)(IMAGES / 127.5 - 1)[:, 0]
    cut = tfgda.adapt(pretrained, 3, features="block_1")
    np.testing.assert_allclose(halves(cut)[0](IMAGES), expected, atol=1e-5)
    tfgda.adapt(pretrained, 3, freeze="block_1").save(tmp_path / "model.keras")
    backbone = tfgda.load_pretrained(tmp_path / "model.keras").backbone
    assert [x.name for x in backbone.layers if x.trainable_weights] == ["block_2", "final_norm"]
    with pytest.raises(tfgda.InputError, match="final_norm, block_2, block_1, embedding"):
        tfgda.adapt(pretrained, 3, freeze="block_3")


@pytest.mark.parametrize("crops", [False, True])
def test_a_preset_crops_or_squashes_as_its_config_says_and_files_are_read_alike(tmp_path, crops):
    own = {"size": {"shortest_edge": 20}, "crop_size": {"height": 16, "width": 16}} if crops else {}
    pretrained = tfgda.load_pretrained(tiny_encoders.dinov2(tmp_path / "dinov2", **own))
    prepared = keras.Model(pretrained.input, pretrained.get_layer("preset_rescaling").input)
    wide = np.tile(np.arange(200, dtype="uint8")[:, None], (100, 1, 3))
    keras.utils.save_img(tmp_path / "wide.png", wide, scale=False)
    size = (20, 20) if crops else (16, 16)
    read = ImageFiles([tmp_path / "wide.png"], size, None, preprocessing.squashes(pretrained))[:]
    for x in (wide[None], read):
        seen = np.asarray(prepared(x.astype("float32")))
        # Four fifths of the central square, or all 200 columns.
        assert [seen.min(), seen.max()] == pytest.approx([62, 137] if crops else [6, 193], abs=2)


@pytest.mark.slow
@pytest.mark.parametrize("features", [None, "block_1"])
def test_a_text_model_takes_strings_ignores_padding_and_keeps_its_tokenizer(tmp_path, features):
    pretrained = tfgda.load_pretrained(tiny_encoders.bert(tmp_path / "bert"))
    (texts, y), model = tiny_encoders.reviews(64), tfgda.adapt(pretrained, 2, features=features)
    model.compile(tfgda.optimizers.FAST(model, 3e-2, 1e-2))
    model.fit(texts, y, epochs=15, validation_data=(np.array(texts), y), verbose=0)
    assert model.evaluate(texts, y, verbose=0)[1] > 0.9
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    alone = [model(np.trim_zeros(ids)[None])[0] for ids in model.tokenizer(texts[:4])]
    for outputs in (loaded.predict(np.array(texts, object))[:4], loaded(texts[:4])):
        np.testing.assert_allclose(outputs, alone, atol=1e-4)


def test_a_long_text_keeps_its_start_and_the_mark_of_its_end(tmp_path):
    folder = tiny_encoders.bert(tmp_path / "bert")
    model = tfgda.adapt(tfgda.load_pretrained(folder, max_tokens=4), 2)
    assert model.tokenizer(["good fine great", "bad"]).tolist() == [[2, 5, 6, 3], [2, 8, 3, 0]]
    with pytest.warns(UserWarning, match="1 of 1 texts have over the model's 24 tokens"):
        assert tfgda.adapt(tfgda.load_pretrained(folder), 2).tokenizer(["a " * 99]).shape == (1, 24)


@pytest.mark.parametrize(
    "config", [{"model_type": "t5"}, {"position_embedding_type": "relative_key"}]
)
def test_a_text_model_that_computes_something_else_is_refused(tmp_path, config):
    with pytest.raises(tfgda.InputError, match="cannot be converted"):
        tfgda.load_pretrained(tiny_encoders.bert(tmp_path / "other", **config))
