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

_ROWS_AT_ONCE, _BYTES_AT_ONCE = 256, 2**22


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


def _in_groups(sets: Mapping[str, Examples]) -> Iterator[dict[str, Examples]]:
    """Neighbours of one form, up to some megabytes of them."""
    group, room, last = dict[str, Examples](), _BYTES_AT_ONCE, None
    for owner, own in sets.items():
        size, form = sum(array.nbytes for array in trees.leaves(own)), examples.signature(own)
        if group and (size > room or form != last):
            yield group
            group, room = {}, _BYTES_AT_ONCE
        group[owner], room, last = own, room - size, form
    yield group


def _look(model: StatelessModel, tables: Any, structure: Any, *leaves: Tensor) -> list[Tensor]:
    """Each output's mask, then each lookup's table and extremes. The compiler drops the rest."""
    (weights, x), lookups = structure.unflatten(leaves), []

    def spy(table: int, call: Any, inputs: Tensor, *args: Any, **kwargs: Any) -> Any:
        if not kwargs.get("reverse"):  # keras-hub's way from features back to logits
            ids = ops.cast(inputs, "int32")
            lookups.append(ops.stack([ops.array(table, "int32"), ops.min(ids), ops.max(ids)]))
        return call(inputs, *args, **kwargs)

    with contextlib.ExitStack() as undo:
        for table, (layer, _) in enumerate(tables):
            undo.enter_context(swapped(layer, "call", functools.partial(spy, table, layer.call)))
        masks = map(keras_internals.mask_of, keras.tree.flatten(model.predict(weights, x)))
    rows = trees.leaves(x)[0].shape[:1]
    return [*(ops.ones(rows) if mask is None else mask for mask in masks), *lookups]


class ValueChecks:
    """Call it with examples by their owners. `form` has the dtypes in which they will train."""

    def __init__(self, model: StatelessModel, form: Examples) -> None:
        self._model, self._form = model, form
        self._tables = _tables(model.keras_model)
        inputs = getattr(model.keras_model, "inputs", None)
        self._rows = (inputs and inputs[0].shape[0]) or _ROWS_AT_ONCE
        self._program: Any = None
        self._lock = threading.Lock()  # lazy clients are checked by the threads that load them

    def __call__(self, sets: Mapping[str, Examples]) -> None:
        # Many small sets are checked together first, and one by one only to name the culprit.
        for some in _in_groups({owner: own for owner, own in sets.items() if examples.count(own)}):
            with contextlib.suppress(InputError):
                if len(some) > 1:
                    parts = list(some.values())
                    self._check("", trees.map_leaves(lambda *all_: np.concatenate(all_), *parts))
                    continue
            for owner, own in some.items():
                self._check(owner, own)

    def _check(self, owner: str, own: Examples) -> None:
        self._check_ids(owner, own)
        self._check_labels(owner, own)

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
        look = functools.partial(_look, self._model, self._tables, structure)
        lowering = runtime.backend.pruning_lowering
        try:
            (program := runtime.Program(look, lowering))(*leaves)
        except Exception:  # a lookup within a loop cannot be seen; backends differ in kinds
            self._tables.clear()
            return runtime.Program(look, lowering)
        return program

    def _check_ids(self, owner: str, own: Examples) -> None:
        for results in self._looks(own) if self._tables else ():
            for index, low, high in results[len(keras.tree.flatten(self._model.outputs)) :]:
                table = self._tables[index][1]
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
