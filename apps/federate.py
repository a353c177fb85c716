"""Trains a model across simulated clients, and writes a run folder.

tfgda-federate                                  AdaStride on scikit-learn's digits
tfgda-federate --algorithm=fedavg --algorithm='adabest(mu=0.02,beta=0.9)' --seeds=3
tfgda-federate --data=cifar10.npz --model=cnn --augmentation --clients=100 --alpha=0.3
tfgda-federate --data=heart.csv --client_column=hospital --label_column=num --positive_label='>0'
tfgda-federate --flagfile=runs/first/flags.txt  the same run again
"""

from typing import NoReturn

import tfgda_settings

from . import cli


def define() -> None:
    tfgda_settings.define(tfgda_settings.Federate)


def run() -> NoReturn:
    cli.run_job(__name__, tfgda_settings.Federate)
