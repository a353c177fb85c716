import gc
import os

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

import keras
import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")


def pytest_ignore_collect(collection_path: os.PathLike[str]) -> bool | None:
    """Collecting doctests must not import TFF, nor the backend that is not in use."""
    on_tensorflow = keras.config.backend() == "tensorflow"
    other = ["jax_backend.py"] if on_tensorflow else ["tensorflow_backend.py", "graph_defs.py"]
    return os.fspath(collection_path).endswith((*other, "tff_loader.py")) or None


def pytest_collection_finish() -> None:
    """Spares the garbage collector the million objects of the imported libraries."""
    gc.freeze()


@pytest.fixture(autouse=True)
def seeded() -> None:
    keras.utils.set_random_seed(0)
