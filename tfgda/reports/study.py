"""What a federation's job concluded of its clients, as it is kept for a report."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple, Self

from tfgda import files
from tfgda.errors import InputError

FILE, PICTURES = "study.json", ("comparison.png", "calibration.png")


class Study(NamedTuple):
    tables: Sequence[Sequence[Sequence[str]]]
    notes: Sequence[str]
    verdicts: Sequence[str]  # a sentence for each client

    def saved(self, folder: Path) -> Self:
        files.write_text(folder / FILE, json.dumps(self._asdict(), indent=1) + "\n")
        return self

    @classmethod
    def read(cls, folder: Path) -> Self:
        try:
            return cls(**json.loads((folder / FILE).read_bytes()))
        except (ValueError, TypeError) as error:
            raise InputError(f"{folder / FILE} is damaged. Repeat its run's command.") from error
