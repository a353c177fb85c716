"""Saves a fit as it goes, and takes it up again."""

import contextlib
import dataclasses
import functools
import uuid
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import keras

from federated import trees
from federated.checkpoints import defaults, description, migration, snapshot
from federated.execution.federation import Federation
from federated.runtime import agreement, backend
from tfgda import files
from tfgda.checkpoints import differences
from tfgda.checkpoints.cadence import Cadence
from tfgda.checkpoints.callback_states import CallbackStates
from tfgda.checkpoints.folder import Checkpoint, CheckpointFolder
from tfgda.errors import InputError

_LOGGERS = keras.callbacks.History | keras.callbacks.CSVLogger


@dataclasses.dataclass
class Author:
    """What a simulation remembers of its checkpoints from one fit to the next."""

    name: str = dataclasses.field(default_factory=lambda: backend.cluster.of_lead(uuid.uuid4().hex))
    # The folder and round that have all clients' states but those that have changed since.
    latest: tuple[Path, int | None] | None = None


class Checkpointer:
    """The checkpoints of one fit, which is to end at round `total`. A cluster's lead writes."""

    def __init__(
        self,
        federation: Federation,
        author: Author,
        path: Path,
        every: int | None,
        total: int,
        draws: Mapping[str, str],
    ) -> None:
        self._federation, self._author, self._total = federation, author, total
        self.every = every
        self._folder, self._cadence = CheckpointFolder(path, "round"), Cadence(every)
        # It reads all the data, so it is taken again only when clients have joined.
        self._describe = functools.lru_cache(1)(lambda _: description.of(federation) | dict(draws))
        self._logs: dict[int, dict[str, Any]] = {}

    def description(self) -> dict[str, str]:
        return self._describe(len(self._federation.population.ids))

    @contextlib.contextmanager
    def opened(self, callbacks: Sequence[keras.callbacks.Callback]) -> Iterator[range]:
        """Claims the folder and checks what it holds. Gives the rounds that are left to run."""
        self._kinds = [type(callback).__name__ for callback in callbacks]
        path, total = self._folder.path, self._total
        self.description()  # now, while no other thread loads clients
        done, stopped = self._federation.ledger.counts.rounds, False
        with files.claimed(path) if backend.cluster.is_lead else contextlib.nullcontext():
            backend.cluster.wait()  # the lead may still be saving an earlier fit
            self._saved = saved = self._load()
            agreement.check_same(
                {"the checkpoint's round": str(self._folder.step)},
                f"Put {path} on a file system that they share.",
            )
            # This simulation wrote it, and may have gone on or been changed since.
            self._is_own = saved is not None and saved.content["author"] == self._author.name
            if saved is not None:
                if not self._is_own:
                    self._check(saved.content, saved.step, done)
                # A stopped run stays so, as an unbroken one would, unless its author asks for more.
                asked_again = self._is_own and total > saved.content["total"]
                stopped = saved.content["stopped_with"] == self._kinds and not asked_again
                done = max(done, saved.step)
            if done > total:
                raise InputError(
                    f"The run in {path} has {done} rounds already, and with a checkpoint the "
                    f"{total} that were asked for are the total. Ask for {done} or more."
                )
            yield range(done, done if backend.cluster.of_lead(stopped) else total)

    def _load(self) -> Checkpoint | None:
        saved = self._folder.load()
        if saved is None or saved.version > 1:
            return saved
        return saved._replace(content=migration.from_version_1(saved.content))

    def _check(self, content: Mapping[str, Any], step: int, done: int) -> None:
        path, federation = self._folder.path, self._federation
        run = defaults.as_saved(federation.run, content["defaults"])
        now = self.description() | description.of_parts(run)
        remedy = "choose a new folder (clients that joined must be added before fit)"
        differences.check_same(content["run"], now, path, remedy)
        if run is not federation.run:
            federation.follow(run)
            self._describe.cache_clear()
        snapshot.check_fits(self._federation, content["server"])
        if step < done:
            raise InputError(
                f"{path} holds another simulation at round {step}, and this one is at round "
                f"{done}. Choose a new folder."
            )

    def begin(self, callbacks: Sequence[keras.callbacks.Callback]) -> None:
        """Call it after `on_train_begin`, which resets the callbacks."""
        saved, self._saved = self._saved, None
        self._states = CallbackStates(c for c in callbacks if not isinstance(c, _LOGGERS))
        if saved is None:
            return
        if not self._is_own:
            snapshot.restore(self._federation, saved.content["server"], saved.records)
            self._note_saved()
        self._states.restore(saved.content["callbacks"])
        self._logs = saved.content["logs"]
        self._federation.diverged = saved.content["diverged"]
        for callback in callbacks:
            # These start empty, and are told of the earlier rounds again.
            if isinstance(callback, _LOGGERS) and not getattr(callback, "append", False):
                for epoch, logs in self._logs.items():
                    callback.on_epoch_end(epoch, dict(logs))

    def record(self, epoch: int, logs: Mapping[str, Any]) -> None:
        self._logs[epoch] = dict(logs)

    def tick(self, *, stopped: bool, force: bool) -> None:
        """Saves if that is due or forced."""
        federation, rounds = self._federation, self._federation.ledger.counts.rounds

        def save() -> None:
            content = {
                "author": self._author.name,
                "run": self.description(),
                "defaults": defaults.of(federation.run),
                "diverged": federation.diverged,
                "total": self._total,
                "stopped_with": self._kinds if stopped else None,
                "server": snapshot.of_server(federation),
                "callbacks": self._states.read(),
                "logs": self._logs,
            }
            continues = self._author.latest == (self._folder.path.resolve(), self._folder.step)
            clients = snapshot.of_clients(federation, continues)
            self._folder.save(rounds, content, clients, trees.leaves(federation.frozen))
            self._note_saved()

        if backend.cluster.is_lead:
            self._cadence.tick(rounds, save, force=force)

    def _note_saved(self) -> None:
        self._author.latest = self._folder.path.resolve(), self._folder.step
        self._federation.store.changed.clear()

    @property
    def is_new(self) -> bool:
        return self._folder.step is None
