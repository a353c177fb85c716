"""Pretrained models from keras-hub presets and `.keras` files."""

import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np
from keras import layers

from tfgda import extras, loading, resizing
from tfgda.errors import InputError, check_count, first_line


def load_pretrained(source: str | os.PathLike[str], image_size: int | None = None) -> keras.Model:
    """The model of a `.keras` file, or of a keras-hub preset such as hf://timm/resnet18.a1_in1k.

    A preset's model has its source head, if there is one, and takes RGB values from 0 to 255.

    Args:
        source: a `.keras` file, a preset's name or a preset's folder.
        image_size: the side to which a preset's model resizes images. By default the preset's.
    """
    source = os.fspath(source)
    if is_file(source):
        if image_size is not None:
            raise InputError("image_size is for presets. Give adapt an input_shape instead.")
        return loading.load_model(source, compile=False)
    size = None if image_size is None else (check_count("image_size", image_size),) * 2
    model, converter = _download(source, size)
    fixed = model.inputs[0].shape[1:3]
    if size and None not in fixed and size != fixed:
        raise InputError(f"{source} takes only images of {fixed[0]} pixels. Use that size.")
    size = size or (converter.image_size if None in fixed else fixed)
    # As image files are read.
    return _on_raw_images(model, converter, size, antialias=not converter.pad_to_aspect_ratio)


def is_file(source: str) -> bool:
    return source.lower().endswith((".keras", ".h5", ".hdf5")) or Path(source).is_file()


def _download(preset: str, size: tuple[int, ...] | None) -> tuple[keras.Model, Any]:
    keras_hub = extras.require("keras_hub", "hub", f"The preset {preset}")
    try:
        converter = keras_hub.layers.ImageConverter.from_preset(preset)
        if converter is None:  # as for DINOv2 and ViT
            converter = keras_hub.layers.ImageConverter(**_transformers_settings(preset))
            size = size or converter.image_size
        try:
            model = keras_hub.models.ImageClassifier.from_preset(preset, preprocessor=None)
        except (ValueError, TypeError):  # a preset without a head
            shape = {"image_shape": (*size, 3)} if size else {}
            model = keras_hub.models.Backbone.from_preset(preset, **shape)
    except Exception as error:  # each hub's client has its own kinds
        raise InputError(
            f"The preset {preset} cannot be loaded: {first_line(error)[:200].rstrip('.')}. Check "
            "its name and the network. For a local model give the path of a .keras file, or of a "
            "folder that holds a copy of the preset."
        ) from error
    return model, converter


def _transformers_settings(preset: str) -> dict[str, Any]:
    """How images are prepared, from the file in which the Transformers library says so."""
    import huggingface_hub

    name = "preprocessor_config.json"
    path = Path(preset, name)
    if preset.startswith("hf://"):
        path = Path(huggingface_hub.hf_hub_download(preset.removeprefix("hf://"), name))
    config = json.loads(path.read_bytes())
    mean, deviation = np.array(config["image_mean"]), np.array(config["image_std"])
    size = config.get("crop_size") or config["size"]
    return {
        "image_size": (size, size) if isinstance(size, int) else (size["height"], size["width"]),
        "scale": (config.get("rescale_factor", 1 / 255) / deviation).tolist(),
        "offset": (-mean / deviation).tolist(),
    }


def _on_raw_images(
    model: keras.Model, converter: Any, size: Sequence[int] | None, antialias: bool
) -> keras.Model:
    """Puts stock layers that do the work of keras-hub's `converter` before `model`."""
    x = images = keras.Input((None, None, 3), name="images")
    if size:
        x = layers.Resizing(
            *size,
            # Not the preset's bicubic, which XLA lacks: on a GPU Keras compiles with XLA.
            interpolation="bilinear",
            antialias=antialias,
            crop_to_aspect_ratio=converter.crop_to_aspect_ratio,
            pad_to_aspect_ratio=converter.pad_to_aspect_ratio,
            name="preset_resizing",
        )(x)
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
