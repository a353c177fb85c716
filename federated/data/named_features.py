"""Rows from TFF's data, where each example is a dict of features."""

import re
from collections.abc import Hashable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from federated.data import tff_sqlite
from federated.data.rows import Piece, Reading
from federated.population import tf_data
from tfgda.data.dataset import labels_of, split_named
from tfgda.errors import InputError, some

OPTIONS = ("label_column", "drop_columns", "text_column")
_TEXTS = ("snippets", "tokens")  # of TFF's Shakespeare and Stack Overflow


def _piece(split: str, client: Hashable, features: Any, how: Reading) -> Piece:
    if not isinstance(features, Mapping):
        x, y = features[:2]
        return Piece(split, client, x, labels_of(y, f"y of client {client!r}", how.task))
    label = how.label_column or next((n for n in ("label", "y") if n in features), "label")
    text = how.text_column or next(
        (n for n in _TEXTS if n in features and label not in features), None
    )
    if text in features and not how.label_column and label not in features:
        x = np.asarray(features[text], object)
        return Piece(split, client, x, np.zeros(len(x), int), is_language=True)
    for name in filter(None, (label, text, *how.drop_columns)):
        if name not in features:
            raise InputError(
                f"The data has no feature {name!r}. Give label_column, and any drop_columns, "
                f"from: {some(list(features), 45)}."
            )
    rest = {n: array for n, array in features.items() if n not in (label, *how.drop_columns)}
    rest = {text: features[text]} if text else rest
    if not rest:
        raise InputError("No feature is left to learn from. Use federated.data.read_sqlite.")
    # Beside an image, TFF's other features are labels.
    images = {n: rest[n] for n in tff_sqlite.IMAGE_SHAPES if n in rest and rest[n].ndim > 2}
    x = {n: array[:, None] if array.ndim == 1 else array for n, array in (images or rest).items()}
    y = np.asarray(features[label])
    y = labels_of(y.astype(bytes) if y.dtype == object else y, repr(label), how.task)
    return Piece(split, client, next(iter(x.values())) if len(x) == 1 else x, y)


def from_client_data(client_data: Any, split: str, how: Reading) -> list[Piece]:
    clients = tf_data.read_clients(client_data)
    return [_piece(split, id_, features, how) for id_, features in clients.items()]


def from_sqlite(path: Path, how: Reading) -> list[Piece]:
    splits = tff_sqlite.read_sqlite(path, how.subset)
    roles = {n: "validation" if "heldout" in n else split_named(n) or "train" for n in splits}
    if len(set(roles.values())) < len(roles):
        subsets = sorted({re.sub(r"_(train|test)$", "", name) for name in splits})
        raise InputError(f"{path} holds several data sets. Give subset: {' or '.join(subsets)}.")
    return [
        _piece(roles[name], id_, features, how)
        for name, clients in splits.items()
        for id_, features in clients.items()
        if features
    ]
