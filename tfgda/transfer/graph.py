"""A copy of a model with its nested models opened up, so that it can be cut anywhere."""

import dataclasses
from typing import Any

import keras

from tfgda import keras_internals
from tfgda.errors import InputError, first_line


@dataclasses.dataclass(frozen=True)
class Step:
    """One call of a layer, or of an operation such as indexing."""

    operation: Any
    inputs: list[Any]
    outputs: list[Any]

    @property
    def has_weights(self) -> bool:
        return bool(getattr(self.operation, "weights", None))


def fresh_inputs(like: Any) -> Any:
    return keras.tree.map_structure(
        lambda tensor: keras.Input(tensor.shape[1:], dtype=tensor.dtype, name=tensor.name), like
    )


class Graph:
    """Records the steps of the models that it is asked to `copy`, without layers to `leave_out`."""

    def __init__(self, leave_out: tuple[type, ...] = ()) -> None:
        self._leave_out = leave_out
        self.steps: list[Step] = []
        self._copies: dict[int, Any] = {}
        self._names: set[str] = set()
        #: The layer that each copy was made from, by the copy's id.
        self.sources: dict[int, Any] = {}

    def producer(self, tensor: Any) -> Step | None:
        made = (s for s in reversed(self.steps) if any(tensor is output for output in s.outputs))
        return next(made, None)

    def copy(self, operation: Any, *args: Any, **kwargs: Any) -> Any:
        """Calls a copy of `operation`, weights included, on symbolic tensors."""
        if isinstance(operation, self._leave_out):
            return args[0]
        masked = any(mask is not None for mask in keras.tree.flatten(kwargs.get("mask")))
        if keras_internals.is_graph(operation) and not masked:
            if not _is_saved_whole(operation):
                return keras_internals.run_graph(operation, args[0], self.copy)
            args = (keras.tree.pack_sequence_as(operation.input, keras.tree.flatten(args[0])),)
        fresh = id(operation) not in self._copies
        if fresh:
            self._copies[id(operation)] = self._blank(operation)
        copy = self._copies[id(operation)]
        outputs = copy(*args, **kwargs)
        if fresh and copy is not operation:
            _fill(copy, operation)
            self.sources[id(copy)] = operation
        tensors = [
            t for t in keras.tree.flatten((args, kwargs)) if isinstance(t, keras.KerasTensor)
        ]
        self.steps.append(Step(copy, tensors, keras.tree.flatten(outputs)))
        return outputs

    def _blank(self, operation: Any) -> Any:
        # Training changes none of these, and a config holds neither a function nor a vocabulary.
        shared = isinstance(operation, keras.layers.Lambda) or hasattr(operation, "get_vocabulary")
        if shared or not isinstance(operation, keras.Layer):
            return operation
        name, number = operation.name, 1
        while name in self._names:
            number += 1
            name = f"{operation.name}_{number}"
        self._names.add(name)
        kinds = {type(layer) for layer in keras_internals.all_layers(operation)}
        own = {kind.__name__: kind for kind in kinds if not kind.__module__.startswith("keras")}
        try:
            with keras.saving.custom_object_scope(own):
                return type(operation).from_config(operation.get_config() | {"name": name})
        except (NotImplementedError, TypeError, ValueError) as error:
            raise InputError(
                f"The layer {operation.name} cannot be copied. Give {type(operation).__name__} a "
                f"get_config that returns its arguments. Keras said: {first_line(error)}"
            ) from error


def _is_saved_whole(model: Any) -> bool:
    """keras-hub's backbones rebuild themselves, and some of their own layers cannot."""
    return (
        type(model).__module__.startswith("keras_hub.")
        and any(
            type(layer).__module__.startswith("keras_hub.") and layer.weights
            for layer in model.layers
            if not isinstance(layer, keras.Model)
        )
        and not hasattr(model, "backbone")
    )


def _fill(copy: Any, original: Any) -> None:
    if not original.built:
        return
    pairs = list(zip(*map(keras_internals.all_layers, (copy, original)), strict=False))
    for mine, theirs in pairs:
        # A config may lack adapters that were added later, and Dense forgets their alpha.
        if getattr(theirs, "lora_enabled", False):
            if not mine.lora_enabled:
                mine.enable_lora(theirs.lora_rank)
            mine.lora_alpha = theirs.lora_alpha
    if [v.shape for v in copy.weights] != [v.shape for v in original.weights]:
        raise InputError(
            f"The weights of the layer {original.name} do not fit inputs of this shape. Give the "
            "shape that the model was trained on."
        )
    copy.set_weights(original.get_weights())
    for layer in keras_internals.all_layers(copy):
        if isinstance(layer, keras.layers.Normalization):
            layer.finalize_state()  # it computes with constants made from its weights
    # Outer layers first, since each passes its setting inward.
    for mine, theirs in pairs:
        mine.trainable = theirs.trainable
    for mine, theirs in zip(copy.weights, original.weights, strict=True):
        mine.trainable = theirs.trainable  # such as the kernel beneath an adapter
