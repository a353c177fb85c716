"""Refuses ids and labels that the model has no place for. Compiled steps would not notice them."""

import contextlib
import functools
import threading
from collections.abc import Iterator, Mapping
from typing import Any

import keras
import numpy as np
from keras import ops

from federated import runtime, trees
from federated.population import examples
from federated.population.examples import Examples
from federated.training import compatibility
from federated.training.model import StatelessModel
from federated.weights import Tensor
from tfgda import keras_internals
from tfgda.errors import InputError
from tfgda.swapping import swapped

_ROWS_AT_ONCE = 256


def _tables(model: Any) -> list[tuple[Any, Any]]:
    """Each embedding, after the layer at whose input its ids can be seen."""
    layers = keras_internals.all_layers(model)
    outer = {id(one.layer): one for one in layers if isinstance(one, keras.layers.TimeDistributed)}
    embeddings = (layer for layer in layers if isinstance(layer, keras.layers.Embedding))
    return [(outer.get(id(layer), layer), layer) for layer in embeddings]


def _label_rule(loss: Any, labels: np.ndarray, shape: Any) -> tuple[np.ndarray, str] | None:
    """Which labels the loss would ignore or misread, and what it needs."""
    name, config = compatibility.loss_name(loss), compatibility.loss_config(loss)
    if name == "sparsecategoricalcrossentropy":
        classes = shape[config.get("axis", -1)]
        bad = (labels < 0) | (labels >= classes) | (labels % 1 != 0)
        rule = f"the model's {classes} outputs need whole numbers from 0 to {classes - 1}"
        return bad & (labels != config.get("ignore_class")), rule
    if name in ("binarycrossentropy", "binaryfocalcrossentropy"):
        return (labels < 0) | (labels > 1), "binary cross-entropy needs 0 to 1"
    return None


def _aligned(counts: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """A mask or weights, which have the leading axes of the labels or one more of length 1."""
    return counts.reshape((counts.shape + (1,) * labels.ndim)[: labels.ndim]) != 0


class ValueChecks:
    """Call it with examples by their owners. `form` has the dtypes in which they will train."""

    def __init__(self, model: StatelessModel, form: Examples) -> None:
        self._model, self._form = model, form
        self._tables = _tables(model.keras_model)
        inputs = getattr(model.keras_model, "inputs", None)
        self._rows = (inputs and inputs[0].shape[0]) or _ROWS_AT_ONCE
        self._program: Any = None
        self._lock = threading.Lock()  # lazy clients are checked by the threads that load them
        self._seen: list[Any] = []

    def __call__(self, sets: Mapping[str, Examples]) -> None:
        for owner, own in sets.items():
            if examples.count(own):
                self._check_ids(owner, own)
                self._check_labels(owner, own)

    def _look(self, structure: Any, *leaves: Tensor) -> list[Tensor]:
        """Each output's mask, then the extremes of each lookup. The compiler drops all the rest."""
        (weights, x), extremes = structure.unflatten(leaves), []
        self._seen = []

        def spy(table: Any, call: Any, inputs: Tensor, *args: Any, **kwargs: Any) -> Any:
            if not kwargs.get("reverse"):  # keras-hub's way from features back to logits
                self._seen.append(table)
                extremes.append(ops.cast(ops.stack([ops.min(inputs), ops.max(inputs)]), "int32"))
            return call(inputs, *args, **kwargs)

        with contextlib.ExitStack() as undo:
            for layer, table in self._tables:
                undo.enter_context(
                    swapped(layer, "call", functools.partial(spy, table, layer.call))
                )
            outputs = keras.tree.flatten(self._model.predict(weights, x))
        masks = map(keras_internals.mask_of, outputs)
        return [*(ops.ones((self._rows,)) if m is None else m for m in masks), *extremes]

    def _looks(self, own: Examples) -> Iterator[list[np.ndarray]]:
        like, count = self._form._replace(sample_weight=None), examples.count(own)
        for start in range(0, count, self._rows):
            rows = examples.take(
                Examples(own.x, own.y), np.arange(start, start + self._rows) % count
            )
            x = examples.concatenate([rows], like, self._rows).x
            with self._lock:
                self._program = self._program or self._build(x)
            yield list(map(np.asarray, self._program(*trees.leaves((self._weights, x)))))

    def _build(self, x: Any) -> Any:
        self._weights = self._model.read()
        leaves, structure = trees.flatten((self._weights, x))
        look, lowering = functools.partial(self._look, structure), runtime.backend.pruning_lowering
        try:
            (program := runtime.Program(look, lowering))(*leaves)
        except (
            Exception
        ):  # a lookup within a compiled loop cannot be seen; backends differ in kinds
            self._tables = []
            return runtime.Program(look, lowering)
        return program

    def _check_ids(self, owner: str, own: Examples) -> None:
        for results in self._looks(own) if self._tables else ():
            extremes = results[len(results) - len(self._seen) :]
            for table, (low, high) in zip(self._seen, extremes, strict=True):
                # Keras counts a negative id from the end.
                if high >= (size := table.input_dim) or low < -size:
                    raise InputError(
                        f"x of {owner} holds the id {high if high >= size else low}, but the "
                        f"embedding {table.name} has rows for 0 to {size - 1}. Raise its "
                        "input_dim, or renumber the ids."
                    )

    def _check_labels(self, owner: str, own: Examples) -> None:
        """A label that a mask or a weight of 0 hides may be anything."""
        model, outputs = self._model.keras_model, self._model.outputs
        shapes = [output.shape for output in keras.tree.flatten(outputs)]
        losses, targets, weights = (
            values * len(shapes) if len(values) == 1 else values
            for part in (model.loss, own.y, own.sample_weight)
            for values in [compatibility.by_output(model, outputs, part)]
        )
        columns = zip(losses, shapes, targets, weights, strict=False)
        for index, (loss, shape, labels, weight) in enumerate(columns):
            if loss is None or keras.tree.is_nested(loss) or not isinstance(labels, np.ndarray):
                continue
            if (found := _label_rule(keras.losses.get(loss), labels, shape)) is None:
                continue
            bad, rule = found
            if bad.any() and weight is not None:
                bad = bad & _aligned(weight, labels)
            if bad.any() and self._model.has_masks:
                mask = np.concatenate([results[index] for results in self._looks(own)])
                bad = bad & _aligned(mask[: len(labels)], labels)
            if bad.any():
                raise InputError(
                    f"y of {owner} holds the label {labels[bad][0]}, but {rule}. Renumber the "
                    "labels or change the model. To skip a label, give it a sample_weight of 0."
                )
