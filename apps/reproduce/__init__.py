"""Runs a preset experiment. For one of the thesis, it prints the thesis's numbers beside ours.

tfgda-reproduce                                 lists the presets
tfgda-reproduce table_7_2                       at a size for a laptop
tfgda-reproduce table_7_2 --size=full --only=CIFAR-10 --only=10% --only=0.3 --seeds=1
tfgda-reproduce table_5_4 --data=caltech101     flags of the preset's program override its own
"""

from typing import NoReturn

from .. import cli
from . import options


def run() -> NoReturn:
    cli.run(__name__, options, passes_on=True)
