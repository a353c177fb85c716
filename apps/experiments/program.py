"""Runs one of the training programs many times in this process, so that runs share compilations."""

import contextlib
import dataclasses
import importlib
import io
import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from absl import flags

from .. import budgeted, cli, flag_values
from . import settings
from .settings import Flags

#: The flag of each program whose values are compared.
CONTENDERS = {"federate": "algorithm", "finetune": "method"}


def summaries_in(folder: Path) -> list[dict[str, Any]]:
    """Of each seed of a finished command, with its own "folder"."""
    from tfgda import runs

    summary = runs.read_summary(folder)
    return summary.get("runs", [summary | {"folder": "."}])


class Program:
    """Defines the program's flags, so a process has only one.

    Attributes:
        inherited: defaults that take the place of this release's.
        note_defaults: is told those that a run used.
    """

    def __init__(self, name: str) -> None:
        self.name, self.contender = name, CONTENDERS[name]
        self.inherited: Mapping[str, Any] = {}
        self.note_defaults: Callable[[Mapping[str, Any]], None] = lambda _: None
        self._for_all: dict[str, Any] = {}
        self._package = importlib.import_module(f"..{name}", __package__)
        os.environ.update(getattr(self._package, "ENVIRONMENT", {}) | os.environ)
        self._package.options.define()
        self.flag_names = [one.name for one in dataclasses.fields(self._package.options.Options)]

    def parse(self, arguments: Sequence[str]) -> dict[str, tuple[str, ...]]:
        """Those of its flags that the `arguments` give."""
        for name in self.flag_names:
            flags.FLAGS[name].unparse()
        try:
            words = flags.FLAGS([self.name, *arguments])[1:]
        except flags.Error as error:
            raise cli.FlagError(f"{error}. See tfgda-{self.name} --helpshort.") from error
        cli.refuse_words(words)
        values = flag_values.read(self._package.options.Options)
        given = (name for name in self.flag_names if flags.FLAGS[name].present)
        return {name: tuple(flag_values.texts(values[name])) for name in given}

    def read(self, given: Flags) -> Any:
        """Its options, checked as far as they can be without the data."""
        self.parse(list(settings.arguments(given)))
        return self._package.options.read({**self.inherited, **self._for_all})

    def check_parts(self, given: Flags) -> None:
        """Builds the algorithms and other parts, which check their settings."""
        with cli.quiet_libraries():
            import keras

            import federated
            from federated.run import Run

        options = self.read(given)
        for part in getattr(options, "algorithm", ()):
            run = Run(part.build(federated.Algorithm), **self._package.realism.build(options))
            if run.algorithm.personalizes:  # its rivals need the same test rows
                self._for_all["personal_models"] = True
            if options.clients_per_round:
                run.check_cohort(options.clients_per_round, None)
        if options.optimizer:
            length = budgeted.length_of(options.optimizer, 1)
            options.optimizer.build(keras.optimizers.Optimizer, **length)

    def run(self, given: Flags, folder: Path) -> list[dict[str, Any]]:
        """Runs or resumes one contender in silence, and returns each seed's summary."""
        with cli.quiet_libraries():
            job = importlib.import_module(".job", self._package.__name__)
        options = self.read({**given, "output_dir": (str(folder),)})
        try:
            with contextlib.redirect_stdout(io.StringIO()), contextlib.suppress(cli.DivergedError):
                job.run(options)
        finally:
            if folder.exists():  # or else it was refused
                self.note_defaults(options.default.constants)
        summaries = summaries_in(folder)
        if left_out := sum(one.get("clients_left_out", 0) for one in summaries):
            message = f"{left_out} client updates in {folder} were not finite and were left out."
            warnings.warn(message, stacklevel=2)
        return summaries
