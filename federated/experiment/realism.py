"""Builds a run's parts besides its algorithm, from their settings."""

import dataclasses
from typing import Any

from federated.run import PARTS
from tfgda_settings import Federate, parts, training
from tfgda_settings.realism import IMPLIED, KNOWN

_SGD_KINDS = ("sgd", "unified_momentum", "demon_sgd")


def without_parts(options: Federate) -> Federate:
    unset: Any = dict.fromkeys(KNOWN) | {"aggregator": ()}
    return dataclasses.replace(options, **unset)


def build(options: Federate, groups: Any = None) -> dict[str, Any]:
    """The keywords of `Simulation` for the parts that are given. `groups` are for row privacy."""
    chain = [_build("aggregator", part, options) for part in options.aggregator]
    built = {"aggregator": chain if chain[1:] else chain[0]} if chain else {}
    for name in KNOWN:
        if name != "aggregator" and (part := getattr(options, name)):
            built[name] = _build(name, part, options, groups)
    return built


def _build(name: str, part: parts.Part, options: Federate, groups: Any = None) -> Any:
    usual, given = dict([IMPLIED[part.name][1:]] if part.name in IMPLIED else ()), {}
    if name == "attack" and options.attackers is not None:
        given["attackers"] = options.attackers
    if name == "privacy" and "epsilon" in part.settings:
        given["rounds"] = options.rounds
    if name == "privacy" and not options.hides_clients:
        given["groups"] = groups
    if name == "server_optimizer":
        # Keras's own rates are meant for gradients, not for a round's update.
        usual["learning_rate"] = 1.0 if part.name in _SGD_KINDS else 0.01
        given |= training.length_of(part, options.rounds)
    return part.build(PARTS[name][0], usual, **given)
