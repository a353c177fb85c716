"""The file that says who took part in each round of a run on separate machines."""

import csv
from collections.abc import Collection, Hashable, Sequence
from pathlib import Path

from federated.scheduling.samplers import Draw, Sampler
from tfgda import runs
from tfgda.errors import InputError
from tfgda.reports import figures

FILE = "cohorts.csv"


def write(folder: Path, cohorts: Sequence[Sequence[str]]) -> None:
    rows = [
        {"round": t, "client": figures.cell(id_)} for t, own in enumerate(cohorts, 1) for id_ in own
    ]
    runs.write_table(folder / FILE, rows, ["round", "client"])


def sampler(path: str, clients: Collection[Hashable], rounds: int) -> Sampler:
    known, cohorts = {figures.cell(id_): id_ for id_ in clients}, dict[int, list[Hashable]]()
    try:
        with Path(path).open(encoding="utf-8-sig", newline="") as file:
            for row in csv.DictReader(file):
                cohorts.setdefault(int(row["round"]), []).append(known[row["client"]])
    except (KeyError, ValueError, TypeError) as error:
        raise InputError(
            f"{path} must have the columns round and client, and name this data's clients: {error}."
        ) from error
    for round_ in (t for t in range(1, rounds + 1) if t not in cohorts):
        raise InputError(f"{path} has no cohort for round {round_}. Lower --rounds.")

    def listed(draw: Draw) -> list[Hashable]:
        return cohorts[draw.round]

    return listed
