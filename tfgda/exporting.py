"""Writes a run's model in a form that runs without tfgda, and checks it against the model."""

import contextlib
import io
import json
import logging
import os
import shutil
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import keras
import numpy as np

from tfgda import backend, extras, files, keras_internals, loading, runs, saving
from tfgda.errors import InputError, check_choice, first_line
from tfgda.reports.results import Results
from tfgda.transfer.model import AdaptedModel
from tfgda_settings import quiet_libraries
from tfgda_settings.finetune import EXPORTS

_NAMES = {"onnx": "model.onnx", "saved_model": "saved_model", "litert": "model.tflite"}
_MODULES = {"onnx": ("tf2onnx", "onnxruntime"), "litert": ("ai_edge_litert.interpreter",)}
_TOLERANCE = 1e-3  # of the largest output
_TEXTS = "A short text.", "And a longer one, so that the first is padded to its length.", "Third"


def check_installed(kind: str) -> None:
    """A quick refusal, before any training."""
    if keras.config.backend() != "tensorflow":
        raise InputError(
            "Exporting needs KERAS_BACKEND=tensorflow. A run of either backend will do."
        )
    with quiet_libraries():
        for module in _MODULES.get(kind, ()):
            extras.require(module, "export", f"Exporting to {kind}")


def _run_onnx(path: Path, x: np.ndarray) -> Any:
    session = extras.require("onnxruntime", "export", "ONNX").InferenceSession(path)
    return session.run(None, {session.get_inputs()[0].name: x})[0]


def _run_litert(path: Path, x: np.ndarray) -> Any:
    library = extras.require("ai_edge_litert.interpreter", "export", "LiteRT")
    interpreter = library.Interpreter(os.fspath(path))
    (name,) = interpreter.get_signature_runner().get_input_details()
    return next(iter(interpreter.get_signature_runner()(**{name: x}).values()))


_RUNNERS: dict[str, Callable[[Path, np.ndarray], Any]] = {
    "onnx": _run_onnx,
    "saved_model": backend.run_saved_model,
    "litert": _run_litert,
}


@contextlib.contextmanager
def _silently() -> Iterator[None]:
    before = logging.root.manager.disable
    logging.disable()
    try:
        with (
            quiet_libraries(),
            contextlib.redirect_stdout(io.StringIO()),
            warnings.catch_warnings(),
        ):
            warnings.simplefilter("ignore")
            yield
    finally:
        logging.disable(before)


def _gelu(x: Any) -> Any:
    """TensorFlow's own uses erfc, which ONNX lacks."""
    return 0.5 * x * (1 + keras.ops.erf(x * 0.5**0.5))


def _examples(model: keras.Model, path: Path) -> tuple[tuple[Any, ...], np.ndarray]:
    """The shape of an exported model's input, and some inputs of it."""
    if tokenizer := getattr(model, "tokenizer", None):
        return (None,), tokenizer(_TEXTS)
    known = saving.examples(path) or saving.Examples(model.inputs[0].shape[1:], None)
    if None in known.shape:
        raise InputError(f"{path} does not say how large its inputs are. Export a run's model.")
    x = np.random.default_rng(0).uniform(
        0, 255 if known.scale == "0 to 255" else 1, (3, *known.shape)
    )
    return known.shape, x.astype(model.inputs[0].dtype)


def export(run: Any, format: str) -> Path:
    """Writes a run's model beside its `model.keras`, and returns the path.

    It takes examples of the training size, or token ids from the `tokenizer.json` beside it, and
    gives the model's outputs. Adapters are merged. Nothing is kept unless both agree.

    Args:
        run: a run folder, or its `Results`. Of several runs, it takes the best by validation.
        format: "onnx", "saved_model" or "litert". The first and the last need the `export` extra.
    """
    check_installed(check_choice("format", format, EXPORTS))
    path = runs.model_file(Path(run.path if isinstance(run, Results) else run).expanduser())
    model = loading.load_model(path, compile=False)
    (shape, x), target = _examples(model, path), path.with_name(_NAMES[format])
    expected = np.asarray(model(x))
    plain = model.merged() if isinstance(model, AdaptedModel) else model
    for layer in keras_internals.all_layers(plain):
        vars(layer).pop("convolution_op", None)  # other runtimes have good kernels of their own
        if getattr(layer, "activation", None) is keras.activations.gelu:
            vars(layer)["activation"] = _gelu
    inputs = keras.Input(shape, dtype=x.dtype.name, name="inputs")
    whole, partial = (
        keras.Model(inputs, plain(inputs)),
        path.with_name(f"{files.PARTIAL}{target.name}"),
    )
    try:
        with _silently():
            whole(x)
            signature = [keras.InputSpec(x.dtype.name, (None, *shape), name="inputs")]
            kind = "tf_saved_model" if format == "saved_model" else format
            whole.export(os.fspath(partial), kind, verbose=False, input_signature=signature)
            error = np.abs(_RUNNERS[format](partial, x) - expected).max()
        if not error <= _TOLERANCE * max(np.abs(expected).max(), 1):
            raise ValueError(f"its outputs would be off by {error:.3g}")
    except Exception as cause:  # each converter has its own kinds
        _remove(partial)
        raise InputError(
            f"{path} is whole, but cannot be exported to {format}: {first_line(cause)[:200]}. "
            "Choose another format."
        ) from cause
    _remove(target)
    partial.rename(target)
    if tokenizer := getattr(model, "tokenizer", None):
        files.write_text(path.with_name("tokenizer.json"), tokenizer.as_file())
    if names := saving.class_names(path):
        files.write_text(path.with_name("classes.json"), json.dumps(names))
    return target


def discard(folder: Path) -> None:
    """Before a run's model is replaced, which its exports would no longer be."""
    for kind, name in _NAMES.items():
        if (folder / name).exists():
            print(f"  removing {name} of the earlier model; --export={kind} writes it anew")
            _remove(folder / name)


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    path.unlink(missing_ok=True)
