"""The model that `adapt` returns."""

import functools
import inspect
import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import keras
from keras import layers
from keras.saving import deserialize_keras_object, serialize_keras_object

from tfgda import backend, keras_internals, loading, resizing
from tfgda.data.texts import Tokenizer, as_texts
from tfgda.errors import InputError
from tfgda.forms import choosing, convolution
from tfgda.layers import FeatureNormalization
from tfgda.layers.transformer import tokenizer_of
from tfgda.optimizers import FAST
from tfgda.optimizers.groups import RESNET_RATE, usual_backbone_rate
from tfgda.swapping import swapped
from tfgda.transfer import adapters, passes, tasks
from tfgda.transfer.graph import fresh_inputs
from tfgda.transfer.l2_sp import pull
from tfgda.transfer.metrics import for_task

_SETTINGS = ("task", "method", "batch_norm", "l2_sp")


def _taking_texts(name: str, argument: str = "x") -> Callable[..., Any]:
    """Keras's method of this name, for which a text model tokenizes any strings."""

    def method(self: "AdaptedModel", *args: Any, **kwargs: Any) -> Any:
        if args:
            args = self._encoded(args[0]), *args[1:]
        elif argument in kwargs:
            kwargs[argument] = self._encoded(kwargs[argument])
        return getattr(super(AdaptedModel, self), name)(*args, **kwargs)

    return functools.wraps(getattr(keras.Model, name))(method)


@keras.saving.register_keras_serializable(package="tfgda")
class AdaptedModel(keras.Model):
    """A backbone, then any pooling, normalization and dropout, then a new head. See `adapt`.

    Attributes:
        backbone: a model of the pretrained layers.
        head: the new `Dense` layer.
        source_head: a model from the backbone's output to the pretrained model's, or None. It is
            saved with this model, but is not among its weights and is never trained.
        tokenizer: of a text model, or None. Call it with strings for the ids that the model takes,
            as a dataset of batches needs. The model's own methods take strings too.
    """

    tokenizer: Tokenizer | None
    __call__ = _taking_texts("__call__", "inputs")
    evaluate = _taking_texts("evaluate")
    predict_on_batch = _taking_texts("predict_on_batch")
    test_on_batch = _taking_texts("test_on_batch")
    train_on_batch = _taking_texts("train_on_batch")

    def __init__(
        self,
        backbone: keras.Model,
        top: Sequence[keras.Layer],
        source_head: keras.Model | None,
        *,
        task: str,
        method: str,
        batch_norm: str,
        l2_sp: float,
        trained: Mapping[str, Any] | None = None,
        **kwargs: Any,
    ) -> None:
        if trained:
            adapters.restore(backbone, trained)
        adapters.keep_apart(backbone)
        inputs = fresh_inputs(backbone.input)
        x = backbone(inputs)
        for layer in top:
            x = layer(x)
        super().__init__(inputs, x, **kwargs)
        self.backbone, self.head = backbone, top[-1]
        self.task, self.method, self.batch_norm, self.l2_sp = task, method, batch_norm, l2_sp
        # Past Keras's tracking, which would add them to the weights. Saving still finds them.
        object.__setattr__(self, "source_head", source_head)
        object.__setattr__(self, "_top", tuple(top))
        object.__setattr__(self, "_held", [])
        object.__setattr__(self, "tokenizer", tokenizer_of(backbone))
        self._keep_batch_norm_frozen()
        convolution.use_fastest_forms(backbone)
        resizing.use_compilable_form(backbone)
        for layer in keras_internals.all_layers(backbone):
            # DINOv2 would derive its position embeddings anew on loading, losing trained ones.
            if type(layer).load_own_variables.__module__.startswith("keras_hub."):
                plain = functools.partial(keras.Layer.load_own_variables, layer)
                vars(layer)["load_own_variables"] = plain
        if l2_sp:
            pull(backbone, l2_sp, self)

    @property
    def normalization(self) -> FeatureNormalization | None:
        """The layer before the head that normalizes the features, if there is one."""
        return next((one for one in self._top if isinstance(one, FeatureNormalization)), None)

    def source_model(self) -> keras.Model:
        """The backbone, as it is now, under the pretrained model's head."""
        if self.source_head is None:
            raise InputError(
                "The pretrained model had no head to keep, or it needs more than the features. "
                "Adapt one with its top, such as a keras-hub ImageClassifier, and cut below it."
            )
        inputs = fresh_inputs(self.backbone.input)
        return keras.Model(inputs, self.source_head(self.backbone(inputs)), name="source")

    def uncompiled(self) -> "AdaptedModel":
        """A model of the same layers, to save without the optimizer's state or L2-SP's."""
        settings: Any = {name: getattr(self, name) for name in _SETTINGS} | {"l2_sp": 0.0}
        return AdaptedModel(self.backbone, self._top, self.source_head, name=self.name, **settings)

    def merged(self) -> "AdaptedModel":
        """An uncompiled copy without adapters, whose kernels have taken them in."""
        config = adapters.without_ranks(self.uncompiled().get_config()) | {"trained": None}
        with loading.own_objects(self):
            plain = AdaptedModel.from_config(config)
        for mine, theirs in ((self, plain), (self.source_head, plain.source_head)):
            if mine is not None:
                adapters.merge(mine, theirs)
        return plain

    def save_adapters(self, path: str | os.PathLike[str]) -> None:
        """Writes an NPZ file of all that training changes: adapters, head and any statistics."""
        adapters.save(Path(path), self, self._changing())

    def load_adapters(self, path: str | os.PathLike[str]) -> None:
        """Into a model that `adapt` made alike, from the same pretrained model."""
        adapters.load(Path(path), self)

    def _changing(self) -> list[Any]:
        top = [variable for layer in self._top for variable in layer.weights]
        return adapters.changing(self.backbone, self._backbone_parameters()) + top

    def _encoded(self, x: Any) -> Any:
        texts = self.tokenizer and as_texts(x)
        return self.tokenizer(texts) if self.tokenizer and texts else x

    def predict(self, x: Any, batch_size: int | None = None, *args: Any, **kwargs: Any) -> Any:
        """As in Keras. Strings are put in batches by their length."""
        if self.tokenizer and (texts := as_texts(x)):
            return passes.outputs(self, self.tokenizer.tokens(texts), batch_size or 32)
        return super().predict(x, batch_size, *args, **kwargs)

    def _with_backbone(self, backbone: keras.Model) -> "AdaptedModel":
        """An uncompiled model with the same top, on a backbone that wraps this one's."""
        settings: Any = {name: getattr(self, name) for name in _SETTINGS}
        return AdaptedModel(backbone, self._top, self.source_head, name=self.name, **settings)

    def _backbone_parameters(self) -> list[Any]:
        """The backbone's trainable weights, also while they are held."""
        # A frozen model lists none, even if layers within it were unfrozen since.
        return list(self._held) or [v for v in self.backbone.weights if v.trainable]

    def _from_features(self, features: Any, training: bool) -> Any:
        """The outputs for what the backbone gave."""
        for layer in self._top:
            features = layer(features, training=training)
        return features

    def hold_backbone(self, held: bool) -> None:
        """Stops or resumes the backbone's training. Works from a callback, during `fit`."""
        if held == bool(self._held):
            return
        if held and not self._backbone_parameters():
            raise InputError("The backbone is frozen for good, so it cannot be held and released.")
        inner: Any = getattr(self.optimizer, "inner_optimizer", self.optimizer)
        if inner.use_ema or isinstance(inner, keras.optimizers.MultiOptimizer):
            raise InputError("This optimizer must step all variables. Use tfgda.optimizers.FAST.")
        if not self.optimizer.built:
            self.optimizer.build(self.trainable_variables)
        variables = self._backbone_parameters()
        for variable in variables:
            variable.trainable = not held
        self._held[:] = variables if held else []
        keras_internals.train_only(self.optimizer, self.trainable_variables, some=held)
        self.make_train_function(force=True)

    def _keep_batch_norm_frozen(self) -> None:
        for layer in keras_internals.all_layers(self.backbone):
            if self.batch_norm == "frozen" and isinstance(layer, layers.BatchNormalization):
                layer.trainable = False

    def _usual_optimizer(self, frozen: bool) -> Any:
        if self.method == "fast" or frozen or adapters.adapted_layers(self):
            return FAST(self)
        # A head would learn next to nothing at a transformer's rate.
        one_rate = usual_backbone_rate(self) == RESNET_RATE
        return keras.optimizers.Adam(RESNET_RATE) if one_rate else FAST(self, head=RESNET_RATE)

    def compile(
        self,
        optimizer: Any = None,
        loss: Any = None,
        loss_weights: Any = None,
        metrics: Any = None,
        weighted_metrics: Any = None,
        *args: Any,
        **kwargs: Any,
    ) -> None:
        """As in Keras, with defaults that suit the method and the task."""
        self._keep_batch_norm_frozen()
        frozen = not self._backbone_parameters()
        if optimizer is None:
            optimizer = self._usual_optimizer(frozen)
        inner = getattr(optimizer, "inner_optimizer", optimizer)
        single_rate = not isinstance(inner, FAST | keras.optimizers.MultiOptimizer)
        if self.method == "fast" and single_rate and not frozen:
            warnings.warn(
                'A "fast" model needs a higher rate for its head than for its backbone, and this '
                "optimizer has a single rate. Use tfgda.optimizers.FAST.",
                stacklevel=2,
            )
        loss, metrics = tasks.loss_for(self.task, loss), for_task(self.task, metrics)
        weighted = weighted_metrics and for_task(self.task, weighted_metrics)
        given = optimizer, loss, loss_weights, metrics, weighted, *args
        super().compile(*given, **kwargs)
        named = inspect.signature(keras.Model.compile).bind(self, *given, **kwargs).arguments
        self._chooses_xla = named.get("jit_compile", "auto") == "auto"

    def _trains_in_xla(self) -> bool:
        """Keras leaves XLA off on a CPU, where our forms in it train a ResNet faster."""
        parts = *keras_internals.all_layers(self), *keras_internals.compiled_parts(self)
        return (
            keras.config.backend() == "tensorflow"
            and backend.on_cpu()
            and self._chooses_xla
            and not self.run_eagerly
            and keras_internals.model_supports_jit(self)
            # Code of the user's own may hold operations that XLA lacks.
            and all(map(keras_internals.is_stock, parts))
            and choosing.repays_compiling(self)
        )

    def make_train_function(self, force: bool = False) -> Any:
        is_made = self.train_function is not None and not force
        if is_made or not self._trains_in_xla():
            return super().make_train_function(force)

        plain = self.train_step

        def in_forms(data: Any) -> Any:
            with choosing.in_form(self, "spectral"):
                return plain(data)

        with swapped(self, "train_step", backend.in_xla_or(in_forms, plain)):
            return super().make_train_function(force)

    def compile_from_config(self, config: dict[str, Any]) -> None:
        self.compile(**deserialize_keras_object(config))
        self.optimizer.build(self.trainable_variables)

    def fit(
        self, *args: Any, output_dir: str | os.PathLike[str] | None = None, **kwargs: Any
    ) -> keras.callbacks.History:
        """As in Keras. `output_dir` is a new folder for the model, its metrics and its curves.

        `tfgda.report` and `tfgda.predict` read it. Unlike that of `tfgda.finetune`, it does not
        resume.
        """
        given = inspect.signature(keras.Model.fit).bind(self, *args, **kwargs).arguments
        del given["self"]
        given["x"] = self._encoded(given.get("x"))
        if isinstance(held := given.get("validation_data"), tuple | list) and held:
            given["validation_data"] = self._encoded(held[0]), *held[1:]
        if output_dir is not None:
            from tfgda.finetuning.recording import Recording  # which imports this module

            others = list(given.get("callbacks") or ())
            given["callbacks"] = [
                *others,
                Recording(Path(output_dir).expanduser(), given.get("x"), others),
            ]
        try:
            history = super().fit(**given)
        finally:
            self.hold_backbone(False)  # also after Ctrl-C, when callbacks are not told
        normalization = self.normalization
        if (
            normalization
            and normalization.inference == "recalibration"
            and not normalization.examples.numpy()
        ):
            warnings.warn(
                "The feature normalization has no statistics to predict with. Train with "
                "tfgda.callbacks.Recalibration.",
                stacklevel=2,
            )
        return history

    def get_config(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "backbone": serialize_keras_object(self.backbone),
            "top": [serialize_keras_object(layer) for layer in self._top],
            "source_head": serialize_keras_object(self.source_head),
            **{name: getattr(self, name) for name in _SETTINGS},
            "trained": adapters.describe(self.backbone, self._backbone_parameters()),
        }

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> "AdaptedModel":
        return cls(**deserialize_keras_object(config, custom_objects))


def adapted(model: keras.Model, user: str) -> AdaptedModel:
    if not isinstance(model, AdaptedModel):
        raise InputError(f"{user} must know the backbone. Make the model with tfgda.adapt.")
    return model
