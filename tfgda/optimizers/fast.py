"""Separate learning rates for head and backbone (Varno's thesis, chapter 6)."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import keras
from keras.optimizers import Optimizer
from keras.optimizers.schedules import LearningRateSchedule
from keras.saving import deserialize_keras_object, serialize_keras_object

from tfgda import keras_internals
from tfgda.errors import InputError, check_number
from tfgda.optimizers.groups import HEAD, usual_backbone_rate, variable_groups


@keras.saving.register_keras_serializable(package="tfgda")
class ScaledSchedule(LearningRateSchedule):
    def __init__(self, schedule: Any, factor: float) -> None:
        self.schedule, self.factor = schedule, factor

    def __call__(self, step: Any) -> Any:
        return self.factor * self.schedule(step)

    def get_config(self) -> dict[str, Any]:
        return {"schedule": serialize_keras_object(self.schedule), "factor": self.factor}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "ScaledSchedule":
        return cls(**deserialize_keras_object(config))


def _scaled(rate: Any, factor: float) -> Any:
    if isinstance(rate, LearningRateSchedule):
        return ScaledSchedule(rate, factor)
    return float(rate) * factor


def _rate(optimizer: Optimizer) -> Any:
    return keras_internals.schedule_of(optimizer) or float(optimizer.learning_rate)


def _optimizer(name: str, given: Any) -> Optimizer:
    if isinstance(given, FAST | keras.optimizers.LossScaleOptimizer):
        raise InputError(f"{name} must be a plain optimizer, got a {type(given).__name__}.")
    if not isinstance(given, Optimizer | LearningRateSchedule):
        given = check_number(f"{name}, if not an optimizer or a schedule,", given)
    optimizer = given if isinstance(given, Optimizer) else keras.optimizers.Adam(given)
    if optimizer.built or optimizer.loss_scale_factor:
        raise InputError(f"{name} must be a new optimizer, without a loss_scale_factor.")
    return optimizer


@dataclasses.dataclass
class _Routing:
    """In an object of its own, so that Keras neither tracks these nor saves them twice."""

    optimizers: list[Optimizer]  # by group
    ratios: list[float] | None  # of each group's rate to the head's; None with schedules
    order: list[int]  # the group of each trainable variable. Ids and paths do not survive saving
    group_of: dict[int, int] = dataclasses.field(default_factory=dict)  # by a variable's id


@keras.saving.register_keras_serializable(package="tfgda")
class FAST(Optimizer):
    """Trains a model's head with one optimizer and its backbone with another.

    `learning_rate` is the head's. Setting it, as Keras's callbacks do, scales the backbone's too.

    >>> model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(8), keras.layers.Dense(2)])
    >>> optimizer = FAST(model, head=keras.optimizers.SGD(1.0), backbone=keras.optimizers.SGD(0.25))
    >>> optimizer.learning_rate = 0.5
    >>> float(optimizer.backbone.learning_rate)
    0.125

    Args:
        model: the built model that will be compiled with this optimizer.
        head: an optimizer, or a rate or a schedule for Adam.
        backbone: the same, for all other layers. By default 1e-4, or 3e-6 for a transformer.
        head_layers: a layer or its name, or a list of them. By default the last trainable layer.
        layer_decay: the factor on the backbone's rate from each layer to the one before it.
    """

    def __init__(
        self,
        model: keras.Model,
        head: Any = 1e-2,
        backbone: Any = None,
        *,
        head_layers: Any = None,
        layer_decay: float = 1.0,
        name: str = "fast",
    ) -> None:
        super().__init__(0.0, name=name)
        if isinstance(model, _Routing):  # from `from_config`
            self._routing = model
            return
        by_depth = check_number("layer_decay", layer_decay, 1, positive=True) < 1
        group_of = variable_groups(model, head_layers, by_depth)
        backbone = usual_backbone_rate(model) if backbone is None else backbone
        head, backbone = _optimizer("head", head), _optimizer("backbone", backbone)
        if head is backbone:
            raise InputError("head and backbone are one optimizer. Give each its own.")
        if by_depth and backbone.global_clipnorm:
            raise InputError("With layer_decay each layer is clipped alone. Use clipnorm instead.")
        optimizers = [head, backbone]
        for depth in range(1, max(group_of.values())):
            rate = _scaled(_rate(backbone), layer_decay**depth)
            optimizers.append(keras_internals.fresh_copy(backbone, rate, model.weights))
        rates = [_rate(optimizer) for optimizer in optimizers]
        fixed = all(isinstance(rate, float) for rate in rates) and rates[HEAD] > 0
        self._routing = _Routing(
            optimizers,
            [rate / rates[HEAD] for rate in rates] if fixed else None,
            [group_of[id(variable)] for variable in model.trainable_variables],
            group_of,
        )

    @property
    def head(self) -> Optimizer:
        """The head's optimizer."""
        return self._routing.optimizers[HEAD]

    @property
    def backbone(self) -> Optimizer:
        """With `layer_decay`, the optimizer of the backbone's last layer."""
        return self._routing.optimizers[1]

    @property
    def learning_rate(self) -> Any:
        return self.head.learning_rate

    @learning_rate.setter
    def learning_rate(self, rate: Any) -> None:
        if self._routing.ratios is None:
            raise InputError(
                "FAST's rate can be set only if it was made with plain rates, the head's above 0. "
                "Use schedules or a callback that sets the rate, not both."
            )
        for optimizer, ratio in zip(self._routing.optimizers, self._routing.ratios, strict=True):
            optimizer.learning_rate = _scaled(rate, ratio)

    def set_rates(self, head: float, backbone: float) -> None:
        """Sets both rates, where `learning_rate` would keep their ratio."""
        self.learning_rate = head
        ratios: Any = self._routing.ratios
        for optimizer, ratio in zip(self._routing.optimizers[1:], ratios[1:], strict=True):
            optimizer.learning_rate = backbone * ratio / ratios[1]

    @property
    def variables(self) -> list[Any]:
        inner = [v for optimizer in self._routing.optimizers for v in optimizer.variables]
        return [*super().variables, *inner]

    def optimizer_of(self, variable: Any) -> Optimizer:
        """The optimizer that steps this variable of the model."""
        if id(variable) not in self._routing.group_of:
            raise InputError("This FAST belongs to another model. Make a new one for this.")
        return self._routing.optimizers[self._routing.group_of[id(variable)]]

    def _deal(self, variables: Sequence[Any], items: Sequence[Any]) -> list[tuple[Any, list[Any]]]:
        """Each optimizer that has any of the `variables`, with their `items`."""
        hands: dict[Optimizer, list[Any]] = {one: [] for one in self._routing.optimizers}
        for variable, item in zip(variables, items, strict=True):
            hands[self.optimizer_of(variable)].append(item)
        return [pair for pair in hands.items() if pair[1]]

    def build(self, variables: Sequence[Any]) -> None:
        if self.built:
            return
        routing = self._routing
        if not routing.group_of and len(variables) == len(routing.order):
            routing.group_of = dict(zip(map(id, variables), routing.order, strict=True))
        for optimizer, own in self._deal(variables, variables):
            optimizer.build(own)
        routing.order = [routing.group_of[id(variable)] for variable in variables]
        super().build(list(variables))

    def apply(self, grads: Sequence[Any], trainable_variables: Sequence[Any] | None = None) -> None:
        variables = list(trainable_variables or keras_internals.variables_trained_by(self))
        self.build(variables)
        for optimizer, pairs in self._deal(variables, list(zip(grads, variables, strict=True))):
            if any(gradient is not None for gradient, _ in pairs):
                optimizer.apply_gradients(pairs)
        self.iterations.assign_add(1)

    def finalize_variable_values(self, var_list: Sequence[Any]) -> None:
        for optimizer, own in self._deal(var_list, var_list) if self.built else ():
            optimizer.finalize_variable_values(own)

    def set_weights(self, weights: Sequence[Any]) -> None:
        for variable, value in zip(self.variables, weights, strict=True):
            variable.assign(value)

    def save_own_variables(self, store: Any) -> None:
        """Keras finds `head` and `backbone` and saves them, so they are left out here."""
        for index, variable in enumerate(self._unseen_variables()):
            store[str(index)] = variable.numpy()

    def load_own_variables(self, store: Any) -> None:
        # A model saved before its first step has no slots yet.
        if len(store.keys()) == len(variables := self._unseen_variables()):
            for index, variable in enumerate(variables):
                variable.assign(store[str(index)])

    def _unseen_variables(self) -> list[Any]:
        deeper = self._routing.optimizers[2:]
        return [self.iterations, *(v for optimizer in deeper for v in optimizer.variables)]

    def get_config(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "optimizers": [serialize_keras_object(o) for o in self._routing.optimizers],
            "ratios": self._routing.ratios,
            "order": self._routing.order,
        }

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> "FAST":
        optimizers = [deserialize_keras_object(o, custom_objects) for o in config["optimizers"]]
        return cls(_Routing(optimizers, config["ratios"], config["order"]), name=config["name"])
