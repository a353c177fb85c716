"""The classes of a run's data: which there are, which is positive, and how they are weighted."""

import numpy as np

from federated.data.rows import TEST, TRAIN, VALIDATION, Rows
from tfgda.errors import InputError, some
from tfgda_settings import Federate

_MOST_CLASSES = 10_000
_POSITIVE_WORDS = ("1", "true", "yes", "y", "positive", "pos", "+")


class Labels:
    """Making one checks the labels, and the flags that name a class.

    Attributes:
        distinct: the classes in order, or none for a quantity, survival or a language model.
        positive: of two classes, the one that AUPRC is about.
        weights: by a class's name, "balanced" or None.
    """

    def __init__(self, rows: Rows, options: Federate) -> None:
        self.regression = rows.y.dtype.kind == "f"
        self.survival = "time" in rows.roles
        has_classes = not (self.regression or self.survival or rows.is_language)
        # A rule has done its work in the reading.
        asked = None if "positive" in rows.roles else options.positive_label
        known = rows.y[rows.split == TRAIN]
        # A client's own test rows may hold a class that training lacks. Other data is mislabelled.
        if rows.clients is not None and np.isin(rows.y[rows.split != TRAIN], known).any():
            known = rows.y
        self.distinct, counts = np.unique(known[: None if has_classes else 0], return_counts=True)
        self.names = [str(label) for label in self.distinct]
        self.positive: str | None = None
        self.weights: dict[str, float] | str | None = options.class_weight
        if has_classes:
            self._check(rows, options.data)
        if options.class_weight and not has_classes:
            kind = "a regression" if self.regression else "the next character"
            raise InputError(f"--class_weight has no effect on {kind}. Drop it.")
        if asked is not None and len(self.names) != 2:
            raise InputError("--positive_label has no effect without two classes. Drop it.")
        if len(self.names) == 2:
            obvious = [name for name in self.names if name.casefold() in _POSITIVE_WORDS]
            # Of 1 and 2, either may mean yes.
            obvious = [] if "1" in obvious and not {"0", "-1"} & set(self.names) else obvious
            # It orders a model's outputs, which under privacy must not depend on counts.
            rarer = self.names[1 if options.privacy else int(counts[1] <= counts[0])]
            default = obvious[0] if len(obvious) == 1 else rarer
            named = asked or options.default.derived("positive_label", default)
            self.positive = self._find(named, "positive_label")
        if options.class_weight not in (None, "balanced"):
            pairs = (pair.rpartition("=") for pair in str(options.class_weight).split(","))
            self.weights = {self._find(n, "class_weight"): float(w) for n, _, w in pairs}

    @property
    def metric(self) -> str:
        """The score that a summary leads with."""
        return "mae" if self.regression else "c_index" if self.survival else "accuracy"

    def _check(self, rows: Rows, source: str) -> None:
        if len(self.names) < 2:
            raise InputError(f"All of {source} is of one class. Give data with several.")
        if len(self.names) > _MOST_CLASSES:
            raise InputError(
                f"{source} has {len(self.names):,} classes, and the limit is {_MOST_CLASSES:,}. "
                "Choose other labels, or --task=regression."
            )
        for name, part in (("validation", VALIDATION), ("test", TEST)):
            if unknown := np.setdiff1d(rows.y[rows.split == part], self.distinct).tolist():
                raise InputError(
                    f"The {name} data has the label {unknown[0]!r}, which the training data lacks. "
                    "Label both alike, or drop those rows."
                )

    def _find(self, given: str, flag: str) -> str:
        alike = [n for n in self.names if n.casefold() == given.strip().casefold()]
        if not alike:
            raise InputError(f"--{flag} names no class {given!r}. Use {some(self.names, 20)}.")
        return given if given in alike else alike[0]
