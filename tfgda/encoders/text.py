"""BERT, DistilBERT and RoBERTa, and sentence encoders such as MiniLM that are one of these."""

import keras

from tfgda.encoders import blocks
from tfgda.encoders.source import Source
from tfgda.errors import check_count
from tfgda.layers.transformer import TextEmbedding

_FEWEST_TOKENS = 3  # one between the marks of the start and the end


def load(source: Source, max_tokens: int | None) -> keras.Model:
    """From token ids to the mean of the last block's tokens."""
    padding, kind = source.config.get("pad_token_id") or 0, source.config["model_type"]
    words, positions = (source[f"embeddings.{n}_embeddings.weight"] for n in ("word", "position"))
    if kind == "roberta":  # which counts positions from after its padding's id
        positions = positions[padding + 1 :]
    if kind != "distilbert":  # a single text is all of the first type
        positions = positions + source["embeddings.token_type_embeddings.weight"][0]
    if max_tokens is not None:
        check_count("max_tokens", max_tokens, _FEWEST_TOKENS, len(positions))
    tokenizer = {
        "definition": source.path("tokenizer.json").read_text(encoding="utf-8"),
        "padding": padding,
        "most": max_tokens or len(positions),
        "cuts": max_tokens is not None,
    }
    own = {"vocabulary": len(words), "positions": len(positions), "tokenizer": tokenizer}
    embedding = TextEmbedding(blocks.settings(source) | own, name="embedding")
    ids = keras.Input((None,), dtype="int32", name="token_ids")
    x = blocks.stack(source, embedding(ids))
    embedding.set_weights([words, positions, *source.pair("embeddings.LayerNorm")])
    return keras.Model(ids, keras.layers.GlobalAveragePooling1D(name="mean")(x), name=kind)
