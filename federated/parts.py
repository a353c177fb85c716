"""The parts that a run may have besides its algorithm, and which of them go together."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import keras

from federated.aggregators import Aggregator, Mean, SecureSum
from federated.algorithms.adabest import AdaBest
from federated.algorithms.base import Algorithm, Setup, gossips
from federated.algorithms.feddyn import FedDyn
from federated.algorithms.overlap import OverlapLocalSGD
from federated.attacks import Attack
from federated.clients.conditions import Conditions
from federated.compression import Compressor
from federated.configured import overrides
from federated.privacy.mechanism import Privacy
from tfgda.errors import InputError

_KINDS = {
    "server_optimizer": (keras.optimizers.Optimizer, "keras.optimizers.Adam(0.01)"),
    "aggregator": (Aggregator, "federated.aggregators.Median()"),
    "privacy": (Privacy, "federated.Privacy(epsilon=8)"),
    "compression": (Compressor, "federated.compression.TopK()"),
    "attack": (Attack, "federated.attacks.SignFlip()"),
    "conditions": (Conditions, "federated.Conditions(dropout=0.1)"),
}
BASES = {name: base for name, (base, _) in _KINDS.items()}


@dataclasses.dataclass(frozen=True)
class Parts:
    """The fields are arguments of `Simulation`."""

    server_optimizer: Any = None
    aggregator: Aggregator | None = None
    privacy: Privacy | None = None
    compression: Compressor | None = None
    attack: Attack | None = None
    conditions: Conditions | None = None

    def __post_init__(self) -> None:
        for name, (kind, example) in _KINDS.items():
            if not isinstance(value := getattr(self, name), kind | None):
                raise InputError(f"{name} must be None or like {example}, got {value!r}.")

    @property
    def mean(self) -> Aggregator:
        return self.aggregator or Mean()

    @property
    def is_buffered(self) -> bool:
        return bool(self.conditions and self.conditions.buffer)

    @property
    def is_robust(self) -> bool:
        return not isinstance(self.mean, Mean)

    def reports(self, clients_per_round: int) -> int:
        """How many a round usually has."""
        return (self.conditions and self.conditions.buffer) or clients_per_round

    def given(self) -> dict[str, Any]:
        return {name: part for name, part in vars(self).items() if part is not None}

    def check(self, algorithm: Algorithm) -> None:
        """Refuses a combination that is unsound. `docs/realism.md` has them as a table."""
        for rules in (_of_gossip, _of_privacy, _of_algorithms, _of_uploads):
            for holds, first, second, reason in rules(self, algorithm):
                if holds:
                    raise InputError(f"{first} cannot go with {second}: {reason}")

    def check_fit(
        self, algorithm: Algorithm, setup: Setup, drawn: int | None, clients: int
    ) -> None:
        """For a run that waits for others: refuses now what its `Simulation` and `fit` would."""
        self.check(algorithm)
        algorithm.check(setup)
        algorithm.check_cohort(self.reports(drawn or clients), clients)


#: Whether it applies, the two things that do not go together, and why, with the remedy.
Rule = tuple[Any, str, str, str]


def _name(part: object) -> str:
    return type(part).__name__


def _of_gossip(parts: Parts, algorithm: Algorithm) -> Iterator[Rule]:
    if gossips(algorithm):
        name, conditions = _name(algorithm), parts.conditions
        for kind in parts.given().keys() - {"conditions"}:
            idle = kind == "aggregator" and type(parts.aggregator) is Mean
            reason = "that acts on what a server receives, and gossip has none. Use FedAvg."
            yield not idle, name, f"the {kind.replace('_', ' ')} part", reason
        yield (
            conditions and (conditions._loses_clients or conditions.buffer),
            name,
            "absent, late or buffered clients",
            "its graph keeps the mean of the models only if all exchange at once. Drop those.",
        )


def _of_privacy(parts: Parts, algorithm: Algorithm) -> Iterator[Rule]:
    if not parts.privacy:
        return
    name, compression, use = _name(algorithm), parts.compression, "Use FedAvg, FedProx or FedAdam."
    state = "the accounting does not cover what clients keep from round to round."
    yield overrides(algorithm, "initial_client_state"), "Privacy", name, f"{state} {use}"
    yield (
        overrides(algorithm, "aggregate_step"),
        "Privacy",
        name,
        f"its step needs figures from the clients that carry no noise. {use}",
    )
    yield (
        parts.is_robust,
        "Privacy",
        _name(parts.aggregator),
        "the noise is sized for a sum, and one client can move this rule further. Use the mean; "
        "privacy bounds each update already.",
    )
    yield (
        compression and (compression.error_feedback or overrides(compression, "initial_state")),
        "Privacy",
        repr(compression),
        f"{state} Use Quantize or TopK with error_feedback=False.",
    )
    yield (
        isinstance(parts.aggregator, SecureSum) and parts.aggregator.bound < 1,
        "Privacy",
        repr(parts.aggregator),
        "updates are summed in units of the clip, and no log could show that some were clamped. "
        "Give a bound of 1 or more.",
    )
    yield (
        parts.conditions,
        "Privacy",
        "simulated conditions",
        "ε holds for secret Poisson cohorts, which absences and buffers alter and a clock gives "
        "away. Drop one of them.",
    )


def _of_algorithms(parts: Parts, algorithm: Algorithm) -> Iterator[Rule]:
    name, tracks = _name(algorithm), algorithm.needs_fixed_population
    yield (
        parts.server_optimizer is not None
        and (
            isinstance(algorithm, AdaBest | FedDyn) or overrides(algorithm, "make_server_optimizer")
        ),
        name,
        "a server optimizer",
        "it already steps beyond the mean, and the two steps would multiply. Use FedAvg.",
    )
    sums = "its server state must stay the mean of its clients' states"
    yield (
        tracks and parts.is_robust,
        name,
        _name(parts.aggregator),
        f"{sums}, so it can discard no report. Use FedAvg or AdaBest.",
    )
    yield (
        tracks and parts.compression and not parts.compression.error_feedback,
        name,
        "compression without error feedback",
        f"{sums}, from which the errors would part it. Turn error feedback on.",
    )
    yield (
        parts.is_buffered and (tracks or isinstance(algorithm, AdaBest | OverlapLocalSGD)),
        name,
        "a buffer",
        "its rules need all clients of a round to have the same model. Use FedAvg or EASGD.",
    )


def _of_uploads(parts: Parts, _: Algorithm) -> Iterator[Rule]:
    yield (
        isinstance(parts.aggregator, SecureSum) and parts.compression,
        "SecureSum",
        "compression",
        "the server would have to decode each client's upload, which a secure sum keeps from it. "
        "Drop one of them.",
    )
