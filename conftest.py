import gc
import os
import uuid
from importlib import metadata
from pathlib import Path

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
os.environ.setdefault("JAX_ENABLE_COMPILATION_CACHE", "false")  # tests leave the home folder alone
# Compiling takes most of a JAX test's time, and these halve it. XLA aborts on a flag that it lacks.
if metadata.version("jaxlib").startswith("0.10."):
    QUICK = "--xla_cpu_use_fusion_emitters=false --xla_backend_optimization_level=0"
    os.environ["XLA_FLAGS" if os.environ.get("KERAS_BACKEND") == "jax" else "JAX_XLA_FLAGS"] = QUICK

import keras
import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")


def pytest_ignore_collect(collection_path: os.PathLike[str]) -> bool | None:
    """Collecting doctests must not import TFF, nor the backend that is not in use."""
    on_tensorflow = keras.config.backend() == "tensorflow"
    other = ("jax_",) if on_tensorflow else ("tensorflow_", "graph_")
    return Path(collection_path).name.startswith((*other, "tff_loader.py", "on_tff.py")) or None


def pytest_collection_finish() -> None:
    """Spares the garbage collector the million objects of the imported libraries."""
    gc.freeze()


@pytest.fixture(autouse=True)
def seeded() -> None:
    keras.utils.set_random_seed(0)


@pytest.fixture
def quick_lowering(monkeypatch: pytest.MonkeyPatch) -> None:
    """For tests that are not about compiling: TensorFlow's graphs start three times as soon."""
    if keras.config.backend() == "tensorflow":
        monkeypatch.setattr("federated.runtime.choose_lowering", lambda _: "graph")


@pytest.fixture(autouse=True)
def key_folder(monkeypatch: pytest.MonkeyPatch, tmp_path_factory: pytest.TempPathFactory) -> Path:
    """Keeps the keys of private runs out of the home folder."""
    state = tmp_path_factory.getbasetemp() / f"state_{uuid.uuid4().hex}"
    monkeypatch.setenv("XDG_STATE_HOME", str(state))
    return state / "tfgda" / "keys"
