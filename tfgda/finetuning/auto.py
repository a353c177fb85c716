"""The default method: a linear probe, and then training for as long as validation gains."""

import math
from typing import Any

import numpy as np

import tfgda
from tfgda import callbacks
from tfgda.callbacks.steps import StepRecord, rows_of
from tfgda.data import held_out
from tfgda.finetuning import concluding, probe, steering
from tfgda.finetuning.clock import Clock, Deadline
from tfgda.finetuning.features import Features
from tfgda.finetuning.progress import Progress
from tfgda.finetuning.trial import Keeper, Trial
from tfgda.layers.transformer import TextEmbedding
from tfgda.optimizers.groups import is_transformer, layers_with_weights
from tfgda.runs import RunFolder
from tfgda.runs.tracking import Listeners
from tfgda.transfer import passes
from tfgda.transfer.halves import halves
from tfgda.transfer.model import AdaptedModel
from tfgda_settings import recipes
from tfgda_settings.finetune import USUAL_SECONDS

# By the kind of backbone: the share of its layers that stay frozen, and the drift of a step.
_OF_TEXT, _OF_VISION_TRANSFORMERS, _OF_OTHERS = (0.0, 0.04), (0.6, 0.05), (0.5, 0.6)
_HEAD_RATE = 1e-3
_FEWEST_STEPS_TO_JUDGE = 30  # the first ones disturb the probe, whatever follows
_MOST_VALIDATION_ROWS, _DRIFT_ROWS = 2000, 32
_FEATURES_SHARE, _PROBE_SHARE, _MOST_TEST_SHARE = 0.85, 0.8, 0.3
_SECONDS_OF_COMPILING, _PASSES_IN_A_STEP = 12, 2.5
# Without a limit, a large data set gets so many times what its probe took.
_STRETCH, _LONG_PROBE = 2.5, 0.9 * USUAL_SECONDS


class _Scorer:
    """The model through its extractor, which is compiled already."""

    def __init__(self, model: AdaptedModel) -> None:
        self._model, self.extractor = model, halves(model)[0]

    def standardized(self, features: np.ndarray) -> np.ndarray:
        layer: Any = self._model.normalization
        mean, variance, _ = layer.get_weights()
        return (features - mean) / np.sqrt(variance + layer.epsilon)

    def outputs(self, features: np.ndarray) -> np.ndarray:
        kernel, bias = self._model.head.get_weights()
        return self.standardized(features) @ kernel + bias

    def predict_on_batch(self, x: np.ndarray) -> np.ndarray:
        return self.outputs(np.asarray(self.extractor.predict_on_batch(x), "float32"))


class AutoTrial(Trial):
    _method: recipes.Auto

    @property
    def _habits(self) -> tuple[float, float]:
        if self._task.has_texts:
            return _OF_TEXT
        return _OF_VISION_TRANSFORMERS if is_transformer(self._task.pretrained) else _OF_OTHERS

    def _freeze_lower_layers(self) -> None:
        share = self._method.frozen_share
        parts = [x for x in layers_with_weights(self.model.backbone) if x.trainable_weights]
        count = int(len(parts) * (self._habits[0] if share is None else share))
        for at, part in enumerate(parts):
            # A step sees few of the words, and would have to go through all of their embeddings.
            if at < count or isinstance(part, TextEmbedding):
                part.trainable = False

    def _compile(self) -> None:
        normalization: Any = self.model.normalization
        normalization.trainable = False  # it keeps the statistics of the probe
        self._own_scorer = _Scorer(self.model)
        self._freeze_lower_layers()
        optimizers = (self._plain_optimizer(self._steps, learning_rate=1.0) for _ in range(2))
        self.model.compile(
            tfgda.optimizers.FAST(self.model, *optimizers, layer_decay=self._method.layer_decay),
            metrics=self._task.targets.metrics(),
        )

    @property
    def _scorer(self) -> _Scorer:
        return self._own_scorer

    def _calibration(self) -> float:
        return self._steering.calibration

    def _reserve(self, clock: Clock, seconds_each: float) -> float:
        """For the test and the files."""
        test = seconds_each * len(self._task.splits.test.y) * (not self.options.watch)
        return concluding.LAST_SECONDS + min(test, _MOST_TEST_SHARE * (clock.end - clock.began))

    def _probe(self, folder: RunFolder, clock: Clock) -> tuple[np.ndarray, np.ndarray, float]:
        """Sets the head. Returns the validation's features and labels, and an example's seconds."""
        task, extractor = self._task, self._scorer.extractor
        held, train = task.features = task.features or (
            Features(self._validation),
            Features(task.splits.train),
        )
        held.compute(extractor, folder.checkpoints / "validation_features.npz")
        reserve = self._reserve(clock, held.seconds_each)
        path = folder.checkpoints / "training_features.npz"
        train.compute(extractor, path, clock.share(_FEATURES_SHARE, reserve))
        each = train.seconds_each
        own = clock.share(_PROBE_SHARE, self._reserve(clock, each))
        features, y = held.labelled()
        found = probe.fit(train.labelled(), (features, y), task.targets, lambda: own.left < 0)
        normalization: Any = self.model.normalization
        variance = np.maximum(found.variance - normalization.epsilon, -normalization.epsilon / 2)
        normalization.set_weights([found.mean, variance, np.float32(len(train))])
        kernel = (
            found.kernel * np.sqrt((variance + normalization.epsilon) / found.variance)[:, None]
        )
        self.model.head.set_weights([kernel, found.bias])
        factor = task.targets.calibration(self._scorer.outputs(features), y)
        self.model.head.set_weights([factor * kernel, factor * found.bias])
        part = f" of {len(train):,} examples" * (len(train) < len(task.splits.train.y))
        part += ", cut short by the time limit" * (own.left < 0)
        self._probe_scores = task.targets.scores(self._scorer.outputs(features), y)
        print(f"  linear probe{part}: {steering.describe(self._probe_scores)}", flush=True)
        return features, y, each

    def _start(self, folder: RunFolder, clock: Clock) -> tuple[Keeper, list[Any]]:
        task, options, scorer = self._task, self.options, self._scorer
        self._validation = held_out.at_most(task.splits.validation, _MOST_VALIDATION_ROWS)
        features, y, each = self._probe(folder, clock)
        if not (options.time_limit or self._has_length):
            is_large = clock.spent + self._reserve(clock, each) > _LONG_PROBE
            clock = Clock(clock.began, _STRETCH * clock.spent if is_large else USUAL_SECONDS)
        reserve = self._reserve(clock, each) + each * len(y)
        steps = min(self._steps, _FEWEST_STEPS_TO_JUDGE)
        least = _PASSES_IN_A_STEP * each * self._batch_size * steps
        has_time = clock.left > reserve + _SECONDS_OF_COMPILING + least
        is_begun = any(folder.checkpoints.glob("state_*"))
        self._trains = bool(self.model._backbone_parameters()) and (has_time or is_begun)
        if self.model._backbone_parameters() and not self._trains:
            print("  no time is left to train; a larger --time_limit may gain", flush=True)
        watched = held_out.take(self._validation, np.arange(min(len(y), _DRIFT_ROWS)))

        def drift() -> float:
            pair = passes.outputs(scorer.extractor, watched.x), features[:_DRIFT_ROWS]
            return math.sqrt(np.square(np.subtract(*map(scorer.standardized, pair))).mean())

        def test() -> dict[str, float]:
            return task.targets.scores(passes.outputs(scorer, task.curve_test.x), task.curve_test.y)

        plan = steering.Plan(
            self._habits[1],
            self._method.learning_rate or options.learning_rate,
            self._method.head_learning_rate_factor
            * (self._method.head_learning_rate or options.head_learning_rate or _HEAD_RATE),
            self._method.average,
            self._validation_freq(len(y), _FEWEST_STEPS_TO_JUDGE),
            is_fixed=bool(options.validation_freq),
            stops=not self._has_length,
        )
        measures = steering.Measures(
            lambda: passes.outputs(scorer, self._validation.x),
            drift,
            test if self._tests_on_the_way else None,
        )
        self._steering = steering.Steering(
            plan, measures, task.targets, y, scorer.outputs(features)
        )
        deadline = Deadline(clock, lambda _: reserve, self._batch_size)
        return self._steering, [
            self._steering,
            deadline,
            callbacks.Distance(),
            *self._diagnostics(),
        ]

    def _fit(self, folder: RunFolder, measuring: list[Any], listeners: Listeners) -> StepRecord:
        if self._trains:
            return super()._fit(folder, measuring, listeners)
        names = "loss", self._task.targets.headline
        record = {f"val_{name}": {0: self._probe_scores[name]} for name in names}
        folder.write_metrics(rows_of(record))
        return record

    def _outcome(self, keeper: Any, progress: Progress) -> dict[str, Any]:
        if self._trains and not keeper.best_step:
            print("  training gained too little on validation, so the probe is kept", flush=True)
        cut_short = self._has_length and keeper.step < self._steps
        return {
            "diverged": progress.diverged,
            **({"stopped": True} if cut_short else {}),
            "backbone_rate": keeper.rate if self._trains else None,
        }
