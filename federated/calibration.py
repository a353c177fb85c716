"""The statistics of a model's features over all clients, as a federated computation."""

import itertools
from collections.abc import Hashable, Iterator, Mapping
from typing import Any, NamedTuple

import federated_language as fl
import keras
import numpy as np
from keras import ops

from federated import runtime, trees
from federated.population import examples
from federated.population.checks import check_clients, sizes_of
from federated.runtime import type_trees
from federated.weights import Tensor
from tfgda.errors import InputError
from tfgda.layers import FeatureNormalization

_BATCH_SIZE, _SMALL_BATCH, _MOST_REPORTS_HELD = 32, 2, 32
# A class's mean gets about half of this as its logit. Chosen on validation data of CIFAR-100.
_SHARPNESS = 20.0


class Report(NamedTuple):
    """Of a client's features, or of those of several."""

    examples: Tensor
    mean: Tensor
    variance: Tensor
    class_counts: Tensor  # these two have a row for each class, or none if no head is set
    class_means: Tensor


def _merge(first: Report, second: Report) -> Report:
    """Chan's rule, which unlike sums of squares keeps its digits when the mean is large."""
    count, class_counts = first.examples + second.examples, first.class_counts + second.class_counts
    share, shift = second.examples / ops.maximum(count, 1.0), second.mean - first.mean
    within = (1 - share) * first.variance + share * second.variance
    class_shares = second.class_counts / ops.maximum(class_counts, 1.0)
    return Report(
        count,
        first.mean + share * shift,
        within + share * (1 - share) * shift * shift,
        class_counts,
        first.class_means + class_shares * (second.class_means - first.class_means),
    )


def pool(reports: Iterator[Report]) -> Report:
    total = next(reports)
    form, executor = type_trees.type_of(total), runtime.Runtime()
    zeros = trees.map_leaves(np.zeros_like, total)
    zero = runtime.local_computation()(lambda: zeros)
    merge = runtime.local_computation(form, form)(_merge)
    finish = runtime.local_computation(form)(lambda report: report)

    @fl.federated_computation(fl.FederatedType(form, fl.CLIENTS))
    def pooled(at_clients: Any) -> Any:
        return fl.federated_aggregate(at_clients, zero(), merge, merge, finish)

    # A few at a time, so that memory does not grow with the clients.
    while some := list(itertools.islice(reports, _MOST_REPORTS_HELD)):
        total = executor.invoke(pooled, [total, *some])
    return trees.map_leaves(np.asarray, total)


def _extractor(model: keras.Model, layer: keras.Layer) -> keras.Model | None:
    """From the model's inputs to the layer's. None if they are the same."""
    seen: list[Any] = []

    def call(one: Any, *args: Any, **kwargs: Any) -> Any:
        # `layer.input` would be that of the first model that the layer was in.
        seen.extend(args[:1] if one is layer else ())
        return one(*args, **kwargs)

    graph = keras.Model(model.inputs[0] if len(model.inputs) == 1 else model.input, model.outputs)
    twin = keras.models.clone_model(graph, clone_function=lambda one: one, call_function=call)
    return None if seen[0] is twin.input else keras.Model(twin.input, seen[0])


def _features(extractor: keras.Model | None, own: examples.Examples) -> np.ndarray:
    if extractor is None:
        return np.asarray(own.x, "float64")
    # Always full batches of two sizes, so that two programs serve all clients.
    count = examples.count(own)
    size = _BATCH_SIZE if count > _BATCH_SIZE // 2 else _SMALL_BATCH
    rows = np.resize(np.arange(count), (-(-count // size), size))
    batches = [extractor.predict_on_batch(examples.take(own, batch).x) for batch in rows]
    return np.concatenate(batches, dtype="float64")[:count]


def _report(id_: Hashable, features: np.ndarray, y: Any, width: int, classes: int) -> Report:
    if features.shape[1:] != (width,) or not np.isfinite(features).all():
        raise InputError(
            f"The features of client {id_!r} are not {width} finite numbers for each example. "
            "Check its data."
        )
    counts, sums = np.zeros((classes, 1)), np.zeros((classes, width))
    if classes:
        labels = np.ravel(y)
        if len(labels) != len(features) or not np.isin(labels, range(classes)).all():
            raise InputError(
                f"To set the head, client {id_!r} needs a label from 0 to {classes - 1} for each "
                "example. Number the classes so."
            )
        np.add.at(counts, labels.astype(int), 1)
        np.add.at(sums, labels.astype(int), features)
    moments = len(features), features.mean(0), features.var(0), counts, sums / np.maximum(counts, 1)
    return Report(*(np.asarray(value, "float32") for value in moments))


def _set_head(head: keras.layers.Dense, layer: FeatureNormalization, total: Report) -> None:
    """So that it picks the class with the nearest mean. One that no client has is at the centre."""
    means = np.asarray(layer(total.class_means)) * (total.class_counts > 0)
    squares = np.square(means).sum(axis=1)
    factor = _SHARPNESS / (squares.sum() / np.count_nonzero(total.class_counts) or 1.0)
    head.set_weights([factor * means.T, -factor * squares / 2])


def calibrate(model: keras.Model, clients: Mapping[Any, Any], *, set_head: bool = False) -> None:
    """Fixes a model's `FeatureNormalization` at the statistics of all the clients' examples.

    A batch of one class has that class's mean, and normalizing by it would erase the class. Here
    each client sends a count, a mean and a variance, once. Call it before making a `Simulation`.

    >>> model = keras.Sequential([keras.Input((1,)), FeatureNormalization()])
    >>> x, y = np.array([[1.0], [5.0]]), np.array([0, 1])
    >>> calibrate(model, {"a": (x[:1], y[:1]), "b": (x[1:], y[1:])})
    >>> np.round(model(np.array([[5.0]]), training=True), 3).tolist()
    [[1.0]]

    Args:
        model: one with such a layer among its own, as `tfgda.adapt` makes with "entame".
        clients: as for `Simulation`.
        set_head: clients also send each class's mean, and the last layer starts from those.
    """
    checked = check_clients(clients, model)
    _normalization(model, set_head)
    if sum(sizes_of(checked).values()) < 2:
        raise InputError("The clients have fewer than two examples in all. Give them more.")
    apply(model, pool(reports(model, checked, set_head=set_head)))


def _normalization(model: keras.Model, set_head: bool) -> FeatureNormalization:
    found = [one for one in getattr(model, "layers", ()) if isinstance(one, FeatureNormalization)]
    if len(found) != 1 or not getattr(model, "inputs", None):
        raise InputError(
            "calibrate needs a built Sequential or Functional model with one FeatureNormalization "
            'among its own layers. tfgda.adapt(..., method="entame") makes one.'
        )
    layer, head = found[0], model.layers[-1]
    weighted = [one for one in model.layers[model.layers.index(layer) + 1 :] if one.weights]
    is_classifier = isinstance(head, keras.layers.Dense) and head.use_bias and head.units > 1
    if set_head and not (is_classifier and weighted == [head]):
        raise InputError(
            "set_head needs one Dense layer after the normalization, with a bias and an output "
            "for each class. Change the model, or drop it."
        )
    return layer


def reports(
    model: keras.Model, clients: Mapping[Any, examples.Examples], *, set_head: bool
) -> Iterator[Report]:
    layer = _normalization(model, set_head)
    extractor, classes = _extractor(model, layer), model.layers[-1].units if set_head else 0
    for id_, own in clients.items():
        if examples.count(own):
            yield _report(id_, _features(extractor, own), own.y, layer.mean.shape[0], classes)


def apply(model: keras.Model, total: Report) -> None:
    layer = _normalization(model, set_head := bool(total.class_counts.shape[0]))
    layer.set_weights([total.mean, total.variance, total.examples])
    layer.trainable = False
    if set_head:
        _set_head(model.layers[-1], layer, total)
