"""A site's part in the rounds: the client stage of the computation that a simulation runs."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from federated import trees
from federated.deployment import invitations, wire
from federated.deployment.holding import Holding
from federated.deployment.rounds import state_name
from federated.deployment.validating import scored_part
from federated.experiment import trial
from federated.population import class_weights
from federated.population.checks import check_clients
from federated.privacy import keys
from federated.privacy.accounts import RowScheduler
from federated.runtime.halves import Answer, Halves
from federated.scheduling.scheduler import RoundPlan
from federated.training.model import ModelWeights
from tfgda import files
from tfgda.errors import InputError

_HUGE = 1e25


class SiteRounds:
    """Making one compiles all that a round needs.

    Args:
        holding: the site's rows and model.
        folder: for its states.
        run: names its secret key and its account of ε, which outlast the folder.
        context: the digests of the server's files.
    """

    def __init__(
        self, holding: Holding, folder: Path, run: str, context: Mapping[str, str]
    ) -> None:
        setup, self._name, self._folder = holding.setup, holding.name, folder
        folder.mkdir(exist_ok=True)
        clients, own = setup.clients(setup.deal.train), setup.class_weights
        simulation = trial.simulation_of(setup, clients, augmentation=holding.augmentation())
        self._federation = federation = simulation._federation
        # Padded as in a simulation, since a random layer's draws depend on the batch's shape.
        if (rows := holding.agreement["batch_rows"]) > federation.trainer.batch_size:
            federation.build(dataclasses.replace(federation.trainer, batch_size=rows))
        self._scorer, self._halves = (
            simulation._scorer,
            Halves(federation.process.next, federation.runtime),
        )
        validation, test = (
            setup.clients(owned) for owned in (setup.deal.validation, setup.deal.test)
        )
        if validation:  # so that `val_loss` is the loss that training lowers
            validation = dict(class_weights.apply(own, check_clients(validation)))
        self._held = [
            data and self._scorer.hold_out(data, "the site's rows") for data in (validation, test)
        ]
        self.accounts = (
            federation.scheduler if isinstance(federation.scheduler, RowScheduler) else None
        )
        # With no rows, and while the account allows no round.
        self._answer(self._halves.forms[0], [np.zeros(2, "int32"), 1.0], "", rows=0)
        self.sums(federation.weights(None, self._name))
        if self.accounts:
            name = f"site-{run}-{self._name}"
            if not keys.path_of(name).exists():
                invitations.write_secret(keys.path_of(name), keys.new())
            self.accounts.allowed = holding.agreement["visits"]
            account = keys.state_folder() / "rounds" / name
            self.accounts.keep_in(account, keys.path_of(name).read_bytes())
            self._basis = (
                account.with_name(f"{name}.basis"),
                wire.dumps([holding.source.digest, context]),
            )

    def _check_basis(self) -> None:
        """The account holds for one model and one set of rows. On others, noise would cancel."""
        path, basis = self._basis
        if not path.exists():
            invitations.write_secret(path, basis)
        if path.read_bytes() != basis:
            raise InputError(
                "This site has spent ε in this run on other rows, or on another model. Give the "
                "data with which it began, or ask for a new run."
            )

    def _load(self, state: str | None) -> None:
        store = self._federation.store
        store.clear()
        if state and store.dtype.itemsize:
            if not (path := self._folder / Path(state).name).is_file():
                raise InputError(
                    f"This site's state from its last round is not in {self._folder}. Give the "
                    "--output_dir with which it began."
                )
            store.stage_record(self._name, path.read_bytes())
            store.commit()

    def _answer(
        self, download: Any, config: Any, digest: str, rows: int = 1
    ) -> tuple[Answer, bool]:
        federation = self._federation
        _, (_, _, frozen, states, data, (own,)) = federation.public_arguments(
            RoundPlan([self._name], 1, 0)
        )
        own, may = own._replace(key=config[0], running_mean_size=config[1]), True
        if self.accounts:
            own, may = federation.secrets(
                self._name, digest, own._replace(running_mean_size=data[0].n)
            )
        return self._halves.answer(
            download, frozen, states[0], data[0]._replace(n=data[0].n * rows * may), own
        ), may

    def train(self, request: Mapping[str, Any]) -> tuple[list[np.ndarray], dict[str, Any]]:
        """Its new state is on disk before the reply leaves, and its old one stays."""
        self._load(request["state"])
        if self.accounts:
            self._check_basis()
        # Its own digest, since the noise must change with anything that the server changes.
        digest = wire.digest(wire.dumps(request["download"])) if self.accounts else ""
        answer, may = self._answer(request["download"], request["config"], digest)
        state, good = answer.results
        if leaves := trees.leaves(state):
            with files.replacing(self._folder / state_name(request)) as partial:
                partial.write_bytes(b"".join(np.asarray(leaf).tobytes() for leaf in leaves))
            for path in self._folder.iterdir():
                if path.name not in (state_name(request), *request["keep"]):
                    path.unlink()
        return answer.terms, {"rows": answer.rows, "good": bool(good), "spent": not may}

    def weights(self, request: Mapping[str, Any]) -> ModelWeights:
        """Those that score this site, with all that is its own."""
        federation = self._federation
        self._load(request["state"])
        part = trees.flatten(scored_part(federation, federation.state))[1]
        federation.state = federation.state._replace(**part.unflatten(request["weights"]))
        federation.ledger.counts.rounds = request["round"]
        return federation.weights(None, self._name)

    def show(self, request: Mapping[str, Any]) -> None:
        """Puts its `weights` into the Keras model."""
        self._federation.trainer.model.write(self.weights(request))

    def losses(self, weights: ModelWeights) -> list[float]:
        """On its validation and its test rows."""
        evaluator = self._scorer.evaluator
        return [
            evaluator.score(held, dict.fromkeys(held.owners, weights))["loss"] if held else 0.0
            for held in self._held
        ]

    def sums(self, weights: ModelWeights) -> list[np.ndarray]:
        """The metrics' states on its validation rows, and then on its test rows."""
        evaluator = self._scorer.evaluator
        found: list[Any] = []
        for held in self._held:
            empty = self._federation.trainer.model.empty_metrics
            found += evaluator.sums(held, dict.fromkeys(held.owners, weights)) if held else empty()
        # A loss that overflows is the model's fault, and must not pass for the site's.
        return [
            np.asarray(np.nan_to_num(one, nan=_HUGE).clip(-_HUGE, _HUGE), one.dtype)
            for one in map(np.asarray, found)
        ]
