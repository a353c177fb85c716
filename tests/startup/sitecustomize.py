"""Runs first in each process that the tests start, since `conftest.py` puts it on their path."""

import atexit
import gc
import os
import sys

# Otherwise the collector walks the libraries' million objects while they load, and again at exit.
gc.set_threshold(100_000)
# TFF needs that last collection, which stops its worker.
atexit.register(lambda: "tensorflow_federated" in sys.modules or gc.freeze())

if os.environ.get("WITHOUT_TENSORFLOW"):
    sys.modules["tensorflow"] = None  # so importing it fails
