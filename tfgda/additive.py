"""Reads an additive model's predictions term by term."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import keras
import numpy as np

from tfgda.errors import InputError, check_count
from tfgda.layers import NeuralAdditive

__all__ = ["Explanation", "explain", "plot_shapes"]

_BATCH_SIZE = 1024
_LINKS = keras.layers.Activation | keras.layers.Softmax


class Explanation(NamedTuple):
    """`base + contributions.sum(axis=1)` is the prediction, before any softmax or sigmoid."""

    contributions: np.ndarray  # (rows, inputs + pairs, outputs)
    base: np.ndarray  # the mean prediction on the background


def _layer_of(model: keras.Model) -> NeuralAdditive:
    found = [layer for layer in model.layers if isinstance(layer, NeuralAdditive)]
    if len(found) != 1 or not getattr(model, "inputs", None):
        raise InputError(
            "Give a built Sequential or Functional model with one NeuralAdditive layer, such as "
            "tfgda.models.nam makes."
        )
    return found[0]


def _terms(model: keras.Model, x: Any) -> tuple[np.ndarray, np.ndarray]:
    """The terms and the bias, in the unit of a final `Rescaling`."""
    layer, x = _layer_of(model), np.asarray(x, "float32")
    if x.ndim != len(model.inputs[0].shape) or not len(x):
        raise InputError(
            f"Expected rows of shape {model.inputs[0].shape[1:]}, got {x.shape} in all."
        )
    front = keras.Model(model.inputs[0], layer.input)
    batches = (x[start : start + _BATCH_SIZE] for start in range(0, len(x), _BATCH_SIZE))
    terms, bias = np.concatenate([layer.terms(front(one)) for one in batches]), layer.bias.numpy()
    for later in model.layers[model.layers.index(layer) + 1 :]:
        if isinstance(later, keras.layers.Rescaling):
            terms, bias = terms * later.scale, bias * later.scale + later.offset
        elif not isinstance(
            later, keras.layers.Dropout | (_LINKS if later is model.layers[-1] else None)
        ):
            raise InputError(
                f"Past {later.name} the terms no longer add up. After NeuralAdditive, use only "
                "Rescaling, Dropout and a last activation."
            )
    return terms, bias


def explain(model: keras.Model, x: Any, background: Any = None) -> Explanation:
    """Each term's departure from its mean on the `background`, by default `x`.

    Without pairs, and with layers before that treat each input alone, these are the SHAP values.
    """
    terms, bias = _terms(model, x)
    means = (terms if background is None else _terms(model, background)[0]).mean(axis=0)
    return Explanation(terms - means, bias + means.sum(axis=0))


def plot_shapes(
    model: keras.Model,
    x: Any,
    path: str | os.PathLike[str],
    names: Sequence[str] | None = None,
    output: int = -1,
    most: int = 12,
) -> None:
    """Writes a picture of the terms that matter most on `x`, all on one scale.

    Args:
        model: with a `NeuralAdditive` layer.
        x: a matrix of inputs.
        path: of the PNG file.
        names: of the inputs, such as an encoding's `input_names`.
        output: which one to show; by default the last.
        most: how many terms.
    """
    from tfgda.plots import shapes  # matplotlib is slow to import

    contributions = explain(model, x).contributions
    if not -contributions.shape[-1] <= output < contributions.shape[-1]:
        raise InputError(f"output is {output}, but the model has {contributions.shape[-1]}.")
    x, values = np.reshape(x, (len(contributions), -1)), contributions[..., output]
    names = [f"input {at}" for at in range(x.shape[1])] if names is None else list(names)
    if len(names) != x.shape[1]:
        raise InputError(f"There are {len(names)} names for {x.shape[1]} inputs. Give one each.")
    terms = [(at,) for at in range(x.shape[1])] + list(_layer_of(model).pairs)
    order = np.argsort(-abs(values).mean(axis=0))[: check_count("most", most)]
    panels = [([names[i] for i in terms[at]], x[:, terms[at]], values[:, at]) for at in order]
    shapes.draw(panels, Path(path))
