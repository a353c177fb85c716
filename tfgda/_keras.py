"""Imports Keras before any other module does, to say how to install a missing backend."""

from tfgda import extras

try:
    import keras  # noqa: F401
except ModuleNotFoundError as error:
    if error.name != "jax":
        raise
    message = f"Keras's backend is jax, which needs the jax extra. {extras.remedy('jax')}"
    raise ModuleNotFoundError(message, name="jax") from None
