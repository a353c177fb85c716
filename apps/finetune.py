"""Fine-tunes a pretrained model on your classes, and writes a run folder.

tfgda-finetune                                  compares methods on digits, offline
tfgda-finetune --data=photos                    ResNet-18 on photos/CLASS/*.jpg
tfgda-finetune --data=cifar10.npz --image_size=32 --method=entame --method=baseline --seeds=3
tfgda-finetune --data=photos --backbone=mine.keras --method='fast(layer_decay=0.9)' --epochs=5
"""

from typing import NoReturn

import tfgda_settings

from . import cli


def define() -> None:
    tfgda_settings.define(tfgda_settings.Finetune)


def run() -> NoReturn:
    cli.run_job(__name__, tfgda_settings.Finetune)
