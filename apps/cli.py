"""What the programs share. It imports no Keras, so that a wrong flag fails at once."""

import contextlib
import dataclasses
import importlib
import io
import logging as std_logging
import os
import signal
import sys
import tempfile
import warnings
from collections.abc import Callable, Iterator, Sequence
from types import ModuleType
from typing import Any, NoReturn

from absl import app, flags, logging


class FlagError(ValueError):
    """Flags that cannot be used. The message names the cause and the remedy."""


class DivergedError(RuntimeError):
    """All runs have ended and their results are written, but some of them diverged."""


class Terminated(KeyboardInterrupt):
    """SIGTERM, which ends a run as Ctrl-C does."""


def _terminate(*_: object) -> NoReturn:
    raise Terminated


def _notes(error: BaseException) -> str:
    return " ".join(getattr(error, "__notes__", ()))


#: Ends the program with a status. A process of a cluster needs another way out.
on_failure: Callable[[int], NoReturn] = sys.exit


def fail(message: object, status: int = 1) -> NoReturn:
    print(f"error: {' '.join(str(message).split())}", file=sys.stderr)
    on_failure(status)


@contextlib.contextmanager
def quiet_libraries(descriptor: int = 2) -> Iterator[None]:
    """Drops the notices that native libraries write as they start, which no setting stops."""
    sys.stdout.flush()
    sys.stderr.flush()
    with tempfile.TemporaryFile() as sink, os.fdopen(os.dup(descriptor)) as original:
        os.dup2(sink.fileno(), descriptor)
        try:
            yield
        finally:
            os.dup2(original.fileno(), descriptor)


class _Output:
    """A standard stream. If its reader leaves, as `head` does, the work goes on without it."""

    def __init__(self, stream: Any) -> None:
        self._stream = stream or io.StringIO()  # None if it was closed from the start

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def _try(self, method: str, *arguments: str) -> None:
        try:
            getattr(self._stream, method)(*arguments)
        except BrokenPipeError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), self._stream.fileno())

    def write(self, text: str) -> int:
        self._try("write", text)
        return len(text)

    def flush(self) -> None:
        self._try("flush")


def refuse_words(words: Sequence[str]) -> None:
    if words:
        raise FlagError(f"Unexpected argument {words[0]!r}. Write flags as --name=value.")


def _parse_known(argv: list[str]) -> list[str]:
    try:
        return flags.FLAGS(argv, known_only=True)
    except flags.Error as error:
        fail(error)


def _main(package: str, chosen: object) -> None:
    # Only now, because Keras takes seconds to import.
    with quiet_libraries():
        from tfgda import InputError

        job = importlib.import_module(f"{package}.job")

    # Each run's model is traced anew, which TensorFlow takes for a mistake.
    std_logging.getLogger("tensorflow").addFilter(lambda note: "retracing" not in note.getMessage())

    try:
        job.run(chosen)
    except InputError as error:
        fail(error)


def run(package: str, options: ModuleType, *, passes_on: bool = False) -> NoReturn:
    """Parses the flags that `options` defines, and gives them to the `package`'s `job.run`.

    If the program `passes_on` all other arguments, `options.read` takes them.
    """
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    warnings.formatwarning = lambda message, *_, **__: f"warning: {message}\n"
    # absl's short help describes `__main__`, which here is the script that pip wrote.
    sys.modules["__main__"].__doc__ = sys.modules[package].__doc__
    options.define()
    for field in dataclasses.fields(options.Options):
        flags.FLAGS.register_key_flag_for_module(sys.argv[0], flags.FLAGS[field.name])

    def guarded(argv: Sequence[str]) -> None:
        if not flags.FLAGS["verbosity"].present:
            logging.set_verbosity(logging.WARNING)  # JAX lists each device that it does not find
        before = signal.signal(signal.SIGTERM, _terminate)
        try:
            refuse_words(() if passes_on else argv[1:])
            _main(package, options.read(argv[1:]) if passes_on else options.read())
        except (FlagError, DivergedError, ModuleNotFoundError) as error:
            fail(error)
        except OSError as error:
            fail(f"{error}. Check the path, its permissions and the free space. {_notes(error)}")
        except Terminated as error:
            fail(f"Terminated. {_notes(error)}", 143)
        except KeyboardInterrupt as error:
            fail(f"Interrupted. {_notes(error)}", 130)
        finally:
            signal.signal(signal.SIGTERM, before)

    out, errors = _Output(sys.stdout), _Output(sys.stderr)
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(errors):
        try:
            app.run(guarded, flags_parser=_parse_known if passes_on else app.parse_flags_with_usage)
        finally:
            out.flush()
    sys.exit()
