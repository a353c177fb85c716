"""Writes the manual's figures on algorithms from `results/`, between each page's markers.

python benchmarks/algorithms/pages.py
"""

import re
from pathlib import Path

import pandas as pd
import run
import seconds
import tasks
from matplotlib.figure import Figure
from tabulate import tabulate

from tfgda_settings.federate_checks import ALGORITHMS

DOCS = Path(__file__).parents[2] / "docs"
PAGES = "how-to/which-algorithm.md", "evidence/algorithms.md"
NAMES = {name: target.partition(":")[2] for name, target in ALGORITHMS.items()}
OURS, _NEAR, _LOWEST = NAMES[run.OURS], 0.5, -10


def read(stage: str) -> pd.DataFrame:
    paths = {task: run.RESULTS / f"{stage}_{task}.csv" for task in tasks.TITLES}
    found = pd.concat(pd.read_csv(p).assign(task=task) for task, p in paths.items() if p.exists())
    percent = [name for name in found if "accuracy" in name]
    found[percent] *= 100
    return found.replace({"algorithm": NAMES, "task": tasks.TITLES})


def wide(rows: pd.DataFrame, value: str = "test_accuracy", by: str = "algorithm") -> pd.DataFrame:
    return rows.pivot_table(value, by, "task", sort=False)


def markdown(cells: pd.DataFrame, title: str = "") -> str:
    text = cells.map(lambda one: f"{one:.1f}" if isinstance(one, float) else one)
    align = ["left", *["right"] * len(text.columns)]
    table = tabulate(text, [title, *text.columns], "pipe", colalign=align, disable_numparse=True)
    return re.sub("-{3,}", "--", re.sub(" +", " ", table))


def with_spread(rows: pd.DataFrame) -> pd.DataFrame:
    means, spreads = (wide(rows, f"test_accuracy{end}").map("{:.1f}".format) for end in ("", "_sd"))
    return means + " ± " + spreads


def listed(leads: pd.Series) -> str:
    return ", ".join(f"{task} ({lead:+.1f})" for task, lead in leads.items())


def advice(tuned: pd.DataFrame, untuned: pd.DataFrame) -> str:
    rivals = pd.concat([tuned.drop(OURS), untuned.drop(OURS)])
    leads, means = (tuned.loc[OURS] - rivals.max()).round(1), tuned.mean(axis=1)
    behind, rival = leads[leads < -_NEAR], means.drop(OURS).idxmax()
    apart = [title for task, title in tasks.TITLES.items() if task not in tasks.DESIGN]
    held = tuned[apart].mean(axis=1)
    lines = [
        f"**Use {means.idxmax()}.** With nothing tuned, {OURS} averages {means[OURS]:.1f}% over "
        f"eight tasks. The best rival, {rival}, averages {means[rival]:.1f}% with its rate tuned, "
        f"and FedAvg {means['FedAvg']:.1f}%.",
        f"On the {len(apart)} tasks that had no part in its design it averages "
        f"{held[OURS]:.1f}%, against {held.drop(OURS).max():.1f}% for {held.drop(OURS).idxmax()}.",
        "",
        f"- It is over half a point ahead of all rivals on {listed(leads[leads > _NEAR])}.",
    ]
    for task, lead in behind.items():
        lines.append(f"- On {task} it is {-lead:.1f} behind {rivals[task].idxmax()}.")
    return "\n".join(lines)


def picture(tuned: pd.DataFrame, untuned: pd.DataFrame) -> Figure:
    best = pd.concat([tuned.drop(OURS), untuned.drop(OURS)]).max()
    figure = Figure((7.5, 3), layout="constrained")
    axes = figure.subplots()
    for label, scores, offset, style in (
        ("rivals, untuned", untuned.drop(OURS), 0.17, {"fc": "none", "ec": "0.6", "s": 18}),
        ("rivals, tuned", tuned.drop(OURS), -0.17, {"color": "0.45", "s": 18}),
        (f"{OURS}, untuned", tuned.loc[[OURS]], 0, {"color": "C3", "marker": "D", "s": 40}),
    ):
        leads = (scores - best).clip(lower=_LOWEST).to_numpy()
        rows = [at + offset for at in range(len(best))] * len(leads)
        axes.scatter(leads.ravel(), rows, label=label, zorder=2, **style)
    axes.axvline(0, color="0.8", zorder=1)
    axes.set_yticks(range(len(best)), best.index)
    axes.invert_yaxis()
    axes.set_xlabel(f"points of accuracy over the task's best rival, cut off at −{-_LOWEST}")
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper center", ncols=3, frameon=False)
    return figure


def contents() -> tuple[dict[str, str], Figure]:
    ours, rivals, personal = read("default"), read("rivals"), read("personal")
    chosen, usual = (pd.concat([ours, rivals[rivals["tuned"] == one]]) for one in (True, False))
    tuned, untuned, sent = wide(chosen), wide(usual), wide(chosen, "traffic_mb")
    timed = pd.read_csv(run.RESULTS / "seconds.csv")
    whole = timed[timed["task"].isin(seconds.WHOLE)].replace({"algorithm": NAMES})
    timed = timed.replace({"algorithm": NAMES, "task": tasks.TITLES})
    # Most photographers have one test photo, so every algorithm's worst tenth is near 0.
    worst = wide(chosen, "worst_tenth_accuracy").drop(columns="flowers")
    overview = tuned.assign(
        **{
            "mean": tuned.mean(axis=1),
            "mean untuned": untuned.mean(axis=1),
            "worst tenth": worst.mean(axis=1),
            "bytes": (sent / sent.loc["FedAvg"]).mean(axis=1).map("{:.1f}×".format),
            "time": whole.groupby("algorithm")["ratio"].mean().map("{:.1f}×".format),
        }
    ).sort_values("mean", ascending=False)
    costs = {
        "FedAvg, MB": sent.loc["FedAvg"],
        "FedAvg, seconds": wide(timed, "seconds").loc["FedAvg"],
        f"{OURS} over FedAvg, time": wide(timed, "ratio").loc[OURS].map("{:.2f}".format),
    }
    ablation = wide(read("ablation"), "val_accuracy", "without")
    blocks = {
        "advice": advice(tuned, untuned),
        "overview": markdown(overview),
        "tuned": markdown(with_spread(chosen)),
        "rates": markdown(wide(chosen, "learning_rate").map("{:g}".format)),
        "untuned": markdown(with_spread(usual).drop(OURS)),
        "worst tenth": markdown(worst),
        "costs": markdown(pd.DataFrame(costs).T),
        "personal": markdown(with_spread(personal)),
        "ablation": markdown(ablation.assign(mean=ablation.mean(axis=1)), "without"),
    }
    return blocks, picture(tuned, untuned)


def filled(page: str, blocks: dict[str, str]) -> str:
    return re.sub(
        r"(?s)<!-- pages.py: (.+?) -->.*?<!-- end -->",
        lambda match: f"<!-- pages.py: {match[1]} -->\n\n{blocks[match[1]]}\n\n<!-- end -->",
        (DOCS / page).read_text(encoding="utf-8"),
    )


if __name__ == "__main__":
    blocks, figure = contents()
    figure.savefig(DOCS / "images" / "algorithms.png", dpi=110)
    for page in PAGES:
        (DOCS / page).write_text(filled(page, blocks), encoding="utf-8")
