"""Calls of `Simulation.fit`: rounds, with Keras callbacks, scores and checkpoints between."""

import contextlib
import functools
import signal
import warnings
from collections.abc import Sequence
from typing import Any

import keras

from federated.execution import rounds
from federated.execution.federation import Logs
from federated.execution.fused_program import MOST_ROUNDS
from federated.fitting.progress import LogReader, Progress
from federated.fitting.request import Request
from federated.runtime import agreement, backend
from federated.scheduling import samplers
from federated.scheduling.scheduler import RoundPlan
from tfgda.checkpoints.signals import DeferredSignals
from tfgda.swapping import swapped

# Rounds that are run in one go last about so long, so that progress shows and Ctrl-C is heard.
_BLOCK_SECONDS = 0.5
_STOCK_READERS = (keras.callbacks.History, keras.callbacks.CSVLogger)


class _History(keras.callbacks.History):
    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        super().on_epoch_end(epoch, logs)
        # Callbacks get a copy of the logs, to which some add.
        self.latest = logs


def _with_columns(write: Any, names: Sequence[str], epoch: int, logs: Logs) -> None:
    """A `CSVLogger` keeps the columns of the first round, which need not be scored."""
    write(epoch, dict.fromkeys(names, "NA") | logs)


class Fit:
    """`stack` holds the claim on the checkpoints' folder."""

    def __init__(self, request: Request, stack: contextlib.ExitStack) -> None:
        self.federation = federation = request.federation
        self.watch = request.watch
        self._request, self.history = request, _History()
        self._model, self._checkpointer = federation.trainer.model.keras_model, request.checkpointer
        callbacks, done = request.callbacks, federation.ledger.counts.rounds
        self._epochs = range(done, done + request.rounds)
        if self._checkpointer:
            self._epochs = stack.enter_context(self._checkpointer.opened(callbacks))
        if self._checkpointer and request.output:
            about = self._checkpointer.description(), request.rounds, request.scored_names()
            callbacks = [*callbacks, stack.enter_context(request.output.opened(*about))]
        self._callbacks = callbacks
        for logger in (one for one in callbacks if isinstance(one, keras.callbacks.CSVLogger)):
            own = functools.partial(_with_columns, logger.on_epoch_end, request.scored_names())
            stack.enter_context(swapped(logger, "on_epoch_end", own))
        self._watched = not all(
            isinstance(one, LogReader) or type(one) in _STOCK_READERS for one in callbacks
        )
        verbose = request.verbose if backend.cluster.is_lead else 0
        progress = [Progress(self._epochs, 2 if verbose == 2 else 1)] if verbose else []
        self._listeners = keras.callbacks.CallbackList(
            [*callbacks, self.history, *progress],
            model=self._model,
            verbose=verbose,
            epochs=self._epochs.stop,
            steps=1,
        )
        self._logs: Logs = {}
        self.stopped = federation.diverged = False

    @property
    def is_done(self) -> bool:
        return self.stopped or not self._epochs

    def begin(self) -> None:
        self._model.stop_training = False
        self.federation.publish()
        self._listeners.on_train_begin()
        if self._checkpointer:
            self._adopt_changes()
            self._checkpointer.begin([*self._callbacks, self.history])
            self.federation.publish()
        self.watch.before_fit()
        self.federation.scheduler.begin(self._size, len(self._epochs))
        # So that there is always an earlier checkpoint to fall back on.
        if self._checkpointer and self._checkpointer.is_new:
            self.save(force=True)

    @property
    def _size(self) -> int:
        return self._request.clients_per_round or len(self.federation.population.ids)

    def unattended_rounds(self) -> int:
        """How many can pass before something needs the model or the state."""
        request, checkpointer = self._request, self._checkpointer
        periods = [
            1 if self._watched or not self.federation.runtime.vectorized else None,
            request.validation_freq if request.scorers else None,
            checkpointer.every if checkpointer else None,
        ]
        until = (period - self._epochs.start % period for period in periods if period)
        return min([len(self._epochs), *until])

    def next_plans(self, count: int) -> list[RoundPlan]:
        self._announce()
        self._adopt_changes()
        self.watch.before_rounds()
        federation, population = self.federation, self.federation.population
        if sampler := self._request.sampler:
            known = federation.scheduler, federation.ledger, self._request.losses, self._size
            plan = samplers.plan(sampler, *known)
            federation.run.check_cohort(plan.room, len(population.ids))
            agreement.check_same({"the sampler's cohort": plan.cohort})
            return [plan]
        # Data that is uploaded goes round by round, and the next is loaded meanwhile.
        epochs = self._epochs[: count if population.is_resident else 2]
        plans = federation.scheduler.draw(len(epochs), self._size)
        if population.prefetchers:
            orders = (federation.in_work_order(plan.cohort) for plan in plans)
            population.expect([id_ for order in orders for id_ in order])
        return plans[:count]

    def end_rounds(self, all_logs: Sequence[Logs]) -> None:
        federation, checkpointer, request = self.federation, self._checkpointer, self._request
        if self._watched:
            federation.publish()
        self.watch.after_rounds(all_logs)
        for index, logs in enumerate(all_logs):
            if index:
                self._announce()
            epoch, self._epochs, self._logs = self._epochs.start, self._epochs[1:], logs
            self._listeners.on_train_batch_end(0, logs)
            diverged = logs is all_logs[-1] and self._rewind_if_diverged(ending=not self._epochs)
            if (epoch + 1) % request.validation_freq == 0 or not self._epochs or diverged:
                for prefix, score in request.scorers.items():
                    logs |= {f"{prefix}_{name}": value for name, value in score().items()}
            self._listeners.on_epoch_end(epoch, logs)
            if checkpointer:
                checkpointer.record(epoch, self.history.latest)
        if self._model.stop_training and not diverged:
            self._rewind_if_diverged(ending=True)
        self.stopped = bool(self._model.stop_training or diverged)

    def _rewind_if_diverged(self, *, ending: bool) -> bool:
        self.federation.diverged = self.watch.has_diverged(ending=ending)
        if self.federation.diverged:
            self.watch.rewind()
        return self.federation.diverged

    def save(self, *, force: bool) -> None:
        if self._checkpointer:
            self._adopt_changes()
            self._checkpointer.tick(stopped=self.stopped, force=force or self.is_done)

    def end(self) -> None:
        self._adopt_changes()
        self.federation.publish()
        self._listeners.on_train_end(self._logs)
        self._adopt_changes()
        if self._request.output:
            self._request.output.finish(self._request.scorers, self._callbacks)

    def _announce(self) -> None:
        self._listeners.on_epoch_begin(self._epochs.start)
        self._listeners.on_train_batch_begin(0)

    def _adopt_changes(self) -> None:
        federation = self.federation
        if self._watched and federation.model_was_changed():
            federation.set_weights(federation.trainer.model.read())
            federation.publish()


def run(requests: Sequence[Request]) -> list[keras.callbacks.History]:
    """Takes the fits through their rounds side by side."""
    signals = DeferredSignals(saving=True)
    with contextlib.ExitStack() as stack:
        if any(request.checkpointer for request in requests):
            stack.enter_context(signals)
        fits = [Fit(request, stack) for request in requests]
        try:
            for fit in fits:
                fit.begin()
            _run_rounds(fits, signals)
        except BaseException:
            for fit in fits:
                fit.federation.publish()
            raise
        for fit in fits:
            fit.end()
    for federation in (fit.federation for fit in fits if fit.federation.diverged):
        warnings.warn(
            f"The run diverged, and stopped at round {federation.ledger.counts.rounds}. The model "
            "has gone back to its weights from before that. Lower the learning rate, or clip the "
            "gradients.",
            RuntimeWarning,
            stacklevel=3,
        )
    return [fit.history for fit in fits]


def _run_rounds(fits: Sequence[Fit], signals: DeferredSignals) -> None:
    count = 1
    while live := [fit for fit in fits if not fit.is_done]:
        logs = rounds.advance({fit.federation: fit.next_plans(count) for fit in live})
        for fit in live:
            fit.end_rounds(logs[fit.federation])
        seconds = sum(own[0]["seconds"] for own in logs.values())
        free = (fit.unattended_rounds() for fit in live if not fit.is_done)
        count = max(1, min([int(_BLOCK_SECONDS / seconds), MOST_ROUNDS, *free]))
        # A cluster's processes must agree on what comes next, though their callbacks may differ.
        stops = (fit.stopped for fit in live)
        fewest, number, *stopped = backend.cluster.largest(-count, signals.pending, *stops)
        count = -int(fewest)
        for fit, stop in zip(live, stopped, strict=True):
            fit.stopped = bool(stop)
            fit.save(force=bool(number))
        if number:
            backend.cluster.wait()  # no process may leave before the lead has saved
            if not signals.pending:
                signal.raise_signal(int(number))
            signals.release()
