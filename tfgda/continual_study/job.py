"""Runs a study's grid, lets each method choose by validation, and reports its test scores."""

import itertools
from typing import Any

import numpy as np

from tfgda import plots, runs
from tfgda.continual_study import studies
from tfgda.continual_study.learner import Learner, Method, Setting
from tfgda.data import held_out, in_memory
from tfgda.errors import InputError
from tfgda.reports import figures
from tfgda.reports.results import Results
from tfgda.runs.jobs import Job
from tfgda_settings import Continual

_MOST_EPISODES = 100
_VALIDATION, _TEST = 0, 1


def _run(options: Continual) -> Results:
    runs.check_unused(options.output_dir)
    test_data = in_memory.load(options.test_data) if options.test_data else None
    splits = held_out.splits_of(in_memory.load(options.data), test_data, options.data)
    if (options.episodes or 2) > (most := min(_MOST_EPISODES, len(splits.train.y) // 2)):
        raise InputError(f"This data can make at most {most} domains. Lower --episodes.")
    learner = Learner(options, splits)
    folder = runs.RunFolder(options.output_dir, options.lines())
    splits.save(folder.path / "split.npz")
    normalize = {"on": [True], "off": [False], "both": [False, True]}[options.normalize]
    methods = list(itertools.starmap(Method, itertools.product(options.head, normalize)))
    grid = list(itertools.starmap(Setting, itertools.product(options.learning_rate, options.scale)))

    # For each method: (setting, seed, split, ...).
    scores: dict[Method, list[list[np.ndarray]]] = {m: [[] for _ in grid] for m in methods}
    for seed in range(options.seed, options.seed + options.seeds):
        study = getattr(studies, options.study)(learner, splits.train.y, options, seed)
        for method in methods:
            print(f"{method.name}, seed {seed}", flush=True)
            for setting, own in zip(grid, scores[method], strict=True):
                own.append(study(method, setting))
                start = {"method": method.name, **setting._asdict(), "seed": seed}
                rows = [start | row for row in _rows(own[-1], options)]
                folder.append_metrics(rows, list(rows[0]))

    report = _report_episodes if options.study == "episodes" else _report_similarity
    results, cells = report({m.name: np.array(s) for m, s in scores.items()}, grid, options, folder)
    folder.write_summary({"study": options.study, "methods": results, **runs.device()})
    listed = {name: own if isinstance(own, list) else [own] for name, own in results.items()}
    rows = [{"method": name, **row} for name, own in listed.items() for row in own]
    return Results(
        folder.path, [cells], rows=rows, sections=[], pictures=[*folder.path.glob("*.png")]
    )


_JOB = Job(Continual, _run)


@_JOB.entry
def continual(data: Any = None, *, verbose: int = 1, **settings: Any) -> Results:
    """Compares heads, with and without feature normalization, as classes shift: `tfgda-continual`.

    Args:
        data: a path as for the command, `(x, y)`, or a `tfgda.data.Dataset`.
        verbose: 0 prints no progress.
        **settings: the command's flags, with the same defaults.
    """
    return _JOB.call({"data": data, **settings}, verbose)


def _rows(scores: np.ndarray, options: Continual) -> list[dict[str, Any]]:
    rows = []
    for at in np.ndindex(scores.shape[1:]):
        episodes = options.study == "episodes"
        where = (
            {"episode": at[0] + 1, "domain": at[1] + 1}
            if episodes
            else {"alpha": options.alpha[at[0]]}
        )
        validation, test = scores[:, *at]
        rows.append({**where, "val_accuracy": validation, "test_accuracy": test})
    return rows


def _report_episodes(
    scores: dict[str, np.ndarray], grid: list[Setting], options: Continual, folder: runs.RunFolder
) -> tuple[dict[str, Any], list[list[str]]]:
    results, matrices = {}, {}
    for name, own in scores.items():
        diagonals = np.diagonal(own, axis1=-2, axis2=-1).mean(axis=-1)
        best = diagonals[:, :, _VALIDATION].mean(axis=1).argmax()
        matrices[name] = own[best, :, _TEST].mean(axis=0)
        results[name] = {
            **grid[best]._asdict(),
            **figures.estimate("test_accuracy", diagonals[best, :, _TEST]),
            **figures.estimate("final_accuracy", own[best, :, _TEST, -1].mean(axis=-1)),
            "matrix": matrices[name].tolist(),
        }
    plots.episodes(matrices, folder.path / "matrix.png")
    rows = [
        [
            name,
            *(f"{result[key]:g}" for key in Setting._fields),
            *(figures.percent(result, key) for key in ("test_accuracy", "final_accuracy")),
        ]
        for name, result in results.items()
    ]
    header = ["method", "rate", "scale", "domain just learned", "all domains at the end"]
    return results, [header, *rows]


def _report_similarity(
    scores: dict[str, np.ndarray], grid: list[Setting], options: Continual, folder: runs.RunFolder
) -> tuple[dict[str, Any], list[list[str]]]:
    results: dict[str, Any] = {}
    curves = {}
    for name, own in scores.items():
        best = own[:, :, _VALIDATION].mean(axis=1).argmax(axis=0)
        curves[name] = tested = own[best, :, _TEST, np.arange(len(best))].T
        results[name] = [
            {"alpha": alpha, **grid[index]._asdict(), **figures.estimate("test_accuracy", values)}
            for alpha, index, values in zip(options.alpha, best, tested.T, strict=True)
        ]
    plots.similarity(options.alpha, curves, folder.path / "similarity.png")
    rows = [[n, *(figures.percent(r, "test_accuracy") for r in own)] for n, own in results.items()]
    return results, [["test accuracy", *(f"α = {alpha:g}" for alpha in options.alpha)], *rows]
