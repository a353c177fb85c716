"""The cells of a search: each contender under each condition, with the settings to tune."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

from tfgda.callbacks import scoring
from tfgda.errors import InputError, check_count
from tfgda.runs import file_names, identities, jobs
from tfgda.searches import axes
from tfgda.searches.axes import Axis, Condition, Point
from tfgda.searches.experiment import Experiment
from tfgda_settings import dotted

_DEFAULT_TRIALS, _MOST_POINTS = 20, 10_000
_OF_THE_SEARCH = ("seed", "seeds", "output_dir")
#: These decide which rows validate, so points would not compare.
_OF_THE_DATA = (
    *("data", "test_data", "validation_clients", "validation_share", "test_share"),
    *("label_column", "client_column", "group_column"),
)
#: Parts of the names of metrics of which more is better.
_MERITS = ("accuracy", "auc", "auroc", "auprc", "precision", "recall", "f1", "iou", "r2", "c_index")


class Cell(NamedTuple):
    contender: str
    condition: Condition
    given: dict[str, Any]
    axes: list[Axis]

    @property
    def label(self) -> str:
        return " ".join(filter(None, [self.contender, self.condition.label]))

    def at(self, point: Point) -> dict[str, Any]:
        """An axis that the `point` lacks has its first value."""
        return {**self.given, **{axis.name: axis.values[0] for axis in self.axes}, **point}


class Plan:
    """Making one checks all that needs no data, so that no value is refused after hours."""

    def __init__(
        self,
        job: Any,
        settings: Mapping[str, Any],
        vary: Mapping[str, Any],
        across: Mapping[str, Any],
        trials: int | None,
        metric: str | None,
        *,
        is_sweep: bool = False,
    ) -> None:
        for name, own in (("vary", vary), ("across", across)):
            if not isinstance(own, Mapping):
                raise InputError(f"Give {name} as a dict, as in {name}={{'rounds': [50, 100]}}.")
        self._is_sweep = is_sweep
        self.experiment = experiment = Experiment(jobs.of(job))
        self.kind = kind = experiment.kind
        if metric is not None and not metric.startswith("val_"):
            raise InputError("--metric must be of the validation data, such as val_accuracy.")
        self._metric, given = metric, kind.converted(settings)
        #: Chooses if the runs have it, and no metric is named.
        self.preferred: str | None = None
        self.vary, self.across = dict(vary), dict(across)
        for name in (*vary, *across):
            if name in _OF_THE_SEARCH or (name in _OF_THE_DATA and name in vary):
                remedy = "Drop it." if name in _OF_THE_SEARCH else "Give it in --across."
                raise InputError(f"--{name} cannot vary: all points must be scored alike. {remedy}")
            if name in given or (name in vary and name in across):
                raise InputError(
                    f"--{name} is given twice, by --vary or --across and otherwise. Keep one."
                )
        for own in (self.vary, self.across):
            if kind.contender in own:  # the same as repeating the flag
                given |= kind.converted({kind.contender: own.pop(kind.contender)})
        #: Those of `vary` that change the problem. The best value would only be the easiest.
        self.moved = [name for name in self.vary if self._is_condition(name, given)]
        self.across |= {name: self.vary.pop(name) for name in self.moved}
        # The folders of a sweep's points are named by their values as the user wrote them.
        self.axes = [axes.axis_of(kind, *pair, as_written=is_sweep) for pair in self.vary.items()]
        self.conditions = axes.conditions_of(kind, self.across)
        self.given = {n: v for n, v in given.items() if n not in (kind.contender, "output_dir")}
        self._make_cells(given)
        if trials is None and any(axis.range for axis in self.axes):
            trials = _DEFAULT_TRIALS
        self.trials = trials if trials is None else check_count("--trials", trials, 1, _MOST_POINTS)
        if len(self.conditions) * (self.trials or axes.size(self.axes)) > _MOST_POINTS:
            raise InputError(
                f"The grid has over {_MOST_POINTS:,} points. Give --trials to sample it."
            )
        for cell in self.cells:
            for change in [{}, *({one.name: value} for one in cell.axes for value in one.values)]:
                experiment.check(cell.at(change))

    def _is_condition(self, name: str, given: Mapping[str, Any]) -> bool:
        declared = self.kind.declared().get(dotted.owner(self.kind, name, given))
        return bool(declared and declared.condition) or name.endswith((".epsilon", ".delta"))

    def _make_cells(self, given: Mapping[str, Any]) -> None:
        kind, first = self.kind, {axis.name: axis.values[0] for axis in self.axes}
        settings = {**given, **self.conditions[0].settings, **first}
        self.experiment.recall(self.experiment.read(settings).output_dir)
        options = self.experiment.read(settings)
        self.output_dir, self.seed = options.output_dir, options.seed
        parts, known = getattr(options, kind.contender), kind.declared()[kind.contender].known
        # To vary adabest.beta is to ask for AdaBest.
        owners = [dotted.part_name(name.partition(".")[0]) for name in self.vary if "." in name]
        named = (
            given.get(kind.contender)
            or [name for name in owners if name in (known or ())]
            or [part.text for part in parts]
        )
        self.contenders = {"".join(text.split()): text for text in named}
        self.cells = []
        for condition in self.conditions:
            if twice := condition.settings.keys() & {*self.vary, *_OF_THE_SEARCH, kind.contender}:
                raise InputError(
                    f"A condition cannot set {min(twice)}, which the search does. Drop it."
                )
            for label, text in self.contenders.items():
                own = {**self.given, **condition.settings, kind.contender: (text,)}
                applying = [
                    axis for axis in self.axes if dotted.owner(kind, axis.name, own | first)
                ]
                self.cells.append(self._without_probe(Cell(label, condition, own, applying)))
        for name in {name for cell in self.cells for name in (*cell.given, *self.vary)}:
            dotted.check_applies(kind, name, [cell.given | first for cell in self.cells])

    def _without_probe(self, cell: Cell) -> Cell:
        """A method that found its own rates would be tuned more than its rivals."""
        tuned = any(axis.name.endswith("learning_rate") for axis in cell.axes)
        is_alone = self._is_sweep and len(self.contenders) == 1  # a table may get rivals later
        if self.kind.name == "finetune" and not (is_alone or tuned):
            rate = self.experiment.read(cell.at({})).head_learning_rate
            return cell._replace(given=cell.given | ({"head_learning_rate": rate} if rate else {}))
        return cell

    def name_of(self, cell: Cell, point: Point, *more: str) -> str:
        """Of a point's folder. Beside a personal algorithm, its rivals have other test rows."""
        is_personal = (self.experiment.defaults | self.experiment.for_all).get("personal_models")
        parts = cell.contender, axes.label(cell.condition.settings), axes.label(point), *more
        return file_names.unique(" ".join(filter(None, [*parts, is_personal and "by client"])))

    def identity(self, program: str) -> dict[str, str]:
        """What all points share. Files are known by their bytes."""
        first = {**self.cells[0].at({}), "output_dir": self.output_dir}
        of_point = identities.of(self.experiment.read(first))
        shared = [
            n for n in identities.PATHS if n in self.given and n not in self.conditions[0].settings
        ]
        paths = {f"--{name}": of_point[f"--{name}"] for name in shared}
        return {"the program": program} | identities.of_changes(self.given) | paths

    def metric(self, scores: Mapping[str, Any]) -> str:
        """The one that chooses, given the `scores` of a run."""
        known = (*scoring.ERRORS, *_MERITS)
        choices = [n for n in scores if n.startswith("val_") and any(part in n for part in known)]
        usual = next(
            (n for n in (self.preferred, "val_mae", "val_c_index") if n in choices), "val_accuracy"
        )
        metric = self._metric or usual
        if metric not in choices:
            remedy = (
                f"Use {' or '.join(choices)}." if choices else "Leave some data to validate on."
            )
            raise InputError(f"These runs have no {metric} to choose by. {remedy}")
        return metric

    def merit_so_far(self, logs: Mapping[str, Any]) -> float:
        """A metric such as AUROC is only scored at a run's end, so the loss stands in for it."""
        wanted = self._metric or self.preferred
        if wanted is None or wanted in logs:
            return self.merit(logs)
        return -logs["val_loss"] if math.isfinite(logs["val_loss"]) else -math.inf

    def merit(self, scores: Mapping[str, Any]) -> float:
        """The higher the better."""
        value = scores[metric := self.metric(scores)]
        is_sound = value is not None and math.isfinite(value) and not scores.get("diverged")
        return scoring.sign(metric, "auto") * value if is_sound else -math.inf
