"""The predictions of a model that gives each example any number of labels."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy import special
from sklearn import metrics

from tfgda.data.dataset import labels_of
from tfgda.data.tables import labels
from tfgda.errors import InputError
from tfgda.predicting.inputs import Inputs


def _marks(given: object, names: Sequence[str]) -> tuple[np.ndarray, list[str]]:
    """With the model's labels first, and then any that it lacks."""
    if not isinstance(given, pd.Series | pd.DataFrame):
        return labels_of(np.asarray(given), "The labels", "multilabel"), list(names)
    marks, found = labels.several([column for _, column in pd.DataFrame(given).items()])
    spelled = {name.casefold(): name for name in names}
    found = [spelled.get(name.casefold(), name) for name in found]
    every = list(dict.fromkeys([*names, *found]))
    return pd.DataFrame(marks, columns=found).reindex(columns=every, fill_value=0).to_numpy(), every


def _lists(marks: np.ndarray, names: Sequence[str]) -> list[str]:
    return ["; ".join(np.array(names)[row > 0]) for row in marks]


def table(data: Inputs, logits: np.ndarray, names: Sequence[str]) -> pd.DataFrame:
    chances = special.expit(logits.astype("float64"))
    columns = {f"probability_{name}": own for name, own in zip(names, chances.T, strict=True)}
    found = pd.DataFrame({"input": list(data.names), "classes": _lists(logits, names), **columns})
    if data.labels is not None:
        marks, every = _marks(data.labels, names)
        if marks.shape != (len(logits), len(every)):
            raise InputError(
                f"The labels have shape {marks.shape}, and the outputs {logits.shape}."
            )
        found["label"] = _lists(marks, every)
        chosen = np.pad(logits > 0, [(0, 0), (0, len(every) - len(names))])
        found.attrs["scores"] = {
            "examples": len(marks),
            "accuracy": float(np.mean(chosen == marks)),
            "f1": float(metrics.f1_score(marks, chosen, average="micro", zero_division=0)),
        }
    return found
