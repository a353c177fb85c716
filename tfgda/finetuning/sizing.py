"""The size at which a preset sees images: the largest that this machine has the time for."""

import time
from collections.abc import Sequence

import keras
import numpy as np

from tfgda import backend, keras_internals
from tfgda.data import Split
from tfgda.layers.transformer import PatchEmbedding
from tfgda.transfer import preprocessing
from tfgda_settings import Finetune
from tfgda_settings.finetune import USUAL_SECONDS

# Of the time, for one pass over all examples. A transformer owes most of its result to its
# features, and so to their size, whereas a ResNet needs several passes of training.
_SHARE_OF_A_TRANSFORMER, _SHARE_OF_OTHERS = 0.7, 0.25
_STRIDE, _FEWEST_STRIDES, _TIMED_IMAGES = 32, 3, 8


def _seconds_per_image(model: keras.Model, side: int) -> float:
    x, seconds = np.zeros((_TIMED_IMAGES, side, side, 3), "float32"), []
    for _ in range(3):  # the first compiles
        began = time.monotonic()
        keras.tree.map_structure(np.asarray, model.predict_on_batch(x))
        seconds.append(time.monotonic() - began)
    return min(seconds) / len(x)


def choose(options: Finetune, pretrained: keras.Model, parts: Sequence[Split]) -> int | None:
    """None if the size is settled."""
    if not options.chooses_size or not preprocessing.is_preset(options.backbone):
        return None
    layers = keras_internals.all_layers(pretrained)
    patch = next((x.settings["patch"] for x in layers if isinstance(x, PatchEmbedding)), None)
    takes_any_size = patch or None in pretrained.layers[-1].inputs[0].shape[1:3]
    if not (backend.on_cpu() and takes_any_size):
        return None
    side = (
        pretrained.layers[-1].inputs[0].shape[1]
        or preprocessing.reading_size(pretrained, options)[0]
    )
    seconds = options.time_limit / options.trials if options.time_limit else USUAL_SECONDS
    share = _SHARE_OF_A_TRANSFORMER if patch else _SHARE_OF_OTHERS
    needed = _seconds_per_image(pretrained, side) * sum(len(part.y) for part in parts)
    stride = 2 * patch if patch else _STRIDE
    strides = int(side * min(1, share * seconds / needed) ** 0.5 / stride)
    return min(side, stride * max(strides, _FEWEST_STRIDES))
