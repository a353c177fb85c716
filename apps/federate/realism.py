"""The flags for a run's parts besides its algorithm. Like `options`, it imports no Keras."""

import dataclasses
import re
from pathlib import Path
from typing import Any

from absl import flags

from .. import budgeted, flag_values, parts
from ..cli import FlagError
from ..defaults import Defaults

_AGGREGATORS = "federated.aggregators"
KNOWN = {
    "server_optimizer": flag_values.OPTIMIZERS,
    "aggregator": {
        "mean": f"{_AGGREGATORS}:Mean",
        "median": f"{_AGGREGATORS}:Median",
        "trimmed_mean": f"{_AGGREGATORS}:TrimmedMean",
        "krum": f"{_AGGREGATORS}:Krum",
        "norm_bound": f"{_AGGREGATORS}:NormBound",
        "secure_sum": f"{_AGGREGATORS}:SecureSum",
    },
    "privacy": dict.fromkeys(("fixed", "adaptive"), "federated:Privacy"),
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
_EXAMPLES = {
    "server_optimizer": "adam(learning_rate=0.01)",
    "aggregator": "trimmed_mean(share=0.3)",
    "privacy": "adaptive(epsilon=8)",
    "compression": "top_k(share=0.04)",
    "attack": "sign_flip(scale=10)",
    "conditions": "synchronous(dropout=0.1,speed_sigma=1,deadline=30)",
}
#: What the short names stand for, and the setting that only they may have.
_IMPLIED = {"adaptive": ("fixed", "quantile", 0.5), "buffered": ("synchronous", "buffer", 5)}
_NOT_PRIVATE = ("baselines", "leave_out", "local_layers", "tuning_epochs", "keep_client_models")
_SGD_KINDS = ("sgd", "unified_momentum", "demon_sgd")


def define() -> None:
    for name, known in KNOWN.items():
        usage = f"{', '.join(known)} or none, with any settings as in '{_EXAMPLES[name]}'."
        more = " Join stages as in 'norm_bound+secure_sum'." if name == "aggregator" else ""
        flags.DEFINE_string(name, None, usage + more)
    flags.DEFINE_float("attackers", None, "The share of the clients that --attack. Unset: 0.2.")
    flags.DEFINE_integer(
        "local_steps", None, "A client's steps in a round, in place of epochs.", lower_bound=1
    )


def synthetic(data: str, default: Defaults) -> parts.Part | None:
    """For a `--data` such as 'synthetic(alpha=1,beta=1)'."""
    if not re.fullmatch(r"synthetic\s*(\(.*\))?", data, re.IGNORECASE) or Path(data).exists():
        return None
    return parts.parse("data", data, {"synthetic": "federated.data:synthetic"}, default)


def read(values: dict[str, Any]) -> None:
    named_attack = values["attack"] is not None  # also as none, which a sweep may try
    for name, known in KNOWN.items():
        if name == "aggregator":
            texts = re.split(r"\+(?![^(]*\))", values[name] or "none")
            stages = (parts.optional(name, values | {name: text}, known) for text in texts)
            values[name] = parts.Chain(filter(None, stages))
            continue
        values[name] = part = parts.optional(name, values, known)
        for other, (plain, setting, _) in _IMPLIED.items():
            if part and part.name == plain and setting in part.settings:
                raise FlagError(f"--{name}={plain} takes no {setting}. Use {other}.")
    if values["local_steps"]:
        flag_values.drop(values, "local_epochs", "with --local_steps. Drop one of them.")
    if values["attack"] is None and named_attack:
        values["attackers"] = None
    elif values["attack"] is None:
        flag_values.drop(values, "attackers", "without --attack. Give that, or drop it.")
    elif values["attackers"] is not None:
        if "attackers" in values["attack"].settings:
            raise FlagError("attackers is set both by a flag and in --attack. Keep one.")
        if not 0 <= values["attackers"] <= 1:
            raise FlagError(f"--attackers={values['attackers']:g} is no share. Write 20% as 0.2.")
    if values["privacy"]:
        _check_privacy(values)


def _check_privacy(values: dict[str, Any]) -> None:
    settings = values["privacy"].settings
    if "key" in settings:
        raise FlagError("A key in --privacy would be saved in flags.txt. Drop it: one is drawn.")
    if isinstance(settings.get("rounds"), int) and settings["rounds"] < values["rounds"]:
        raise FlagError("--rounds is more than the rounds that --privacy has ε for. Lower it.")
    for name in filter(values.get, _NOT_PRIVATE):
        raise FlagError(f"--{name} makes models that --privacy does not cover. Drop one of them.")
    values["baselines"] = False


def without_parts(options: Any) -> Any:
    return dataclasses.replace(options, **dict.fromkeys(KNOWN) | {"aggregator": ()})


def build(options: Any) -> dict[str, Any]:
    """The keywords of `Simulation` for the parts that are given."""
    chain = [_build("aggregator", part, options) for part in options.aggregator]
    built = {"aggregator": chain if chain[1:] else chain[0]} if chain else {}
    for name in KNOWN:
        if name != "aggregator" and (part := getattr(options, name)):
            built[name] = _build(name, part, options)
    return built


def _build(name: str, part: parts.Part, options: Any) -> Any:
    from federated.run import PARTS

    usual, given = dict([_IMPLIED[part.name][1:]] if part.name in _IMPLIED else ()), {}
    if name == "attack" and options.attackers is not None:
        given["attackers"] = options.attackers
    if name == "privacy" and "epsilon" in part.settings:
        given["rounds"] = options.rounds
    if name == "server_optimizer":
        # Keras's own rates are meant for gradients, not for a round's update.
        usual["learning_rate"] = 1.0 if part.name in _SGD_KINDS else 0.01
        given |= budgeted.length_of(part, options.rounds)
    return part.build(PARTS[name][0], usual, **given)
