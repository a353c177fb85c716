"""All that uses Flower. It is used as a library, for its Fleet API and SecAgg+.

Its own programs would not do. A SuperNode runs the code that the server sends, in a new process for
each message, and a SuperLink lets anyone who reaches its port start such a run.
"""

import logging
import os

from tfgda import extras

os.environ.update(
    FLWR_TELEMETRY_ENABLED="0",
    FLWR_DISABLE_UPDATE_CHECK="1",
    FLWR_DISABLE_RUNTIME_DEPENDENCY_INSTALLATION="1",
)
extras.require("flwr", "deploy", "A run on separate machines")
# It logs each message, and takes a site's absence for an error.
logging.getLogger("flwr").setLevel(logging.CRITICAL)
logging.getLogger("httpx").setLevel(logging.WARNING)
