"""One algorithm with one seed: from the options to a filled run folder."""

import contextlib
import dataclasses
import inspect
import sys
import warnings
from collections.abc import Hashable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np

from federated import runtime
from federated.algorithms.base import Algorithm
from federated.experiment import client_report, cohorts, learner, privacy, realism
from federated.experiment.best import KeepBest, KeepEachBest
from federated.experiment.client_report import ByClient
from federated.experiment.setup import Setup
from federated.experiment.task import Owned, all_of
from federated.fitting.recorder import Recorder
from federated.population import class_weights
from federated.population.checks import check_clients
from federated.simulation import Simulation
from federated.state.budget import StateBudget
from federated.together import fit_together
from tfgda import bit_operations, plots
from tfgda.errors import InputError
from tfgda.runs import RunFolder, jobs
from tfgda.runs.tracking import Listeners

_AS_THEY_ARE = (
    *("local_steps", "batch_size", "learning_rate_decay", "seed", "fill_last_batch"),
    *("keep_client_models", "scored", "lowering", "chunk_size", "precision"),
)


def listeners(setup: Setup, folder: Path) -> Listeners:
    # Of a cluster's processes, only one keeps its results.
    options = setup.options
    own = options if runtime.backend.cluster.is_lead else dataclasses.replace(options, log_to=())
    return Listeners(own, folder, own.algorithm[0].text, tensorboard="tensorboard" in own.log_to)


def simulation_of(setup: Setup, clients: Mapping[Any, Any], **more: Any) -> Simulation:
    options, model = setup.options, setup.learner.model
    gigabytes = options.state_device_gb, options.state_memory_gb, options.state_disk_gb
    settings = {
        "local_epochs": options.local_epochs or 1,
        "class_weight": setup.class_weights or None,
        "local_layers": [model] if setup.alone else options.local_layers,
        "state_budget": StateBudget(*gigabytes, options.state_dir),
        **{name: getattr(options, name) for name in _AS_THEY_ARE},
        **realism.build(options, setup.groups),
    }
    part = options.algorithm[0]
    finds_rate = "own_rate" in inspect.signature(part.find_derived(Algorithm)).parameters
    own = {"own_rate": False} if finds_rate and not setup.learner.rate_is_open else {}
    return Simulation(model, part.build(Algorithm, None, **own), clients, **settings | more)


class Trial:
    """Trains in rounds. Making one checks all that can be checked before training."""

    def __init__(self, setup: Setup) -> None:
        self.setup, self.options = setup, setup.options
        options, task, deal, own = setup.options, setup.task, setup.deal, setup.learner
        weights, clients = setup.class_weights, setup.clients(deal.train)
        augmentation = None
        if options.augmentation:
            augmentation = learner.augmentation(setup.x[all_of(setup.seen)])
        if task.backbone:
            known = setup.clients(setup.seen) if options.privacy else clients
            task.backbone.calibrate(own.model, known, setup.alone)
        self.simulation = simulation_of(setup, clients, augmentation=augmentation)
        self._sampler = options.cohorts and cohorts.sampler(
            options.cohorts, clients, options.rounds
        )
        held = {"val": deal.validation, "test": {} if options.watch else deal.test}
        self._held_out: dict[str, Mapping[Hashable, Any]] = {
            prefix: setup.clients(owned) for prefix, owned in held.items() if owned
        }
        if weights and deal.validation:
            # So that `val_loss`, which picks the best round, is the loss that training lowers.
            validation = check_clients(self._held_out["val"])
            self._held_out["val"] = class_weights.apply(weights, validation)
        self._scored = list(self._scores())
        choices = [name for name in self._scored if name.startswith("val_")]
        if options.monitor is not None and options.monitor not in choices:
            flag = "--validation_share" if options.per_client else "--validation_clients"
            remedy = f"Use {' or '.join(choices)}." if choices else f"Give a larger {flag}."
            raise InputError(f"This run has no metric {options.monitor} to monitor. {remedy}")

    def _scores(self, which: str | None = None) -> dict[str, Any]:
        return {
            (f"{prefix}_{name}" if which is None else f"{prefix}_{which}_{name}"): value
            for prefix, data in self._held_out.items()
            for name, value in self.simulation.evaluate(data, which).items()
        }

    def run(self, folder: RunFolder) -> None:
        """Trains, and fills the folder."""
        run_together([(self, folder)])

    def begin(
        self, folder: RunFolder, stack: contextlib.ExitStack, *, reports: bool
    ) -> dict[str, Any]:
        """Returns its own arguments of `fit`. Only one of several trials `reports` its progress."""
        options = self.options
        self.setup.save_deal(folder.path)
        self._listeners = stack.enter_context(listeners(self.setup, folder.path))
        self._best = self._keep_best()
        self._recorder = Recorder(folder, self._scored, reports, self._listeners)
        return {
            "sampler": self._sampler or None,
            "validation_data": self._held_out.get("val"),
            "test_data": self._held_out.get("test"),
            "validation_freq": options.validation_freq,
            "callbacks": [
                *jobs.callbacks_of(options, folder.path),
                self._recorder,
                *filter(None, [self._best]),
            ],
            "verbose": int(reports and sys.stdout.isatty()),
            "checkpoint_dir": folder.checkpoints,
            "checkpoint_freq": options.checkpoint_freq,
        }

    def abandon(self, folder: RunFolder) -> None:
        # A run that is being extended keeps its finished model until it has a new one.
        if not (self.options.watch or (folder.path / "summary.json").exists()):
            self.setup.save_model(folder.path / "model.keras")

    def finish(self, folder: RunFolder) -> None:
        options, simulation, recorder = self.options, self.simulation, self._recorder
        scored_round = self._best.best_epoch + 1 if self._best else simulation.rounds
        summary = recorder.summary(simulation._federation, options.algorithm[0].text, scored_round)
        summary["class_names"] = self.setup.learner.class_names
        summary = self._conclude(folder.path, summary)
        if not options.watch:
            curves = {options.algorithm[0].text: [recorder.rows]}
            plots.learning_curves(curves, folder.path / "curves.png")
        folder.write_summary(summary)
        self._listeners.summary = summary

    def _conclude(self, folder: Path, summary: dict[str, Any]) -> dict[str, Any]:
        """Saves the models and the clients' scores, and returns the whole summary."""
        options, setup, simulation = self.options, self.setup, self.simulation
        deal, own = setup.deal, setup.learner
        summary |= self._scores() | privacy.summary(simulation.privacy_spent, list(deal.validation))
        if options.keep_client_models:
            summary |= self._scores("all_clients") | self._scores("average")
        if options.quantization:
            summary["bit_operations"] = bit_operations(own.model)
        # A score by client would tell of a client that privacy hides.
        by_client = options.per_client and not options.hides_clients
        is_scored = bool(setup.encoding or (by_client and not own.is_language))
        if is_scored and deal.validation:
            found = client_report.scores(setup, deal.validation, self.outputs(deal.validation))[1]
            summary |= {f"val_{n}": v for n, v in found.items() if f"val_{n}" not in summary}
        if options.watch:
            return summary
        if not setup.alone:
            setup.save_model(folder / "model.keras")
        if is_scored:
            epochs = options.tuning_epochs
            tuned = self.outputs(deal.test, epochs) if epochs else None
            summary |= client_report.write(setup, folder, self.outputs(deal.test), tuned)
            if self._is_personal:
                client_report.save_models(setup, folder, self._save_own)
        elif by_client:
            scores = simulation.evaluate_clients(self._held_out["test"])
            client_report.write_rows(folder / "clients.csv", scores, deal.test)
        if own.class_names and not (options.per_client or options.privacy):
            client_report.score_mixes(setup, folder, self.outputs(deal.test))
        return summary

    def _keep_best(self) -> KeepBest | None:
        if self.options.monitor is None:
            return None
        if self.setup.alone:
            return KeepEachBest(self.options.monitor, self.simulation, self._held_out["val"])
        return KeepBest(self.options.monitor, self.simulation)

    @property
    def _is_personal(self) -> bool:
        own_layers = self.setup.alone or self.options.local_layers
        return bool(own_layers or self.simulation.algorithm.personalizes)

    @contextlib.contextmanager
    def model_of(self, client: Hashable, tuning_epochs: int = 0) -> Iterator[keras.Model]:
        """Within it, the learner's model is the client's, or for a new client the shared one."""
        model, simulation = self.setup.learner.model, self.simulation
        before = model.get_weights()
        if client in self.setup.deal.train:
            model.set_weights(simulation.get_client_weights(client, tuning_epochs))
        yield model
        model.set_weights(before)

    def _save_own(self, client: Hashable, path: Path) -> None:
        with self.model_of(client):
            self.setup.save_model(path)

    def outputs(self, owned: Owned, tuning_epochs: int = 0) -> ByClient:
        """Each client's model's, for its rows."""
        own, x = self.setup.learner, self.setup.x
        if not (self._is_personal or tuning_epochs):
            ends = np.cumsum(list(map(len, owned.values())))[:-1]
            return dict(zip(owned, np.split(own.outputs(x[all_of(owned)]), ends), strict=True))
        found = {}
        for id_, rows in owned.items():
            with self.model_of(id_, tuning_epochs):
                found[id_] = own.outputs(x[rows])
        return found


def run_together(pairs: Sequence[tuple[Trial, RunFolder]]) -> None:
    """Trains trials of one command side by side, and fills their folders."""
    options, simulations = pairs[0][0].options, [trial.simulation for trial, _ in pairs]
    with contextlib.ExitStack() as stack:
        each = [
            trial.begin(folder, stack, reports=not at) for at, (trial, folder) in enumerate(pairs)
        ]
        try:
            with warnings.catch_warnings():
                # The job reports these from the summary, in a line.
                warnings.filterwarnings("ignore", "Left out|The run diverged", RuntimeWarning)
                fit_together(simulations, options.rounds, options.clients_per_round, each=each)
        except KeyboardInterrupt:
            for trial, folder in pairs:
                trial.abandon(folder)
            raise
        for trial, folder in pairs:
            trial.finish(folder)
