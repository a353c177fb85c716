"""Checks a user's algorithm before it runs."""

import difflib
import inspect
import warnings
from typing import Any

from federated.algorithms.base import Algorithm
from federated.configured import overrides
from tfgda.errors import InputError


def _words(name: str) -> str:
    return "_".join(sorted(name.split("_")))


def _methods(kind: type) -> list[str]:
    return [name for name, _ in inspect.getmembers(kind, inspect.isfunction) if name[0] != "_"]


def check_algorithm(algorithm: Any) -> None:
    """Also warns of a misspelled hook, with which the run would silently be plain averaging."""
    if not isinstance(algorithm, Algorithm):
        raise InputError(f"Expected an algorithm such as federated.FedAvg(), got {algorithm!r}.")
    hooks = _methods(Algorithm)
    unused = {_words(name): name for name in hooks if not overrides(algorithm, name)}
    for name in set(_methods(type(algorithm))).difference(hooks):
        for meant in difflib.get_close_matches(_words(name), unused, n=1, cutoff=0.85):
            warnings.warn(
                f"{type(algorithm).__name__}.{name} is no method that a round calls. Did you mean "
                f"{unused[meant]}? If it is a helper, start its name with an underscore.",
                stacklevel=3,
            )
