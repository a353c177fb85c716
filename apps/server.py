"""Invites sites, trains across them as tfgda-federate would simulate it, and writes a run folder.

tfgda-server --sites=north,south --address=HOST:9092 --label_column=ill --output_dir=study
tfgda-server --revoke=south --output_dir=study
"""

import warnings
from collections.abc import Sequence
from typing import Any, NoReturn

from absl import flags

import tfgda_settings
from tfgda_settings import InputError, Serving

from . import cli


def define() -> None:
    tfgda_settings.define(Serving)
    flags.DEFINE_string("revoke", None, "Shut this site out of the run in --output_dir, and exit.")
    tfgda_settings.define(tfgda_settings.Federate)


def _main(given: dict[str, Any], words: Sequence[str]) -> None:
    cli.refuse_words(words)
    if site := given.pop("revoke", None):
        if "output_dir" not in given:
            raise InputError("--revoke needs the run's --output_dir.")
        cli.libraries()[1].revoke(site, output_dir=given["output_dir"])
        print(f"{site} is shut out.")
        return
    Serving.with_run(given)
    warnings.filterwarnings("ignore", ".* diverged and stopped;")  # `show` makes it an error
    cli.show(cli.libraries()[1].serve(**given))


def run() -> NoReturn:
    cli.run(__name__, _main)
