"""Drops a hopeless setting before its run ends."""

import copy
import json
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tfgda import files
from tfgda.errors import InputError
from tfgda.searches.plan import Plan
from tfgda_settings import parts
from tfgda_settings.defaults import Defaults

_PRUNERS = {
    "hopeless": "tfgda.searches.hopeless:Hopeless",
    "median": "optuna.pruners:MedianPruner",
    "percentile": "optuna.pruners:PercentilePruner",
    "successive_halving": "optuna.pruners:SuccessiveHalvingPruner",
    "hyperband": "optuna.pruners:HyperbandPruner",
}
# A low rate starts slowly and may yet win, so no run is judged before its middle.
_PATIENT = {"n_startup_trials": 2, "n_warmup_steps": 50}
_STEP = 5  # percent of a run


def pruner_of(given: Any) -> Any:
    """A new one of Optuna's, from its name with any settings, or a copy of it."""
    from optuna.pruners import BasePruner  # slow to import

    if not isinstance(given, str | BasePruner | None):
        raise InputError(f"pruner must be None, a name or one of optuna.pruners, got {given!r}.")
    if not isinstance(given, str):
        return copy.deepcopy(given)
    part = parts.optional("pruner", {"pruner": given, "default": Defaults()}, _PRUNERS, own=False)
    return part and part.build(
        BasePruner, _PATIENT if part.name in ("median", "percentile") else {}
    )


class Watcher:
    """Reports a run's validation scores to its Optuna `trial`, by the percent that is done.

    It notes them in the run's folder, so that a resumed search decides as an unbroken one does.
    """

    def __init__(self, plan: Plan, trial: Any, folder: Path) -> None:
        self._plan, self._trial, self._path = plan, trial, folder / "watched.json"
        self._scores: list[tuple[int, float]] = []
        saved = json.loads(self._path.read_bytes()) if self._path.exists() else {"scores": []}
        self.pruned = any(self._report(*pair) for pair in saved["scores"])
        if saved.get("pruned") and not self.pruned:  # beside other points, it is not hopeless
            shutil.rmtree(folder)

    def _report(self, percent: int, merit: float) -> bool:
        self._scores.append((percent, merit))
        self._trial.report(merit, percent)
        return bool(self._trial.should_prune())

    def __call__(self, share: float, scores: Mapping[str, float]) -> bool:
        percent = int(100 * share + 1e-9) // _STEP * _STEP
        if not self.pruned and percent > max((at for at, _ in self._scores), default=-1):
            self.pruned = self._report(percent, self._plan.merit_so_far(scores))
            files.write_text(
                self._path, json.dumps({"scores": self._scores, "pruned": self.pruned})
            )
        return self.pruned
