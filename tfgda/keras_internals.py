"""Every use of private Keras API. `tests/test_keras_internals.py` checks each against Keras."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any

import keras
from keras.src.backend import compute_output_spec
from keras.src.backend.common import global_state
from keras.src.backend.common.masking import get_keras_mask, set_keras_mask
from keras.src.models.functional import Functional
from keras.src.optimizers.base_optimizer import BaseOptimizer
from keras.src.random import seed_generator
from keras.src.random.seed_generator import GLOBAL_SEED_GENERATOR
from keras.src.saving.keras_saveable import KerasSaveable
from keras.src.trainers.trainer import model_supports_jit as model_supports_jit
from keras.src.utils import rng_utils

from tfgda.swapping import swapped

# Keras's TensorFlow optimizer overrides these to write straight into `tf.Variable`s, past any
# `StatelessScope`. The backend-neutral versions go through the scope.
_NEUTRAL_METHODS = (
    "assign",
    "assign_add",
    "assign_sub",
    "_var_key",
    "_apply_weight_decay",
    "_backend_update_step",
    "_clip_by_norm",
)
_Neutral = type(
    "_Neutral",
    (keras.optimizers.Optimizer,),
    {name: getattr(BaseOptimizer, name) for name in _NEUTRAL_METHODS},
)


def stateless_copy(optimizer: Any, variables: Sequence[Any]) -> Any:
    """A fresh, built copy whose `apply` works in a `StatelessScope` on every backend.

    Its learning rate is a variable, even where the original has a schedule, and it takes
    gradients that are not scaled.
    """
    # Between the optimizer's own class and the backend's, so that its overrides still apply.
    neutral: Any = type(type(optimizer).__name__, (type(optimizer), _Neutral), {})
    copy = fresh_copy(optimizer, 1.0, variables, neutral)
    copy.loss_scale_factor = None
    copy.build(list(variables))
    return copy


def config_at_rate(optimizer: Any, rate: Any) -> dict[str, Any]:
    """`get_config` with another rate. It works, too, for a schedule that has no config."""
    own = vars(optimizer)
    before, own["_learning_rate"] = own["_learning_rate"], 1.0
    try:
        return {**optimizer.get_config(), "learning_rate": rate}
    finally:
        own["_learning_rate"] = before


def fresh_copy(optimizer: Any, rate: Any, variables: Sequence[Any], kind: Any = None) -> Any:
    """An unbuilt optimizer, for any of `variables`, with the same settings but for its rate."""
    copy = (kind or type(optimizer)).from_config(config_at_rate(optimizer, rate))
    # Exclusions from weight decay are not in the config.
    pattern = getattr(optimizer, "_exclude_from_weight_decay_pattern", None)
    excluded = getattr(optimizer, "_exclude_from_weight_decay", ())
    copy.exclude_from_weight_decay(
        var_list=[v for v in variables if optimizer._var_key(v) in excluded],
        var_names=[pattern.pattern] if pattern else None,
    )
    return copy


def routed_optimizer(optimizer: Any, variable: Any) -> Any:
    """The optimizer to which a `MultiOptimizer` gives this variable."""
    return optimizer._optimizer_map(variable)


def slot_index(optimizer: Any, variable: Any) -> int:
    return optimizer._get_variable_index(variable)


def variables_trained_by(optimizer: Any) -> list[Any]:
    return optimizer._trainable_variables


def train_only(optimizer: Any, variables: Sequence[Any], *, some: bool) -> None:
    """Has a built optimizer step `some` of its variables, or all again. JAX names none."""
    own = vars(optimizer)
    own["_trainable_variables"] = list(variables)
    own.pop("apply", None)
    if some:
        apply = optimizer.apply
        own["apply"] = lambda grads, trainable_variables=None: apply(grads, list(variables))
    if isinstance(optimizer, keras.optimizers.LossScaleOptimizer):
        train_only(optimizer.inner_optimizer, variables, some=some)


def schedule_of(optimizer: Any) -> Any:
    """The optimizer's `LearningRateSchedule`, or None."""
    rate = optimizer._learning_rate
    return rate if isinstance(rate, keras.optimizers.schedules.LearningRateSchedule) else None


def build(model: Any, batch: tuple[Any, ...]) -> None:
    """Creates the variables of a compiled model, its metrics and its optimizer, as `fit` does."""
    model._symbolic_build(data_batch=batch)


def output_spec(model: Any, x: Any) -> Any:
    """As `build` finds it, by tracing. The layers' own `compute_output_shape` may be wrong."""
    symbolic = keras.tree.map_structure(lambda t: keras.KerasTensor(t.shape, t.dtype), x)
    return compute_output_spec(model, symbolic, training=False)


def forward(model: Any, x: Any, training: bool) -> Any:
    return model(x, training=training) if model._call_has_training_arg else model(x)


def loss(model: Any, x: Any, y: Any, y_pred: Any, sample_weight: Any, training: bool) -> Any:
    """`model.compute_loss`, also where an override of it takes no `training`."""
    return model._compute_loss(x, y, y_pred, sample_weight, training=training)


def loss_weights(model: Any) -> Any:
    """As they were given to `compile`."""
    return getattr(model._compile_loss, "_user_loss_weights", None)


def compiled_with(model: Any) -> list[Any]:
    """The optimizer, the loss and the metrics, as they were given to `compile`."""
    config = model._compile_config.config if model.compiled else {}
    return [config.get(name) for name in ("optimizer", "loss", "metrics", "weighted_metrics")]


def compiled_parts(model: Any) -> list[Any]:
    """The optimizers, losses and metrics, and the functions that those wrap."""
    parts = keras.tree.flatten(compiled_with(model))
    for part in parts:  # which grows
        inner = (getattr(part, name, None) for name in ("fn", "_fn", "metric", "inner_optimizer"))
        parts += filter(None, inner)
    return [part for part in parts if not isinstance(part, str | None)]


def is_stock(thing: Any) -> bool:
    """Whether the object or function is one of Keras's, keras-hub's or ours."""
    is_ours = thing.__module__.startswith(("keras.", "keras_hub.", "tfgda."))
    return is_ours and not isinstance(thing, keras.layers.Lambda)


def track_loss(model: Any, loss: Any, rows: Any) -> None:
    model._loss_tracker.update_state(loss, sample_weight=rows)


def compiled_losses(model: Any) -> list[Any]:
    """The `Loss` objects that a built model calls."""
    return [one.loss for one in getattr(model._compile_loss, "_flat_losses", None) or ()]


@contextlib.contextmanager
def tracking_outputs_by(model: Any, rows: Any) -> Iterator[None]:
    """Within it, each output's logged loss counts for so many rows, and not for the batch's."""

    def update(original: Any, loss: Any, sample_weight: Any) -> None:
        original(loss, sample_weight=rows)

    with contextlib.ExitStack() as undo:
        for tracker in model._compile_loss.metrics:
            own = functools.partial(update, tracker.update_state)
            undo.enter_context(swapped(tracker, "update_state", own))
        yield


def mask_of(tensor: Any) -> Any:
    return get_keras_mask(tensor)


@contextlib.contextmanager
def with_mask(tensor: Any, mask: Any) -> Iterator[None]:
    """Within it, the tensor's mask hides what this one does, too."""
    own = get_keras_mask(tensor)
    set_keras_mask(tensor, mask if own is None else keras.ops.logical_and(own, mask))
    try:
        yield
    finally:
        set_keras_mask(tensor, own)


def with_moments(layer: Any, moments: Callable[..., Any]) -> AbstractContextManager[None]:
    """Within it, a `BatchNormalization` gets mean and variance from `moments(axes, x, mask)`."""
    return swapped(layer, "_moments", functools.partial(moments, layer._reduction_axes))


def random_seed_dtype() -> str:
    """Read off a seed, since Keras 3.15 and 3.16 have it under different names."""
    return keras.backend.standardize_dtype(seed_generator.draw_seed(0).dtype)


def _global_generator(stock: Callable[[], Any] = seed_generator.global_seed_generator) -> Any:
    """Keras refuses its own while JAX traces, because of its variable. Ours has none."""
    own = global_state.get_global_attribute(GLOBAL_SEED_GENERATOR)
    return stock() if isinstance(own, keras.random.SeedGenerator | None) else own


@contextlib.contextmanager
def with_global_generator(generator: Any) -> Iterator[None]:
    """Within it, and on this thread, `keras.random` draws from this where it has no seed."""
    seed_generator.global_seed_generator = _global_generator  # for good, since threads overlap
    before = global_state.get_global_attribute(GLOBAL_SEED_GENERATOR)
    global_state.set_global_attribute(GLOBAL_SEED_GENERATOR, generator)
    try:
        yield
    finally:
        global_state.set_global_attribute(GLOBAL_SEED_GENERATOR, before)


class WatchfulScope(keras.StatelessScope):
    """Notes as `strangers` the variables that are assigned within it and that it was not given."""

    def __init__(self, state: Any) -> None:
        super().__init__(state, collect_losses=True)
        self.strangers: list[Any] = []

    def add_update(self, update: Any) -> None:
        if id(update[0]) not in self.state_mapping:
            self.strangers.append(update[0])
        super().add_update(update)


def global_seed() -> int | None:
    """The last that `keras.utils.set_random_seed` was given."""
    return rng_utils.get_random_seed()


# Bookkeeping, much of it by `id`; what `fit` leaves behind; and what calling or seeding sets.
_UNTRACED = {
    *("_tracker", "_inbound_nodes", "_outbound_nodes", "_nodes", "_loss_ids", "_losses", "_called"),
    *("_call_signature", "call_signature_parameters", "_parent_path", "_build_shapes_dict"),
    *("_trainable_variables_indices", "_exclude_from_weight_decay_cache", "_initial_seed"),
    *("history", "train_function", "test_function", "predict_function", "stop_training"),
    *("_jax_state", "_jax_state_synced", "_eval_epoch_iterator", "supports_jit"),
    *("_distribute_strategy", "_distribution_strategy", "_tracked", "_functional_layer_ids"),
}


def traced_attributes(thing: Any) -> dict[str, Any]:
    """Its `vars`, without those of Keras's objects that no trace of them depends on."""
    if not type(thing).__module__.startswith("keras") and not isinstance(thing, KerasSaveable):
        return vars(thing)
    skipped = {"name", "_name"} if isinstance(thing, keras.KerasTensor) else _UNTRACED
    # TensorFlow's tracking keeps its own under `_self_`.
    return {n: v for n, v in vars(thing).items() if n not in skipped and n[:6] != "_self_"}


def stateful_variables(thing: Any) -> list[Any]:
    """Those that it holds itself, and that a stateless call of it is given."""
    if isinstance(thing, keras.Layer):
        return [*thing._trainable_variables, *thing._non_trainable_variables]
    if isinstance(thing, keras.random.SeedGenerator):
        return [thing.state]
    if isinstance(thing, keras.Optimizer):
        return [variable for variable in thing.variables if len(variable.shape)]
    return thing.variables if isinstance(thing, keras.Metric) else []


def habits_of(variable: Any) -> list[Any]:
    """What a trace depends on besides its name, shape and dtype."""
    names = "trainable", "constraint", "regularizer", "overwrite_with_gradient", "_autocast"
    return [getattr(variable, name) for name in names]


def kernel_without_adapter(layer: Any) -> Any:
    return layer._kernel


def is_seed(variable: Any) -> bool:
    return variable.name == "seed_generator_state"


def all_metrics(model: Any) -> list[Any]:
    """The model's metrics, with those given to `compile` out of their container."""
    compiled = model._compile_metrics
    others = [metric for metric in model.metrics if metric is not compiled]
    return others + ([] if compiled is None else compiled.metrics)


def metric_function(metric: Any) -> Any:
    """The function whose mean a metric takes, or None."""
    return getattr(metric, "_fn", None)


def takes_logits(metric: Any) -> bool:
    """`AUC` leaves it out of its config."""
    settings = getattr(metric, "_fn_kwargs", {})
    return bool(getattr(metric, "_from_logits", False) or settings.get("from_logits"))


def take_direction(metric: Any, source: Any) -> None:
    """Callbacks read from it whether more is better."""
    metric._direction = getattr(source, "_direction", None)


def update_metrics(model: Any, y: Any, y_pred: Any, mask: Any, sample_weight: Any) -> None:
    """Adds the real rows of a padded batch to the model's compiled metrics.

    `compute_metrics` would count the padding, because it weights `weighted_metrics` only.
    `mask` and `sample_weight` have the structure of `y_pred`.
    """
    compiled = model._compile_metrics
    if compiled is None:
        return
    for metrics, weights in (
        (compiled._flat_metrics, mask),
        (compiled._flat_weighted_metrics, sample_weight),
    ):
        outputs = map(compiled._flatten_y, (y, y_pred, weights))
        for metric, *arguments in zip(metrics, *outputs, strict=False):
            if metric is not None:
                metric.update_state(*arguments)


def with_kernel(layer: Any, kernel: Any) -> AbstractContextManager[None]:
    """Within it, a Dense or Conv layer computes with this tensor in place of its kernel."""
    return swapped(layer, "_kernel", kernel)


def all_layers(layer: Any) -> list[Any]:
    """The layer and those within it, at any depth, once each."""
    return layer._flatten_layers()


def kernel_layers(layer: Any) -> list[Any]:
    """The built Dense and Conv layers within `layer`: those that can be pruned or quantized."""
    kinds = keras.layers.Dense | keras.layers.Conv1D | keras.layers.Conv2D | keras.layers.Conv3D
    return [one for one in all_layers(layer) if isinstance(one, kinds) and one.built]


def inner_layers(layer: Any) -> list[Any]:
    """The layers that `layer` itself holds, in the order in which it was given them."""
    return layer._flatten_layers(include_self=False, recursive=False)


def is_graph(layer: Any) -> bool:
    """Whether all that `layer` does is to call the layers of its graph."""
    return getattr(type(layer), "call", None) in (Functional.call, keras.Sequential.call)


def calls_in(model: Any) -> list[tuple[Any, list[Any], list[Any]]]:
    """Each operation of a graph in order, with its flat inputs and outputs. Empty for others."""
    graph = getattr(model, "_functional", model) if is_graph(model) else None
    by_depth = getattr(graph, "_nodes_by_depth", {})
    nodes = (node for depth in sorted(by_depth, reverse=True) for node in by_depth[depth])
    return [(n.operation, n.input_tensors, n.outputs) for n in nodes if not n.is_input]


def run_graph(model: Any, inputs: Any, call: Callable[..., Any]) -> Any:
    """The outputs of a graph in which `call(operation, *args, **kwargs)` stands for each call."""
    if not isinstance(model, keras.Sequential):
        return model._run_through_graph(inputs, call_fn=call)
    for layer in model.layers:
        inputs = call(layer, inputs)
    return inputs
