"""The statistics of a model's features over all clients, as a federated computation."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import federated_language as fl
import keras
import numpy as np
from keras import ops

from federated import runtime, trees
from federated.clients import examples
from federated.clients.checks import check_clients
from federated.runtime import values
from federated.weights import Tensor
from tfgda.errors import InputError
from tfgda.layers import FeatureNormalization

_BATCH_SIZE = 32


class Moments(NamedTuple):
    count: Tensor
    mean: Tensor
    variance: Tensor


def _merge(first: Moments, second: Moments) -> Moments:
    """Chan's rule, which unlike sums of squares keeps its digits when the mean is large."""
    count = first.count + second.count
    share, shift = second.count / ops.maximum(count, 1.0), second.mean - first.mean
    within = (1 - share) * first.variance + share * second.variance
    return Moments(count, first.mean + share * shift, within + share * (1 - share) * shift * shift)


def _pool(reports: list[Moments]) -> Moments:
    form = values.type_of(reports[0])
    zero = runtime.local_computation()(lambda: trees.map_leaves(ops.zeros_like, reports[0]))
    merge = runtime.local_computation(form, form)(_merge)
    report = runtime.local_computation(form)(lambda moments: moments)

    @fl.federated_computation(fl.FederatedType(form, fl.CLIENTS))
    def pool(moments: Any) -> Any:
        return fl.federated_aggregate(moments, zero(), merge, merge, report)

    return runtime.Runtime().invoke(pool, reports)


def _extractor(model: keras.Model, layer: keras.Layer) -> keras.Model | None:
    """From the model's inputs to the layer's. None if they are the same."""
    seen = []

    def call(one: Any, *args: Any, **kwargs: Any) -> Any:
        # `layer.input` would be that of the first model that the layer was in.
        seen.extend(args[:1] if one is layer else ())
        return one(*args, **kwargs)

    graph = keras.Model(model.inputs[0] if len(model.inputs) == 1 else model.input, model.outputs)
    twin = keras.models.clone_model(graph, clone_function=lambda one: one, call_function=call)
    return None if seen[0] is twin.input else keras.Model(twin.input, seen[0])


def _moments(extractor: keras.Model | None, own: examples.Examples) -> Moments:
    count, features = examples.count(own), own.x
    if extractor is not None:
        # Always full batches, so that one program serves all clients.
        rows = np.arange(-(-count // _BATCH_SIZE) * _BATCH_SIZE).reshape(-1, _BATCH_SIZE) % count
        batches = [extractor.predict_on_batch(examples.take(own, batch).x) for batch in rows]
        features = np.concatenate(batches)[:count]
    features = np.asarray(features, "float64")
    return Moments(*(np.asarray(v, "float32") for v in (count, features.mean(0), features.var(0))))


def calibrate(model: keras.Model, clients: Mapping[Any, Any]) -> None:
    """Fixes a model's `FeatureNormalization` at the statistics of all the clients' examples.

    A batch of one class has that class's mean, and normalizing by it would erase the class. Here
    each client sends a count, a mean and a variance, once. Call it before making a `Simulation`.

    >>> model = keras.Sequential([keras.Input((1,)), FeatureNormalization()])
    >>> calibrate(model, {"a": ([[1.0]], [0]), "b": ([[5.0]], [1])})
    >>> np.round(model(np.array([[5.0]]), training=True), 3).tolist()
    [[1.0]]

    Args:
        model: one with such a layer among its own, as `tfgda.adapt` makes with "entame".
        clients: as for `Simulation`.
    """
    found = [one for one in getattr(model, "layers", ()) if isinstance(one, FeatureNormalization)]
    if len(found) != 1 or not getattr(model, "inputs", None):
        raise InputError(
            "calibrate needs a built Sequential or Functional model with one FeatureNormalization "
            'among its own layers. tfgda.adapt(..., method="entame") makes one.'
        )
    layer, extractor, reports = found[0], _extractor(model, found[0]), []
    for id_, own in check_clients(clients).items():
        if examples.count(own):
            reports.append(_moments(extractor, own))
            if reports[-1].mean.shape != layer.mean.shape or not np.isfinite(reports[-1][1:]).all():
                raise InputError(
                    f"The features of client {id_!r} are not {layer.mean.shape[0]} finite numbers "
                    "for each example. Check its data."
                )
    if sum(report.count for report in reports) < 2:
        raise InputError("The clients have fewer than two examples in all. Give them more.")
    for variable, value in zip(
        (layer.examples, layer.mean, layer.variance), _pool(reports), strict=True
    ):
        variable.assign(value)
    layer.trainable = False
