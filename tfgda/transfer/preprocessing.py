"""A `--backbone`, and the layers between the data as it is stored and its input."""

import math
from typing import Any, Protocol

import keras
import numpy as np
from keras import layers, ops

import tfgda
from tfgda import keras_internals, loading
from tfgda.data import pixels
from tfgda.data.texts import Tokenizer
from tfgda.errors import InputError
from tfgda.layers.transformer import tokenizer_of
from tfgda.transfer import hub
from tfgda.transfer.graph import Graph, fresh_inputs
from tfgda_settings.defaults import Defaults
from tfgda_settings.in_memory import InMemory

_USUAL_SIZE = 224, 224
_BRIGHTEST = 300  # of bytes, which overshoot a little after bicubic resizing


class Options(Protocol):
    @property
    def backbone(self) -> str | None: ...
    @property
    def image_size(self) -> int | None: ...
    @property
    def max_tokens(self) -> int | None: ...
    @property
    def augmentation(self) -> bool | None: ...
    @property
    def default(self) -> Defaults: ...


def is_preset(backbone: str | None) -> bool:
    return not (backbone is None or isinstance(backbone, InMemory) or hub.is_file(backbone))


def load_backbone(options: Options) -> keras.Model:
    backbone = options.backbone
    assert backbone is not None
    if is_preset(backbone):
        own = options.default("own_encoders", True)
        model = hub.load_preset(backbone, options.image_size, options.max_tokens, own_encoders=own)
    elif options.max_tokens:
        raise InputError("--max_tokens is for presets, and a model keeps its own. Drop it.")
    elif isinstance(backbone, InMemory):
        keras.utils.set_random_seed(0)  # all seeds, and a resumed run, must get the same
        model = loading.fresh(backbone)
    else:
        model = hub.load_pretrained(backbone)
    if not getattr(model, "inputs", None):
        raise InputError(f"{backbone} has no input shape. Build it, then save it.")
    if isinstance(model, tfgda.AdaptedModel):
        # An earlier run's model has its own augmentation, and this run's flags must decide.
        inputs = fresh_inputs(model.input)
        model = keras.Model(inputs, Graph((tfgda.layers.MirrorAndShift,)).copy(model, inputs))
    model.trainable = True
    return model


def _is_image(shape: tuple[Any, ...]) -> bool:
    return len(shape) == 2 or (len(shape) == 3 and shape[2] in (1, 3))


def _own_resizing(pretrained: keras.Model) -> Any:
    found = (x for x in keras_internals.all_layers(pretrained) if isinstance(x, layers.Resizing))
    return next(found, None)


def _own_size(pretrained: keras.Model) -> tuple[int, int] | None:
    """The size to which the model itself resizes images."""
    return (own := _own_resizing(pretrained)) and (own.height, own.width)


def _wanted_size(pretrained: keras.Model, options: Options) -> tuple[int, int] | None:
    """The size at which the model works on images, if it or the user has a wish."""
    own, asked = _own_size(pretrained), options.image_size and (options.image_size,) * 2
    if own and is_preset(options.backbone):  # which was loaded for the size, and may crop to it
        return own
    if own and asked and own != asked:
        raise InputError(f"The backbone resizes images to {own[0]} pixels. Drop --image_size.")
    sides = pretrained.inputs[0].shape[1:3]
    return asked or (sides if len(sides) == 2 and None not in sides else own)


def squashes(model: keras.Model) -> bool:
    """Whether it is a preset that stretches a whole image to its size, where others crop."""
    own = _own_resizing(model)
    is_presets = own and own.name.startswith(hub.RESIZING)
    return bool(is_presets and not (own.crop_to_aspect_ratio or own.pad_to_aspect_ratio))


def text_tokenizer(pretrained: keras.Model) -> Tokenizer:
    if (tokenizer := tokenizer_of(pretrained)) is None:
        raise InputError(
            "The backbone takes no text. Give one such as "
            "hf://sentence-transformers/all-MiniLM-L6-v2, or drop --backbone."
        )
    return tokenizer


def reading_size(pretrained: keras.Model, options: Options) -> tuple[int, int]:
    """The size at which image files are read."""
    if tokenizer_of(pretrained):
        raise InputError("The backbone takes text, not images. Use another, or drop --backbone.")
    if not _is_image(shape := pretrained.inputs[0].shape[1:]):
        raise InputError(f"The backbone takes examples of shape {shape}, not images. Use another.")
    return _wanted_size(pretrained, options) or _USUAL_SIZE


def extremes(x: Any) -> tuple[float, float]:
    """Of an array, or of image files."""
    return (
        (0, 255)
        if x.dtype == "uint8"
        else pixels.extremes(x)
        if x.dtype.kind in "iu"
        else (x.min(), x.max())
    )


def build(
    pretrained: keras.Model, sample: np.ndarray, options: Options, span: tuple[float, float]
) -> keras.Model:
    """A model from raw examples, such as those in `sample`, to the backbone's input.

    `span` has the `extremes` of all the examples.
    """
    have, want = sample.shape[1:], pretrained.inputs[0].shape[1:]
    if tokenizer_of(pretrained):
        have = want
    # Two axes may as well be the times and the channels of a series, which must not be resized.
    spatial = any(isinstance(x, layers.Conv2D) for x in keras_internals.all_layers(pretrained))
    series = len(have) == len(want) == 2 and have != want and not spatial
    if len(pretrained.inputs) == 1 and _is_image(have) and _is_image(want) and not series:
        return _for_images(pretrained, sample, options, span)
    fits = len(have) == len(want) and all(w in (h, None) for h, w in zip(have, want, strict=True))
    if len(pretrained.inputs) > 1 or not (fits or want == (math.prod(have),)):
        raise InputError(
            f"The examples have shape {have} and the backbone takes {want}. Give it data like its "
            "own. Images are (height, width), or have 1 or 3 channels last."
        )
    if options.augmentation or options.image_size:
        raise InputError(
            "--augmentation and --image_size are for images and their backbones. Drop them."
        )
    inputs = keras.Input(have, dtype=pretrained.inputs[0].dtype)
    return keras.Model(inputs, layers.Identity()(inputs) if fits else layers.Flatten()(inputs))


def _to_bytes(x: Any, dtype: np.dtype, span: tuple[float, float], options: Options) -> Any:
    """A preset takes pixels from 0 to 255."""
    low, high = span
    if low < 0 and dtype.kind == "f":
        raise InputError(
            "The images have negative values, and a preset standardizes them itself. Give "
            "pixels from 0 to 255, or from 0 to 1."
        )
    if (low < 0 or high > _BRIGHTEST) and options.default("scale_deep_arrays", True):
        black, white = pixels.range_of(low, high)
        x = layers.Rescaling(
            255 / (white - black), -255 * black / (white - black), name="to_bytes"
        )(x)
        return layers.ReLU(max_value=255, name="clip_to_bytes")(x)
    return layers.Rescaling(255.0, name="to_bytes")(x) if high <= 1 and dtype.kind != "u" else x


def _for_images(
    pretrained: keras.Model, sample: np.ndarray, options: Options, span: tuple[float, float]
) -> keras.Model:
    have, want = sample.shape[1:], pretrained.inputs[0].shape[1:]
    size = _wanted_size(pretrained, options)
    # With a size to resize to, the saved model takes images of any.
    x = inputs = keras.Input((None, None, have[2]) if size and len(have) == 3 else have)
    colour = have[2:] == (3,)
    asked = options.augmentation
    if options.default.derived("augmentation", colour) if asked is None else asked:
        fill = sample.mean(axis=(0, 1, 2) if colour else None, dtype="float64")
        x = tfgda.layers.MirrorAndShift(min(have[:2]) // 8, fill.tolist(), name="augmentation")(x)
    if len(have) == 2:
        x = ops.expand_dims(x, -1)
    preset = is_preset(options.backbone)
    if preset:
        x = _to_bytes(x, sample.dtype, span, options)
    resizes_itself = None in want[:2] and _own_size(pretrained)
    # Image files come cropped and smoothly shrunk, and the saved model must treat raw ones alike.
    at_size = tuple(have[:2]) == size
    antialias = at_size or options.default("antialias", True)
    own = _own_resizing(pretrained)
    if (
        own
        and (preset or at_size)
        and own.interpolation == "bilinear"
        and not own.pad_to_aspect_ratio
    ):
        own.antialias = antialias
        own.crop_to_aspect_ratio |= at_size and not squashes(pretrained)
    if size and not resizes_itself and x.shape[1:3] != size:
        settings = {"crop_to_aspect_ratio": True, "antialias": antialias}
        x = layers.Resizing(*size, **settings, name="to_size")(x)
    if colour != (want[2:] == (3,)):
        x = ops.image.rgb_to_grayscale(x) if colour else ops.repeat(x, 3, axis=-1)
    return keras.Model(inputs, layers.Identity()(x if len(want) == 3 else ops.squeeze(x, -1)))
