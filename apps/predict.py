"""Writes a CSV of classes and probabilities for new inputs, and scores them if there are labels.

tfgda-predict --run=runs/first --data=new_photos --output=predictions.csv
tfgda-predict --run=runs/first --data=rows.npz
"""

import csv
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NoReturn

from absl import flags

from tfgda_settings import InputError

from . import cli

_EXPECTED = {
    "run": "a run folder, or a .keras file",
    "data": "an image, a folder of images, a table, an NPZ or NPY file, or digits",
}


def define() -> None:
    text, texts = flags.DEFINE_string, flags.DEFINE_multi_string
    for name, expected in _EXPECTED.items():
        text(name, None, f"{expected[0].upper()}{expected[1:]}.")
    text("output", None, "A new CSV file. Unset: the standard output.")
    text("label_column", None, "Of a table, to score by. Unset: the one that the model learned.")
    texts("id_columns", [], "Those of a table to copy, with commas between. Unset: its ids")
    text("image_folder", None, "Where the paths in a table start. Unset: beside the table.")
    text("encoding", None, "Of a text table, such as cp1252. Unset: UTF-8.")
    texts("column_names", [], "Of a table without a header. Unset: those that the run was given")
    flags.DEFINE_integer("batch_size", 64, "How many inputs are read and scored at once.")


def _main(given: dict[str, Any], words: Sequence[str]) -> None:
    cli.refuse_words(words)
    for name, expected in _EXPECTED.items():
        if name not in given:
            raise InputError(f"--{name} is missing. Give {expected}.")
        if given[name] != "digits" and not (
            given[name] and Path(given[name]).expanduser().exists()
        ):
            raise InputError(f"--{name}={given[name]} does not exist. Give {expected}.")
    for name in given.keys() & {"id_columns", "column_names"}:
        given[name] = [
            word.strip() for row in csv.reader(given[name]) for word in row if word.strip()
        ]
    tfgda, _ = cli.libraries()
    table = tfgda.predict(**{"output": sys.stdout, **given})
    if "output" in given:
        print(f"Wrote {len(table):,} predictions to {given['output']}")
    if scores := dict(table.attrs.get("scores", {})):
        count = scores.pop("examples")
        shown = (
            f"accuracy {v:.1%}"
            if n == "accuracy"
            else f"{n.upper().replace('_INDEX', '-index')} {v:.4g}"
            for n, v in scores.items()
        )
        print(
            f"On the {count:,} with a label: {', '.join(shown)}",
            file=sys.stdout if "output" in given else sys.stderr,
        )


def run() -> NoReturn:
    cli.run(__name__, _main)
