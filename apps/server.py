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
    flags.DEFINE_string("reinvite", None, "Write this site a new invitation there, and exit.")
    tfgda_settings.define(tfgda_settings.Federate)


def _main(given: dict[str, Any], words: Sequence[str]) -> None:
    cli.refuse_words(words)
    revoked, renewed = given.pop("revoke", None), given.pop("reinvite", None)
    if (revoked or renewed) and "output_dir" not in given:
        raise InputError("--revoke and --reinvite need the run's --output_dir.")
    if revoked:
        cli.libraries()[1].revoke(revoked, output_dir=given["output_dir"])
        print(f"{revoked} is shut out.")
    if renewed:
        print(f"Send {cli.libraries()[1].reinvite(renewed, output_dir=given['output_dir'])}")
    if revoked or renewed:
        return
    Serving.with_run(given)
    warnings.filterwarnings("ignore", ".* diverged and stopped;")  # `show` makes it an error
    cli.show(cli.libraries()[1].serve(**given))


def run() -> NoReturn:
    cli.run(__name__, _main)
