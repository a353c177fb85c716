"""Two of scikit-learn's real tables, dealt to four clients and read by the table reader."""

import collections
from collections.abc import Iterator
from typing import Any

import keras
import numpy as np
from sklearn import datasets, linear_model, metrics

import tfgda
from federated.algorithms.fedavg import FedAvg
from federated.data import FederatedData
from federated.data import load as load_table
from federated.reproducing.studies import Outcome, Request
from federated.simulation import Simulation
from tfgda import extras
from tfgda.reports import figures

shap = extras.require("shap", "explain", "This study")
glassbox = extras.require("interpret.glassbox", "explain", "This study")

_CLIENTS, _EPOCHS, _PATIENCE, _EXPLAINED = 4, 200, 20, 5
_TABLES = {
    "diabetes, RMSE": lambda: datasets.load_diabetes(as_frame=True, scaled=False),
    "breast cancer, AUROC": lambda: datasets.load_breast_cancer(as_frame=True),
}


def _pooled(*splits: Any) -> tuple[np.ndarray, np.ndarray]:
    x, y = zip(*(own for split in splits for own in split.values()), strict=True)
    return np.concatenate(x), np.concatenate(y)


def _nam(data: FederatedData, optimizer: Any, seed: int) -> keras.Model:
    keras.utils.set_random_seed(seed)
    x, y = _pooled(data.train)
    layers = [keras.Input(x.shape[1:]), tfgda.layers.NeuralAdditive()]
    if data.class_names:
        model = keras.Sequential(layers)
        model.compile(optimizer, keras.losses.BinaryCrossentropy(from_logits=True))
    else:
        model = keras.Sequential([*layers, keras.layers.Rescaling(float(y.std()), float(y.mean()))])
        model.compile(optimizer, "mse", loss_weights=[1 / float(y.var())])
    return model


def _nams(data: FederatedData, seed: int) -> Iterator[tuple[str, keras.Model]]:
    def options() -> dict[str, Any]:
        best = keras.callbacks.EarlyStopping(patience=_PATIENCE, restore_best_weights=True)
        return {"validation_data": _pooled(data.validation), "callbacks": [best], "verbose": 0}

    model = _nam(data, keras.optimizers.Adam(1e-3), seed)
    model.fit(*_pooled(data.train), epochs=_EPOCHS, **options())
    yield "NAM", model
    model = _nam(data, keras.optimizers.Adam(1e-3), seed)
    Simulation(model, FedAvg(), data.train, seed=seed).fit(_EPOCHS, **options())
    yield f"NAM, over {_CLIENTS} clients", model


def _rivals(data: FederatedData, x: np.ndarray, seed: int) -> dict[str, np.ndarray]:
    """Their scores for `x`. Each holds out rows of its own, so it gets the validation rows too."""
    known, settings = _pooled(data.train, data.validation), {"interactions": 0, "n_jobs": 1}
    if data.class_names:
        linear = linear_model.LogisticRegression(max_iter=1000)
        ebm = glassbox.ExplainableBoostingClassifier(random_state=seed, **settings)
    else:
        linear = linear_model.RidgeCV()
        ebm = glassbox.ExplainableBoostingRegressor(random_state=seed, **settings)
    score = "decision_function" if data.class_names else "predict"
    return {n: getattr(m.fit(*known), score)(x) for n, m in (("linear", linear), ("EBM", ebm))}


def _gap_to_shap(model: keras.Model, x: np.ndarray, background: np.ndarray) -> float:
    """Relative to the largest value."""
    explainer = shap.KernelExplainer(lambda rows: np.asarray(model(rows))[:, 0], background)
    theirs = explainer.shap_values(x, l1_reg=False, silent=True)
    ours = tfgda.additive.explain(model, x, background).contributions[..., 0]
    return float(abs(ours - theirs).max() / abs(theirs).max())


def run(request: Request) -> Outcome:
    scores: dict[str, dict[str, list[float]]] = collections.defaultdict(dict)
    gaps = []
    for title, load in _TABLES.items():
        print(title, flush=True)
        table, task = load().frame, "regression" if "RMSE" in title else "classification"
        table["site"] = np.random.default_rng(0).integers(_CLIENTS, size=len(table))
        for seed in range(request.seeds):
            data = load_table(
                table, client_column="site", label_column="target", task=task, seed=seed
            )
            (x, y), nams = _pooled(data.test), dict(_nams(data, seed))
            predicted = _rivals(data, x, seed) | {
                n: np.asarray(m(x))[:, 0] for n, m in nams.items()
            }
            score = metrics.roc_auc_score if data.class_names else metrics.root_mean_squared_error
            for name, values in predicted.items():
                scores[name].setdefault(title, []).append(score(y, values))
        known, path = (
            _pooled(data.train)[0],
            request.output_dir / f"{title.split()[0].strip(',')}.png",
        )
        tfgda.additive.plot_shapes(
            nams["NAM"], known, path, data.table_encoding.input_names, most=8
        )
        gaps.append(_gap_to_shap(nams["NAM"], x[:_EXPLAINED], known[:20]))
    cells, rows = [["model", *_TABLES]], []
    for name, tables in scores.items():
        own = {title: figures.estimate("score", values) for title, values in tables.items()}
        rows += [{"model": name, "table": title, **row} for title, row in own.items()]
        cells.append([name, *(figures.figure(row, "score") for row in own.values())])
    method = (
        f"Test scores over {request.seeds} random splits; no model is tuned, and none has pair "
        f"terms. On {_EXPLAINED} rows of each table, the NAM's contributions differ from shap's "
        f"KernelExplainer by at most {max(gaps):.1g} of the largest. Inputs are standardized."
    )
    return Outcome(method, cells, rows)
