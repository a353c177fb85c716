"""The predictions of a survival model."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from tfgda import survival
from tfgda.predicting.inputs import Inputs


def table(data: Inputs, logits: np.ndarray, ends: Sequence[float]) -> pd.DataFrame:
    """With any labels, and their C-index."""
    risks, curves = survival.risk(logits), survival.curves(logits)
    columns = {f"survival_{end:g}": own for end, own in zip(ends, curves.T, strict=True)}
    found = pd.DataFrame({"input": list(data.names), "risk": risks, **columns})
    if data.labels is not None and (known := np.isfinite(data.labels["time"])).any():
        found["time"] = data.labels["time"]
        found["event"] = np.where(known, data.labels["event"], np.nan)
        ones = np.ones((known.sum(), 1))
        ordered, pairs = survival.concordance(data.labels[known], risks[known], ones)
        if pairs.item():
            found.attrs["scores"] = {"examples": len(ones), "c_index": (ordered / pairs).item()}
    return found
