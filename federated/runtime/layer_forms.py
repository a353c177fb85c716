"""Says which forms a model's layers take in the program that is being traced."""

import contextlib
import contextvars
import os
from collections.abc import Iterator, Sequence
from typing import Any

from tfgda.errors import check_choice
from tfgda.forms.choosing import BESIDE_KERNELS, FORMS, in_form

_FORM = contextvars.ContextVar("layer_form", default="native")


def choose(lowering: str, accelerator: str | None) -> str:
    if lowering not in ("xla", "vmap"):
        return BESIDE_KERNELS if lowering != "eager" and not accelerator else "native"
    # Under `vmap` a convolution is a grouped one, which is slow for few channels in a group.
    on_gpu = "shallow" if lowering == "vmap" else "native"
    form = os.environ.get("TFGDA_CONVOLUTION") or (on_gpu if accelerator else "spectral")
    return check_choice("TFGDA_CONVOLUTION", form, FORMS)


@contextlib.contextmanager
def use(form: str) -> Iterator[None]:
    token = _FORM.set(form)
    try:
        yield
    finally:
        _FORM.reset(token)


def fast_layers(model: Any, rounded: Sequence[Any]) -> contextlib.AbstractContextManager[None]:
    """Within it, a call of `model` takes the forms that suit the program being traced."""
    return in_form(model, _FORM.get(), rounded)
