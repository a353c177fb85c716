"""Turns run folders into one HTML page, and into Markdown, LaTeX and CSV tables.

tfgda-report runs/first runs/second --output_dir=reports/both
tfgda-report runs --target=0.8      every run below runs/, with the rounds to 80% accuracy
"""

from collections.abc import Sequence
from typing import Any, NoReturn

from absl import flags

from tfgda_settings import InputError

from . import cli


def define() -> None:
    flags.DEFINE_string("output_dir", "report", "A new folder, or that of an earlier report.")
    flags.DEFINE_float(
        "target", None, "A test accuracy from 0 to 1. Unset: one that all settings reach."
    )
    flags.DEFINE_string("title", "Runs", "Of the page.")


def _main(given: dict[str, Any], folders: Sequence[str]) -> None:
    for word in (word for word in folders if word.startswith("-")):
        raise InputError(f"Unknown flag {word}. See tfgda-report --helpshort.")
    tfgda, _ = cli.libraries()
    results = tfgda.report(*folders, **given)
    print(f"\n{results}\n\nOpen {results.path / 'report.html'}. The tables are beside it.")


def run() -> NoReturn:
    cli.run(__name__, _main, passes_on=True)
