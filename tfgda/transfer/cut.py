"""Finds where a pretrained model's features end and its head begins."""

from typing import Any, NamedTuple, NoReturn

from keras import activations, layers

from tfgda.errors import InputError, some
from tfgda.layers import FeatureNormalization
from tfgda.transfer.graph import Graph, Step

_SQUASHING = (activations.softmax, activations.log_softmax, activations.sigmoid)
_RESHAPING = (layers.Flatten, layers.Reshape, layers.Identity, layers.Dropout)
#: What a layer or a `keras.ops` operation without an `activation` does, by the name of its class.
_ACTS_AS = {
    "Softmax": activations.softmax,
    "LogSoftmax": activations.log_softmax,
    "Sigmoid": activations.sigmoid,
    "Cast": activations.linear,
}


class Cut(NamedTuple):
    features: Any  # a symbolic tensor
    dropout: float = 0.0  # the rate between the features and the old head


def _activation(step: Step) -> Any:
    return getattr(step.operation, "activation", _ACTS_AS.get(type(step.operation).__name__))


def _keeps_scores(step: Step) -> bool:
    """Whether class scores are still class scores after this step."""
    return _activation(step) in (*_SQUASHING, activations.linear)


def _is_classifier(step: Step) -> bool:
    dense = isinstance(step.operation, layers.Dense | layers.Conv2D)
    return dense and set(step.inputs[0].shape[1:-1]) <= {1} and _keeps_scores(step)


def _is_opaque(step: Step) -> bool:
    """Whether a step might be a softmax or a scaling of scores, for all that one can see of it."""
    operation = step.operation
    known = isinstance(operation, layers.Layer) and not isinstance(operation, layers.Rescaling)
    return not known or isinstance(operation, layers.Lambda)


def _refuse(graph: Graph, reason: str) -> NoReturn:
    choices = [
        f"{step.operation.name} {tuple(step.outputs[0].shape[1:])}"
        for step in reversed(graph.steps)
        if isinstance(step.operation, layers.Layer) and len(step.outputs) == 1
    ]
    raise InputError(
        f"{reason} Set features to the layer whose output the new head should take. "
        f"From the last: {some(choices, 15)}."
    )


def _named(graph: Graph, name: str) -> Cut:
    outputs = [
        out
        for step in graph.steps
        if getattr(step.operation, "name", None) == name
        for out in step.outputs
    ]
    if len(outputs) != 1:
        _refuse(graph, f"The model has no layer {name!r} with a single output.")
    return Cut(outputs[0])


def find(graph: Graph, outputs: list[Any], name: str | None) -> Cut:
    """Cuts after the layer `name`, or before the head, or at the end if there is no head."""
    if name is not None:
        return _named(graph, name)
    if len(outputs) != 1:
        _refuse(graph, f"The model has {len(outputs)} outputs.")
    tail: list[Step] = []
    step = graph.producer(outputs[0])
    while step and not step.has_weights and len(step.inputs) == 1:
        tail.append(step)
        step = graph.producer(step.inputs[0])
    plain_tail = all(isinstance(s.operation, _RESHAPING) or _keeps_scores(s) for s in tail)
    if step and plain_tail and len(outputs[0].shape) == 2 and _is_classifier(step):
        cut = Cut(step.inputs[0])
        before = graph.producer(cut.features)
        if before and type(before.operation) is layers.Dropout:
            cut = Cut(before.inputs[0], before.operation.rate)
            before = graph.producer(cut.features)
        if before and isinstance(before.operation, FeatureNormalization):  # of an earlier adapt
            cut = cut._replace(features=before.inputs[0])
        return cut
    last = [*tail, step] if step else tail
    if any(_activation(s) in _SQUASHING for s in last):
        _refuse(graph, "The model ends in probabilities, but not in a Dense head.")
    if step and _is_classifier(step) and any(map(_is_opaque, tail)):
        _refuse(graph, f"The layer {step.operation.name} may or may not be the model's head.")
    if outputs[0].shape[1:] == (1,):
        _refuse(graph, "The model's output is a single number, which is too few features.")
    if step and _has_inner_head(step, outputs[0]):
        _refuse(graph, f"The model may have a head within {step.operation.name}.")
    return Cut(outputs[0])


def _has_inner_head(step: Step, output: Any) -> bool:
    """Whether a layer that cannot be opened, such as a subclassed model, ends like a head."""
    inner = getattr(step.operation, "layers", None)
    if not inner or len(output.shape) != 2 or not isinstance(inner[-1], layers.Dense):
        return False
    return inner[-1].activation in (*_SQUASHING, activations.linear)
