"""One algorithm with one seed: from the options to a filled run folder."""

import contextlib
import dataclasses
import math
import sys
import warnings
from collections.abc import Hashable, Mapping, Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np

from federated import runtime
from federated.algorithms.base import Algorithm
from federated.experiment import client_report, learner, privacy, realism
from federated.experiment.best import KeepBest, KeepEachBest
from federated.experiment.client_report import ClientReport
from federated.experiment.task import Deal, Owned, Task, all_of
from federated.fitting.recorder import Recorder
from federated.population import class_weights
from federated.population.checks import check_clients
from federated.scheduling.ledger import Ledger, Rules
from federated.simulation import Simulation
from federated.state.budget import StateBudget
from federated.together import fit_together
from tfgda import bit_operations, plots, saving
from tfgda.errors import InputError
from tfgda.runs import RunFolder, jobs
from tfgda.runs.tracking import Listeners
from tfgda_settings import Federate


def _steps(options: Federate, deal: Deal) -> int:
    """Of the whole run, as a schedule counts them."""
    rules = Rules(0, 1, options.local_epochs or 1, options.batch_size, False, options.local_steps)
    ledger = Ledger(rules, {id_: len(rows) for id_, rows in deal.train.items()})
    return math.ceil(options.rounds * ledger.steps_per_round)


class Trial:
    """Making one checks all that can be checked before training.

    Args:
        options: name one algorithm.
        task: the data.
        deal: the rows to train, validate and test on.
        alone: whether the clients share nothing.
    """

    def __init__(self, options: Federate, task: Task, deal: Deal, *, alone: bool = False) -> None:
        self.options, self._task, self._deal, self._alone = options, task, deal, alone
        # Statistics of the inputs and labels end up in the model, and carry no noise.
        known = deal.validation if options.privacy else deal.train
        if not known:
            raise InputError(
                "--privacy takes the inputs' statistics from held-out clients, and there are none. "
                "Give --validation_clients."
            )
        seen = all_of(known)
        self._x, self._encoding = task.inputs(seen)
        x, self.data_bytes = self._x[seen], self._x.nbytes
        keras.utils.set_random_seed(options.seed)
        self._learner = own = learner.build(
            options, x, task.rows.y[seen], task, _steps(options, deal)
        )
        augmentation = learner.augmentation(x) if options.augmentation else None
        del x
        self._class_weights = weights = own.class_weight(task.labels.weights, task.rows.y[seen])
        clients = self._clients(deal.train)
        if task.backbone:
            task.backbone.calibrate(
                own.model, self._clients(known) if options.privacy else clients, alone
            )
        self.simulation = Simulation(
            own.model,
            options.algorithm[0].build(Algorithm),
            clients,
            local_epochs=options.local_epochs or 1,
            local_steps=options.local_steps,
            batch_size=options.batch_size,
            learning_rate_decay=options.learning_rate_decay,
            seed=options.seed,
            fill_last_batch=options.fill_last_batch,
            augmentation=augmentation,
            class_weight=weights or None,
            local_layers=[own.model] if alone else options.local_layers,
            keep_client_models=options.keep_client_models,
            lowering=options.lowering,
            chunk_size=options.chunk_size,
            precision=options.precision,
            state_budget=StateBudget(
                options.state_device_gb,
                options.state_memory_gb,
                options.state_disk_gb,
                options.state_dir,
            ),
            **realism.build(options),
        )
        held = {"val": deal.validation, "test": {} if options.watch else deal.test}
        self._held_out: dict[str, Mapping[Hashable, Any]] = {
            prefix: self._clients(owned) for prefix, owned in held.items() if owned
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

    def _clients(self, owned: Owned) -> dict[Hashable, Any]:
        examples, y = self._learner.examples, self._task.rows.y
        return {id_: examples(self._x[rows], y[rows]) for id_, rows in owned.items()}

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
        options, names = self.options, self._learner.class_names
        self._task.save(self._deal, folder.path / "split.npz")
        if names and not options.privacy and not options.watch:
            labels = self._learner.indices(self._task.rows.y)
            held = [labels[rows] for rows in self._deal.train.values()]
            ids = list(map(str, self._deal.train)) if options.clients is None else None
            plots.partition(held, names, folder.path / "partition.png", ids)
        # Of a cluster's processes, only one keeps its results.
        own = (
            options if runtime.backend.cluster.is_lead else dataclasses.replace(options, log_to=())
        )
        listeners = Listeners(
            own, folder.path, options.algorithm[0].text, tensorboard="tensorboard" in own.log_to
        )
        self._listeners, self._best = stack.enter_context(listeners), self._keep_best()
        self._recorder = Recorder(folder, self._scored, reports, listeners)
        return {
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
            self._save_model(folder.path / "model.keras")

    def finish(self, folder: RunFolder) -> None:
        options, simulation, recorder = self.options, self.simulation, self._recorder
        scored_round = self._best.best_epoch + 1 if self._best else simulation.rounds
        summary = recorder.summary(simulation._federation, options.algorithm[0].text, scored_round)
        summary |= self._scores() | privacy.summary(
            simulation.privacy_spent, list(self._deal.validation)
        )
        if options.keep_client_models:
            summary |= self._scores("all_clients")
        if options.quantization:
            summary["bit_operations"] = bit_operations(self._learner.model)
        summary["class_names"] = self._learner.class_names
        is_ranked = options.per_client and not (options.privacy or self._learner.is_language)
        if is_ranked and self._deal.validation:
            ranked = self._report_on(self._deal.validation).scores(self._task.labels.positive)[1]
            summary |= {f"val_{n}": ranked[n] for n in ("auroc", "auprc", "rmse") if n in ranked}
        if not options.watch:
            summary |= self._conclude(folder)
        folder.write_summary(summary)
        self._listeners.summary = summary

    def _conclude(self, folder: RunFolder) -> dict[str, Any]:
        """Saves the models, the curves and the clients' scores. Returns more for the summary."""
        options = self.options
        if not self._alone:
            self._save_model(folder.path / "model.keras")
        curves = {options.algorithm[0].text: [self._recorder.rows]}
        plots.learning_curves(curves, folder.path / "curves.png")
        if options.per_client and not options.privacy and self._learner.is_language:
            scores = self.simulation.evaluate_clients(self._held_out["test"])
            client_report.write_rows(folder.path / "clients.csv", scores, self._deal.test)
        elif options.per_client and not options.privacy:
            return self._report_clients(folder)
        if self._learner.class_names and not options.privacy:
            self._score_mixes(folder.path / "client_mixes.csv")
        return {}

    def _keep_best(self) -> KeepBest | None:
        if self.options.monitor is None:
            return None
        if self._alone:
            return KeepEachBest(self.options.monitor, self.simulation, self._held_out["val"])
        return KeepBest(self.options.monitor, self.simulation)

    def _save_model(self, path: Path) -> None:
        own = self._learner
        rows, weights = self._task.rows, self._class_weights
        saving.save_model(
            own.model if own.adapted is None else own.adapted.uncompiled(),
            path,
            own.class_names,
            self._x if own.adapted is None else rows.x,
            self._encoding,
            pixel_range=rows.pixel_range,
            class_weights=[weights.get(at, 1) for at in range(len(own.class_names))]
            if weights
            else None,
            roles=rows.roles,
        )
        if self.options.lora and own.adapted is not None:
            own.adapted.save_adapters(
                path.with_name(f"{path.stem}_adapters.npz".removeprefix("model_"))
            )

    def _score_mixes(self, path: Path) -> None:
        labels, test = self._learner.indices(self._task.rows.y), all_of(self._deal.test)
        by_class: Owned = {label: test[labels[test] == label] for label in np.unique(labels[test])}
        held = {id_: labels[rows] for id_, rows in self._deal.train.items()}
        client_report.write_mixes(
            path, self.simulation.evaluate_clients(self._clients(by_class)), held
        )

    def _report_on(self, held: Owned) -> ClientReport:
        own, y, simulation = self._learner, self._task.rows.y, self.simulation
        rows = {id_: (self._x[at], own.indices(y[at])) for id_, at in held.items()}
        personal = self._alone or self.options.local_layers or simulation.algorithm.personalizes
        return ClientReport(simulation, own, self._deal.train, rows, bool(personal))

    def _report_clients(self, folder: RunFolder) -> dict[str, Any]:
        options, report = self.options, self._report_on(self._deal.test)
        report.save_models(folder.path / "clients", self._save_model)
        positive, epochs = self._task.labels.positive, options.tuning_epochs or 0
        return report.write_scores(folder.path / "clients.csv", positive, epochs)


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
