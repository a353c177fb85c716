"""Turns run folders into one HTML page, and into Markdown, LaTeX and CSV tables.

tfgda-report runs/first runs/second --output_dir=reports/both
tfgda-report runs --target=0.8      every run below runs/, with the rounds to 80% accuracy
"""

from typing import NoReturn

from .. import cli
from . import options


def run() -> NoReturn:
    cli.run(__name__, options, passes_on=True)
