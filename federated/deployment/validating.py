"""Has the sites score each round's model, and keeps the best."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from federated import trees
from federated.configured import overrides
from federated.deployment.network import Network
from federated.deployment.rounds import Rounds
from federated.execution.federation import Federation
from federated.fitting.progress import LogReader
from federated.round.messages import ServerState
from federated.simulation import Simulation
from federated.trees import Tree
from tfgda.callbacks import scoring
from tfgda.errors import InputError
from tfgda_settings import Federate

_MOST_SETS = 3
PREFIXES = "val", "test"


def scored_part(federation: Federation, state: ServerState) -> dict[str, Tree]:
    """The parts of the server's state that a site needs for the model that scores it."""
    names = [federation.run.scored_model, "statistics"]
    if overrides(federation.run.algorithm, "personal_model"):
        names += ["round", "cloud", "aggregate", "algorithm"]
    return {name: getattr(state, name) for name in names}


class Validation(LogReader):
    """Scores of different sites do not compare. So it keeps a best round for each set of sites that
    has scored, and in the end takes that of the set which scored most often."""

    def __init__(
        self,
        options: Federate,
        simulation: Simulation,
        network: Network,
        rounds: Rounds,
        sizes: dict[str, list[int]],
    ) -> None:
        super().__init__()
        self._federation, self._evaluator = simulation._federation, simulation._scorer.evaluator
        self.simulation = simulation
        self._options, self._network, self._rounds, self._sizes = options, network, rounds, sizes
        self._zeros = list(map(np.asarray, self._federation.trainer.model.empty_metrics()))
        having = np.sum(list(sizes.values()), axis=0)[1:]
        names = self._evaluator.results(self._zeros)
        self.names: Sequence[str] = [
            f"{p}_{n}" for p, has in zip(PREFIXES, having, strict=True) if has for n in names
        ]
        choices = [name for name in self.names if name.startswith("val_")]
        if options.monitor not in (None, *choices):
            raise InputError(
                f"This run has no metric {options.monitor} to monitor. Use {' or '.join(choices)}."
            )
        self.best: dict[str, dict[str, Any]] = {}

    def _now(self) -> dict[str, Any]:
        weights = trees.leaves(scored_part(self._federation, self._federation.state))
        states = {name: self._rounds.state_of(name) for name in self._sizes}
        return {
            "round": self._federation.ledger.counts.rounds,
            "weights": list(map(np.array, weights)),
            "states": states,
        }

    def chosen(self) -> dict[str, Any]:
        """The round, its `scored_part` and the name of each site's state then."""
        usual = max(self.best.values(), key=lambda one: one["count"], default=None)
        return usual["model"] if usual and not self._federation.diverged else self._now()

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        models = [one["model"] for one in self.best.values()]
        self._rounds.pinned = {
            name: [one["states"][name] for one in models] for name in self._sizes
        }

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        options, cut = self._options, len(self._zeros)
        if (epoch + 1) % options.validation_freq and epoch + 1 < options.rounds:
            return
        model = self._now()
        requests = {name: request_of("score", model, name) for name in self._sizes}
        if (
            found := self._network.add_up(
                requests, 2 * self._zeros, self._rounds.quorum(len(requests))
            )
        ) is None:
            return
        for at, prefix in enumerate(PREFIXES):
            if any(self._sizes[name][1 + at] for name in found.own):
                results = self._evaluator.results(found.totals[at * cut : (at + 1) * cut])
                logs.update({f"{prefix}_{name}": value for name, value in results.items()})
        if options.monitor and math.isfinite(logs.get(options.monitor, math.nan)):
            sites = " ".join(sorted(name for name in found.own if self._sizes[name][1]))
            self._note(sites, scoring.sign(options.monitor, "auto") * logs[options.monitor], model)

    def _note(self, sites: str, merit: float, model: dict[str, Any]) -> None:
        if sites not in self.best and len(self.best) == _MOST_SETS:
            del self.best[min(self.best, key=lambda one: self.best[one]["count"])]
        own = self.best.setdefault(sites, {"count": 0, "merit": -math.inf})
        own |= {"count": own["count"] + 1} | (
            {"merit": merit, "model": model} if merit > own["merit"] else {}
        )


def request_of(kind: str, model: dict[str, Any] | None, site: str) -> dict[str, Any]:
    if model is None:
        return {"kind": kind, "weights": None}
    return {
        "kind": kind,
        "round": model["round"],
        "weights": model["weights"],
        "state": model["states"][site],
    }
