"""Keras is imported in the hooks and fixtures, because xdist's controller has no use for it."""

import gc
import os
import sys
import uuid
from importlib import metadata
from pathlib import Path

import pytest
from hypothesis import settings

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
os.environ.setdefault("JAX_ENABLE_COMPILATION_CACHE", "false")
# Tests leave the home folder alone, and patch what the cache cannot see. Its own tests turn it on.
os.environ.setdefault("TFGDA_CACHE", "off")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # its idle threads spin
# Without bytecode, each process compiles our packages again, and stock TFF takes twice as long.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
sys.dont_write_bytecode = False
STARTUP = str(Path(__file__).parent / "tests" / "startup")
os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [STARTUP, os.environ.get("PYTHONPATH")]))

# Compiling takes most of a JAX test's time, and these halve it. XLA aborts on a flag that it lacks.
QUICK = "--xla_backend_optimization_level=0"
os.environ.setdefault("XLA_FLAGS", QUICK)
if metadata.version("jaxlib").startswith("0.10."):
    QUICK += " --xla_cpu_use_fusion_emitters=false"
os.environ["XLA_FLAGS" if os.environ.get("KERAS_BACKEND") == "jax" else "JAX_XLA_FLAGS"] = QUICK

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")


def on_tensorflow() -> bool:
    import keras

    return keras.config.backend() == "tensorflow"


def pytest_ignore_collect(collection_path: os.PathLike[str]) -> bool | None:
    """Collecting doctests must not import TFF, nor the backend that is not in use."""
    other = ("jax_",) if on_tensorflow() else ("tensorflow_", "graph_")
    scripts = "tff_loader.py", "on_tff.py", "sitecustomize.py"
    return Path(collection_path).name.startswith((*other, *scripts)) or None


def pytest_collection_finish() -> None:
    """Spares the garbage collector the million objects of the imported libraries."""
    gc.freeze()
    if on_tensorflow():
        import tensorflow as tf
        from tensorflow.python.util import tf_stack

        # Noting the Python stack of each operation takes a tenth of the time of tracing. It only
        # gives the "defined at" of an error in a graph, so remove these lines to read that.
        stack = tf_stack.extract_stack()
        tf_stack.extract_stack = lambda stacklevel=1: stack
        tf.debugging.disable_traceback_filtering()


@pytest.fixture(autouse=True)
def seeded() -> None:
    import keras

    keras.utils.set_random_seed(0)


@pytest.fixture
def no_grappler(monkeypatch: pytest.MonkeyPatch) -> None:
    """Optimizing a graph takes TensorFlow longer than the few steps that most tests run."""
    if not on_tensorflow():
        return
    import tensorflow as tf
    from tensorflow.python.eager.context import FunctionCallOptions

    # `tf.config.optimizer` would not reach the threads that have already run a graph.
    config, original = tf.compat.v1.ConfigProto(), FunctionCallOptions.as_attrs
    config.graph_options.rewrite_options.disable_meta_optimizer = True
    off = config.SerializeToString()

    def as_attrs(options: FunctionCallOptions) -> dict[str, object]:
        attrs = original(options)
        return attrs | {"config_proto": attrs["config_proto"] + off}  # joined messages merge

    monkeypatch.setattr(FunctionCallOptions, "as_attrs", as_attrs)


@pytest.fixture
def quick_lowering(monkeypatch: pytest.MonkeyPatch, no_grappler: None) -> None:
    """For tests that are not about compiling: TensorFlow's graphs start three times as soon."""
    if on_tensorflow():
        monkeypatch.setattr("federated.runtime.choose_lowering", lambda *_: "graph")


@pytest.fixture(autouse=True)
def key_folder(monkeypatch: pytest.MonkeyPatch, tmp_path_factory: pytest.TempPathFactory) -> Path:
    """Keeps the keys of private runs out of the home folder."""
    state = tmp_path_factory.getbasetemp() / f"state_{uuid.uuid4().hex}"
    monkeypatch.setenv("XDG_STATE_HOME", str(state))
    return state / "tfgda" / "keys"


@pytest.fixture
def no_pictures(monkeypatch: pytest.MonkeyPatch) -> None:
    """A trial's pictures are empty files. They take longer than a short run does."""

    def touch(*arguments: object) -> None:
        next(path for path in arguments if isinstance(path, Path)).touch()

    for name in ("learning_curves", "partition", "confusion"):
        monkeypatch.setattr(f"tfgda.plots.{name}", touch)
