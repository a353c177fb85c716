"""Loads users' `.keras` files, and copies their models."""

import contextlib
import copy
import inspect
import json
import os
import re
import textwrap
import warnings
import weakref
import zipfile
from pathlib import Path
from typing import Any

import keras

from tfgda import extras, keras_internals
from tfgda.errors import InputError, first_line
from tfgda_settings.in_memory import InMemory, is_stock

# Training starts with a fresh optimizer, so its saved state does not matter.
_NO_OPTIMIZER_STATE = "Skipping variable loading for optimizer"
_BUILT: weakref.WeakSet[keras.Model] = weakref.WeakSet()


def load_model(path: str | os.PathLike[str], compile: bool = True) -> keras.Model:
    """Loads a user's file. No code in it is run."""
    if not Path(path).is_file():
        raise InputError(f"There is no file {path}. Give the path of a .keras file.")
    if not os.fspath(path).endswith(".keras") or not zipfile.is_zipfile(path):
        raise InputError(f"{path} is not a .keras file. Write one with model.save('NAME.keras').")
    try:
        with zipfile.ZipFile(path) as archive:
            if b'"module": "keras_hub' in archive.read("config.json"):
                extras.require("keras_hub", "hub", str(path))
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", _NO_OPTIMIZER_STATE)
            return keras.saving.load_model(path, compile=compile, safe_mode=True)
    except InputError:
        raise
    except (ValueError, TypeError, KeyError, OSError, zipfile.BadZipFile) as error:
        if unknown := re.search(r"Could not locate \w+ '(.+?)'", str(error)):
            raise InputError(
                f"{path} needs {unknown[1]}, which Keras does not know. Use it from Python, with "
                "that registered by keras.saving.register_keras_serializable or in a "
                "keras.saving.custom_object_scope."
            ) from error
        raise InputError(
            f"{path} cannot be loaded: {textwrap.shorten(first_line(error), 200)} Load a model "
            "with custom or Lambda layers in Python, and give that in place of its path."
        ) from error


def stock_loss(path: Path) -> Any:
    """That with which a file's model was compiled, or None if it has none or a custom one."""
    with zipfile.ZipFile(path) as archive:
        compiled = json.loads(archive.read("config.json")).get("compile_config") or {}
    with contextlib.suppress(ValueError, TypeError):
        return keras.saving.deserialize_keras_object(compiled.get("loss"))
    return None


def own_objects(model: keras.Model) -> Any:
    """Within it, Keras finds the model's custom layers, activations, loss and metrics by name."""
    layers = keras_internals.all_layers(model)
    parts = [model, *layers, *(getattr(layer, "activation", None) for layer in layers)]
    parts += keras.tree.flatten(keras_internals.compiled_with(model))
    kinds = (one if inspect.isfunction(one) else type(one) for one in parts)
    return keras.saving.custom_object_scope({k.__name__: k for k in kinds if not is_stock(k)})


def fresh(source: str) -> keras.Model:
    """A model for one run: that of a file, a copy of one, or the one that a function builds."""
    if not isinstance(source, InMemory):
        return load_model(source)
    if isinstance(given := source.value, keras.Model):
        try:
            with own_objects(given), warnings.catch_warnings():
                warnings.filterwarnings("ignore", _NO_OPTIMIZER_STATE)
                return copy.deepcopy(given)
        except (ValueError, TypeError, NotImplementedError) as error:
            raise InputError(
                f"The model cannot be copied: {first_line(error)[:200]} Give a function that "
                "builds it."
            ) from error
    if not isinstance(model := given() if callable(given) else given, keras.Model):
        raise InputError(f"Give a Keras model, or a function that returns one, not {model!r:.80}.")
    # A function may return the same model each time, and a run must not start from another's end.
    if model in _BUILT:
        raise InputError(
            "The function returned a model that it had returned before. Build a new one."
        )
    _BUILT.add(model)
    return model
