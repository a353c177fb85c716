"""The description of a run: all that `Simulation` is given besides the model and the clients."""

import dataclasses
import math
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from typing import Any

import keras

from federated import rules
from federated.aggregators import Aggregator, Mean
from federated.algorithms.base import SCORED, Algorithm, Setup, gossips
from federated.algorithms.checks import check_algorithm, check_names
from federated.attacks import Attack
from federated.privacy.mechanism import Privacy
from federated.privacy.rows import RowPrivacy
from federated.runtime import backend
from federated.scheduling.conditions import Conditions
from federated.state.budget import StateBudget
from federated.training.trainer import setup_of
from federated.uploads import Stage
from federated.weights import Weights
from tfgda.errors import InputError, check_choice, check_count, check_number

MOST_STEPS = 2**24  # of a client in a round, which programs count in float32

#: The parts that a run may have besides its algorithm: the base of each, and an example.
PARTS: dict[str, tuple[Any, str]] = {
    "server_optimizer": (keras.optimizers.Optimizer, "keras.optimizers.Adam(0.01)"),
    "aggregator": (Stage, "federated.aggregators.Median()"),
    "privacy": (Privacy | RowPrivacy, "federated.Privacy(epsilon=8)"),
    "compression": (Stage, "federated.compression.TopK()"),
    "attack": (Attack, "federated.attacks.SignFlip()"),
    "conditions": (Conditions, "federated.Conditions(dropout=0.1)"),
}


def _listed(value: Any) -> list[Any]:
    if value is None:
        return []
    return list(value) if isinstance(value, list | tuple | set) else [value]


@dataclasses.dataclass(frozen=True)
class Run:
    """`Simulation` explains the fields. Making one checks all that needs no model and no data."""

    algorithm: Algorithm
    _: dataclasses.KW_ONLY
    local_epochs: int = 1
    local_steps: int | None = None
    batch_size: int = 32
    learning_rate_decay: float = 1.0
    seed: int = 0
    fill_last_batch: bool = False
    augmentation: keras.Layer | None = None
    class_weight: Mapping[int, float] | str | None = None
    local_layers: Any = ()
    keep_client_models: bool = False
    scored: str | None = None
    lowering: str = "auto"
    chunk_size: int | None = None
    precision: str | None = None
    state_budget: StateBudget | None = None
    server_optimizer: keras.optimizers.Optimizer | None = None
    aggregator: Stage | Sequence[Stage] | None = None
    privacy: Privacy | RowPrivacy | None = None
    compression: Stage | None = None
    attack: Attack | None = None
    conditions: Conditions | None = None
    diagnostics: Callable[[Mapping[Hashable, Weights]], Mapping[str, Any]] | None = None

    def __post_init__(self) -> None:
        check_algorithm(self.algorithm)
        check_choice("scored", self.scored_model, SCORED)
        self._check_parts()
        for stage in self.stages:
            check_names(stage)
        rules.check(rules.Parts(self.algorithm, self.stages, self._given()))
        steps, decay = self.local_steps, self.learning_rate_decay
        vars(self).update(
            local_epochs=check_count("local_epochs", self.local_epochs, 1, MOST_STEPS),
            local_steps=steps
            if steps is None
            else check_count("local_steps", steps, 1, MOST_STEPS),
            batch_size=check_count("batch_size", self.batch_size),
            learning_rate_decay=check_number("learning_rate_decay", decay, 1, positive=True),
            seed=check_count("seed", self.seed, 0),
            local_layers=tuple(_listed(self.local_layers)),
        )
        if self.local_steps and self.local_epochs != 1:
            raise InputError("local_steps takes the place of local_epochs. Give one of them.")
        check_choice("lowering", self.lowering, ("auto", *backend.lowerings))
        if backend.cluster.size > 1 and self.lowering not in ("auto", "vmap"):
            raise InputError(
                f"Several processes share a run only under 'vmap', not {self.lowering!r}."
            )

    def _check_parts(self) -> None:
        kinds: dict[str, tuple[Any, str]] = PARTS | {
            "state_budget": (StateBudget, "federated.StateBudget(memory_gb=1)"),
            "diagnostics": (Callable, "lambda updates: {'reports': len(updates)}"),
        }
        for name, (kind, example) in kinds.items():
            value = getattr(self, name)
            for part in _listed(value) if name == "aggregator" else [value]:
                misplaced = name in ("aggregator", "compression") and isinstance(
                    part, Privacy | Attack
                )
                if misplaced or not isinstance(part, kind | None):
                    raise InputError(f"{name} must be None or like {example}, got {value!r}.")
        for stage in [*_listed(self.compression), *_listed(self.aggregator)[:-1]]:
            if isinstance(stage, Aggregator):
                raise InputError(
                    f"{stage!r} combines the uploads, so no stage can follow it. Give it last in "
                    "aggregator, and give only one such."
                )

    def _given(self) -> dict[str, Any]:
        names = (*PARTS, "diagnostics")
        return {name: getattr(self, name) for name in names if getattr(self, name) is not None}

    @property
    def scored_model(self) -> str:
        return self.algorithm.scored if self.scored is None else self.scored

    @property
    def client_privacy(self) -> Privacy | None:
        return self.privacy if isinstance(self.privacy, Privacy) else None

    @property
    def row_privacy(self) -> RowPrivacy | None:
        return self.privacy if isinstance(self.privacy, RowPrivacy) else None

    @property
    def stages(self) -> list[Stage]:
        """Those of an upload, in their order."""
        parts = self.attack, self.compression, self.aggregator, self.client_privacy
        return [stage for part in parts for stage in _listed(part)]

    @property
    def combiner(self) -> Aggregator:
        return next((stage for stage in self.stages if isinstance(stage, Aggregator)), Mean())

    @property
    def buffer(self) -> int | None:
        return self.conditions.buffer if self.conditions else None

    @property
    def takes_assignments(self) -> bool:
        """Whether each `ClientConfig` has one."""
        return bool(gossips(self.algorithm) or self.attack or self.conditions)

    def parts(self) -> dict[str, Any]:
        """The algorithm and the other parts that are given. Later aggregators are numbered."""
        named = {"algorithm": self.algorithm}
        for name in PARTS:
            for at, part in enumerate(_listed(getattr(self, name))):
                named[f"{name} {at + 1}" if at else name] = part
        return named

    def with_parts(self, changed: Mapping[str, Any]) -> "Run":
        """`changed` goes by the names that `parts` gives."""
        named = {**self.parts(), **changed}
        chain = [named.pop(name) for name in list(named) if name.startswith("aggregator")]
        aggregator = chain if chain[1:] else next(iter(chain), None)
        return dataclasses.replace(self, aggregator=aggregator, **named)

    def setup(self, model: Any, sizes: Collection[int]) -> Setup:
        """For clients of these sizes. It raises `InputError` if the algorithm refuses them."""
        steps = {self.local_steps or math.ceil(size / self.batch_size) for size in sizes if size}
        varies = bool(self.conditions and self.conditions._varies_work)
        setup = setup_of(model, equal_steps=len(steps) == 1 and not varies)
        self.algorithm.check(setup)
        return setup

    def check_cohort(self, drawn: int, population: int | None) -> None:
        """Refuses so many clients in a round, if a part cannot take them."""
        if population:
            self.algorithm.check_cohort(self.buffer or drawn, population)
        for stage in self.stages:
            stage.check_cohort(self.buffer or drawn)
