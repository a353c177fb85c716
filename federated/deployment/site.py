"""A site's job: `tfgda-site`."""

import datetime
import json
import secrets
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

import numpy as np

from federated.deployment import answering, fixed_point, terms, wire
from federated.deployment.answering import Answers, Reply
from federated.deployment.flower import records
from federated.deployment.flower.node import Node
from federated.deployment.flower.secure_sum import Masker
from federated.deployment.holding import Source
from federated.deployment.invitations import Invitation
from federated.deployment.preview import lines as previewed
from tfgda import files, runs
from tfgda.errors import InputError
from tfgda.reports.results import Results

LOG, _RECORD = "sent.jsonl", "site.json"


class _FinishedError(Exception):
    """The site has the model already, and the server is gone."""


def _claim(folder: Path, invitation: Invitation) -> dict[str, Any]:
    """What the folder has noted. Once it has a state or a model, it belongs to one run and site."""
    record = {"run": invitation.run, "site": invitation.site, "salt": secrets.token_hex(16)}
    saved = json.loads((folder / _RECORD).read_bytes()) if (folder / _RECORD).exists() else record
    for name in (one for one in ("run", "site") if saved[one] != record[one]):
        if (folder / "model.keras").exists() or any(folder.glob("states/*")):
            raise InputError(f"{folder} was begun with another {name}. Choose a new --output_dir.")
        (folder / answering.ROLES).unlink(missing_ok=True)
        saved = record
    files.write_text(folder / _RECORD, json.dumps(saved))
    return saved


class _Site:
    def __init__(self, answers: Answers, folder: Path, *, is_secure: bool) -> None:
        self._answers, self._folder, self._is_secure = answers, folder, is_secure
        self.kind = ""  # of the last request

    def _log(self, **entry: Any) -> None:
        """Before the reply leaves."""
        now = datetime.datetime.now().astimezone().isoformat(timespec="milliseconds")
        with (self._folder / LOG).open("a", encoding="utf-8") as file:
            file.write(json.dumps({"time": now, **wire.shown(entry)}, ensure_ascii=False) + "\n")

    def _answer(self, payload: bytes, *, masked: bool) -> Reply:
        try:
            request = wire.loads(payload)
            self.kind = request["kind"]
        except wire.DAMAGE as error:
            raise InputError(
                "The server's request cannot be read. Install its release of tfgda."
            ) from error
        reply = self._answers(request)
        if reply.summed is not None and self._is_secure and not masked:
            raise InputError(
                "The server asked for a sum without masks, which the invitation does not allow."
            )
        when = {"round": request["round"]} if "round" in request else {}
        sent = {"in the clear": reply.own, "masked" if masked else "to be summed": reply.summed}
        self._log(
            kind=self.kind,
            **when,
            holds=answering.about(request),
            **{n: v for n, v in sent.items() if v is not None},
        )
        return reply

    def _vector(self, payload: bytes) -> tuple[np.ndarray, bytes]:
        reply = self._answer(payload, masked=True)
        return fixed_point.encode(reply.summed or []), wire.dumps({"own": reply.own})

    def serve(self, node: Node) -> None:
        """Until the server has this site's final scores."""
        masker = Masker(self._vector)
        while True:
            message, self.kind = node.receive(), ""
            try:
                with node.working():
                    if (payload := records.payload(message.content)) is None:
                        content = masker(message)
                        if not self.kind:
                            self._log(
                                kind="keys", holds="public keys, or shares of the masks' secrets"
                            )
                    else:
                        content = records.of(
                            wire.dumps(self._answer(payload, masked=False)._asdict())
                        )
            except answering.LackingError:
                content = records.of(wire.dumps({"lacks": True}))
            except Exception:
                # The reason may quote a row, and so stays here.
                node.send(records.of(wire.dumps({"failed": True})), message)
                raise
            if node.send(content, message) and self.kind == "finish":
                return


def _absence(address: str, *, is_finished: bool) -> Callable[[], None]:
    told: list[bool] = []

    def absent() -> None:
        if is_finished:
            raise _FinishedError
        if not told:
            told.append(True)
            print(f"Waiting for the server at {address}", flush=True)

    return absent


def run(
    path: Path,
    data: Any,
    test_data: Any,
    folder: Path | None,
    allowed: Collection[str],
    *,
    preview: bool,
    **reading: Any,
) -> Results:
    invitation = Invitation.read(path)
    try:
        options = terms.options_of(invitation.terms, allowed)
    except (KeyError, TypeError, AttributeError) as error:
        raise InputError(f"{path} is no invitation, or is damaged. Ask for it again.") from error
    is_secure, source = (
        terms.is_secure(options),
        Source(invitation, options, data, test_data, **reading),
    )
    folder = folder or Path("runs", f"{invitation.site}-{invitation.run[:8]}")
    if preview:
        return Results(
            folder,
            [],
            list(filter(None, previewed(invitation, source, is_secure=is_secure))),
            sections=[],
        )
    rows = source.rows
    for name in source.giveaways:
        print(
            f"The column {name!r} all but gives the label. "
            "Tell the coordinator if it is not known when you predict."
        )
    if not (folder / _RECORD).exists():
        runs.check_unused(folder)
    with files.claimed(folder):
        record = _claim(folder, invitation)
        token = wire.digest(wire.dumps([record["salt"], source.digest]))
        answers = Answers(source, folder, invitation.run, token, is_secure=is_secure)
        answers.get_ready()
        absent = _absence(
            invitation.address, is_finished="notes" in record and (folder / "model.keras").exists()
        )
        node = Node(
            invitation.address, invitation.certificate.encode(), invitation.key.encode(), absent
        )
        print(
            f"Joining as {invitation.site} with {len(rows.y):,} rows. "
            f"{folder / LOG} lists all that is sent.",
            flush=True,
        )
        try:
            _Site(answers, folder, is_secure=is_secure).serve(node)
        except _FinishedError:
            absent_note = "The server is not there. This is the result of the run that finished."
            return Results(folder, record["tables"], [*record["notes"], absent_note], sections=[])
        except KeyboardInterrupt as error:
            error.add_note("The same command rejoins the run.")
            raise
        finally:
            node.close()
        found, spent = answers.findings, answers.epsilon
        notes = [f"This site has spent ε = {spent:.3g}."] if spent is not None else []
        notes += (
            [sentence for _, sentence in found.verdicts().values()]
            if found
            else ["It has the model."]
        )
        tables = [found.against_all("its rows")] if found else []
        files.write_text(folder / _RECORD, json.dumps(record | {"tables": tables, "notes": notes}))
    return Results(folder, tables, notes, sections=[])
