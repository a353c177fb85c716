"""A gradient on either backend, which `keras.ops` does not offer."""

from collections.abc import Callable
from typing import Any

import keras


def of(function: Callable[[Any], Any], at: Any) -> Any:
    if keras.config.backend() == "jax":
        import jax

        return jax.grad(function)(at)
    import tensorflow as tf

    with tf.GradientTape(watch_accessed_variables=False) as tape:
        tape.watch(at)
        value = function(at)
    return tape.gradient(value, at)
