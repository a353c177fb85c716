"""Compares heads, with and without feature normalization, as the classes shift.

tfgda-continual                                 ten episodes on digits, as heat maps
tfgda-continual --study=similarity --seeds=5    one transfer, between more or less alike halves
tfgda-continual --data=cifar100.npz --model=cnn --batch_size=256 --head=xavier --head=small
"""

from typing import NoReturn

import tfgda_settings

from . import cli


def define() -> None:
    tfgda_settings.define(tfgda_settings.Continual)


def run() -> NoReturn:
    cli.run_job(__name__, tfgda_settings.Continual)
