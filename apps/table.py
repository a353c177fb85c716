"""Makes a paper's table: tunes each cell on validation data, and scores it with fresh seeds.

Name the program and give its flags as usual. --across gives the columns, and --vary what to tune:

tfgda-table federate --algorithm=fedavg --algorithm=feddyn --algorithm=adabest \\
    --across=alpha=0.03,0.3 --vary=learning_rate=0.03,0.1,0.3 --output_dir=runs/table
"""

from collections.abc import Sequence
from typing import Any, NoReturn

from absl import flags

from . import cli, searching


def define() -> None:
    searching.define()
    flags.DEFINE_integer("seeds", 3, "How many fresh seeds score each cell.")
    flags.DEFINE_integer("tuning_seeds", 1, "How many seeds each setting is tried with.")
    flags.DEFINE_string(
        "pruner",
        "hopeless",
        "Drops settings early: hopeless, median, percentile, successive_halving, hyperband or "
        "none, with any settings as in 'median(n_warmup_steps=20)'. A step is 1% of a run.",
    )
    flags.DEFINE_string(
        "score", None, "What to show. Unset: test_accuracy, or test_mae for a regression."
    )
    flags.DEFINE_enum("spread", "sd", ["sd", "interval"], "What ± stands for.")
    flags.DEFINE_float(
        "target", None, "A test accuracy from 0 to 1. Unset: one that all of a column's runs reach."
    )


def _main(given: dict[str, Any], words: Sequence[str]) -> None:
    cli.show(
        searching.call("table", given, words), ": table.md, table.tex, table.csv and report.html"
    )


def run() -> NoReturn:
    cli.run(__name__, _main, passes_on=True)
