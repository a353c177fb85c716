"""Sets out a paper's table: a row for each contender, and a column for each condition."""

import functools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tfgda.errors import InputError
from tfgda.reports import figures, page, tables
from tfgda.reports.groups import Group, tested_on_other_rows
from tfgda.reports.results import Results, typed
from tfgda.searches import axes, search
from tfgda.searches.plan import Cell, Plan
from tfgda.searches.search import Tried

#: What each stands for, and the ending of its column.
SPREADS = {"sd": ("the standard deviation", "sd"), "interval": ("half the 95% interval", "margin")}
#: Of a federation, with their titles.
_MORE = {"worst_tenth_accuracy": "worst tenth of the clients", "traffic_mb": "MB in all"}
Row = dict[str, Any]


class Entry(NamedTuple):
    cell: Cell
    tried: list[Tried]
    best: Tried | None  # None if it had nothing to tune
    group: Group  # without runs if every setting diverged


def score_of(asked: str | None, summary: Mapping[str, Any]) -> str:
    name = asked or next((n for n in ("test_mae", "test_c_index") if n in summary), "test_accuracy")
    if name not in summary:
        known = " or ".join(own for own in summary if own.startswith("test_"))
        raise InputError(f"These runs have no {name} to show. Use {known}.")
    return name


def _statistics(name: str, values: Sequence[float | None]) -> dict[str, float]:
    deviation = np.std(np.array(values, float), ddof=1) if len(values) > 1 else math.nan
    return figures.estimate(name, values) | {f"{name}_sd": float(deviation)}


def _row(plan: Plan, entry: Entry, baseline: Entry, asked: str | None, target: float | None) -> Row:
    group, found = entry.group, entry.group.runs
    row: Row = {plan.kind.contender: entry.cell.contender, **typed(group.settings)}
    row |= {"tried": len(entry.tried), "dropped": sum(not one.summaries for one in entry.tried)}
    row |= {"seeds": len(found), "diverged": sum(map(bool, group.values("diverged")))}
    if not found:
        return row
    row["score"] = name = score_of(asked, found[0].summary)
    row |= _statistics(name, group.values(name))
    each = list(map(tables.figures_of, found))
    for more in (more for more in _MORE if all(more in own for own in each)):
        row |= _statistics(more, [own[more] for own in each])
    if entry is not baseline and baseline.group.runs:
        own, base = (np.array(one.group.values(name), float) for one in (entry, baseline))
        row |= _statistics("difference", (own - base).tolist())
    if target is not None:
        reached = [tables.first_at(run, target) for run in found]
        row |= {"target": target, "seeds_at_target": len(found) - reached.count(None)}
        # The mean of only those seeds that got there would flatter the setting.
        if None not in reached:
            row |= _statistics("to_target", reached)
        if None not in reached and found[0].unit == "round":
            sent = [
                run.bytes_by_round()[at or 0] / 1e6 for run, at in zip(found, reached, strict=True)
            ]
            row |= _statistics("mb_to_target", sent)
    return row


def _figure(row: Row, name: str, ending: str, unit: str | None = None) -> str:
    unit = unit or name
    return figures.figure({unit: row[name], f"{unit}_margin": row[f"{name}_{ending}"]}, unit)


def _score(row: Row, ending: str) -> str:
    if not row["seeds"]:
        return "all diverged"
    return _figure(row, row["score"], ending) + f" ({row['diverged']} diverged)" * bool(
        row["diverged"]
    )


def _difference(row: Row) -> str:
    if "difference" not in row:
        return ""
    text = _figure(row, "difference", "margin", row["score"]).replace("%", "")
    return f"+{text}" if row["difference"] >= 0 else text


def _cost(row: Row, name: str, ending: str) -> str:
    return _figure(row, name, ending) if name in row else tables.short_of_target(row)


def _more(name: str, ending: str, _: Entry, row: Row) -> str:
    return _figure(row, name, ending) if name in row else ""


def _blocks(
    plan: Plan, columns: Sequence[Sequence[tuple[Entry, Row]]], ending: str
) -> Iterator[list[list[str]]]:
    labels = [condition.label or "mean" for condition in plan.conditions]
    rows = [row for column in columns for _, row in column]

    def block(
        title: str, text: Callable[[Entry, Row], str], header: Sequence[str] = labels
    ) -> list[list[str]]:
        lines = [
            [own[0][0].cell.contender, *(text(*pair) for pair in own)]
            for own in zip(*columns, strict=True)
        ]
        return [[title, *header], *(line for line in lines if any(line[1:]))]

    names = dict.fromkeys(row["score"].replace("_", " ") for row in rows if row["seeds"])
    yield block(" or ".join(names) or "test score", lambda _, row: _score(row, ending))
    yield block(f"difference from {next(iter(plan.contenders))}", lambda _, row: _difference(row))
    targets = [next((row["target"] for _, row in own if "target" in row), None) for own in columns]
    aimed = [
        f"{label}, to {100 * at:g}%" if at else label
        for label, at in zip(labels, targets, strict=True)
    ]
    unit = "rounds" if plan.kind.contender == "algorithm" else "steps"
    yield block(f"{unit} to an accuracy", lambda _, row: _cost(row, "to_target", ending), aimed)
    if unit == "rounds":
        yield block("MB to an accuracy", lambda _, row: _cost(row, "mb_to_target", ending), aimed)
    for name, title in _MORE.items():
        yield block(title, functools.partial(_more, name, ending))
    yield block(
        "chosen",
        lambda entry, row: axes.label(entry.best.point) if entry.best and row["seeds"] else "",
    )


def _method(plan: Plan, entries: Sequence[Entry], spread: str) -> Iterator[str]:
    seeds = max(len(entry.group.runs) for entry in entries)
    if seeds > 1:
        paired = " Differences are paired by seed, and their ± is half the 95% interval."
        fresh = "fresh " * bool(plan.axes)
        yield f"Means over {seeds} {fresh}seeds; ± is {SPREADS[spread][0]}." + paired * (
            len(plan.contenders) > 1
        )
    if plan.axes:
        counts = {entry.cell.contender: len(entry.tried) or 1 for entry in entries}
        same = len({*counts.values()}) == 1
        budget = (
            str(max(counts.values()))
            if same
            else ", ".join(f"{n} for {c}" for c, n in counts.items())
        )
        tried = [one for entry in entries for one in entry.tried]
        metric = " or ".join(dict.fromkeys(one.metric for one in tried if one.metric))
        dropped = sum(not one.summaries for one in tried)
        yield (
            f"Settings tried in each cell: {budget}. The best by {metric} was chosen, and "
            f"{dropped} of all {len(tried)} were dropped early."
        )
    yield from search.warnings_of(plan, [entry.best for entry in entries if entry.best])


def results(
    plan: Plan, entries: Sequence[Entry], score: str | None, spread: str, target: float | None
) -> Results:
    columns, sections, notes = [], [], list(_method(plan, entries, spread))
    for condition in plan.conditions:
        own = [entry for entry in entries if entry.cell.condition is condition]
        ran = [entry.group for entry in own if entry.group.runs]
        has_curve = ran and "test_accuracy" in ran[0].runs[0].summary
        aim = (target or tables.common_target(ran)) if has_curve else None
        columns.append([(entry, _row(plan, entry, own[0], score, aim)) for entry in own])
        sections += [page.Section.of(condition.label or "Runs", ran, aim)] if ran else []
        notes += [page.OTHER_ROWS] * (tested_on_other_rows(ran) and page.OTHER_ROWS not in notes)
    shown = [block for block in _blocks(plan, columns, SPREADS[spread][1]) if block[1:]]
    rows = [row for column in columns for _, row in column]
    return Results(plan.output_dir, shown, notes, rows=rows, sections=sections)
