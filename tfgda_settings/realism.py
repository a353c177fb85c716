"""The settings for a federation's parts besides its algorithm."""

import re
from pathlib import Path

from tfgda_settings import parts
from tfgda_settings.defaults import Defaults
from tfgda_settings.errors import InputError
from tfgda_settings.training import OPTIMIZERS
from tfgda_settings.values import Values

_AGGREGATORS = "federated.aggregators"
KNOWN = {
    "server_optimizer": OPTIMIZERS,
    "aggregator": {
        "mean": f"{_AGGREGATORS}:Mean",
        "median": f"{_AGGREGATORS}:Median",
        "trimmed_mean": f"{_AGGREGATORS}:TrimmedMean",
        "krum": f"{_AGGREGATORS}:Krum",
        "norm_bound": f"{_AGGREGATORS}:NormBound",
        "secure_sum": f"{_AGGREGATORS}:SecureSum",
    },
    "privacy": dict.fromkeys(("fixed", "adaptive"), "federated:Privacy")
    | {"rows": "federated:RowPrivacy"},
    "compression": {
        "quantize": "federated.compression:Quantize",
        "top_k": "federated.compression:TopK",
        "random_k": "federated.compression:RandomK",
        "power_sgd": "federated.compression:PowerSGD",
    },
    "attack": {
        "sign_flip": "federated.attacks:SignFlip",
        "label_flip": "federated.attacks:LabelFlip",
    },
    "conditions": dict.fromkeys(("synchronous", "buffered"), "federated:Conditions"),
}
#: What the short names stand for, and the setting that only they may have.
IMPLIED = {"adaptive": ("fixed", "quantile", 0.5), "buffered": ("synchronous", "buffer", 5)}
_NOT_PRIVATE = (
    *("baselines", "leave_out", "folds"),
    *("local_layers", "tuning_epochs", "keep_client_models"),
)


def synthetic(data: str, default: Defaults) -> parts.Part | None:
    """For a `--data` such as 'synthetic(alpha=1,beta=1)'."""
    if not re.fullmatch(r"synthetic\s*(\(.*\))?", data, re.IGNORECASE) or Path(data).exists():
        return None
    return parts.parse("data", data, {"synthetic": "federated.data:synthetic"}, default)


def read(values: Values) -> None:
    named_attack = values["attack"] is not None  # also as none, which a sweep may try
    for name, known in KNOWN.items():
        if name == "aggregator":
            texts = parts.split_stages(values[name] or "none")
            stages = (parts.optional(name, values | {name: text}, known) for text in texts)
            values[name] = parts.Chain(filter(None, stages))
            continue
        values[name] = part = parts.optional(name, values, known)
        for other, (plain, setting, _) in IMPLIED.items():
            if part and part.name == plain and setting in part.settings:
                raise InputError(f"--{name}={plain} takes no {setting}. Use {other}.")
    if values["local_steps"]:
        values.drop("local_epochs", "with --local_steps. Drop one of them.")
    if values["attack"] is None and named_attack:
        values["attackers"] = None
    elif values["attack"] is None:
        values.drop("attackers", "without --attack. Give that, or drop it.")
    elif values["attackers"] is not None:
        if "attackers" in values["attack"].settings:
            raise InputError("attackers is set both by a flag and in --attack. Keep one.")
        if not 0 <= values["attackers"] <= 1:
            raise InputError(f"--attackers={values['attackers']:g} is no share. Write 20% as 0.2.")
    if values["privacy"]:
        _check_privacy(values)


def hides_rows(privacy: parts.Part | None) -> bool:
    return bool(privacy and privacy.class_name == "RowPrivacy")


def _check_privacy(values: Values) -> None:
    settings = values["privacy"].settings
    if "key" in settings:
        raise InputError("A key in --privacy would be saved in flags.txt. Drop it: one is drawn.")
    if isinstance(settings.get("rounds"), int) and settings["rounds"] < values["rounds"]:
        raise InputError("--rounds is more than the rounds that --privacy has ε for. Lower it.")
    if "groups" in settings:
        raise InputError("Give the groups as --group_column, and not in --privacy.")
    # What a client's private steps make is covered, wherever it stays.
    covered = ("local_layers", "keep_client_models") if hides_rows(values["privacy"]) else ()
    for name in (one for one in _NOT_PRIVATE if values[one] and one not in covered):
        raise InputError(f"--{name} makes models that --privacy does not cover. Drop one of them.")
    values["baselines"] = False
