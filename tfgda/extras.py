"""Imports what only an extra installs. It imports no Keras, which may itself need one."""

import importlib
import json
import shlex
from importlib import metadata
from pathlib import Path
from types import ModuleType
from urllib.parse import urlparse
from urllib.request import url2pathname

from tfgda.errors import InputError, first_line


def remedy(extra: str) -> str:
    """The project is on no index, where its name alone could fetch a stranger's package."""
    notes = (one.read_text("direct_url.json") for one in metadata.distributions(name="tfgda"))
    origin = json.loads(next(filter(None, notes), "{}"))
    folder = Path(url2pathname(urlparse(origin.get("url", "")).path))
    if "dir_info" not in origin or not folder.is_dir():
        return f'In the project\'s clone, run: pip install ".[{extra}]"'
    editable = "-e " if origin["dir_info"].get("editable") else ""
    return f"Run: pip install {editable}{shlex.quote(f'{folder}[{extra}]')}"


def require(module: str, extra: str, user: str) -> ModuleType:
    """`user` is what needs the `module`, as the subject of a sentence."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        cause = first_line(error)
        raise InputError(f"{user} needs the {extra} extra ({cause}). {remedy(extra)}") from error
