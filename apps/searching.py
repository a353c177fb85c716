"""The flags that `tfgda-sweep` and `tfgda-table` share."""

from collections.abc import Sequence
from typing import Any

from absl import flags

import tfgda_settings
from tfgda_settings import Federate, Finetune, InputError

from . import cli

_JOBS = {kind.name: kind for kind in (Federate, Finetune)}


def define() -> None:
    flags.DEFINE_multi_string(
        "vary",
        [],
        "A flag to tune, or a part's setting such as adabest.beta, with values (NAME=a,b,c) or a "
        "range (NAME=LOW:HIGH or NAME=LOW:HIGH:log)",
    )
    flags.DEFINE_multi_string(
        "across",
        [],
        "Conditions to cross and not to tune, as in alpha=0.03,0.3, or with names of your own as "
        "in 'split=skewed(alpha=0.1),IID(partition=iid)'",
    )
    flags.DEFINE_integer(
        "trials",
        None,
        "How many settings Optuna tries for each algorithm or method. Unset: the whole grid, or 20 "
        "if there is a range.",
    )
    flags.DEFINE_string(
        "metric",
        None,
        "Chooses the best setting. Unset: val_accuracy, val_mae, or a table's --score.",
    )


def call(name: str, given: dict[str, Any], words: Sequence[str]) -> Any:
    """Runs the search so named. The `words` are a program and its flags."""
    if not words or words[0] not in _JOBS:
        raise InputError(f"Name the program first: tfgda-{name} {'|'.join(_JOBS)} --vary=...")
    settings = tfgda_settings.parse(kind := _JOBS[words[0]], words[1:])
    for flag in ("vary", "across"):
        pairs = [tfgda_settings.parse_axis(flag, text) for text in given.get(flag, ())]
        given[flag] = dict(pairs)
        if len(given[flag]) < len(pairs):
            raise InputError(f"A name is given twice in --{flag}. Keep one.")
    tfgda, _ = cli.libraries(kind)
    return getattr(tfgda, name)(cli.call_of(kind), **given, **settings)
