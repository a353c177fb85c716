"""Runs a preset experiment. For one of the thesis, it prints the thesis's numbers beside ours.

tfgda-reproduce                                 lists the presets
tfgda-reproduce table_7_2                       at a size for a laptop
tfgda-reproduce table_7_2 --size=full --only=CIFAR-10 --only=10% --only=0.3 --seeds=1
tfgda-reproduce table_5_4 --data=caltech101     flags of the preset's program override its own
"""

from collections.abc import Sequence
from typing import Any, NoReturn

from absl import flags

import tfgda_settings
from tfgda_settings import InputError

from .. import cli


def define() -> None:
    flags.DEFINE_enum("size", "reduced", tfgda_settings.SIZES, "For a laptop, or as in the thesis.")
    flags.DEFINE_multi_string("only", [], "A label, such as CIFAR-10, to keep of its kind")
    flags.DEFINE_multi_string("path", [], "Where data or a backbone is, as in EMNIST=~/emnist")
    flags.DEFINE_bool("estimate", False, "Only say how long it would take.")


def _main(given: dict[str, Any], words: Sequence[str]) -> None:
    if not words:
        for name, title in tfgda_settings.titles().items():
            print(f"{name:17}{title}")
        print("\nRun one with: tfgda-reproduce NAME")
        return
    given["path"] = dict(text.partition("=")[::2] for text in given.get("path", ()))
    if not all(given["path"].values()):
        raise InputError("Write --path as LABEL=PATH, such as --path=CIFAR-10=cifar10.npz.")
    settings = tfgda_settings.parse(kind := tfgda_settings.settings_of(words[0]), words[1:])
    _, federated = cli.libraries(kind)
    cli.show(federated.reproduce(words[0], **given, **settings), ". Open report.html there.")


def run() -> NoReturn:
    cli.run(__name__, _main, passes_on=True)
