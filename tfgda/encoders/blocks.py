"""The stack of blocks that all these encoders share."""

from typing import Any

import numpy as np

from tfgda.encoders.source import Source
from tfgda.layers.transformer import TransformerBlock

_PARTS = ("query", "key", "value", "mixed", "attention_norm", "up", "down", "mlp_norm")
_BERT = (
    *(f"attention.self.{name}" for name in _PARTS[:3]),
    *("attention.output.dense", "attention.output.LayerNorm"),
    *("intermediate.dense", "output.dense", "output.LayerNorm"),
)
_ATTENTION = *(f"attention.attention.{name}" for name in _PARTS[:3]), "attention.output.dense"
#: What each kind of model calls the `_PARTS`.
_NAMES = {
    "bert": _BERT,
    "roberta": _BERT,
    "distilbert": (
        *(f"attention.{name}_lin" for name in ("q", "k", "v", "out")),
        *("sa_layer_norm", "ffn.lin1", "ffn.lin2", "output_layer_norm"),
    ),
    "vit": (*_ATTENTION, "layernorm_before", *_BERT[5:7], "layernorm_after"),
    "dinov2": (*_ATTENTION, "norm1", "mlp.fc1", "mlp.fc2", "norm2"),
}
_OF_DISTILBERT = {
    "dim": "hidden_size",
    "n_heads": "num_attention_heads",
    "n_layers": "num_hidden_layers",
    "activation": "hidden_act",
    "dropout": "hidden_dropout_prob",
}
VISION = ("vit", "dinov2")


def _config(source: Source) -> dict[str, Any]:
    return {_OF_DISTILBERT.get(name, name): value for name, value in source.config.items()}


def is_known(source: Source) -> bool:
    """Variants that compute something else must not pass for the plain model."""
    config = _config(source)
    return (
        config.get("model_type") in _NAMES
        and config.get("hidden_act") in ("gelu", "relu")
        and config.get("position_embedding_type", "absolute") == "absolute"
        and not (config.get("is_decoder") or config.get("use_swiglu_ffn"))
    )


def settings(source: Source) -> dict[str, Any]:
    """Those that blocks and embeddings share."""
    config = _config(source)
    return {
        "width": config["hidden_size"],
        "epsilon": config.get("layer_norm_eps", 1e-12),
        "dropout": config.get("hidden_dropout_prob", 0.0),
    }


def stack(source: Source, x: Any) -> Any:
    """Calls `block_1`, `block_2`, ... on the symbolic tokens `x`."""
    config = _config(source)
    kind = config["model_type"]
    for index in range(config["num_hidden_layers"]):
        prefix = f"{'transformer' if kind == 'distilbert' else 'encoder'}.layer.{index}"
        names = zip(_PARTS, _NAMES[kind], strict=True)
        weights = {part: source.pair(f"{prefix}.{name}") for part, name in names}
        own = {
            "heads": config["num_attention_heads"],
            "inner_width": weights["up"][0].shape[1],
            "activation": config["hidden_act"],
            "norm_first": kind in VISION,
            "layer_scale": kind == "dinov2",
        }
        block = TransformerBlock(settings(source) | own, name=f"block_{index + 1}")
        x = block(x)
        for part, values in weights.items():
            getattr(block, part).set_weights(values)
        if own["layer_scale"]:
            block.scales.assign(
                np.stack([source[f"{prefix}.layer_scale{n}.lambda1"] for n in "12"])
            )
    return x
