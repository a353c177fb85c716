"""What the programs share. It imports no Keras, so that a wrong flag fails at once."""

import os
import sys
from collections.abc import Callable, Iterable, Sequence
from typing import NoReturn

from absl import app, flags, logging


class FlagError(ValueError):
    """Flags that cannot be used. The message names the cause and the remedy."""


def fail(message: object, status: int = 1) -> NoReturn:
    print(f"error: {' '.join(str(message).split())}", file=sys.stderr)
    sys.exit(status)


def run(main: Callable[[], None], usage: str, own_flags: Iterable[str]) -> NoReturn:
    """Parses the flags and calls `main`, which may import Keras without its start-up noise."""
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    # absl's short help describes `__main__`, which here is the script that pip wrote.
    sys.modules["__main__"].__doc__ = usage
    for name in own_flags:
        flags.FLAGS.register_key_flag_for_module(sys.argv[0], flags.FLAGS[name])

    def guarded(argv: Sequence[str]) -> None:
        if not flags.FLAGS["verbosity"].present:
            logging.set_verbosity(logging.WARNING)  # JAX lists each device that it does not find
        try:
            if argv[1:]:
                raise FlagError(f"Unexpected argument {argv[1]!r}. Write flags as --name=value.")
            main()
        except FlagError as error:
            fail(error)
        except OSError as error:
            fail(f"{error}. Check the path, its permissions and the free space.")
        except KeyboardInterrupt:
            fail("Interrupted.", 130)

    app.run(guarded)
    sys.exit()
