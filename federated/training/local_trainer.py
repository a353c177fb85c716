"""A client's work in a round, as `Algorithm.train` sees it."""

import itertools
from collections.abc import Callable
from typing import NamedTuple, cast

from keras import ops

from federated import hooks, runtime
from federated.population.population import ClientData
from federated.scheduling.ledger import ClientConfig, Rates
from federated.training import batches, loss_scaling, randomness
from federated.training.batches import Batch
from federated.training.forward import Forward, RowFunction
from federated.training.local_layers import ClientModel
from federated.training.model import ModelWeights
from federated.training.optimizer import State
from federated.training.step import Step, refuse_unnoised
from federated.training.trainer import Trainer, position_of
from federated.trees import Tree
from federated.weights import Tensor, Weights
from tfgda.errors import check_choice

Gradient = Callable[[Step], Weights]


class Training(NamedTuple):
    """The outcome of a client's local steps."""

    pseudo_gradient: Weights  # g_i: where the steps started, minus w
    total_rate: Tensor  # the sum of the steps' learning rates: K_i·η_t
    mean_gradient: Weights | None  # of the loss alone; see `Algorithm.needs_mean_gradient`
    model: ClientModel = cast(ClientModel, None)  # after the steps; its `weights` are w
    carry: Tree = ()  # the last `Step.carry`, or whatever `Algorithm.train` hands on
    metrics: tuple[Tensor, ...] = ()  # sums, for the logs


class _Progress(NamedTuple):
    weights: ModelWeights  # without the frozen ones
    optimizer: State
    loss_scale: Tensor | None
    metrics: tuple[Tensor, ...]
    total_rate: Tensor
    total_gradient: Weights | None
    carry: Tree


class LocalTrainer:
    """Trains and scores models on one client's rows.

    Attributes:
        model: the `ClientModel` to start from: what the server sent, and the local layers.
    """

    def __init__(
        self,
        trainer: Trainer,
        model: ClientModel,
        gradient: Gradient,
        frozen: Weights,
        data: ClientData,
        config: ClientConfig,
        rates: Rates,
    ) -> None:
        self._trainer, self.model, self._gradient, self._frozen = trainer, model, gradient, frozen
        self._data, self._config, self._rates = data, config, rates
        self._calls = itertools.count()

    def _whole(self, model: ClientModel) -> ModelWeights:
        hooks.like("LocalTrainer", model, self.model, "a model like its own", verb="get")
        return self._trainer.layers.join(model, self._frozen)

    def _steps(self, per_epoch: Tensor, epochs: int | None) -> Tensor:
        if epochs is not None:
            return epochs * per_epoch
        if self._config.assignment:
            return self._config.assignment.steps
        if self._trainer.local_steps is None:
            return self._trainer.epochs * per_epoch
        return self._trainer.local_steps * ops.minimum(per_epoch, 1)

    def train(
        self,
        model: ClientModel,
        gradient: Gradient | None = None,
        *,
        epochs: int | None = None,
        layers: str = "all",
        carry: Tree = (),
    ) -> Training:
        """Takes local steps, with a fresh optimizer. Each call shuffles the rows anew.

        Args:
            model: where to start.
            gradient: takes a `Step`. By default the algorithm's own `gradient`.
            epochs: by default as many as the run gives this client.
            layers: which of them move: "all", "shared" or "local".
            carry: the first `Step.carry`.
        """
        trainer, data, key = self._trainer, self._data, self._config.key
        check_choice("layers", layers, ("all", "shared", "local"))
        key = batches.mix(key, call) if (call := next(self._calls)) else key
        if self._config.secrets and (call or epochs is not None):
            refuse_unnoised("takes more steps than ε is counted for")
        per_epoch = batches.count(data, trainer.batch_size)
        steps = self._steps(per_epoch, epochs)
        divisor = ops.cast(ops.maximum(steps, 1), "float32")

        def draw(index: Tensor) -> Batch:
            fill = trainer.fill_last_batch
            return batches.shuffled(data, trainer.batch_size, index, key[0], fill=fill)

        def step(before: _Progress, batch: Batch | None, index: Tensor) -> _Progress:
            when = index, batches.mix(key[1], index), position_of(self._rates, index, divisor)
            return self._step(before, batch, *when, gradient or self._gradient, layers)

        start, scale = self._whole(model)._replace(frozen=Weights([])), trainer.optimizer.loss_scale
        first = _Progress(
            weights=start,
            optimizer=trainer.optimizer.initial_state(start.trainable),
            loss_scale=ops.array(scale, "float32") if scale else None,
            metrics=trainer.model.empty_metrics(),
            total_rate=ops.zeros((), "float32"),
            total_gradient=model.weights.map(ops.zeros_like) if trainer.track_gradient else None,
            carry=carry,
        )
        short = ops.zeros(0, "int8") if trainer.fill_last_batch else self._config.short_batch
        short = None if trainer.model.pads else short
        if self._config.secrets:
            begun = ops.zeros((), "int32"), first
            _, last = runtime.loop(
                lambda s: s[0] < steps, lambda s: (s[0] + 1, step(s[1], None, s[0])), begun
            )
        else:
            last = batches.fold(step, first, draw, per_epoch, steps, short)
        end = trainer.layers.split(last.weights)
        mean = last.total_gradient and last.total_gradient / divisor
        moved = model.weights - end.weights
        return Training(moved, last.total_rate, mean, end, last.carry, last.metrics)

    def _step(
        self,
        before: _Progress,
        batch: Batch | None,
        index: Tensor,
        key: Tensor,
        position: Tensor,
        rule: Gradient,
        layers: str,
    ) -> _Progress:
        model, optimizer = self._trainer.model, self._trainer.optimizer
        division, now = self._trainer.layers.trainable, before.weights._replace(frozen=self._frozen)
        if batch is None:
            assert self._trainer.private
            statistics, metrics, scale = now.statistics, before.metrics, before.loss_scale
            plain = self._trainer.private.gradient(now, self._data, self._config.secrets, index)
        else:
            # The compiler drops what the rule does not use of this pass, and shares the rest.
            (statistics, metrics), plain, scale = loss_scaling.gradient(
                lambda at: model.run(now._replace(trainable=at), before.metrics, batch, key),
                now.trainable,
                before.loss_scale,
                like=(now.statistics, before.metrics),
            )

        def run(shared: Weights) -> Forward:
            if batch is None:
                refuse_unnoised("passes over a batch itself, with no clip and no noise")
            at = division.join(shared, division.local(now.trainable))
            return Forward(model, now._replace(trainable=at), batch, key, training=True)

        def of_moving_layers(new: Weights, otherwise: Weights) -> Weights:
            shared = division.shared(otherwise if layers == "local" else new)
            return division.join(shared, division.local(otherwise if layers == "shared" else new))

        rates = optimizer.rates(self._rates.base, position)
        w, g = division.shared(now.trainable), division.shared(plain)
        step = Step(run, w, g, scale, batch, index, key, rates[0], before.carry)
        with randomness.drawing("gradient", key):
            gradient = division.join(hooks.like("gradient", rule(step), w), division.local(plain))
        hooks.like("step.carry", step.carry, before.carry, "as LocalTrainer.train got it", "stay")
        if step.learning_rate is not rates[0]:
            factor = ops.divide_no_nan(ops.cast(step.learning_rate, "float32"), rates[0])
            rates = [factor * rate for rate in rates]
        gradient = of_moving_layers(gradient, gradient.map(ops.zeros_like))
        slots, moved = optimizer.apply(before.optimizer, now.trainable, gradient, rates, position)
        weights = ModelWeights(of_moving_layers(moved, now.trainable), statistics, Weights([]))
        total = before.total_gradient and before.total_gradient + g
        rate = before.total_rate + rates[0]
        return _Progress(weights, slots, scale, metrics, rate, total, step.carry)

    def _check_open(self) -> None:
        if self._config.secrets:
            refuse_unnoised("reads the client's rows, with no clip and no noise")

    def loss(self, model: ClientModel) -> Tensor:
        """The mean of the compiled loss over all the client's rows, in inference mode."""
        stateless, config = self._trainer.model, self._config
        self._check_open()
        rows = self._data, self._trainer.batch_size, self._config.short_batch
        metrics = stateless.score(self._whole(model), *rows, config.key[1])
        return ops.cast(stateless.metric_results(metrics)["loss"], "float32")

    def sum(self, function: RowFunction, model: ClientModel | None = None) -> Tensor:
        """Over all the client's rows, of a number or a vector for each, in inference mode.

        Args:
            function: takes a `Forward`. Rows that a mask or a weight of 0 hides do not count.
            model: by default the trainer's own.
        """
        trainer, weights = self._trainer, self._whole(model or self.model)
        self._check_open()

        def term(batch: Batch, index: Tensor) -> Tensor:
            key = batches.mix(self._config.key[1], index)
            return Forward(trainer.model, weights, batch, key, training=False)._sum(function)

        zero = ops.zeros((), "int32")
        example = batches.in_order(self._data, trainer.batch_size, zero)._replace(mask=None)
        return batches.fold_in_order(
            lambda total, batch, index: total + term(batch, index),
            ops.zeros_like(term(example, zero)),
            self._data,
            trainer.batch_size,
            None if trainer.model.pads else self._config.short_batch,
        )
