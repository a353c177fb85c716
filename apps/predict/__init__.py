"""Writes a CSV of classes and probabilities for new inputs, with the model of a run folder.

tfgda-predict --run=runs/first --data=new_photos --output=predictions.csv
tfgda-predict --run=runs/first --data=rows.npz
"""

from typing import NoReturn

from .. import cli
from . import options


def run() -> NoReturn:
    cli.run(__name__, options)
