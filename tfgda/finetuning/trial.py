"""One method with one seed: from the options to a filled run folder."""

import math
import sys
from typing import Any, Protocol

import keras
import numpy as np

import tfgda
from tfgda import backend, callbacks, keras_internals, plots, runs
from tfgda.callbacks.steps import StepRecord, rows_of
from tfgda.checkpoints.cadence import Cadence
from tfgda.checkpoints.folder import CheckpointFolder
from tfgda.checkpoints.signals import DeferredSignals
from tfgda.data import Batches, Split, held_out
from tfgda.errors import InputError, check_number
from tfgda.finetuning import concluding
from tfgda.finetuning.batches import RemainingBatches
from tfgda.finetuning.checkpointing import Checkpointer
from tfgda.finetuning.clock import Clock, Deadline
from tfgda.finetuning.progress import Progress, Relay
from tfgda.finetuning.task import Task
from tfgda.runs import RunFolder, budgeted, jobs
from tfgda.runs.tracking import Listeners
from tfgda.transfer import passes, preprocessing, recipe
from tfgda.transfer.rates import Rates
from tfgda_settings import Finetune, recipes, training

_MOST_EPOCHS = 100  # of a run that validation ends


class Keeper(Protocol):
    """The callback that validates, and keeps the best weights."""

    step: int
    best_step: int

    def restore(self) -> None: ...


class Trial:
    """Making one checks all that can be checked before training. `options` name one method."""

    def __init__(self, options: Finetune, task: Task) -> None:
        self.options, self._task = options, task
        self._part = options.method[0]
        self._method = method = recipes.ALONE.recipe(self._part)
        examples = len(task.splits.train.y)
        self._batch_size = min(options.batch_size, examples)
        epochs = options.epochs or _MOST_EPOCHS
        self._steps = options.steps or math.ceil(epochs * examples / self._batch_size)
        keras.utils.set_random_seed(options.seed)
        self.model = recipe.follow(
            method,
            task.pretrained,
            task.targets.width,
            options.batch_norm or options.default("batch_norm", "frozen"),
            task=task.targets.task,
            features=options.features,
            preprocessing=preprocessing.build(
                task.pretrained, task.sample.x, options, task.extremes
            ),
            **({} if method.freeze else self._trained_part()),
        )
        layers = keras_internals.all_layers(self.model)
        if (method.batch_norm or options.batch_norm) and not any(
            isinstance(layer, keras.layers.BatchNormalization) for layer in layers
        ):
            raise InputError("The backbone has no batch normalization. Drop batch_norm.")
        self._compile()
        if task.source is not None:
            self.model.source_model()

    @property
    def _has_length(self) -> bool:
        return bool(self.options.steps or self.options.epochs)

    def _trained_part(self) -> dict[str, Any]:
        """Keywords of `adapt`."""
        return {"lora": self.options.lora}

    def _compile(self) -> None:
        if self._method.normalize and self._batch_size < 2:
            raise InputError("Normalized features are all 0 in a batch of one. Raise --batch_size.")
        self.model = budgeted.quantized(self.model, self.options.quantization, self._steps)
        self.model.compile(self._optimizer(), metrics=self._task.targets.metrics())

    def _optimizer(self) -> keras.optimizers.Optimizer:
        method, options = self._method, self.options
        head_flag, backbone_flag = recipes.rate_settings(self._part)
        backbone = getattr(options, backbone_flag) if backbone_flag else method.learning_rate
        head = getattr(options, head_flag) if head_flag else method.head_learning_rate
        rates = backbone if head is None else head, head if backbone is None else backbone
        rates = rates[0] and rates[0] * method.head_learning_rate_factor, rates[1]
        if method.warmup == "validation" and budgeted.has_schedule(options):
            raise InputError(
                "A schedule must know the backbone's steps, which a warm-up by validation leaves "
                "open. Give the warm-up as steps or a share, as in warmup=0.1."
            )
        # A backbone's optimizer counts only its own steps.
        lengths = self._steps, max(1, self._steps - self._warmup_steps)
        optimizers = []
        for rate, steps in zip(rates, lengths, strict=True):
            rate = check_number(f"A rate of {self._part.text}", rate, positive=True)
            plain = self._plain_optimizer(steps, learning_rate=rate)
            optimizers.append(budgeted.scheduled(plain, options.schedule, steps))
        return tfgda.optimizers.FAST(self.model, *optimizers, layer_decay=method.layer_decay)

    @property
    def _warmup_steps(self) -> int:
        warmup = self._method.warmup
        if isinstance(warmup, float):
            return math.ceil(warmup * self._steps)
        return warmup if isinstance(warmup, int) else 0

    def _plain_optimizer(self, steps: int, **rate: float) -> keras.optimizers.Optimizer:
        part = self.options.optimizer
        return part.build(
            keras.optimizers.Optimizer, None, **rate, **training.length_of(part, steps)
        )

    def find_rates(self) -> Rates:
        return tfgda.find_rates(
            self.model,
            *self._task.splits.train,
            steps=self._steps,
            batch_size=self._batch_size,
            optimizer=self._plain_optimizer(self._steps),
            seed=self.options.seed,
        )

    def _for_keras(self, batches: Batches) -> Any:
        return backend.of_any_length(batches) if self._task.has_texts else batches

    def _batches(self, split: Split) -> Any:
        if self._task.has_texts:
            split = held_out.take(split, np.argsort(split.x.lengths, kind="stable"))
        return self._for_keras(Batches(*split, max(self._batch_size, 64)))

    def _training_batches(self, steps: range) -> RemainingBatches:
        how = {"balanced": self.options.balanced, "seed": self.options.seed}
        return RemainingBatches(steps, self._task.splits.train, self._batch_size, **how)

    def _validation_freq(self, held: int, least: int = 10) -> int:
        # A step costs about three passes over its batch, so validation takes a fifth of the time.
        affordable = max(least, math.ceil(4 * held / (3 * self._batch_size)))
        return self.options.validation_freq or self.options.default.derived(
            "validation_freq", affordable
        )

    def _start(self, folder: RunFolder, clock: Clock) -> tuple[Keeper, list[Any]]:
        """Readies the model. Returns the keeper, and the callbacks in their order."""
        task, options, warmup = self._task, self.options, self._method.warmup
        validation = self._batches(task.splits.validation)
        freq, tests = self._validation_freq(len(task.splits.validation.y)), self._tests_on_the_way
        progressive = callbacks.ProgressiveAccuracy(
            validation,
            self._batches(task.curve_test) if tests else None,
            every=None if options.diagnostics or options.watch else freq,  # a search prunes early
            validation_freq=freq,
            monitor=str(options.monitor).replace("accuracy", task.targets.headline),
        )
        others = [callbacks.Distance(), *self._diagnostics()]
        if warmup == "validation":
            monitor = f"val_{task.targets.headline}"
            others.append(callbacks.HeadWarmup(validation_data=validation, monitor=monitor))
        elif isinstance(warmup, int | float):
            others.append(callbacks.HeadWarmup(self._warmup_steps))
        # The last validation, that of the calibration, and the test.
        rows = 2 * len(task.splits.validation.y) + len(task.splits.test.y)
        deadline = Deadline(
            clock, lambda each: concluding.LAST_SECONDS + rows * each, self._batch_size
        )
        return progressive, [deadline, progressive, *others]

    @property
    def _tests_on_the_way(self) -> bool:
        return bool(self.options.diagnostics) and not self.options.watch

    def _diagnostics(self) -> list[keras.callbacks.Callback]:
        task, found = self._task, []
        if self.options.diagnostics:
            found.append(
                callbacks.Norms(RemainingBatches(range(1), task.sample, self._batch_size)[0])
            )
        if task.source is not None:
            found.append(callbacks.Forgetting(self._batches(task.source)))
        return found

    @property
    def _scorer(self) -> Any:
        """What has the `predict_on_batch` of the model."""
        return self.model

    def _calibration(self) -> float:
        """Of the model as it is."""
        if not self.options.default("calibrate", True):
            return 1.0
        x, y = self._task.splits.validation
        return self._task.targets.calibration(passes.outputs(self._scorer, x), y)

    def run(self, folder: RunFolder, clock: Clock) -> None:
        """Trains, and fills the folder."""
        options, task = self.options, self._task
        task.splits.save(folder.path / "split.npz")
        folder.checkpoints.mkdir(exist_ok=True)
        began = clock.spent
        keeper, own = self._start(folder, clock)
        progress, starting = (
            Progress(self._steps if self._has_length else None),
            clock.spent - began,
        )
        measuring = [progress, *own, *jobs.callbacks_of(options, folder.path)]
        with Listeners(options, folder.path, self._part.text, tensorboard=True) as listeners:
            try:
                record = self._fit(folder, measuring, listeners)
            except KeyboardInterrupt:
                # A run that is being extended keeps its finished model until it has a new one.
                if not (folder.path / "summary.json").exists():
                    keeper.restore()
                    concluding.save(self.model, task, folder.path, self._calibration())
                raise
            validated = "val_loss", f"val_{task.targets.headline}"
            listeners.summary = summary = {
                "method": self._part.text,
                "seed": options.seed,
                "steps": keeper.step,
                "scored_step": keeper.best_step,
                **self._outcome(keeper, progress),
                **{name: record[name][keeper.best_step] for name in validated},
                **({} if options.watch else self._conclude(folder, keeper, record, clock)),
                "distance": record.get("distance", {}).get(keeper.step, 0.0),
                "seconds": starting + progress.seconds,
                "class_names": task.targets.names,
                **runs.device(),
            }
            folder.write_summary(summary)

    def _outcome(self, keeper: Any, progress: Progress) -> dict[str, Any]:
        stopped = {"stopped": True} if keeper.step < self._steps else {}
        return {"diverged": progress.diverged, **stopped}

    def _conclude(
        self, folder: RunFolder, keeper: Keeper, record: StepRecord, clock: Clock
    ) -> dict[str, Any]:
        """Saves the model and the pictures, and returns the test scores."""
        keeper.restore()
        calibration = self._calibration()
        concluding.save(self.model, self._task, folder.path, calibration)
        curves = {self._part.text: [rows_of(record)]}
        plots.learning_curves(curves, folder.path / "curves.png", "step")
        scores = concluding.test(self._scorer, self._task, folder.path, calibration, clock)
        if keeper.step and (curve := record.get("progressive_accuracy")):
            scores["curve_mean"] = np.trapezoid(list(curve.values()), list(curve)) / keeper.step
        if self.options.quantization:
            scores["bit_operations"] = tfgda.bit_operations(self.model)
        return scores

    def _fit(self, folder: RunFolder, measuring: list[Any], listeners: Listeners) -> StepRecord:
        """Runs the steps that the checkpoint lacks, and returns all that was measured."""
        checkpoints = CheckpointFolder(folder.checkpoints, "step")
        saved = checkpoints.load()
        if saved and saved.step >= self._steps:
            raise InputError(f"The run in {folder.path} is past step {saved.step}. Ask for more.")
        # The logger writes it again, from the checkpoint's record.
        (folder.path / "metrics.csv").unlink(missing_ok=True)
        logger = Relay(folder.path / "metrics.csv", self._steps, listeners)
        batches = self._training_batches(range(saved.step if saved else 0, self._steps))
        with DeferredSignals(saving=True) as signals:
            cadence = Cadence(self.options.checkpoint_freq)
            checkpointer = Checkpointer(checkpoints, saved, cadence, signals, measuring)
            return self.model.fit(
                self._for_keras(batches),
                shuffle=False,
                callbacks=[*measuring, checkpointer, logger],
                verbose=int(sys.stdout.isatty() and self._has_length),
            ).steps
