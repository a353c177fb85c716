"""What a job returns."""

import contextlib
import functools
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import keras
import pandas as pd
from matplotlib.figure import Figure

from tfgda import files, loading, runs
from tfgda.errors import InputError
from tfgda.reports import charts, figures, page, tables
from tfgda.reports.groups import Group, Run
from tfgda_settings.errors import as_keywords

Cells = Sequence[Sequence[str]]


def _typed(value: Any) -> Any:
    """A run's settings are stored as text."""
    for kind in (int, float) if isinstance(value, str) else ():
        with contextlib.suppress(ValueError):
            return kind(value)
    return value


def typed(settings: Mapping[str, Any]) -> dict[str, Any]:
    return {name: _typed(value) for name, value in settings.items()}


def _identity(group: Group) -> dict[str, Any]:
    return {"setting": group.label, group.runs[0].kind: group.runs[0].name, **typed(group.settings)}


def _plain(value: Any) -> Any:
    if isinstance(value, str):
        return figures.cell(value)
    return "" if isinstance(value, float) and math.isnan(value) else value


class Results:
    """The results of some runs. Printed, it is their table; a notebook also shows their curves.

    Attributes:
        path: the folder that holds them.
        failure: says which runs diverged, if any did.
    """

    def __init__(
        self,
        path: Path,
        shown: Sequence[Cells],
        notes: Sequence[str] = (),
        *,
        rows: Sequence[Mapping[str, Any]] | None = None,
        sections: Sequence[page.Section] | None = None,
        pictures: Sequence[Path] = (),
        failure: str | None = None,
    ) -> None:
        self.path, self.failure = path, failure
        self._shown, self._notes, self._pictures = shown, notes, pictures
        self._rows, self._given, self._folder = rows, sections, path.resolve()

    @functools.cached_property
    def _sections(self) -> Sequence[page.Section]:
        """Not read for each run of a search, which has no use for them."""
        return page.sections_of([self._folder]) if self._given is None else self._given

    def _each_run(self) -> list[tuple[Group, Run]]:
        return [(g, run) for section in self._sections for g in section.groups for run in g.runs]

    def _table_rows(self) -> Sequence[Mapping[str, Any]]:
        if self._rows is not None:
            return self._rows
        pairs = (pair for one in self._sections for pair in zip(one.groups, one.rows, strict=True))
        return [_identity(group) | row for group, row in pairs]

    @property
    def table(self) -> pd.DataFrame:
        """A row for each setting: means over its seeds. `…_margin` is half a 95% interval."""
        return pd.DataFrame(self._table_rows())

    @property
    def runs(self) -> pd.DataFrame:
        """A row for each run: its setting, its seed, its scores and its folder."""
        return pd.DataFrame(
            _identity(group)
            | {n: v for n, v in run.summary.items() if not isinstance(v, list | dict)}
            | {"folder": str(run.path)}
            for group, run in self._each_run()
        )

    @property
    def curves(self) -> pd.DataFrame:
        """A row for each round or step of each run, with its metrics."""
        frames = [
            pd.DataFrame(
                {
                    **_identity(group),
                    "seed": run.summary["seed"],
                    run.unit: run.metrics[run.unit].astype(int),
                }
                | {name: run.metrics[name] for name in sorted(run.metrics.keys() - {run.unit})}
            )
            for group, run in self._each_run()
        ]
        return pd.concat(frames, ignore_index=True) if frames else pd.DataFrame()

    @property
    def clients(self) -> pd.DataFrame:
        """A row for each run's clients that have test rows of their own, with their scores."""
        found = ((group, run, run.path / "clients.csv") for group, run in self._each_run())
        frames = [
            pd.read_csv(path, converters={"client": str}).assign(
                **_identity(group), seed=run.summary["seed"]
            )
            for group, run, path in found
            if path.exists()
        ]
        return pd.concat(frames, ignore_index=True) if frames else pd.DataFrame()

    @property
    def intervals(self) -> pd.DataFrame:
        """For a federation's clients and "all rows": each training's score, and the federation's
        `difference` from that, with the ends of their 95% intervals."""
        path = self._folder / "intervals.csv"
        return pd.read_csv(path, converters={"client": str}) if path.exists() else pd.DataFrame()

    def plot(self, metric: str | None = None) -> Figure:
        """Each setting's mean curve, by default of its test score. Save it with `savefig`."""
        if not self._sections:
            raise InputError(f"These results have no curves. See the pictures in {self.path}.")
        return charts.overview([(one.title, one.groups) for one in self._sections], metric)

    def load_model(self) -> keras.Model:
        """The trained model; of several runs, the best by validation."""
        return loading.load_model(runs.model_file(self._folder))

    def to_markdown(self) -> str:
        """The tables that it prints, and their notes."""
        notes = (f"{tables.escaped(note)}\n" for note in self._notes)
        return "\n".join([*map(tables.as_markdown, self._shown), *notes])

    def to_latex(self) -> str:
        """The tables that it prints, for LaTeX's `booktabs`. Their notes are comments."""
        lines = (line for note in self._notes for line in note.translate(tables.LATEX).splitlines())
        return "\n".join(map(tables.as_latex, self._shown)) + "".join(f"% {one}\n" for one in lines)

    def _save(self, title: str, lead: str | None = None) -> None:
        """Writes the page and the tables. By default the page leads with all that is shown."""
        text = page.render(title, self._sections, self._html() if lead is None else lead)
        files.write_text(self.path / "report.html", text)
        files.write_text(self.path / "table.md", self.to_markdown())
        files.write_text(self.path / "table.tex", self.to_latex())
        rows = [{name: _plain(value) for name, value in row.items()} for row in self._table_rows()]
        runs.write_table(self.path / "table.csv", rows)

    def __repr__(self) -> str:
        notes = "\n".join(self._notes)
        return "\n\n".join(filter(None, [*map(figures.as_text, self._shown), notes]))

    def _html(self) -> str:
        notes = [*self._notes, *filter(None, [self.failure and as_keywords(self.failure)])]
        parts = [
            *map(page.table, self._shown),
            *map(page.note, notes),
            *map(page.picture, self._pictures),
        ]
        return "".join(parts)

    def _repr_html_(self) -> str:
        return self._html() + (page.chart(self.plot(), "Learning curves") if self._sections else "")
