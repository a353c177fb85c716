"""Small encoders with random weights, in the files of the Transformers library."""

import json

import numpy as np
from safetensors.numpy import save_file

WORDS = ["good", "fine", "great", "bad", "poor", "awful", "film", "food", "a", "the", "very"]
WIDTH, POSITIONS = 16, 24
_MARKS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]


class _Weights(dict):
    def __init__(self):
        self.rng = np.random.default_rng(0)

    def add(self, name, *shape, mean=0.0):
        self[name] = self.rng.normal(mean, 0.2, shape).astype("float32")

    def layer(self, name, *shape):
        self.add(f"{name}.weight", *shape, mean=len(shape) == 1)
        self.add(f"{name}.bias", shape[0])


def _write(folder, weights, config):
    folder.mkdir()
    sizes = {"hidden_size": WIDTH, "num_hidden_layers": 2, "num_attention_heads": 2}
    config |= sizes | {"intermediate_size": 4 * WIDTH, "hidden_act": "gelu"}
    (folder / "config.json").write_text(json.dumps(config))
    save_file(dict(weights), folder / "model.safetensors")
    return folder


def bert(folder, **config):
    weights, vocabulary = _Weights(), {word: at for at, word in enumerate(_MARKS + WORDS)}
    for name, rows in (("word", len(vocabulary)), ("position", POSITIONS), ("token_type", 2)):
        weights.add(f"embeddings.{name}_embeddings.weight", rows, WIDTH)
    weights["embeddings.word_embeddings.weight"] *= 10
    weights.layer("embeddings.LayerNorm", WIDTH)
    for block in ("encoder.layer.0", "encoder.layer.1"):
        for name in ("self.query", "self.key", "self.value", "output.dense"):
            weights.layer(f"{block}.attention.{name}", WIDTH, WIDTH)
        weights.layer(f"{block}.attention.output.LayerNorm", WIDTH)
        weights.layer(f"{block}.intermediate.dense", 4 * WIDTH, WIDTH)
        weights.layer(f"{block}.output.dense", WIDTH, 4 * WIDTH)
        weights.layer(f"{block}.output.LayerNorm", WIDTH)
    own = {"model_type": "bert", "vocab_size": len(vocabulary), "hidden_dropout_prob": 0.1}
    _write(folder, weights, own | config)
    tokenizer = {
        "version": "1.0",
        "added_tokens": [],
        "pre_tokenizer": {"type": "BertPreTokenizer"},
        "post_processor": {"type": "BertProcessing", "cls": ["[CLS]", 2], "sep": ["[SEP]", 3]},
        "model": {
            "type": "WordPiece",
            "unk_token": "[UNK]",
            "continuing_subword_prefix": "##",
            "max_input_chars_per_word": 100,
            "vocab": vocabulary,
        },
    }
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    return folder


def dinov2(folder, **preparation):
    """For images of 16 pixels, in patches of 4."""
    weights = _Weights()
    weights.add("embeddings.cls_token", 1, 1, WIDTH)
    weights.add("embeddings.mask_token", 1, WIDTH)
    weights.add("embeddings.position_embeddings", 1, 17, WIDTH)
    weights.layer("embeddings.patch_embeddings.projection", WIDTH, 3, 4, 4)
    weights.layer("layernorm", WIDTH)
    for block in ("encoder.layer.0", "encoder.layer.1"):
        for name in ("attention.query", "attention.key", "attention.value", "output.dense"):
            weights.layer(f"{block}.attention.{name}", WIDTH, WIDTH)
        for number in "12":
            weights.layer(f"{block}.norm{number}", WIDTH)
            weights.add(f"{block}.layer_scale{number}.lambda1", WIDTH, mean=0.5)
        weights.layer(f"{block}.mlp.fc1", 4 * WIDTH, WIDTH)
        weights.layer(f"{block}.mlp.fc2", WIDTH, 4 * WIDTH)
    config = {"model_type": "dinov2", "patch_size": 4, "image_size": 16, "layer_norm_eps": 1e-6}
    config |= {"mlp_ratio": 4, "layerscale_value": 1.0, "use_swiglu_ffn": False}
    _write(folder, weights, config | {"hidden_dropout_prob": 0.0, "drop_path_rate": 0.0})
    usual = {"image_mean": [0.5] * 3, "image_std": [0.5] * 3, "size": 16}
    (folder / "preprocessor_config.json").write_text(json.dumps(usual | preparation))
    return folder


def reviews(count, seed=0):
    """Texts of several lengths, of which one word tells the label."""
    rng, y = np.random.default_rng(seed), np.arange(count) % 2
    others = (" ".join(rng.choice(WORDS[6:], rng.integers(1, 12))) for _ in y)
    return [f"{rng.choice(WORDS[:3] if one else WORDS[3:6])} {next(others)}" for one in y], y
