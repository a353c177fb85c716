"""Which parts of a run go together. The rules read what parts declare, and name no class."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from federated.aggregators import Aggregator, Mean
from federated.algorithms.base import Algorithm, gossips
from federated.configured import overrides
from federated.uploads import Stage
from tfgda.errors import InputError

#: Whether it applies, the two things that do not go together, and why, with the remedy.
Rule = tuple[Any, str, str, str]

STEPS_TWICE = "it already steps beyond the mean, and the two steps would multiply. Use FedAvg."
_CLIENT_STATE = "the accounting does not cover what clients keep from round to round."
_UNNOISED = "figures from the clients that carry no noise."
_TRUE_MEAN = "it needs the true mean of the reports"
_USE = "Use FedAvg, FedProx or FedAdam."


class Parts(NamedTuple):
    algorithm: Algorithm
    stages: Sequence[Stage]
    given: Mapping[str, Any]  # by the keywords of `Simulation`


def check(parts: Parts) -> None:
    """Refuses a combination that is unsound. `make docs` lists them."""
    for rules in (_of_gossip, _of_privacy, _of_algorithms, _of_secure_sums):
        for rule in rules(parts):
            enforce(*rule)


def enforce(holds: Any, first: str, second: str, reason: str) -> None:
    if holds:
        raise InputError(f"{first} cannot go with {second}: {reason}")


def _name(part: object) -> str:
    return type(part).__name__


def _combines_otherwise(stage: Stage) -> bool:
    return isinstance(stage, Aggregator) and not isinstance(stage, Mean)


def _of_gossip(parts: Parts) -> Iterator[Rule]:
    if not gossips(parts.algorithm):
        return
    name, conditions = _name(parts.algorithm), parts.given.get("conditions")
    for kind in parts.given.keys() - {"conditions", "diagnostics"}:
        reason = "that acts on what a server receives, and gossip has none. Use FedAvg."
        yield (
            type(parts.given[kind]) is not Mean,
            name,
            f"the {kind.replace('_', ' ')} part",
            reason,
        )
    yield (
        conditions and (conditions._loses_clients or conditions.buffer),
        name,
        "absent, late or buffered clients",
        "its graph keeps the mean of the models only if all exchange at once. Drop those.",
    )


def _of_privacy(parts: Parts) -> Iterator[Rule]:
    if "privacy" not in parts.given:
        return
    if not isinstance(parts.given["privacy"], Stage):  # all that follows from its steps is covered
        reason = "its account does not follow work that is cut short or late. Drop one of them."
        yield "conditions" in parts.given, "RowPrivacy", "simulated conditions", reason
        return
    algorithm, name = parts.algorithm, _name(parts.algorithm)
    yield algorithm.keeps_client_state, "Privacy", name, f"{_CLIENT_STATE} {_USE}"
    reads = overrides(algorithm, "aggregate_step", "read_report")
    yield reads, "Privacy", name, f"its step needs {_UNNOISED} {_USE}"
    yield "diagnostics" in parts.given, "Privacy", "diagnostics", f"they are {_UNNOISED} Drop them."
    for stage in parts.stages:
        yield (
            _combines_otherwise(stage),
            "Privacy",
            _name(stage),
            "the noise is sized for a sum, and one client can move this rule further. Use the "
            "mean; privacy bounds each update already.",
        )
        remedy = "Use Quantize, TopK or RandomK with error_feedback=False."
        yield stage.keeps_client_state, "Privacy", repr(stage), f"{_CLIENT_STATE} {remedy}"
        yield (
            stage.hides_uploads and getattr(stage, "bound", 1) < 1,
            "Privacy",
            repr(stage),
            "updates are summed in units of the clip, and no log could show that some were "
            "clamped. Give a bound of 1 or more.",
        )
    yield (
        "conditions" in parts.given,
        "Privacy",
        "simulated conditions",
        "ε holds for secret Poisson cohorts, which absences and buffers alter and a clock gives "
        "away. Drop one of them.",
    )


def _of_algorithms(parts: Parts) -> Iterator[Rule]:
    algorithm, name = parts.algorithm, _name(parts.algorithm)
    steps = algorithm.extrapolates or overrides(algorithm, "make_server_optimizer")
    yield steps and "server_optimizer" in parts.given, name, "a server optimizer", STEPS_TWICE
    for stage in parts.stages if algorithm.needs_fixed_population else ():
        yield (
            not stage.keeps_mean,
            name,
            repr(stage),
            f"{_TRUE_MEAN}, or its server state would not stay the mean of its clients' states. "
            "Turn error feedback on, if the stage has that, or use FedAvg or AdaBest.",
        )
    for stage in parts.stages if overrides(algorithm, "read_report") else ():
        reason = f"{_TRUE_MEAN}, since it builds its step from sums of them. Use NormBound."
        yield _combines_otherwise(stage), name, repr(stage), reason
    yield (
        getattr(parts.given.get("conditions"), "buffer", None)
        and (algorithm.needs_same_model or algorithm.needs_fixed_population),
        name,
        "a buffer",
        "its rules need all clients of a round to have the same model. Use FedAvg or EASGD.",
    )


def _of_secure_sums(parts: Parts) -> Iterator[Rule]:
    readers: list[object] = [stage for stage in parts.stages if stage.needs_each_upload]
    readers += [parts.algorithm] if overrides(parts.algorithm, "read_report") else []
    for stage in (stage for stage in parts.stages if stage.hides_uploads):
        for reader in readers:
            reason = "the server would have to read each client's upload, which a secure sum hides."
            remedy = "Drop one of them. Of the compressors, RandomK goes with it."
            yield True, _name(stage), _name(reader), f"{reason} {remedy}"
