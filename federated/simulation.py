"""The Keras-like loop over rounds."""

import dataclasses
import time
import warnings
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any

import keras
import numpy as np

from federated import runtime
from federated.algorithms.base import Algorithm
from federated.clients import examples, sampling
from federated.clients.population import Population, check_clients
from federated.evaluation import Evaluator
from federated.federation import Federation
from federated.model import StatelessModel
from federated.optimizer import ClientOptimizer
from federated.process import Process
from federated.progress import Progress
from federated.training import Trainer, setup_of
from federated.trees import Tree
from tfgda.errors import InputError, check_choice, check_count, check_number

_MODELS = ("aggregate", "cloud", "all_clients")


def check_algorithm(algorithm: Any) -> None:
    if not isinstance(algorithm, Algorithm):
        raise InputError(f"Expected an algorithm such as federated.FedAvg(), got {algorithm!r}.")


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
        clients: maps each client's id to `(x, y)` or `(x, y, sample_weight)`.
        local_epochs: a client's passes over its data in a round.
        batch_size: the examples in a local step.
        learning_rate_decay: the factor on the learning rate from one round to the next.
        seed: decides cohorts, shuffling, augmentation and dropout.
        fill_last_batch: completes a short batch with rows drawn from the client, as the thesis
            does. By default it counts as it is, as in Keras.
        augmentation: a Keras layer without weights that training batches pass through.
        keep_client_models: keeps each client's latest model, for `get_weights("all_clients")`.
        lowering: "auto", "xla", "graph" (TensorFlow), "vmap" (JAX), or "eager" for debugging.
        chunk_size: how many clients train at once. By default, what suits the device.

    Attributes:
        diverged: whether the last `fit` stopped because its updates were not finite.
    """

    def __init__(
        self,
        model: keras.Model,
        algorithm: Algorithm,
        clients: Mapping[Any, Any],
        *,
        local_epochs: int = 1,
        batch_size: int = 32,
        learning_rate_decay: float = 1.0,
        seed: int = 0,
        fill_last_batch: bool = False,
        augmentation: keras.Layer | None = None,
        keep_client_models: bool = False,
        lowering: str = "auto",
        chunk_size: int | None = None,
    ) -> None:
        check_algorithm(algorithm)
        local_epochs = check_count("local_epochs", local_epochs)
        batch_size = check_count("batch_size", batch_size)
        decay = check_number("learning_rate_decay", learning_rate_decay, 1, positive=True)
        self._seed = check_count("seed", seed, 0)
        check_choice("lowering", lowering, ("auto", *runtime.backend.lowerings))
        self.model, self.algorithm, self.diverged = model, algorithm, False

        checked = check_clients(clients)
        population = Population(checked, runtime.backend.memory() // 4)
        rows = batch_size if fill_last_batch else min(batch_size, max(population.sizes.values()))
        self._model = StatelessModel(model, population.form, rows, augmentation)
        self._model.check_labels({f"client {id_!r}": data for id_, data in checked.items()})
        setup = setup_of(model.optimizer, population.sizes.values(), batch_size)
        algorithm.check(setup)
        trainer = Trainer(
            self._model,
            ClientOptimizer(model),
            local_epochs,
            batch_size,
            rows,
            fill_last_batch,
            algorithm.needs_mean_gradient(setup),
        )
        self.runtime = runtime.Runtime(
            runtime.choose_lowering(model) if lowering == "auto" else lowering,
            chunk_size,
            bytes_per_client=self._model.bytes_per_client,
            fallback=lowering == "auto",
        )
        self._evaluator = Evaluator(self._model, max(rows, 32), self.runtime)
        self._federation = Federation(
            algorithm,
            trainer,
            population,
            self.runtime,
            learning_rate_decay=decay,
            seed=self._seed,
            keep_models=keep_client_models,
        )

    @property
    def process(self) -> Process:
        """The federated computations that this runs: `initialize` and `next`."""
        return self._federation.process

    @property
    def rounds(self) -> int:
        """How many rounds have been run."""
        return self._federation.rounds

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
        return self._federation.arguments(list(cohort))[1]

    def get_weights(self, which: str = "aggregate") -> list[np.ndarray]:
        """As `model.get_weights()`.

        Args:
            which: "aggregate" is the mean of the last cohort's models, "cloud" is what the next
                starts from, and "all_clients" is the mean of every client's latest model.
        """
        return self._model.to_list(self._federation.weights(check_choice("which", which, _MODELS)))

    def set_weights(self, weights: Sequence[np.ndarray]) -> None:
        """Continues from these weights. The algorithm's state stays as it is."""
        self._federation.set_weights(self._model.from_list(weights))
        self._publish()

    def add_clients(self, clients: Mapping[Any, Any]) -> None:
        """Lets new clients join, between rounds or from a callback."""
        federation, trainer = self._federation, self._federation.trainer
        if self.algorithm.needs_fixed_population and self.rounds:
            raise InputError(
                f"No client can join a run of {type(self.algorithm).__name__}: its server state is "
                "a mean over a fixed number of clients. Start with all of them, or use AdaBest, "
                "FedAvg or FedProx."
            )
        checked = check_clients(clients)
        self._model.check_labels({f"client {id_!r}": data for id_, data in checked.items()})
        sizes = {*federation.distinct_sizes, *map(examples.count, checked.values())}
        self.algorithm.check(setup_of(self.model.optimizer, sizes, trainer.nominal_batch_size))
        data_type = federation.population.data_type
        federation.add_clients(checked)
        too_small = trainer.batch_size < min(trainer.nominal_batch_size, max(sizes))
        if too_small or data_type != federation.population.data_type:
            # At least doubled, so that ever larger newcomers cause few compilations.
            rows = min(trainer.nominal_batch_size, max(*sizes, 2 * trainer.batch_size))
            federation.build(dataclasses.replace(trainer, batch_size=rows))

    def run_round(self, cohort: Iterable[Hashable]) -> dict[str, Any]:
        """Runs one round with these clients, and returns its logs."""
        self._warn_of_changed_weights()
        logs = self._run_round(list(cohort))
        self._publish()
        return logs

    def evaluate(self, data: Any, which: str = "aggregate") -> dict[str, Any]:
        """The loss and metrics on `(x, y)`, or on a dict of clients taken together."""
        weights = self._federation.weights(check_choice("which", which, _MODELS))
        form = self._federation.population.form
        return self._evaluator.score(weights, self._evaluator.prepare(data, "data", form))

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
        """
        federation, population = self._federation, self._federation.population
        epochs = range(self.rounds, self.rounds + check_count("rounds", rounds, 0))
        check_count("validation_freq", validation_freq)
        if clients_per_round is not None and (
            check_count("clients_per_round", clients_per_round) > len(population.ids)
        ):
            raise InputError(
                f"clients_per_round is {clients_per_round}, but there are only "
                f"{len(population.ids)} clients. Draw fewer."
            )
        drawn = clients_per_round or len(population.ids)
        seen = len(federation.store.states) + drawn * rounds
        federation.store.check_room(min(seen, len(population.ids)), drawn)
        held_out = {
            prefix: self._evaluator.prepare(data, name, population.form)
            for prefix, name, data in (
                ("val", "validation_data", validation_data),
                ("test", "test_data", test_data),
            )
            if data is not None
        }
        history = keras.callbacks.History()
        progress = [Progress(epochs, 2 if verbose == 2 else 1)] if verbose else []
        listeners = keras.callbacks.CallbackList(
            [*(callbacks or ()), history, *progress],
            model=self.model,
            verbose=verbose,
            epochs=epochs.stop,
            steps=1,
        )

        def adopt_changes() -> None:
            if callbacks and self._weights_changed():
                self.set_weights(self.model.get_weights())

        self.model.stop_training = self.diverged = False
        logs: dict[str, Any] = {}
        self._warn_of_changed_weights()
        self._publish()
        try:
            listeners.on_train_begin()
            for epoch in epochs:
                listeners.on_epoch_begin(epoch)
                listeners.on_train_batch_begin(0)
                adopt_changes()
                size = clients_per_round or len(population.ids)
                logs = self._run_round(
                    sampling.draw_cohort(population.ids, size, self._seed, epoch + 1)
                )
                if callbacks:
                    self._publish()
                listeners.on_train_batch_end(0, logs)
                self.diverged = federation.diverged
                if (epoch + 1) % validation_freq == 0 or epoch == epochs[-1] or self.diverged:
                    for prefix, data in held_out.items():
                        scores = self._evaluator.score(federation.weights("aggregate"), data)
                        logs.update({f"{prefix}_{name}": value for name, value in scores.items()})
                listeners.on_epoch_end(epoch, logs)
                if self.model.stop_training or self.diverged:
                    break
            adopt_changes()
        finally:
            self._publish()
        listeners.on_train_end(logs)
        adopt_changes()
        if self.diverged:
            warnings.warn(
                f"The run diverged, and stopped at round {self.rounds}: no update was finite after "
                f"round {federation.last_good_round}, whose weights the model holds. "
                "Lower the learning rate, or clip the gradients.",
                RuntimeWarning,
                stacklevel=2,
            )
        return history

    def _run_round(self, cohort: Sequence[Hashable]) -> dict[str, Any]:
        federation = self._federation
        if self.model.optimizer is not federation.trainer.optimizer.keras_optimizer or (
            self._model.trainable_changed()
        ):
            raise InputError(
                "The model was compiled again, or its layers frozen or unfrozen, after this "
                "Simulation was made. Make a new Simulation from it."
            )
        started = time.perf_counter()
        logs = federation.run_round(cohort)
        if federation.left_out:
            warnings.warn(
                f"Left out for having no data or no finite update: {federation.left_out[:10]}"
                + (" and more." if len(federation.left_out) > 10 else "."),
                RuntimeWarning,
                stacklevel=3,
            )
        return {**logs, "seconds": time.perf_counter() - started}

    def _publish(self) -> None:
        """Shows the aggregate, and a schedule's position, to whoever looks at the model."""
        self._model.write(self._federation.weights("aggregate"))
        if self._federation.trainer.optimizer.schedule:
            self.model.optimizer.iterations.assign(int(self._federation.schedule_step))

    def _weights_changed(self) -> bool:
        return not all(map(np.array_equal, self.model.get_weights(), self.get_weights()))

    def _warn_of_changed_weights(self) -> None:
        # Not adopted, because several simulations may share a model.
        if self._weights_changed():
            warnings.warn(
                "The model's weights were changed outside this Simulation, which goes on from its "
                "own. To train from others, call simulation.set_weights(weights) first.",
                stacklevel=3,
            )
