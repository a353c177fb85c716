"""Pretrained models from the Hugging Face Hub, keras-hub's presets and `.keras` files."""

import contextlib
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import keras
import numpy as np
from keras import layers

from tfgda import extras, loading, resizing
from tfgda.encoders import blocks, text, vision
from tfgda.encoders.source import Source
from tfgda.errors import InputError, check_count, first_line
from tfgda_settings import quiet_libraries

#: The name of the layer that fits raw images to a preset.
RESIZING = "preset_resizing"


class _Preparation(NamedTuple):
    """With the names of keras-hub's `ImageConverter`."""

    image_size: Any
    scale: Any
    offset: Any
    crop_to_aspect_ratio: bool = True
    pad_to_aspect_ratio: bool = False
    kept_share: float = 1.0  # of each side, after resizing


def load_pretrained(
    source: str | os.PathLike[str], image_size: int | None = None, *, max_tokens: int | None = None
) -> keras.Model:
    """The model of a `.keras` file, or of a preset such as hf://facebook/dinov2-small.

    A preset for images has its source head, if there is one, and takes RGB values from 0 to 255.
    One for text takes token ids and holds its tokenizer, so that `adapt`'s model takes strings.

    Args:
        source: a `.keras` file, a preset's name or a preset's folder.
        image_size: the side at which a preset's model sees images. By default the preset's.
        max_tokens: cuts texts to this length.
    """
    source = os.fspath(source)
    if not is_file(source):
        return load_preset(source, image_size, max_tokens)
    if image_size is not None:
        raise InputError("image_size is for presets. Give adapt an input_shape instead.")
    if max_tokens is not None:
        raise InputError("max_tokens is for presets, and a file keeps its own. Leave it out.")
    return loading.load_model(source, compile=False)


def is_file(source: str) -> bool:
    return source.lower().endswith((".keras", ".h5", ".hdf5")) or Path(source).is_file()


def load_preset(
    preset: str, image_size: int | None, max_tokens: int | None, *, own_encoders: bool = True
) -> keras.Model:
    """Without `own_encoders` all go through keras-hub, as the checkpoints of 0.1.0 expect."""
    size = None if image_size is None else (check_count("image_size", image_size),) * 2
    source = Source(preset)
    with _loading(preset):
        is_own = own_encoders and blocks.is_known(source)
        if is_own and source.config["model_type"] not in blocks.VISION:
            if size:
                raise InputError(f"{preset} takes text. Drop image_size, or give another backbone.")
            return text.load(source, max_tokens)
        if "vocab_size" in source.config:
            raise InputError(
                f"{preset} is a text model that cannot be converted. Give a plain BERT, DistilBERT "
                "or RoBERTa, such as hf://sentence-transformers/all-MiniLM-L6-v2."
            )
        if max_tokens is not None:
            raise InputError(f"{preset} takes no text. Drop max_tokens, or give another backbone.")
        if is_own:
            prepared = _preparation(source)
            size = size or prepared.image_size
            return _on_raw_images(vision.load(source, size), prepared, size, antialias=True)
        model, converter = _from_keras_hub(source, size)
    if not own_encoders and isinstance(converter, _Preparation):
        converter = converter._replace(crop_to_aspect_ratio=True, kept_share=1)
    fixed = model.inputs[0].shape[1:3]
    if size and None not in fixed and size != fixed:
        raise InputError(f"{preset} takes only images of {fixed[0]} pixels. Use that size.")
    size = size or (converter.image_size if None in fixed else fixed)
    # As image files are read.
    return _on_raw_images(model, converter, size, antialias=not converter.pad_to_aspect_ratio)


@contextlib.contextmanager
def _loading(preset: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # each hub's client has its own kinds
        raise InputError(
            f"The preset {preset} cannot be loaded: {first_line(error)[:200].rstrip('.')}. Check "
            "its name and the network. For a local model give the path of a .keras file, or of a "
            "folder that holds a copy of the preset."
        ) from error


def _from_keras_hub(source: Source, size: tuple[int, ...] | None) -> tuple[keras.Model, Any]:
    with quiet_libraries():
        keras_hub = extras.require("keras_hub", "hub", f"The preset {source.name}")
    converter = keras_hub.layers.ImageConverter.from_preset(source.name)
    if converter is None:
        converter = _preparation(source)
        size = size or converter.image_size
    try:
        model = keras_hub.models.ImageClassifier.from_preset(source.name, preprocessor=None)
    except (ValueError, TypeError):  # a preset without a head
        shape = {"image_shape": (*size, 3)} if size else {}
        model = keras_hub.models.Backbone.from_preset(source.name, **shape)
    return model, converter


def _preparation(source: Source) -> _Preparation:
    """From the file in which the Transformers library says how images are prepared."""

    def sides(size: Any) -> tuple[int, int]:
        size = size.get("shortest_edge", size) if isinstance(size, dict) else size
        return (size, size) if isinstance(size, int) else (size["height"], size["width"])

    config = source.json("preprocessor_config.json")
    mean, deviation = np.array(config["image_mean"]), np.array(config["image_std"])
    resized = config.get("size") or config["crop_size"]
    crops = config.get("do_center_crop", "crop_size" in config)
    size = sides(config["crop_size"] if crops else resized)
    return _Preparation(
        size,
        (config.get("rescale_factor", 1 / 255) / deviation).tolist(),
        (-mean / deviation).tolist(),
        crop_to_aspect_ratio=isinstance(resized, dict) and "shortest_edge" in resized,
        kept_share=min(1, size[0] / sides(resized)[0]),
    )


def _on_raw_images(
    model: keras.Model, converter: Any, size: Sequence[int] | None, antialias: bool
) -> keras.Model:
    """Puts stock layers that do the work of the `converter` before `model`."""
    x = images = keras.Input((None, None, 3), name="images")
    if size:
        share = getattr(converter, "kept_share", 1)
        margins = tuple(round(side * (1 / share - 1) / 2) for side in size)
        x = layers.Resizing(
            *(side + 2 * margin for side, margin in zip(size, margins, strict=True)),
            # Not the preset's bicubic, which XLA lacks: on a GPU Keras compiles with XLA.
            interpolation="bilinear",
            antialias=antialias,
            crop_to_aspect_ratio=converter.crop_to_aspect_ratio,
            pad_to_aspect_ratio=converter.pad_to_aspect_ratio,
            name=RESIZING,
        )(x)
        if any(margins):
            x = layers.Cropping2D(margins, name="preset_cropping")(x)
    scale = 1.0 if converter.scale is None else converter.scale
    offset = 0.0 if converter.offset is None else converter.offset
    x = layers.Rescaling(scale, offset, name="preset_rescaling")(x)
    whole = keras.Model(images, model(keras.tree.pack_sequence_as(model.input, [x])))
    resizing.use_compilable_form(whole)
    return whole


def with_preprocessing(model: keras.Model, input_shape: Sequence[int | None] | None) -> keras.Model:
    """A keras-hub classifier prepares images outside its graph; this moves that work inside."""
    converter = getattr(getattr(model, "preprocessor", None), "image_converter", None)
    if converter is None:
        return model
    any_size = input_shape is not None and None in model.inputs[0].shape[1:3]
    size = None if any_size else converter.image_size
    return _on_raw_images(model, converter, size, converter.antialias)
