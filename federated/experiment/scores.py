"""Each client's scores on its own test rows, from the model's predictions."""

from collections.abc import Callable, Hashable, Mapping
from typing import Any

import numpy as np

from federated.experiment.learner import Learner
from tfgda import scores
from tfgda.outputs import probabilities
from tfgda_settings.federate_checks import FEW_CLIENTS

_BATCH_SIZE = 256
Row = dict[str, Any]


def _predict(learner: Learner, x: np.ndarray) -> np.ndarray:
    # Always full batches, so that one program serves all clients.
    rows = np.arange(-(-len(x) // _BATCH_SIZE) * _BATCH_SIZE).reshape(-1, _BATCH_SIZE) % len(x)
    outputs = np.concatenate([learner.model.predict_on_batch(x[batch]) for batch in rows])[: len(x)]
    return probabilities(learner.model, outputs) if learner.class_names else outputs[:, 0]


def of_clients(
    learner: Learner,
    test: Mapping[Hashable, tuple[np.ndarray, np.ndarray]],
    weights_of: Callable[[Hashable], list[np.ndarray]] | None,
    positive: str | None,
) -> tuple[dict[Hashable, Row], Row]:
    """Each client's scores, and those of all rows together. `y` holds class numbers.

    Each client is scored with `weights_of` it, or else with the model as it is.
    """
    model, index = learner.model, learner.class_names.index(positive) if positive else None
    x, y = zip(*test.values(), strict=True)
    if weights_of is None:
        ends = np.cumsum(list(map(len, y)))[:-1]
        predicted = np.split(_predict(learner, np.concatenate(x)), ends)
    else:
        before, predicted = model.get_weights(), []
        for id_, own in zip(test, x, strict=True):
            model.set_weights(weights_of(id_))
            predicted.append(_predict(learner, own))
        model.set_weights(before)
    few = len(test) <= FEW_CLIENTS
    rows = {
        i: scores.of(true, own, index, few) for i, true, own in zip(test, y, predicted, strict=True)
    }
    return rows, scores.of(np.concatenate(y), np.concatenate(predicted), index, few)
