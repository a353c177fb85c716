"""One method with one seed: from the options to a filled run folder."""

import math
import sys
from typing import Any

import keras
import numpy as np

import tfgda
from tfgda import callbacks, keras_internals, plots, runs, saving
from tfgda.callbacks.steps import StepRecord, rows_of
from tfgda.checkpoints.cadence import Cadence
from tfgda.checkpoints.folder import CheckpointFolder
from tfgda.checkpoints.signals import DeferredSignals
from tfgda.data import Batches, Split, StratifiedBatches
from tfgda.errors import InputError, check_number
from tfgda.finetuning.checkpointing import Checkpointer, RemainingBatches
from tfgda.finetuning.progress import Progress, Relay
from tfgda.finetuning.task import Task
from tfgda.runs import RunFolder, budgeted, jobs
from tfgda.runs.tracking import Listeners
from tfgda.transfer import preprocessing, recipe
from tfgda.transfer.rates import Rates
from tfgda_settings import Finetune, recipes, training

_TOP = 5


class Trial:
    """Making one checks all that can be checked before training. `options` name one method."""

    def __init__(self, options: Finetune, task: Task) -> None:
        self.options, self._task = options, task
        self._part = options.method[0]
        self._method = method = recipes.ALONE.recipe(self._part)
        examples = len(task.splits.train.y)
        self._batch_size = min(options.batch_size, examples)
        self._steps = options.steps or math.ceil(
            (options.epochs or 1) * examples / self._batch_size
        )
        if method.normalize and self._batch_size < 2:
            raise InputError("Normalized features are all 0 in a batch of one. Raise --batch_size.")
        keras.utils.set_random_seed(options.seed)
        self.model = recipe.follow(
            method,
            task.pretrained,
            len(task.splits.class_names),
            options.batch_norm or options.default("batch_norm", "frozen"),
            features=options.features,
            preprocessing=preprocessing.build(
                task.pretrained, task.sample.x, options, task.extremes
            ),
        )
        layers = keras_internals.all_layers(self.model)
        if (method.batch_norm or options.batch_norm) and not any(
            isinstance(layer, keras.layers.BatchNormalization) for layer in layers
        ):
            raise InputError("The backbone has no batch normalization. Drop batch_norm.")
        self.model = budgeted.quantized(self.model, options.quantization, self._steps)
        self.model.compile(self._optimizer())
        if task.source is not None:
            self.model.source_model()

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

    def _batches(self, split: Split) -> Batches:
        return Batches(*split, max(self._batch_size, 64))

    def _callbacks(self) -> tuple[callbacks.ProgressiveAccuracy, list[keras.callbacks.Callback]]:
        task, warmup = self._task, self._method.warmup
        validation = self._batches(task.splits.validation)
        # A step costs about three passes over its batch, so validation takes a fifth of the time.
        affordable = math.ceil(4 * len(task.splits.validation.y) / (3 * self._batch_size))
        progressive = callbacks.ProgressiveAccuracy(
            validation,
            None if self.options.watch else self._batches(task.curve_test),
            validation_freq=self.options.validation_freq
            or self.options.default.derived("validation_freq", max(10, affordable)),
            monitor=self.options.monitor,
        )
        probe = StratifiedBatches(*task.sample, self._batch_size)[0]
        others = [callbacks.Distance(), callbacks.Norms(probe)]
        if task.source is not None:
            others.append(callbacks.Forgetting(self._batches(task.source)))
        if warmup == "validation":
            others.append(callbacks.HeadWarmup(validation_data=validation))
        elif isinstance(warmup, int | float):
            others.append(callbacks.HeadWarmup(self._warmup_steps))
        return progressive, others

    def run(self, folder: RunFolder) -> None:
        """Trains, and fills the folder."""
        options = self.options
        self._task.splits.save(folder.path / "split.npz")
        progressive, others = self._callbacks()
        progress = Progress(self._steps)
        measuring = [progress, progressive, *others, *jobs.callbacks_of(options, folder.path)]
        with Listeners(options, folder.path, self._part.text, tensorboard=True) as listeners:
            try:
                record = self._fit(folder, measuring, listeners)
            except KeyboardInterrupt:
                # A run that is being extended keeps its finished model until it has a new one.
                if not (folder.path / "summary.json").exists():
                    self._save_best(folder, progressive)
                raise
            listeners.summary = summary = {
                "method": self._part.text,
                "seed": options.seed,
                "steps": progressive.step,
                "scored_step": progressive.best_step,
                "diverged": progress.diverged,
                **({"stopped": True} if progressive.step < self._steps else {}),
                **{n: record[n][progressive.best_step] for n in ("val_loss", "val_accuracy")},
                **({} if options.watch else self._conclude(folder, progressive, record)),
                "distance": record["distance"][progressive.step],
                "seconds": progress.seconds,
                "class_names": self._task.splits.class_names,
                **runs.device(),
            }
            folder.write_summary(summary)

    def _conclude(
        self, folder: RunFolder, progressive: callbacks.ProgressiveAccuracy, record: StepRecord
    ) -> dict[str, Any]:
        """Saves the model and the pictures, and returns the test scores."""
        self._save_best(folder, progressive)
        curves, curve = {self._part.text: [rows_of(record)]}, record["progressive_accuracy"]
        plots.learning_curves(curves, folder.path / "curves.png", "step")
        scores = self._test(folder)
        scores["curve_mean"] = np.trapezoid(list(curve.values()), list(curve)) / progressive.step
        if self.options.quantization:
            scores["bit_operations"] = tfgda.bit_operations(self.model)
        return scores

    def _fit(self, folder: RunFolder, measuring: list[Any], listeners: Listeners) -> StepRecord:
        """Runs the steps that the checkpoint lacks, and returns all that was measured."""
        options, checkpoints = self.options, CheckpointFolder(folder.checkpoints, "step")
        checkpoints.path.mkdir(exist_ok=True)
        saved = checkpoints.load()
        if saved and saved.step >= self._steps:
            raise InputError(f"The run in {folder.path} is past step {saved.step}. Ask for more.")
        # The logger writes it again, from the checkpoint's record.
        (folder.path / "metrics.csv").unlink(missing_ok=True)
        logger = Relay(folder.path / "metrics.csv", self._steps, listeners)
        batches = RemainingBatches(
            range(saved.step if saved else 0, self._steps),
            *self._task.splits.train,
            self._batch_size,
            balanced=options.balanced,
            seed=options.seed,
        )
        with DeferredSignals(saving=True) as signals:
            cadence = Cadence(options.checkpoint_freq)
            checkpointer = Checkpointer(checkpoints, saved, cadence, signals, measuring)
            return self.model.fit(
                batches,
                shuffle=False,
                callbacks=[*measuring, checkpointer, logger],
                verbose=int(sys.stdout.isatty()),
            ).steps

    def _save_best(self, folder: RunFolder, progressive: callbacks.ProgressiveAccuracy) -> None:
        progressive.restore()
        task, path = self._task, folder.path / "model.keras"
        # Balanced batches weight each class by one over its size.
        weights = (1 / np.bincount(task.splits.train.y)).tolist() if self.options.balanced else None
        notes = {"pixel_range": task.pixel_range, "class_weights": weights}
        names = task.splits.class_names
        saving.save_model(self.model.uncompiled(), path, names, task.sample.x, **notes)

    def _test(self, folder: RunFolder) -> dict[str, float]:
        test, names = self._task.splits.test, self._task.splits.class_names
        logits = self.model.predict(self._batches(test), verbose=0)
        predicted = logits.argmax(axis=1)
        plots.confusion(test.y, predicted, names, folder.path / "confusion.png")
        loss = keras.losses.sparse_categorical_crossentropy(test.y, logits, from_logits=True)
        scores = {"test_loss": np.mean(loss), "test_accuracy": np.mean(predicted == test.y)}
        if len(names) > _TOP:
            likeliest = np.argsort(-logits, axis=1, kind="stable")[:, :_TOP]
            scores[f"test_top{_TOP}_accuracy"] = np.mean((likeliest == test.y[:, None]).any(axis=1))
        return {name: float(score) for name, score in scores.items()}
