"""Turns a job into its Python call, whose keywords are the flags of its command."""

import contextlib
import copy
import inspect
import io
import logging
import textwrap
import warnings
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import keras

from tfgda.errors import InputError
from tfgda.reports.results import Results
from tfgda_settings import Settings, dotted
from tfgda_settings.errors import as_keywords

_Call = TypeVar("_Call", bound=Callable[..., Results])


@contextlib.contextmanager
def quietly(verbose: int) -> Iterator[None]:
    def is_news(record: logging.LogRecord) -> bool:
        # Each run's model is traced anew, which TensorFlow takes for a mistake.
        return "retracing" not in record.getMessage()

    (logger := logging.getLogger("tensorflow")).addFilter(is_news)
    try:
        with contextlib.nullcontext() if verbose else contextlib.redirect_stdout(io.StringIO()):
            yield
    finally:
        logger.removeFilter(is_news)


def callbacks_of(options: Any, folder: Path) -> list[keras.callbacks.Callback]:
    """The user's, for the run in `folder`."""
    given = options.callbacks or ()
    own = keras.tree.flatten(given(folder) if callable(given) else given)
    if not all(isinstance(one, keras.callbacks.Callback) for one in own):
        raise InputError(f"callbacks must be Keras callbacks, got {own!r:.80}.")
    return own if callable(given) else list(map(copy.copy, own))


class Job(NamedTuple):
    settings: type[Settings]
    run: Callable[[Any], Results]
    #: Builds the parts, which check their settings. Returns defaults that its rivals must share.
    check: Callable[[Any], Mapping[str, Any]] = lambda _: {}

    def call(self, given: Mapping[str, Any], verbose: int) -> Results:
        for name in (name for name in given if "." in name):
            dotted.check_applies(self.settings, name, [self.settings.converted(given)])
        with quietly(verbose):
            results = self.run(self.settings.read(given))
        results._sections  # noqa: B018 (read now, since a longer run may later fill the folder)
        if results.failure:
            warnings.warn(as_keywords(results.failure), RuntimeWarning, stacklevel=3)
        return results

    def entry(self, function: _Call) -> _Call:
        """Shows the settings in the function's signature and help, and lets a search find them."""
        data, *own, _ = inspect.signature(function).parameters.values()
        declared = {n: one for n, one in self.settings.declared().items() if n != data.name}
        added = [
            data.replace(name=n, kind=data.KEYWORD_ONLY, default=one.default, annotation=data.empty)
            for n, one in declared.items()
        ]
        lines = (
            textwrap.fill(
                f"{n}: {' or '.join(one.choices)}{'. ' * bool(one.choices)}{as_keywords(one.help)}",
                96,
                initial_indent=" " * 4,
                subsequent_indent=" " * 8,
            )
            for n, one in declared.items()
        )
        function.__doc__ = "\n".join(
            [inspect.cleandoc(function.__doc__ or ""), "\nSettings:", *lines]
        )
        vars(function).update(__signature__=inspect.Signature([data, *added, *own]), job=self)
        return function


def of(function: Any) -> Job:
    if not hasattr(getattr(getattr(function, "job", None), "settings", None), "contender"):
        raise InputError(f"Give federated.federate or tfgda.finetune first, not {function!r}.")
    return function.job
