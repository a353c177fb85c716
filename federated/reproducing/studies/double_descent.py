"""The excess risk of linear regression on isotropic inputs, as examples are added."""

import numpy as np
from matplotlib.figure import Figure

from federated.reproducing.studies import Outcome, Request
from tfgda.plots.curves import dress
from tfgda.plots.saving import save
from tfgda.reports import figures

_FEATURES, _FULL_FEATURES, _NOISE = 200, 500, 0.5
_SHARES = (0.1, 0.25, 0.4, 0.55, 0.7, 0.8, 0.9, 1.0, 1.1, 1.25, 1.5, 2.0, 3.0)


def formula(examples: np.ndarray, features: int) -> np.ndarray:
    """Nakkiran's (2019) and Hastie et al.'s (2019), for a signal of norm 1."""
    omega = features / examples
    with np.errstate(divide="ignore"):
        over, under = 1 - 1 / omega + _NOISE**2 / (omega - 1), omega * _NOISE**2 / (1 - omega)
    return np.where(omega > 1, over, under)


def risks(examples: int, features: int, seed: int) -> tuple[float, float]:
    """Of the minimum-norm fit, and of ridge at its best strength, which is features × noise²."""
    rng = np.random.default_rng([seed, examples])
    x, truth = rng.normal(size=(examples, features)), np.full(features, features**-0.5)
    y = x @ truth + _NOISE * rng.normal(size=examples)
    ridge = np.linalg.solve(x.T @ x + features * _NOISE**2 * np.eye(features), x.T @ y)
    return float(np.sum((np.linalg.lstsq(x, y)[0] - truth) ** 2)), float(
        np.sum((ridge - truth) ** 2)
    )


def run(request: Request) -> Outcome:
    features = _FULL_FEATURES if request.is_full else _FEATURES
    counts = np.round(features * np.array(_SHARES)).astype(int)
    measured = np.array([[risks(n, features, s) for s in range(request.seeds)] for n in counts])
    rows = [
        {"examples": int(n), "formula": float(expected)}
        | figures.estimate("minimum_norm", own[:, 0])
        | figures.estimate("ridge", own[:, 1])
        for n, expected, own in zip(counts, formula(counts, features), measured, strict=True)
    ]
    cells = [["examples", "formula", "minimum norm", "ridge"]] + [
        [
            str(r["examples"]),
            f"{r['formula']:.3g}",
            *(figures.figure(r, n) for n in ("minimum_norm", "ridge")),
        ]
        for r in rows
    ]
    figure = Figure(figsize=(7.5, 4.5), layout="constrained")
    axes = figure.add_subplot(yscale="log", xlabel=f"examples, for {features} features")
    smooth = np.arange(counts[0], counts[-1] + 1)
    axes.plot(smooth, formula(smooth, features), color="grey", label="the formulas")
    axes.plot(counts, measured[..., 0].mean(axis=1), "o", label="minimum norm")
    axes.plot(counts, measured[..., 1].mean(axis=1), "s-", label="ridge")
    axes.legend(frameon=False)
    dress(axes, "", "excess risk")
    save(figure, request.output_dir / "risk.png")
    method = (
        f"{features} standard normal features, a signal of norm 1 and noise of deviation {_NOISE}. "
        "Where examples equal features the expected risk is infinite, so its mean is erratic."
    )
    return Outcome(method, cells, rows)
