"""The server's work after the last round: any linear model, the scores, and the model for all."""

import contextlib
import functools
import math
import time
from collections.abc import Sequence
from typing import Any

import numpy as np

from federated.deployment import scores, wire
from federated.deployment.assembled import AgreedSetup
from federated.deployment.network import AbsentError, Network
from federated.deployment.remote_sums import RemoteSites
from federated.deployment.validating import PREFIXES, request_of
from federated.experiment import client_report, printing, solving
from federated.linear import choosing
from federated.linear.choosing import Choice
from federated.study import baselines
from federated.study.findings import ALONE, Findings, Row
from federated.study.intervals import Estimate, Support
from tfgda_settings.federate_checks import AUTO


class Conclusion:
    """Each step is remembered, so a server that starts again only serves those that it missed.

    Args:
        setup: the server's.
        network: to the sites.
        names: of the sites.
        quorum: how many of them each step needs, once the deadline has passed.
        model: the network that was chosen, if one was trained.

    Attributes:
        missing: the sites that have not got the model.
    """

    def __init__(
        self,
        setup: AgreedSetup,
        network: Network,
        names: Sequence[str],
        quorum: int,
        model: dict[str, Any] | None,
    ) -> None:
        self._setup, self._network, self._names, self._quorum = setup, network, names, quorum
        self._model, self._how = model, client_report.scoring(setup, len(names))
        self._waited = False
        options, self._topic = setup.options, wire.digest(wire.dumps(model))
        self.choice: Choice | None = None
        if options.exact or options.model == AUTO:
            self.choice = network.remembered(["choice", self._topic], self._choose)
        totals = network.remembered(["scores", self._topic], self._add_up)
        parts = totals[: len(totals) // 2], totals[len(totals) // 2 :]
        self.scores = {
            p: scores.of_sums(self._how, own)
            for p, own in zip(PREFIXES, parts, strict=True)
            if own[0][0, 1]
        }
        self.told = self._finish()
        self.missing = [name for name in names if name not in self.told]

    def _there(self) -> list[str]:
        """It waits for all, up to the deadline and only once."""
        network, invited = (
            self._network,
            [n for n in self._names if n in self._network.link.invited()],
        )
        network.wait_for(invited, len(invited), 0 if self._waited else network.deadline)
        self._waited = True
        return network.wait_for(self._names, self._quorum)

    def _choose(self) -> Choice:
        setup, network = self._setup, self._network
        while True:
            there = self._there()

            def at_sites(part: str, *arguments: Any, there: Sequence[str] = there) -> RemoteSites:
                return RemoteSites(
                    network, there, wire.Call(part, list(arguments)), network.deadline
                )

            with_network = None
            if self._model and setup.options.monitor:
                network.publish("network", wire.dumps(self._model["weights"]))
                with_network = at_sites("examples with network", network.context["network"])
            print("  solving the linear model", flush=True)
            form, owners = (
                solving.form_of(setup.learner, setup.x.shape[1]),
                at_sites("owners", there),
            )
            try:
                with contextlib.suppress(AbsentError):
                    return choosing.choose(
                        form,
                        at_sites("examples"),
                        there,
                        owners if there[1:] and not network.is_secure else None,
                        with_network,
                    )
            finally:
                network.context = {
                    role: one for role, one in network.context.items() if role != "network"
                }

    def _requests(self, kind: str, names: Sequence[str]) -> dict[str, Any]:
        return {
            name: request_of(kind, self._model, name) | {"choice": self.choice} for name in names
        }

    def _add_up(self) -> list[np.ndarray]:
        like = 2 * scores.zeros(self._how)
        while (
            found := self._network.add_up(
                self._requests("final sums", self._there()), like, self._quorum
            )
        ) is None:
            time.sleep(1)
        return found.totals

    def _read(self, own: Any) -> dict[str, Any]:
        trainings = self._setup.options.algorithm[0].text, ALONE, baselines.OWN_CONSTANT
        row = own["row"] and scores.row_of(own["row"], self._how, trainings)
        return {"row": row, "epsilon": None if own["epsilon"] is None else float(own["epsilon"])}

    def _finish(self) -> dict[str, dict[str, Any]]:
        network, told = self._network, {}
        topics = {name: ["finish", self._topic, name] for name in self._names}
        end = time.monotonic() + network.deadline
        while left := [n for n in network.link.invited() if not network.knows(topics[n])]:
            if not (there := network.wait_for(left, 1, end - time.monotonic())):
                break
            requests = {
                n: one | {"rounds": self._setup.options.rounds}
                for n, one in self._requests("finish", there).items()
            }
            # With no deadline, since a site may now train alone.
            for name, own in network.ask(
                requests, lambda own: (self._read(own), own)[1], math.inf
            ).items():
                network.remembered(topics[name], functools.partial(dict, own))
            if time.monotonic() > end:
                break
        for name in (name for name in self._names if network.knows(topics[name])):
            told[name] = self._read(network.remembered(topics[name], dict))
        return told

    def findings(self) -> Findings:
        options = self._setup.options
        name, rows = (
            options.algorithm[0].text,
            {n: own["row"] for n, own in self.told.items() if own["row"]},
        )
        figures = {n: value for n, value in self.scores.get("test", {}).items() if n != "loss"}
        support = Support(
            *np.sum(
                [[0] * len(Support._fields), *(one.support for one in rows.values())], axis=0
            ).tolist()
        )
        together = Row(
            support,
            {name: Estimate([figures], figures.get(self._how.headline, math.nan), np.zeros(0))},
            next((one.unit for one in rows.values()), "row"),
        )
        trainings = dict.fromkeys([name, *(one for row in rows.values() for one in row.estimates)])
        titles = {one: printing.title(one, options) for one in trainings}
        return Findings(self._how, rows, together, name, titles, [options.seed])
