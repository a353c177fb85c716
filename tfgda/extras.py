"""Imports what only an extra installs. It imports no Keras, which may itself need one."""

import importlib
from types import ModuleType

from tfgda.errors import InputError, first_line


def remedy(extra: str) -> str:
    return f'Run: pip install "tfgda[{extra}]"'


def require(module: str, extra: str, user: str) -> ModuleType:
    """`user` is what needs the `module`, as the subject of a sentence."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        cause = first_line(error)
        raise InputError(f"{user} needs the {extra} extra ({cause}). {remedy(extra)}") from error
