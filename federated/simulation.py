"""The Keras-like loop over rounds."""

import inspect
import os
import warnings
from collections.abc import Hashable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np

from federated.algorithms.base import SCORED, Algorithm
from federated.bridges import tff_export
from federated.checkpoints import description
from federated.checkpoints.checkpointing import Author
from federated.data import origins
from federated.evaluation.scoring import Scorer
from federated.execution import joining, personal
from federated.execution.assembly import assemble
from federated.execution.rounds import advance
from federated.fitting import loop
from federated.fitting.divergence import Watch
from federated.fitting.request import Request
from federated.round.process import Process
from federated.run import Run
from federated.runtime import agreement
from federated.scheduling.samplers import Sampler
from federated.trees import Tree
from tfgda.errors import check_choice, check_count


def _checked(which: str | None) -> str | None:
    return None if which is None else check_choice("which", which, (*SCORED, "all_clients"))


class Simulation:
    """Trains a compiled Keras model across simulated clients.

    >>> import federated
    >>> model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(1)])
    >>> model.compile(keras.optimizers.SGD(0.1), "mse")
    >>> x = np.random.default_rng(0).normal(size=(64, 2))
    >>> clients = federated.partition.iid(x, x.sum(axis=1), clients=4)
    >>> simulation = Simulation(model, federated.FedAvg(), clients, local_epochs=5)
    >>> simulation.fit(rounds=10, verbose=0).history["loss"][-1] < 1e-3
    True

    Args:
        model: its weights are the start, and its optimizer, loss and metrics are the clients'.
        algorithm: such as `federated.AdaStride()`, which needs no tuning.
        clients: maps each client's id to `(x, y)`, `(x, y, sample_weight)` or a `tf.data.Dataset`
            of those. TFF's `ClientData` and `federated.LazyClients` serve too.
        local_epochs: a client's passes over its data in a round.
        local_steps: in place of `local_epochs`: its steps in a round, whatever its size.
        batch_size: the examples in a local step.
        learning_rate_decay: the factor on the learning rate from one round to the next.
        seed: decides cohorts, shuffling, augmentation and dropout.
        fill_last_batch: completes a short batch with rows drawn from the client, as the thesis
            does. By default it counts as it is, as in Keras.
        augmentation: a Keras layer without weights that training batches pass through.
        class_weight: as in Keras's `fit`, or "balanced" to give all classes the same total.
        local_layers: those that each client keeps to itself: layers, their names or classes.
            `keras.layers.BatchNormalization` gives FedBN, and "head" a personal last layer.
        keep_client_models: keeps each client's latest model, for `get_weights("all_clients")`.
        scored: the model that is scored and saved: "aggregate", "cloud" or "average". By default
            the algorithm's choice, which for most is the aggregate.
        lowering: "auto", "xla", "graph" or "mixed" (TensorFlow), "vmap" (JAX), or "eager".
        chunk_size: how many clients train at once. By default, what suits the device.
        precision: "bfloat16" trains the hidden layers in that, or on a CPU their large products.
            Weights and scores stay float32.
        state_budget: a `federated.StateBudget` for the clients' state.
        server_optimizer: a Keras optimizer that takes the round's mean update as its gradient.
        aggregator: one of `federated.aggregators` or a `federated.uploads.Stage`, or a list of
            them in their order. Unless the last combines the uploads, the weighted mean does.
        privacy: a `federated.Privacy` for each client, or a `federated.RowPrivacy` for each row.
        compression: one of `federated.compression`, for the uploads.
        attack: one of `federated.attacks`.
        conditions: a `federated.Conditions`, for a simulated clock and unreliable clients.
        diagnostics: a function that takes a round's updates, as `Weights` by client, and returns
            a dict of figures for the logs. It is no part of the round, and no traffic.

    Attributes:
        attackers: the ids of the clients that attack.
    """

    def __init__(
        self, model: keras.Model, algorithm: Algorithm, clients: Mapping[Any, Any], **settings: Any
    ) -> None:
        federation, self._admit = assemble(Run(algorithm, **settings), model, clients)
        description.check_shared(federation)
        self.model, self.attackers, self._federation = model, federation.attackers, federation
        self._model, self._runtime = federation.trainer.model, federation.runtime
        self._scorer, self._author = Scorer(federation, self._admit.check_values), Author()
        self._watch = Watch(federation, self._scorer)
        weights = self._admit.class_weight
        by_class = [weights.get(at, 1) for at in range(max(weights) + 1)] if weights else None
        self._notes = {**origins.notes_of(clients), "class_weights": by_class}

    # So that `help` and notebooks list the settings, which `Run` declares.
    __init__.__signature__ = inspect.Signature(  # type: ignore[attr-defined]
        [*inspect.signature(__init__).parameters.values()][:-1]
        + [*inspect.signature(Run).parameters.values()][1:]
    )

    @property
    def algorithm(self) -> Algorithm:
        """The one given; in a resumed run, with the defaults that the run began with."""
        return self._federation.run.algorithm

    @property
    def diverged(self) -> bool:
        """Whether the last `fit` did. The model then has its weights from before that."""
        return self._federation.diverged

    @property
    def process(self) -> Process:
        """The federated computations that this runs: `initialize` and `next`."""
        return self._federation.process

    @property
    def lowering(self) -> str:
        """The one in use, also where "auto" was asked for."""
        return self._runtime.lowering

    @property
    def chunk_size(self) -> int:
        """How many clients train at once."""
        return self._runtime.chunk_size

    @property
    def devices(self) -> int:
        """How many devices share a cohort."""
        return self._runtime.devices

    @property
    def rounds(self) -> int:
        """How many rounds have been run."""
        return self._federation.ledger.counts.rounds

    @property
    def privacy_spent(self) -> dict[str, Any] | None:
        """Under privacy: `epsilon` so far, `delta`, and any `noise_multiplier` and `key_file`.

        Under `RowPrivacy`, `epsilon` is the highest of those in `epsilon_by_client`.
        """
        return self._federation.scheduler.report()

    @property
    def server_state(self) -> Tree:
        """The algorithm's state at the server."""
        return self._federation.state.algorithm

    def client_state(self, client: Hashable) -> Tree:
        """The algorithm's state at a client."""
        self._federation.check_cohort([client])
        return self._federation.store[client].algorithm

    def next_arguments(self, cohort: Iterable[Hashable]) -> tuple[Any, ...]:
        """What `run_round(cohort)` would pass to `process.next`, the largest client first."""
        return self._federation.arguments(self._federation.plan(list(cohort)))[1]

    def get_weights(self, which: str | None = None) -> list[np.ndarray]:
        """As `model.get_weights()`.

        Args:
            which: "aggregate" is the mean of the last cohort's models, "cloud" is what the next
                starts from, "average" is a running average of the aggregates and their batch
                statistics, and "all_clients" is the mean of every client's latest model. By
                default the `scored` one.
        """
        return self._model.to_list(self._federation.weights(_checked(which)))

    def get_client_weights(self, client: Hashable, tuning_epochs: int = 0) -> list[np.ndarray]:
        """The model that scores the client, with all that is its own, as `model.get_weights()`.

        With `tuning_epochs`, the client first trains all of that on its data. The run is unchanged.
        """
        self._federation.check_cohort([client])
        weights = self._federation.weights(None, client)
        epochs = check_count("tuning_epochs", tuning_epochs, 0)
        return self._model.to_list(self._scorer.tuner.tune(weights, client, epochs))

    def set_weights(self, weights: Sequence[np.ndarray]) -> None:
        """Continues from these weights. Local layers stay, as does state that holds no model."""
        self._federation.set_weights(self._model.from_list(weights))
        self._federation.publish()
        self._watch.start_anew()

    def get_local_weights(self) -> dict[Hashable, list[np.ndarray]]:
        """Each client's local layers: their trainable weights, and then the others.

        Under None are those with which a client that has not trained is scored. If the algorithm
        has a `personal_model`, each client's state follows, and under None the server's too.
        """
        return personal.read(self._federation)

    def set_local_weights(self, weights: Mapping[Hashable, Sequence[np.ndarray]]) -> None:
        """Takes what `get_local_weights` returned. Any under None go to the clients not named."""
        personal.write(self._federation, weights)

    def add_clients(self, clients: Mapping[Any, Any]) -> None:
        """Lets new clients join, between rounds or from a callback."""
        joining.check_open(self._federation)
        joining.add(self._federation, self._admit.newcomers(clients))
        description.check_shared(self._federation)

    def run_round(self, cohort: Iterable[Hashable]) -> dict[str, Any]:
        """Runs one round with these clients, and returns its logs."""
        self._get_ready(stacklevel=3)
        federation, cohort = self._federation, list(cohort)
        plan = federation.plan(cohort)
        agreement.check_same({"the cohort": sorted(map(str, cohort))})
        (logs,) = advance({federation: [plan]})[federation]
        federation.publish()
        return logs

    def evaluate(self, data: Any, which: str | None = None) -> dict[str, Any]:
        """The loss and metrics on `(x, y)`, or on a dict of clients taken together."""
        which = _checked(which)
        return self._scorer.score(self._scorer.hold_out(data, "data"), which)

    def evaluate_clients(
        self, data: Mapping[Any, Any], tuning_epochs: int = 0
    ) -> dict[Hashable, dict[str, Any]]:
        """For each client of `data` that has any: its number of `examples`, loss and metrics.

        With `tuning_epochs`, also `tuned_loss` and so on, for the weights that `get_client_weights`
        gives. Clients tune on their training data, so add any that are new.
        """
        return self._scorer.score_each(data, check_count("tuning_epochs", tuning_epochs, 0))

    def export(self, folder: str | os.PathLike[str]) -> None:
        """Writes the process, from its start, as a Python package for stock TFF 0.87."""
        tff_export.write(self._federation, Path(folder).expanduser())

    def fit(
        self,
        rounds: int,
        clients_per_round: int | None = None,
        *,
        sampler: Sampler | None = None,
        validation_data: Any = None,
        test_data: Any = None,
        validation_freq: int = 1,
        callbacks: Sequence[keras.callbacks.Callback] | None = None,
        verbose: int | str = "auto",
        checkpoint_dir: str | os.PathLike[str] | None = None,
        checkpoint_freq: int | None = None,
        output_dir: str | os.PathLike[str] | None = None,
    ) -> keras.callbacks.History:
        """Runs `rounds` more rounds. Afterwards the model holds what `get_weights()` gives.

        Args:
            rounds: how many. Callbacks see each as an epoch, counted from the first ever run.
            clients_per_round: how many clients are drawn for each; by default all train.
            sampler: a function that takes a `federated.Draw` and returns a round's cohort. By
                default clients are drawn uniformly.
            validation_data: `(x, y)` or a dict of held-out clients, logged as `val_...`.
            test_data: the same, logged as `test_...`.
            validation_freq: scores them after every so many rounds, and after the last.
            callbacks: Keras callbacks. If one changes the model's weights, training goes on
                from those.
            verbose: 0 is silent, 1 shows a progress bar, 2 prints a line for each round.
            checkpoint_dir: a folder in which the run is saved, and from which it resumes.
                With it, `rounds` is the run's total, so that the same call finishes the run.
            checkpoint_freq: the rounds between checkpoints. By default it goes by their cost.
            output_dir: a run folder to write, as `federate` does, with the metrics, the curves,
                the model and the checkpoints. It resumes as a `checkpoint_dir` does.
        """
        request = self._request(
            1,
            rounds,
            clients_per_round,
            sampler=sampler,
            validation_data=validation_data,
            test_data=test_data,
            validation_freq=validation_freq,
            callbacks=callbacks,
            verbose=verbose,
            checkpoint_dir=checkpoint_dir,
            checkpoint_freq=checkpoint_freq,
            output_dir=output_dir,
        )
        return loop.run([request])[0]

    def _request(self, *arguments: Any, **options: Any) -> Request:
        request = Request(
            self._federation,
            self._scorer,
            self._author,
            self._watch,
            self._notes,
            *arguments,
            **options,
        )
        self._get_ready(stacklevel=4)
        return request

    def _get_ready(self, stacklevel: int) -> None:
        """Before rounds: takes the settings as they are now, but not the model's weights."""
        self._runtime.hyperparameters.read()
        # Not adopted, because several simulations may share a model.
        if self._federation.model_was_changed():
            warnings.warn(
                "The model's weights were changed outside this Simulation, which goes on from its "
                "own. To train from others, call simulation.set_weights(weights) first.",
                stacklevel=stacklevel,
            )
