"""The flag files that repeat a search, or its best run."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tfgda import files
from tfgda.searches import axes
from tfgda.searches.plan import Plan
from tfgda_settings import defaults, dotted


def _write(
    plan: Plan, path: Path, given: Mapping[str, Any], first: list[str], last: list[str]
) -> None:
    own = [*defaults.lines(plan.experiment.defaults), *dotted.lines(plan.kind, given)]
    files.write_text(path, "".join(f"{line}\n" for line in [*first, *dict.fromkeys(own), *last]))


def of_run(plan: Plan, name: str, given: Mapping[str, Any]) -> None:
    _write(plan, plan.output_dir / name, given, [], [])


def _crossed(plan: Plan, name: str) -> str:
    cases = axes.conditions_of(plan.kind, {name: plan.across[name]})
    if name in cases[0].settings:
        return axes.Axis(name, tuple(case.settings[name] for case in cases)).text
    inner = (",".join(map("=".join, axes.written(case.settings).items())) for case in cases)
    return f"{name}=" + ",".join(f"{c.label}({text})" for c, text in zip(cases, inner, strict=True))


def of_search(plan: Plan, **own: Any) -> None:
    """`own` has its other flags."""
    contenders = {plan.kind.contender: tuple(plan.contenders.values())}
    lines = [f"--vary={axis.text}" for axis in plan.axes]
    lines += [f"--across={_crossed(plan, name)}" for name in plan.across]
    if not lines:
        lines, contenders = [f"--vary={plan.kind.contender}={','.join(plan.contenders)}"], {}
    lines += [f"--{name}={value}" for name, value in own.items() if value is not None]
    _write(plan, plan.output_dir / "flags.txt", plan.given | contenders, [plan.kind.name], lines)
