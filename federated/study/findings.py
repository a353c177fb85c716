"""A study's results as tables, sentences and files."""

import dataclasses
import math
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from federated.study import baselines, intervals
from federated.study.intervals import Estimate, Support
from federated.study.scores import Scoring
from tfgda import plots, runs
from tfgda.errors import some
from tfgda.reports import figures

ALONE, ALL = "alone", "all rows"
_TITLES = {"accuracy": "accuracy", "c_index": "C-index"}
_SHOWN = {"auroc": ("auroc", "auprc", "accuracy"), "accuracy": ("accuracy", "auroc")}
_UNKNOWN = Estimate([], math.nan, np.zeros(0))
Cells = list[list[str]]


class Row(NamedTuple):
    """Of one client's test rows, or of all."""

    support: Support
    estimates: Mapping[str, Estimate]  # by training
    unit: str  # what its intervals draw: "row", or a value of the group's column
    is_redealt: bool = False  # whether each seed gave it other rows, so that it has no intervals

    @classmethod
    def of_seeds(cls, rows: Sequence["Row"]) -> "Row":
        """From a row for each seed's deal."""
        estimates = {}
        for name in (n for n in rows[0].estimates if all(n in row.estimates for row in rows)):
            own = [row.estimates[name] for row in rows]
            score = float(np.mean([one.score for one in own]))
            estimates[name] = Estimate([one.by_seed[0] for one in own], score, np.zeros(0))
        return cls(rows[0].support, estimates, rows[0].unit, is_redealt=True)

    def mean(self, training: str, metric: str) -> float:
        seeds = self.estimates.get(training, _UNKNOWN).by_seed
        return float(np.mean([one.get(metric, math.nan) for one in seeds] or [math.nan]))


def _title(metric: str) -> str:
    return _TITLES.get(metric, metric.upper())


def _figure(value: float, sign: str = "", like: float | None = None) -> str:
    """With the decimals that suit a score such as `like`."""
    size = abs(value if like is None else like)
    if math.isnan(value + size):
        return "-"
    decimals = 3 - math.floor(math.log10(size)) if size >= 10 or 0 < size < 0.01 else 3
    return f"{value:{sign},.{min(max(decimals, 0), 12)}f}"


def _dot(estimate: Estimate) -> tuple[float, float, float]:
    return estimate.score, *intervals.bounds(estimate.draws)


def _with_bounds(estimate: Estimate, of: Estimate | None = None) -> str:
    """If it is a difference, then that is `of` another."""
    score, low, high = (
        _figure(one, "+" * bool(of), (of or estimate).score) for one in _dot(estimate)
    )
    return score if low == "-" else f"{score} ({low} to {high})"


@dataclasses.dataclass(frozen=True)
class Findings:
    how: Scoring
    clients: Mapping[str, Row]  # those that are reported by name
    together: Row
    federated: str  # the training that the sentences are about
    titles: Mapping[str, str]  # of all trainings, in their order
    seeds: Sequence[int]

    @property
    def _rows(self) -> list[tuple[str, Row]]:
        return [*self.clients.items(), (ALL, self.together)]

    def _gain(self, row: Row, other: str) -> Estimate:
        if not {self.federated, other} <= row.estimates.keys():
            return _UNKNOWN
        return intervals.difference(row.estimates[self.federated], row.estimates[other])

    def _direction(self, gain: Estimate) -> int:
        """1 if the federation is surely better, -1 if it is surely worse, and otherwise 0."""
        low, high = intervals.bounds(gain.draws)
        return ((low > 0) - (high < 0)) * (-1 if self.how.headline == "mae" else 1)

    def _by_client(self, metric: str) -> Cells:
        counted = {"auroc": ["positive"], "c_index": ["events"]}.get(self.how.headline, [])
        scores = np.array([[row.mean(one, metric) for one in self.titles] for _, row in self._rows])
        lines = [
            [name, *(f"{n:,}" for n in row.support[: 1 + len(counted)]), *map(_figure, own)]
            for (name, row), own in zip(self._rows, scores, strict=True)
        ]
        if len(self.clients) > 1:
            known = scores[:-1][~np.isnan(scores[:-1, 0])]  # the same clients in every column
            means = known.sum(axis=0) / (len(known) or math.nan)
            lines.insert(-1, ["mean of clients", "", *[""] * len(counted), *map(_figure, means)])
        return [[f"test {_title(metric)}", "rows", *counted, *self.titles.values()], *lines]

    def against_all(self, rows: str = ALL) -> Cells:
        name, row = self.titles[self.federated], self.together
        header = [
            f"test {_title(self.how.headline)} on {rows}",
            "score (95% interval)",
            f"{name} minus it",
        ]
        return [header] + [
            [
                title,
                _with_bounds(row.estimates[one]),
                _with_bounds(self._gain(row, one), row.estimates[self.federated])
                * (one != self.federated),
            ]
            for one, title in self.titles.items()
            if one in row.estimates
        ]

    def tables(self) -> list[Cells]:
        metrics = _SHOWN.get(self.how.headline, [self.how.headline])
        scored = self.together.estimates[self.federated].by_seed[0]
        by_client = [self._by_client(one) for one in metrics if one in scored and self.clients]
        is_compared = len(self.together.estimates) > 1 or len(
            self.together.estimates[self.federated].draws
        )
        return [*by_client, self.against_all()] if is_compared or not by_client else by_client

    def notes(self) -> Iterator[str]:
        """Says where a simple baseline does as well as the federation, or better."""
        name, row = self.titles[self.federated], self.together
        if reason := self._thin(row):
            yield f"The scores of all rows have no intervals, since they rest on {reason}."
        lacking = [n for n, own in self.clients.items() if ALONE not in own.estimates]
        if ALONE in self.titles and lacking:
            yield f'"{ALONE}" has no score on all rows: {some(lacking)} could not train alone.'
        for one in (baselines.CONSTANT, baselines.OWN_CONSTANT, baselines.LINEAR, baselines.TREES):
            gain = self._gain(row, one)
            if self._direction(gain) < 0:
                yield f'"{one}" does better than "{name}" on all rows.'
            elif not self._direction(gain) and len(gain.draws) and one.endswith(baselines.CONSTANT):
                yield f'"{name}" is not clearly better than "{one}" on all rows.'

    def _thin(self, row: Row) -> str | None:
        """What its score rests on, if that is too little."""
        if not (lack := row.support.lack(self.how)):
            return None
        count, kind = lack
        amount, units = f"only {count}" if count else "no", row.unit + "s" * (count != 1)
        if kind and self.how.metric == "c_index":
            return f"{amount} test {units} with an event"
        return " ".join(filter(None, [amount, kind, "test", units]))

    def _verdict(self, name: str, row: Row) -> tuple[str, str]:
        metric, gain = _title(self.how.headline), self._gain(row, ALONE)
        if row.is_redealt:
            return "cannot tell", f"{name}: cannot tell, since each seed dealt it other rows."
        if reason := self._thin(row):
            return "cannot tell", f"{name}: cannot tell, since its {metric} rests on {reason}."
        own = row.estimates[self.federated]
        if ALONE not in row.estimates:
            scored = f"its {metric} is {_with_bounds(own)}"
            return "cannot tell", f"{name}: cannot tell, since it did not train alone; {scored}."
        verdict = ("cannot tell", "gains", "loses")[self._direction(gain)]
        joined, alone = _figure(own.score), _figure(row.estimates[ALONE].score)
        scores = f"{metric} {joined} with the others and {alone} alone"
        opening = (
            f"{name}: cannot tell," if verdict == "cannot tell" else f"{name} {verdict} by joining:"
        )
        return verdict, f"{opening} {scores}, a difference of {_with_bounds(gain, own)}."

    def verdicts(self) -> dict[str, tuple[str, str]]:
        """For each client: "gains", "loses" or "cannot tell", and the sentence that says so."""
        return {name: self._verdict(name, row) for name, row in self.clients.items()}

    def summary(self) -> dict[str, Any]:
        def means(row: Row, one: str) -> dict[str, float]:
            return {metric: row.mean(one, metric) for metric in row.estimates[one].by_seed[0]}

        by_client = {
            one: {n: means(row, one) for n, row in self.clients.items() if one in row.estimates}
            for one in self.titles
        }
        return {
            **({"comparison": by_client} if self.clients else {}),
            "all_rows": {one: means(self.together, one) for one in self.together.estimates},
            "verdicts": {name: verdict for name, (verdict, _) in self.verdicts().items()},
        }

    def write(self, folder: Path) -> None:
        """`comparison.csv`, `intervals.csv` and `comparison.png`."""
        scores, bounded = [], []
        for one in self.titles:
            for name, row in (pair for pair in self._rows if one in pair[1].estimates):
                head: dict[str, Any] = {"client": figures.cell(name), "training": figures.cell(one)}
                seeds = zip(self.seeds, row.estimates[one].by_seed, strict=False)
                scores += [
                    head | {"seed": seed, **own} for seed, own in seeds if row is not self.together
                ]
                values = *_dot(row.estimates[one]), *_dot(self._gain(row, one))
                names = "score", "low", "high", "difference", "difference_low", "difference_high"
                head |= {"metric": self.how.headline, "rows": row.support.rows}
                bounded.append(
                    head
                    | {n: "" if math.isnan(v) else v for n, v in zip(names, values, strict=True)}
                )
        if scores:
            runs.write_table(folder / "comparison.csv", scores)
        runs.write_table(folder / "intervals.csv", bounded)
        names, rows = zip(*self._rows, strict=True)
        dots = {
            title: [_dot(row.estimates.get(one, _UNKNOWN)) for row in rows]
            for one, title in self.titles.items()
            # Far from the others, they would leave those no room.
            if not (self.clients and one.endswith(baselines.CONSTANT))
        }
        gains = {
            f"{self.titles[self.federated]} minus alone": [
                _dot(self._gain(row, ALONE)) for row in rows
            ]
        }
        title = f"test {_title(self.how.headline)}"
        plots.by_client(
            names, title, dots, gains if ALONE in self.titles else {}, folder / "comparison.png"
        )
