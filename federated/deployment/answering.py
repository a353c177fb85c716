"""All that a site answers to. Nothing else can be asked of it."""

import functools
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from federated import calibration
from federated.deployment import forms, remote_sums, scores, wire
from federated.deployment.holding import Holding, Source
from federated.deployment.site_results import SiteResults
from federated.deployment.site_rounds import SiteRounds
from federated.experiment import solving
from federated.population.examples import Examples
from federated.study.findings import Findings
from federated.sums import REPORTS
from tfgda import files
from tfgda.errors import InputError

Request = Mapping[str, Any]
ROLES, _VALUES_KEPT = "received/roles.json", 12
#: What each kind of reply holds, in the order of a run.
REPLIES = {
    "describe": "its columns or its examples' shape and range, its classes, and any giveaways",
    "files": "which of the server's files it lacks",
    "keep": "nothing",
    "sizes": "its numbers of rows to train, validate and test on",
    "categories": "the names of a table's categories",
    "tokens": "the length to which its texts are padded",
    "report": "sums and counts",
    "form": "the keys and shapes of sums and counts",
    "masked report": "sums and counts",
    "round": "its update, any message of the algorithm, and the sums of its training metrics",
    "score": "the sums of its metrics on its validation and test rows",
    "final sums": "the final model's metrics, and counts by class in 1,000 bins of probability",
    "finish": "its test scores and their bootstrap draws, its count of positive rows, and its ε",
}


class LackingError(Exception):
    """The site lacks one of the server's files, which it can be sent again."""


class Reply(NamedTuple):
    own: Any = None  # which the server reads
    summed: list[np.ndarray] | None = None  # of which it needs only the sum over the sites


def about(request: Request) -> str:
    """What the reply to it holds."""
    return REPORTS[request["call"].work] if "call" in request else REPLIES[request["kind"]]


class Answers:
    """Call it with a request. It keeps all that it needs in its `folder`, and so may be killed.

    Its `token` stands for this folder and these rows, and tells nothing of them.

    Attributes:
        findings: once it has the final model, and if it has test rows.
    """

    def __init__(
        self, source: Source, folder: Path, run: str, token: str, *, is_secure: bool
    ) -> None:
        self._token = token
        self._source, self._folder, self._run, self._is_secure = source, folder, run, is_secure
        (folder / "received").mkdir(exist_ok=True)
        self._roles = folder / ROLES
        self._context: dict[str, str] = (
            json.loads(self._roles.read_bytes()) if self._roles.exists() else {}
        )
        self._values: dict[str, Any] = {}
        self.findings: Findings | None = None

    def _path(self, digest: str) -> Path:
        return self._folder / "received" / f"{Path(digest).name}.keras"

    def _file(self, role: str) -> Path:
        return self._path(self._context[role])

    @functools.cached_property
    def _holding(self) -> Holding:
        return Holding(self._source, self._file)

    @functools.cached_property
    def _rounds(self) -> SiteRounds:
        if "calibration" in self._context:
            self._holding.calibrate()
        return SiteRounds(self._holding, self._folder / "states", self._run, self._context)

    @property
    def epsilon(self) -> float | None:
        accounts = self._source.options.privacy and self._rounds.accounts
        return accounts.report()["epsilon"] if accounts else None

    def get_ready(self) -> None:
        """Compiles, once it has all that it needs for that."""
        if "ready" in self._context and not self._holding.setup.options.exact:
            self._rounds  # noqa: B018

    def _follow(self, context: Mapping[str, str]) -> None:
        """Until training begins, a server that starts again may agree on other files."""
        lasting = {role: digest for role, digest in context.items() if role != "network"}
        if not self._context.items() <= lasting.items():
            self._values.clear()
            for name in ("_holding", "_rounds"):
                vars(self).pop(name, None)
        if lasting != self._context:
            self._context = lasting
            files.write_text(self._roles, json.dumps(lasting))

    def __call__(self, request: Request) -> Reply:
        kind, context = request["kind"], request["context"]
        if kind == "stop":
            raise InputError(f"The server has stopped. {str(request['reason'])[:2000]}")
        if request["token"] not in (None, self._token):
            raise InputError(
                f"The server knows {self._source.name} by another folder or other rows. Give the "
                "--output_dir and --data with which it began. If two sites got one invitation, "
                "tell the coordinator."
            )
        for content in map(bytes, request["files"]) if kind == "keep" else ():
            with files.replacing(self._path(wire.digest(content))) as partial:
                partial.write_bytes(content)
        lacking = [digest for digest in context.values() if not self._path(digest).exists()]
        if kind == "files":
            return Reply(lacking)
        if lacking:
            raise LackingError
        self._follow(context)
        if kind not in REPLIES or (kind == "report" and self._is_secure):
            raise InputError(
                f"The server asked for a {kind!r}, which the invitation does not allow."
            )
        return getattr(self, f"_on_{kind.replace(' ', '_')}")(request)

    def _on_keep(self, _: Request) -> Reply:
        self.get_ready()
        return Reply()

    def _on_describe(self, _: Request) -> Reply:
        source = self._source
        giveaways = [] if source.options.privacy else source.giveaways
        return Reply({"form": source.form, "token": self._token, "giveaways": giveaways})

    def _on_categories(self, _: Request) -> Reply:
        return Reply(forms.categories(self._part("cells")))

    def _on_sizes(self, _: Request) -> Reply:
        holding, fewest = self._holding, self._source.options.rarest_category or 1
        if (count := len(set(holding.rows.units[holding.part("train")]))) < fewest:
            raise InputError(
                f"This site would train on only {count} rows or groups, which its sums would show. "
                f"The invitation asks for {fewest}. Give more data, or leave this run."
            )
        return Reply([len(self._holding.part(name)) for name in ("train", "validation", "test")])

    def _on_tokens(self, _: Request) -> Reply:
        return Reply([self._holding.tokens[:].shape[1]])

    def _on_report(self, request: Request) -> Reply:
        return Reply(self._reported(request["call"]))

    def _on_form(self, request: Request) -> Reply:
        return Reply(remote_sums.form_of(self._reported(request["call"])))

    def _on_masked_report(self, request: Request) -> Reply:
        return Reply(None, remote_sums.dense(self._reported(request["call"]), request["form"]))

    def _on_round(self, request: Request) -> Reply:
        terms, own = self._rounds.train(request)
        return Reply(own, terms)

    def _on_score(self, request: Request) -> Reply:
        return Reply(None, self._rounds.sums(self._rounds.weights(request)))

    def _results(self, request: Request) -> SiteResults:
        if request["weights"] is not None:
            self._rounds.show(request)
        holding = self._holding
        return SiteResults(
            holding.setup, holding.name, request["choice"], holding.agreement["sites"]
        )

    def _on_final_sums(self, request: Request) -> Reply:
        losses = functools.cache(lambda: self._rounds.losses(self._rounds.weights(request)))
        return Reply(None, self._results(request).sums(losses))

    def _on_finish(self, request: Request) -> Reply:
        results = self._results(request)
        results.save(self._folder / "model.keras")
        self.findings = found = results.findings(self._folder, int(request["rounds"]))
        return Reply({"row": found and scores.told(found.together), "epsilon": self.epsilon})

    def _reported(self, call: wire.Call) -> Any:
        """Only work that says what it reports may be a reply. Other work gives rows."""
        if call.work not in REPORTS:
            raise InputError("The server asked for rows, and not for their sums. Nothing was sent.")
        return call.work(*map(self._value, call.arguments))

    def _value(self, argument: Any) -> Any:
        if not isinstance(argument, wire.Call):
            return argument
        name = wire.digest(wire.dumps(argument))
        if name not in self._values:
            work, arguments = argument.work, map(self._value, argument.arguments)
            self._values[name] = (
                work(*arguments) if callable(work) else self._part(work, *arguments)
            )
        self._values[name] = value = self._values.pop(name)
        for old in list(self._values)[:-_VALUES_KEPT]:
            del self._values[old]
        return value

    def _part(self, name: str, *arguments: Any) -> Any:
        holding, options = self._holding, self._source.options
        rows, seen = holding.rows, holding.seen
        if name == "cells":
            return rows.told(seen, options.rarest_category or 1)
        if name == "labels" or (name == "inputs" and "shape" in holding.form):
            return (rows.y if name == "labels" else rows.x)[seen]
        if name == "features":
            own = Examples(*holding.setup.learner.examples(holding.setup.x[seen], rows.y[seen]))
            return list(
                calibration.reports(
                    holding.setup.learner.model, {holding.name: own}, set_head=arguments[0]
                )
            )
        if options.privacy:
            raise InputError(
                "The server asked about the training rows without noise. Nothing was sent."
            )
        if name == "all labels":
            return rows.y
        setup, known = holding.setup, np.sort(np.append(seen, holding.part("validation")))
        if name == "owners":
            if self._is_secure:
                raise InputError("The server asked for sums that masks would not hide.")
            return np.full(len(known), arguments[0].index(holding.name))
        problem, deal = solving.Problem(setup), setup.deal
        folds = solving.inner_folds(
            setup, deal.train, deal.validation, holding.agreement["everyones"]
        )
        if name == "examples":
            return problem.examples(known, folds)
        weights = wire.loads(self._path(arguments[0]).read_bytes())
        self._rounds.show({"weights": weights, "state": None, "round": 0})
        return problem.with_network(
            problem.examples(known, folds), setup.learner.outputs(setup.x[known])
        )
