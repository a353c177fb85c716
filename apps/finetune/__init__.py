"""Fine-tunes a pretrained model on your classes, and writes a run folder.

tfgda-finetune                                  compares methods on digits, offline
tfgda-finetune --data=photos                    ResNet-18 on photos/CLASS/*.jpg
tfgda-finetune --data=cifar10.npz --image_size=32 --method=entame --method=baseline --seeds=3
tfgda-finetune --data=photos --backbone=mine.keras --method='fast(layer_decay=0.9)' --epochs=5
"""

import os
from typing import NoReturn

from .. import cli
from . import options

# Off by default on some CPUs, where it speeds up a ResNet on small images.
ENVIRONMENT = {"TF_ENABLE_ONEDNN_OPTS": "1"}


def run() -> NoReturn:
    os.environ.update(ENVIRONMENT | os.environ)
    cli.run(__name__, options)
