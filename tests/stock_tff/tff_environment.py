"""The environment that holds stock TFF and nothing of ours."""

import platform
import subprocess
from pathlib import Path

import filelock
import pytest

ROOT = Path(__file__).parents[2]


def python():
    """Builds it from the locked requirements, unless it is there."""
    if (platform.system(), platform.machine()) != ("Linux", "x86_64"):
        pytest.skip("tensorflow-federated 0.87.0 has a wheel only for x86-64 Linux")
    with filelock.FileLock(ROOT / ".venv/tff.lock"):
        subprocess.run(["make", "--silent", ".tff/installed"], cwd=ROOT, check=True)
    return ROOT / ".tff/bin/python"
