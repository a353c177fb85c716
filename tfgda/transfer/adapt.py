"""Replaces a pretrained model's head (Varno's thesis, chapters 5 and 6)."""

from collections.abc import Sequence
from typing import Any

import keras
from keras import layers

from tfgda import initializers, keras_internals
from tfgda.errors import InputError, check_choice, check_count, check_number, first_line
from tfgda.layers import FeatureNormalization
from tfgda.transfer import adapters, cut, fidelity, hub, tasks
from tfgda.transfer.graph import Graph, fresh_inputs
from tfgda.transfer.model import AdaptedModel

#: Each method's head, and whether it normalizes the features.
METHODS = {"entame": ("zeros", True), "fast": ("zeros", False), "baseline": ("kaiming", False)}
BATCH_NORM_MODES = ("train", "frozen")
POOLINGS = ("average", "max", "token", "flatten")


def adapt(
    pretrained: keras.Model,
    num_classes: int,
    method: str = "entame",
    *,
    task: str | None = None,
    head: str | keras.Initializer | None = None,
    normalize: bool | FeatureNormalization | None = None,
    features: str | None = None,
    pooling: str | None = None,
    input_shape: Sequence[int | None] | None = None,
    preprocessing: keras.Layer | None = None,
    dropout: float | None = None,
    batch_norm: str = "frozen",
    freeze: bool | str = False,
    lora: int | None = None,
    l2_sp: float = 0.0,
) -> AdaptedModel:
    """A copy of `pretrained` with a new head, which outputs logits.

    >>> source = keras.Sequential([keras.Input((8,)), layers.Dense(16, "relu"), layers.Dense(5)])
    >>> [layer.name for layer in adapt(source, num_classes=3).layers[1:]]
    ['backbone', 'feature_normalization', 'head']

    Args:
        pretrained: a Sequential or Functional model, with or without its top. It is not changed.
        num_classes: the number of classes, labels or regression targets.
        method: "entame", "fast" or "baseline": shorthand for `head` and `normalize`.
        task: "multiclass", "binary", "multilabel" or "regression". By default multiclass, or
            binary if `num_classes` is 1.
        head: "zeros", "small", "same_rows", "xavier", "kaiming", "kaiming_fan_out", or an
            initializer.
        normalize: whether the features are normalized, or the layer that does it.
        features: the name of the layer to cut after. By default the one before the old head.
        pooling: for features that are not vectors: "average", "max", "token" (the first of a
            sequence) or "flatten". By default the class token if there is one, or the average.
        input_shape: of one example, if not the pretrained model's.
        preprocessing: a layer or model to put before the pretrained one, such as a rescaling.
        dropout: the rate before the new head. By default the one before the old head.
        batch_norm: "frozen" keeps the backbone's batch normalization as it is, also if the
            backbone is unfrozen later. "train" lets it learn and follow the new data.
        freeze: True trains only the head. The name of a layer, such as a transformer's "block_8",
            freezes that and all before it.
        lora: the rank of LoRA adapters, which train in place of the backbone's own weights.
        l2_sp: α in a penalty of α/2 times the kernels' squared distance from their start.
    """
    default_head, default_normalize = METHODS[check_choice("method", method, METHODS)]
    task = task or ("binary" if num_classes == 1 else "multiclass")
    new_head = _head(default_head if head is None else head, task, num_classes)
    normalization = _normalization(default_normalize if normalize is None else normalize)
    check_choice("batch_norm", batch_norm, BATCH_NORM_MODES)
    check_number("l2_sp", l2_sp)

    inputs, graph, outputs = _copy(pretrained, input_shape, preprocessing)
    found = cut.find(graph, keras.tree.flatten(outputs), features)
    if graph.producer(found.features) is None:
        raise InputError("The model has no layer before its head, so it has no features to reuse.")
    fidelity.check(inputs, outputs, graph.sources)
    backbone = keras.Model(inputs, found.features, name="backbone")
    if isinstance(freeze, str):
        adapters.freeze_through(backbone, freeze)
    elif freeze:
        backbone.trainable = False
    if lora is not None:
        adapters.add(backbone, check_count("lora", lora))
    rate = found.dropout if dropout is None else check_number("dropout", dropout, 0.99)
    top = [
        *_pooling(backbone, pooling),
        *normalization,
        *([layers.Dropout(rate, name="head_dropout")] if rate else []),
        new_head,
    ]
    return AdaptedModel(
        backbone,
        top,
        _source_head(found.features, outputs),
        task=task,
        method=method,
        batch_norm=batch_norm,
        l2_sp=l2_sp,
        name=method,
    )


def _head(head: str | keras.Initializer, task: str, num_classes: int) -> layers.Dense:
    width = tasks.width(task, num_classes)
    if isinstance(head, str):
        head = initializers.HEADS[check_choice("head", head, initializers.HEADS)]()
    if isinstance(head, initializers.SameRows) and task != "multiclass":
        raise InputError(f"Same rows cancel only in a softmax, not in a {task} head. Use zeros.")
    # In float32 also under mixed precision, where small weights would round to zero.
    return layers.Dense(width, kernel_initializer=head, dtype=keras.config.floatx(), name="head")


def _normalization(normalize: bool | FeatureNormalization) -> list[keras.Layer]:
    if isinstance(normalize, FeatureNormalization):
        return [type(normalize).from_config(normalize.get_config())]
    if not isinstance(normalize, bool):
        raise InputError(f"normalize must be a bool or a FeatureNormalization, got {normalize!r}.")
    return [FeatureNormalization(name="feature_normalization")] if normalize else []


def _copy(
    pretrained: Any, input_shape: Sequence[int | None] | None, preprocessing: Any
) -> tuple[Any, Graph, Any]:
    if not keras_internals.is_graph(pretrained):
        raise InputError(
            f"adapt takes a Sequential or Functional model, not a {type(pretrained).__name__}. "
            "Load a file or preset with tfgda.load_pretrained. For a subclassed model, build "
            "keras.Model(inputs, features) from its layers."
        )
    if not pretrained.built:
        raise InputError("The pretrained model has no weights yet. Build it, and load them.")
    pretrained = hub.with_preprocessing(pretrained, input_shape)
    first = preprocessing if getattr(preprocessing, "inputs", None) else pretrained
    like = first.inputs[0] if len(first.inputs) == 1 else first.input
    if input_shape is None:
        inputs = fresh_inputs(like)
    elif len(first.inputs) == 1:
        inputs = keras.Input(tuple(input_shape), dtype=like.dtype)
    else:
        raise InputError("input_shape is for a model with one input. Leave it out.")
    graph = Graph()
    try:
        x = inputs if preprocessing is None else graph.copy(preprocessing, inputs)
        return inputs, graph, graph.copy(pretrained, x)
    except InputError:
        raise
    except ValueError as error:
        raise InputError(
            f"The model cannot take these inputs; it was made for the shape "
            f"{pretrained.inputs[0].shape[1:]}. Keras said: {first_line(error)}"
        ) from error


def _pooling(backbone: keras.Model, pooling: str | None) -> list[keras.Layer]:
    rank = len(backbone.output.shape)
    if pooling is None:
        if rank == 2:
            return []
        names = {variable.name for variable in backbone.weights}
        pooling = "token" if rank == 3 and names & {"cls_token", "class_token"} else "average"
    check_choice("pooling", pooling, POOLINGS)
    if rank not in ((3,) if pooling == "token" else (3, 4, 5)):
        raise InputError(
            f"pooling={pooling!r} does not suit features of shape {backbone.output.shape[1:]}. "
            "Leave it out, or choose other features."
        )
    if pooling == "flatten":
        return [layers.Flatten(name="pooling")]
    if pooling == "token":
        sequence = keras.Input(backbone.output.shape[1:], dtype=backbone.output.dtype)
        return [keras.Model(sequence, sequence[:, 0], name="pooling")]
    return [getattr(layers, f"Global{pooling.title()}Pooling{rank - 2}D")(name="pooling")]


def _source_head(features: Any, outputs: Any) -> keras.Model | None:
    if any(features is output for output in keras.tree.flatten(outputs)):
        return None
    try:
        return keras.Model(features, outputs, name="source_head")
    except ValueError:  # a connection goes round the cut, so the old top needs more than these
        return None
