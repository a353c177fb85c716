"""Scores of predictions."""

from typing import Any

import numpy as np
from sklearn import metrics


def of(y: np.ndarray, predicted: np.ndarray, positive: int | None, ranked: bool) -> dict[str, Any]:
    """AUROC and AUPRC need both classes. Of many classes, they are the mean over those present."""
    predicted = predicted.astype("float64")
    if predicted.ndim == 1:
        return {"mae": np.abs(y - predicted).mean(), "rmse": np.square(y - predicted).mean() ** 0.5}
    row = {"accuracy": np.mean(predicted.argmax(axis=1) == y)}
    if ranked or positive is not None:
        present = np.unique(y)
        usable = len(present) > 1 and np.isfinite(predicted).all()
        classes = (present if positive is None else [positive]) if usable else ()
        for name, area in (
            ("auroc", metrics.roc_auc_score),
            ("auprc", metrics.average_precision_score),
        ):
            areas = [area(y == label, predicted[:, label]) for label in classes]
            row[name] = np.mean(areas) if areas else np.nan
    return row
