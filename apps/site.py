"""Takes part in a server's run with this site's data, which stays here, and gets the model.

tfgda-site --join=north.json --data=ours.csv --preview    shows what would be sent
tfgda-site --join=north.json --data=ours.csv
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NoReturn

from absl import flags

from tfgda_settings import InputError

from . import cli

_EXPECTED = {
    "join": "the invitation from the coordinator",
    "data": "this site's table, NPZ file or folder of images",
}


def define() -> None:
    text, texts = flags.DEFINE_string, flags.DEFINE_multi_string
    for name, expected in _EXPECTED.items():
        text(name, None, f"{expected[0].upper()}{expected[1:]}.")
    text("test_data", None, "The test set. Unset: the data's own, or else a share of its rows.")
    text("output_dir", None, "For the model, the state and the log. Unset: runs/SITE-RUN.")
    flags.DEFINE_bool("preview", False, "Send nothing, and show what would be sent.")
    texts("allow", [], "A part that is not built in and may run here, as module:Class")
    text("encoding", None, "Of a text table, such as cp1252. Unset: UTF-8.")
    texts("column_names", [], "Of a table without a header. Unset: any in the invitation")
    text("image_folder", None, "Where the paths in a table start. Unset: beside the table.")


def _main(given: dict[str, Any], words: Sequence[str]) -> None:
    cli.refuse_words(words)
    for name, expected in _EXPECTED.items():
        if name not in given:
            raise InputError(f"--{name} is missing. Give {expected}.")
        if not (given[name] and Path(given[name]).expanduser().exists()):
            raise InputError(f"--{name}={given[name]} does not exist. Give {expected}.")
    results = cli.libraries()[1].join(given.pop("join"), **given)
    print(results) if given.get("preview") else cli.show(results)


def run() -> NoReturn:
    cli.run(__name__, _main)
