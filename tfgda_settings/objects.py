"""Writes a class or an object, such as `AdaBest(beta=0.9)`, as the text of a part."""

import ast
import contextlib
import inspect
from collections.abc import Mapping
from typing import Any

from tfgda_settings.errors import InputError
from tfgda_settings.in_memory import InMemory, is_stock


def text_of(part: Any, known: Mapping[str, str]) -> str:
    """`known` maps short names to `module:Class`. Each run builds its own from the text."""
    if inspect.isclass(part) or inspect.isfunction(part):
        kind, settings = part, {}
    else:
        kind, settings = type(part), _settings(part)
    written = ",".join(f"{name}={value!r}" for name, value in settings.items())
    arguments = f"({written})" if written else ""
    if not is_stock(kind):
        return InMemory(kind.__name__ + arguments, kind)
    names = [name for name, target in known.items() if target.endswith(f":{kind.__name__}")]
    if kind.__name__ == "Recipe":  # whose own defaults are the baseline's
        names = ["baseline"]
    return (names[0] if len(names) == 1 else f"{kind.__module__}:{kind.__name__}") + arguments


def _settings(part: Any) -> dict[str, Any]:
    """The arguments that make an equal object, but for those that have their default."""
    kind, own = type(part), getattr(part, "__dict__", {})
    parameters = inspect.signature(kind).parameters
    with contextlib.suppress(TypeError, ValueError, SyntaxError):
        settings = {n: own[n] for n, p in parameters.items() if n in own and own[n] != p.default}
        settings = {n: v.item() if hasattr(v, "item") else v for n, v in settings.items()}
        ast.literal_eval(repr(settings))
        if not hasattr(part, "apply_gradients") and vars(kind(**settings)) == own:
            # Such as AdaBest's μ, which follows from a β that is given.
            for name in [n for n in settings if parameters[n].default is not parameters[n].empty]:
                fewer = {n: value for n, value in settings.items() if n != name}
                with contextlib.suppress(ValueError):
                    settings = fewer if vars(kind(**fewer)) == own else settings
            return settings
    raise InputError(
        f"Each run needs a {kind.__name__} of its own, and this one cannot be made again from its "
        "attributes. Give its class, or text such as 'sgd(momentum=0.9)'. In a class of your own, "
        "keep each argument as a plain attribute of the same name."
    )
