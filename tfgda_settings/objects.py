"""Writes a class or an object, such as `AdaBest(beta=0.9)`, as the text of a part."""

import ast
import contextlib
import inspect
import itertools
from collections.abc import Mapping
from typing import Any

from tfgda_settings.errors import InputError
from tfgda_settings.in_memory import InMemory, is_stock

_MOST_DOUBTFUL = 8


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
    if hasattr(part, "apply_gradients"):
        raise InputError(
            "Each run needs an optimizer of its own. Give its class, or text such as "
            "'sgd(momentum=0.9)', or give a model that is compiled with it."
        )
    kind, own = type(part), getattr(part, "__dict__", {})
    parameters = inspect.signature(kind).parameters
    with contextlib.suppress(TypeError, ValueError, SyntaxError):
        settings = {n: own[n] for n, p in parameters.items() if n in own and own[n] != p.default}
        settings = {n: v.item() if hasattr(v, "item") else v for n, v in settings.items()}
        ast.literal_eval(repr(settings))
        # One that was left as None may have been worked out, as AdaBest's μ is from its β.
        doubtful = [name for name in settings if parameters[name].default is None][:_MOST_DOUBTFUL]
        for count in range(len(doubtful), -1, -1):
            for left_out in itertools.combinations(doubtful, count):
                fewer = {name: value for name, value in settings.items() if name not in left_out}
                with contextlib.suppress(ValueError):
                    if vars(kind(**fewer)) == own:
                        return fewer
    raise InputError(
        f"Each run needs its own {kind.__name__}, and this one cannot be made again from its "
        "attributes. Give its class, or its name and settings as text. In a class of your own, "
        "keep each argument as a plain attribute of the same name."
    )
