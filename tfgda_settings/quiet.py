"""Keeps native libraries from writing to the terminal."""

import contextlib
import os
import sys
import tempfile
from collections.abc import Iterator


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
