"""What the commands share. It imports no Keras, so that a wrong flag fails at once."""

import atexit
import contextlib
import gc
import io
import os
import signal
import sys
import warnings
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from absl import app, flags, logging

import tfgda_settings
from tfgda_settings import InputError, Settings


class Terminated(KeyboardInterrupt):
    """SIGTERM, which ends a run as Ctrl-C does."""


def _terminate(*_: object) -> NoReturn:
    raise Terminated


def fail(message: object, status: int = 1, error: BaseException | None = None) -> NoReturn:
    words = " ".join([str(message), *getattr(error, "__notes__", ())]).split()
    print(f"error: {' '.join(words)}", file=sys.stderr)
    # A process of a cluster has another way out.
    leave: Callable[[int], NoReturn] = getattr(error, "leave", sys.exit)
    leave(status)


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
        raise InputError(f"Unexpected argument {words[0]!r}. Write flags as --name=value.")


def libraries(settings: type[Settings] | None = None) -> tuple[Any, Any]:
    """`tfgda` and `federated`, for a job with these `settings`. Keras takes seconds to import."""
    if settings is tfgda_settings.Finetune:
        # Off by default on some CPUs, where it speeds up a ResNet on small images.
        os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
    if "tfgda" not in sys.modules:
        # The collector would go through the libraries' million objects again and again.
        gc.disable()
        atexit.register(gc.freeze)
    with tfgda_settings.quiet_libraries():
        import federated
        import tfgda
    if not gc.isenabled():
        gc.freeze()
        gc.enable()
    return tfgda, federated


def call_of(settings: type[Settings]) -> Any:
    """The Python call that has these settings."""
    tfgda, federated = libraries(settings)
    return getattr(federated if settings is tfgda_settings.Federate else tfgda, settings.name)


def show(results: Any, ending: str = "") -> None:
    if text := str(results):
        print(f"\n{text}\n\nResults are in {results.path}{ending}", flush=True)
    if results.failure:
        fail(results.failure)


def run_job(module: str, settings: type[Settings]) -> NoReturn:
    """For a command whose flags are the `settings`."""

    def main(given: dict[str, Any], words: Sequence[str]) -> None:
        refuse_words(words)
        settings.read(given)
        warnings.filterwarnings("ignore", ".* diverged and stopped;")  # `show` makes it an error
        with tfgda_settings.launching():
            show(call_of(settings)(**given))

    run(module, main)


def _parse_known(argv: list[str]) -> list[str]:
    try:
        return flags.FLAGS(argv, known_only=True)
    except flags.Error as error:
        fail(error)


def run(
    module: str, main: Callable[[dict[str, Any], Sequence[str]], None], *, passes_on: bool = False
) -> NoReturn:
    """Gives `main` those flags of the `module`'s `define` that are set, and the other words.

    Unless it `passes_on` those words, an unknown flag is an error.
    """
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    warnings.formatwarning = lambda message, *_, **__: f"warning: {message}\n"
    # absl's short help describes `__main__`, which here is the script that pip wrote.
    sys.modules["__main__"].__doc__ = sys.modules[module].__doc__
    others = set(flags.FLAGS)
    sys.modules[module].define()
    names = [name for name in flags.FLAGS if name not in others]
    for name in names:
        flags.FLAGS.register_key_flag_for_module(sys.argv[0], flags.FLAGS[name])

    def guarded(argv: Sequence[str]) -> None:
        if not flags.FLAGS["verbosity"].present:
            logging.set_verbosity(logging.WARNING)  # JAX lists each device that it does not find
        before = signal.signal(signal.SIGTERM, _terminate)
        try:
            main(tfgda_settings.given(names), argv[1:])
        except InputError as error:
            fail(error.args[0], error=error)  # which names settings as flags
        except (ModuleNotFoundError, ConnectionError) as error:
            fail(error, error=error)
        except OSError as error:
            fail(f"{error}. Check the path, its permissions and the free space.", error=error)
        except Terminated as error:
            fail("Terminated.", 143, error)
        except KeyboardInterrupt as error:
            fail("Interrupted.", 130, error)
        finally:
            signal.signal(signal.SIGTERM, before)

    out, errors = _Output(sys.stdout), _Output(sys.stderr)
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(errors):
        try:
            app.run(guarded, flags_parser=_parse_known if passes_on else app.parse_flags_with_usage)
        finally:
            out.flush()
    sys.exit()
