"""The Keras-like loop over rounds."""

import os
import warnings
from collections.abc import Hashable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np

from federated import runtime, trees
from federated.aggregators import Aggregator
from federated.algorithms.base import Algorithm
from federated.algorithms.checks import check_algorithm
from federated.attacks import Attack
from federated.checkpoints.checkpointing import Author
from federated.clients import class_weights, examples, lazy
from federated.clients.checks import check_clients, common_form, sizes_of
from federated.clients.conditions import Conditions
from federated.clients.population import Population
from federated.compression import Compressor
from federated.evaluation.scoring import Scorer
from federated.export import package
from federated.loop import agreement, fitting, joining
from federated.loop.divergence import Watch
from federated.loop.federation import Federation
from federated.loop.fit_request import Request
from federated.loop.rounds import advance
from federated.parts import Parts
from federated.privacy import coverage
from federated.privacy.mechanism import Privacy
from federated.privacy.poisson import PoissonRoster
from federated.process import Process
from federated.state_budget import StateBudget
from federated.training import padding_trial
from federated.training.admission import Admission
from federated.training.local_layers import LocalLayers
from federated.training.model import StatelessModel
from federated.training.optimizer import PureOptimizer
from federated.training.trainer import Trainer, setup_of
from federated.training.value_checks import ValueChecks
from federated.trees import Tree
from tfgda.data.checks import most_bytes
from tfgda.errors import InputError, check_choice, check_count, check_number

_MODELS = ("aggregate", "cloud", "all_clients")
_MOST_STEPS = 2**24  # of a client in a round, which programs count in float32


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
        algorithm: such as `federated.AdaBest()`.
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
            `keras.layers.BatchNormalization` gives FedBN, and the last layer a personal head.
        keep_client_models: keeps each client's latest model, for `get_weights("all_clients")`.
        lowering: "auto", "xla", "graph" (TensorFlow), "vmap" (JAX), or "eager" for debugging.
        chunk_size: how many clients train at once. By default, what suits the device.
        precision: "bfloat16" trains the hidden layers in that. Weights and scores stay float32.
        state_budget: a `federated.StateBudget` for the clients' state.
        server_optimizer: a Keras optimizer that takes the round's mean update as its gradient.
        aggregator: one of `federated.aggregators`. By default the weighted mean.
        privacy: a `federated.Privacy`.
        compression: one of `federated.compression`, for the uploads.
        attack: one of `federated.attacks`.
        conditions: a `federated.Conditions`, for a simulated clock and unreliable clients.

    Attributes:
        attackers: the ids of the clients that attack.
    """

    def __init__(
        self,
        model: keras.Model,
        algorithm: Algorithm,
        clients: Mapping[Any, Any],
        *,
        local_epochs: int = 1,
        local_steps: int | None = None,
        batch_size: int = 32,
        learning_rate_decay: float = 1.0,
        seed: int = 0,
        fill_last_batch: bool = False,
        augmentation: keras.Layer | None = None,
        class_weight: Mapping[int, float] | str | None = None,
        local_layers: Any = (),
        keep_client_models: bool = False,
        lowering: str = "auto",
        chunk_size: int | None = None,
        precision: str | None = None,
        state_budget: StateBudget | None = None,
        server_optimizer: keras.optimizers.Optimizer | None = None,
        aggregator: Aggregator | None = None,
        privacy: Privacy | None = None,
        compression: Compressor | None = None,
        attack: Attack | None = None,
        conditions: Conditions | None = None,
    ) -> None:
        check_algorithm(algorithm)
        parts = Parts(server_optimizer, aggregator, privacy, compression, attack, conditions)
        parts.check(algorithm)
        local_epochs = check_count("local_epochs", local_epochs, 1, _MOST_STEPS)
        if local_steps is not None:
            local_steps = check_count("local_steps", local_steps, 1, _MOST_STEPS)
            if local_epochs != 1:
                raise InputError("local_steps takes the place of local_epochs. Give one of them.")
        batch_size = check_count("batch_size", batch_size)
        decay = check_number("learning_rate_decay", learning_rate_decay, 1, positive=True)
        seed = check_count("seed", seed, 0)
        check_choice("lowering", lowering, ("auto", *runtime.backend.lowerings))
        if not isinstance(state_budget, StateBudget | None):
            raise InputError(f"state_budget must be a federated.StateBudget, got {state_budget!r}.")
        in_cluster = runtime.backend.cluster.size > 1
        if in_cluster and lowering not in ("auto", "vmap"):
            raise InputError(f"Several processes share a run only under 'vmap', not {lowering!r}.")
        self.model = model

        checked = check_clients(clients, model)
        self._class_weights = class_weights.resolve(class_weight, checked)
        checked = class_weights.apply(self._class_weights, checked)
        sample, largest = lazy.at_hand(checked), max(sizes_of(checked).values())
        if local_epochs * -(-largest // batch_size) > _MOST_STEPS and not local_steps:
            raise InputError(
                f"A client may take {_MOST_STEPS:,} steps a round. Lower local_epochs."
            )
        # Under privacy, no client's size may shape another's batches.
        rows = batch_size if fill_last_batch or privacy else min(batch_size, largest)
        form = common_form(sample, None)
        # A batch passes through several copies on its way into the model.
        if 4 * rows * examples.row_bytes(form) > most_bytes():
            raise InputError(f"A batch of {rows:,} rows does not fit in memory. Lower batch_size.")
        self._model = StatelessModel(model, form, rows, augmentation)
        check_values = ValueChecks(self._model, form)
        self._admit = Admission(self._model, check_values, attack, checked, seed)
        self.attackers = self._admit.attackers
        population = Population(self._admit(checked), runtime.backend.memory() // 4)
        self._model.check_metrics(examples.take(max(sample.values(), key=examples.count), slice(8)))
        if self._model.pads:
            self._model.pads = padding_trial.passes(self._model, sample.values(), form)
        self._model.lower_to(precision)
        sizes = set(population.sizes.values())
        setup = setup_of(model.optimizer, sizes, batch_size, local_steps, conditions)
        algorithm.check(setup)
        algorithm = algorithm._suited_to(setup)
        trainer = Trainer(
            self._model,
            PureOptimizer(model.optimizer, model.trainable_weights, "Clients"),
            local_epochs,
            batch_size,
            rows,
            fill_last_batch,
            algorithm.needs_mean_gradient(setup),
            local_steps,
        )
        layers = LocalLayers(model, self._model.variables, local_layers)
        if parts.given() and not layers.shared(self._model.variables).trainable.tensors:
            raise InputError(
                f"All layers are local, so {min(parts.given())} has no effect. Drop it."
            )
        if privacy:
            coverage.check(trainer, layers, class_weight, keep_client_models)
        self._runtime = runtime.Runtime(
            runtime.choose_lowering(model) if lowering == "auto" else lowering,
            chunk_size,
            bytes_per_client=self._model.bytes_per_client,
            fallback=lowering == "auto",
        )
        if in_cluster:
            agreement.take_weights_of_lead(model)
        self._federation = Federation(
            algorithm,
            trainer,
            population,
            self._runtime,
            parts=parts,
            attackers=self.attackers,
            local_layers=layers,
            learning_rate_decay=decay,
            seed=seed,
            keep_models=keep_client_models,
            state_budget=state_budget or StateBudget(),
        )
        agreement.check_run(self._federation)
        self._scorer, self._author = Scorer(self._federation, check_values), Author()
        self._watch = Watch(self._federation, self._scorer)

    @property
    def algorithm(self) -> Algorithm:
        """The one given; in a resumed run, with the defaults that the run began with."""
        return self._federation.algorithm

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
        """Under privacy: `epsilon` so far, `delta`, and any `noise_multiplier` and `key_file`."""
        roster = self._federation.roster
        return roster.report() if isinstance(roster, PoissonRoster) else None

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
        self._federation.check_cohort(cohort := list(cohort))
        return self._federation.arguments(self._federation.roster.choose(cohort))[1]

    def get_weights(self, which: str = "aggregate") -> list[np.ndarray]:
        """As `model.get_weights()`.

        Args:
            which: "aggregate" is the mean of the last cohort's models, "cloud" is what the next
                starts from, and "all_clients" is the mean of every client's latest model.
        """
        return self._model.to_list(self._federation.weights(check_choice("which", which, _MODELS)))

    def get_client_weights(self, client: Hashable, tuning_epochs: int = 0) -> list[np.ndarray]:
        """The aggregate with the client's own local layers, as `model.get_weights()`.

        With `tuning_epochs`, the client first trains all of that on its data. The run is unchanged.
        """
        self._federation.check_cohort([client])
        weights = self._federation.weights("aggregate", client)
        epochs = check_count("tuning_epochs", tuning_epochs, 0)
        return self._model.to_list(self._scorer.tuner.tune(weights, client, epochs))

    def set_weights(self, weights: Sequence[np.ndarray]) -> None:
        """Continues from these weights. Local layers stay, as does state that holds no model."""
        self._federation.set_weights(self._model.from_list(weights))
        self._federation.publish()
        self._watch.start_anew()

    def get_local_weights(self) -> dict[Hashable, list[np.ndarray]]:
        """Each client's local layers: their trainable weights, and then the others.

        Under None are those with which a client that has not trained is scored.
        """
        federation = self._federation
        layers = {id_: federation.store[id_].local for id_ in federation.store}
        layers[None] = federation.local_mean
        return {id_: list(map(np.array, trees.leaves(own))) for id_, own in layers.items()}

    def set_local_weights(self, weights: Mapping[Hashable, Sequence[np.ndarray]]) -> None:
        """Takes what `get_local_weights` returned. Any under None go to the clients not named."""
        others = dict.fromkeys(self._federation.store if None in weights else ())
        for id_ in (id_ for id_ in others | dict(weights) if id_ is not None):
            self._federation.set_local(id_, weights[id_ if id_ in weights else None])

    def add_clients(self, clients: Mapping[Any, Any]) -> None:
        """Lets new clients join, between rounds or from a callback."""
        joining.check_open(self._federation)
        checked = class_weights.apply(self._class_weights, check_clients(clients, self.model))
        joining.add(self._federation, self._admit(checked))

    def run_round(self, cohort: Iterable[Hashable]) -> dict[str, Any]:
        """Runs one round with these clients, and returns its logs."""
        self._get_ready(stacklevel=3)
        federation, cohort = self._federation, list(cohort)
        federation.check_cohort(cohort)
        agreement.check_same({"the cohort": sorted(map(str, cohort))})
        turnout = federation.roster.choose(cohort)
        federation.check_reports(len(cohort))
        (logs,) = advance({federation: [turnout]})[federation]
        federation.publish()
        return logs

    def evaluate(self, data: Any, which: str = "aggregate") -> dict[str, Any]:
        """The loss and metrics on `(x, y)`, or on a dict of clients taken together."""
        check_choice("which", which, _MODELS)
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
        package.write(self._federation, Path(folder).expanduser())

    def fit(
        self,
        rounds: int,
        clients_per_round: int | None = None,
        *,
        validation_data: Any = None,
        test_data: Any = None,
        validation_freq: int = 1,
        callbacks: Sequence[keras.callbacks.Callback] | None = None,
        verbose: int | str = "auto",
        checkpoint_dir: str | os.PathLike[str] | None = None,
        checkpoint_freq: int | None = None,
    ) -> keras.callbacks.History:
        """Runs `rounds` more rounds. Afterwards the model holds the aggregate.

        Args:
            rounds: how many. Callbacks see each as an epoch, counted from the first ever run.
            clients_per_round: how many clients are drawn for each; by default all train.
            validation_data: `(x, y)` or a dict of held-out clients, logged as `val_...`.
            test_data: the same, logged as `test_...`.
            validation_freq: scores them after every so many rounds, and after the last.
            callbacks: Keras callbacks. If one changes the model's weights, training goes on
                from those.
            verbose: 0 is silent, 1 shows a progress bar, 2 prints a line for each round.
            checkpoint_dir: a folder in which the run is saved, and from which it resumes.
                With it, `rounds` is the run's total, so that the same call finishes the run.
            checkpoint_freq: the rounds between checkpoints. By default it goes by their cost.
        """
        request = self._request(
            1,
            rounds,
            clients_per_round,
            validation_data=validation_data,
            test_data=test_data,
            validation_freq=validation_freq,
            callbacks=callbacks,
            verbose=verbose,
            checkpoint_dir=checkpoint_dir,
            checkpoint_freq=checkpoint_freq,
        )
        return fitting.run([request])[0]

    def _request(self, *arguments: Any, **options: Any) -> Request:
        request = Request(
            self._federation, self._scorer, self._author, self._watch, *arguments, **options
        )
        self._get_ready(stacklevel=4)
        return request

    def _get_ready(self, stacklevel: int) -> None:
        """Before rounds: takes the settings as they are now, but not the model's weights."""
        self._runtime.dials.read()
        # Not adopted, because several simulations may share a model.
        if self._federation.model_was_changed():
            warnings.warn(
                "The model's weights were changed outside this Simulation, which goes on from its "
                "own. To train from others, call simulation.set_weights(weights) first.",
                stacklevel=stacklevel,
            )
