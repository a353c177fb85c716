"""The backend that Keras is running on. The other one is never imported."""

import importlib

import keras

from federated.runtime.backend_interface import Backend


def _load() -> Backend:
    name = keras.config.backend()
    if name not in ("tensorflow", "jax"):
        raise ImportError(
            f"Federations run on TensorFlow or JAX, but Keras is using {name}. "
            "Set KERAS_BACKEND=tensorflow or KERAS_BACKEND=jax."
        )
    return importlib.import_module(f"federated.runtime.{name}_backend").BACKEND


backend = _load()
