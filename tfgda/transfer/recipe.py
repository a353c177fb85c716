"""Adapts a pretrained model as a `Recipe` says."""

from typing import Any

import keras

from tfgda.errors import check_number
from tfgda.layers import FeatureNormalization
from tfgda.transfer.adapt import adapt
from tfgda.transfer.model import AdaptedModel
from tfgda_settings.recipes import CLASS_MEANS, Recipe


def follow(
    recipe: Recipe, pretrained: keras.Model, classes: int, batch_norm: str, **more: Any
) -> AdaptedModel:
    """`batch_norm` is the job's, and `more` are keywords of `adapt`."""
    head: Any = "zeros" if recipe.head == CLASS_MEANS else recipe.head
    if not isinstance(head, str):
        head = keras.initializers.RandomNormal(stddev=check_number("head, if not a name,", head))
    return adapt(
        pretrained,
        classes,
        "baseline",
        head=head,
        normalize=bool(recipe.normalize) and FeatureNormalization(scale=recipe.scale),
        batch_norm=recipe.batch_norm or batch_norm,
        l2_sp=recipe.l2_sp,
        **{"freeze": recipe.freeze, **more},
    )
