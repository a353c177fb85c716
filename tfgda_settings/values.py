"""Settings while they are being checked."""

import csv
import datetime
import itertools
import math
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from tfgda_settings.declaring import Settings
from tfgda_settings.errors import InputError
from tfgda_settings.in_memory import InMemory

#: Of `keras.datasets`. A file or folder of the same name comes first.
KERAS_IMAGES = ("mnist", "fashion_mnist", "cifar10", "cifar100")
KERAS_DATASETS = (*KERAS_IMAGES, "imdb", "reuters", "boston_housing", "california_housing")
MOST_SEEDS, _LARGEST_IMAGE = 1000, 4096


def new_folder() -> Path:
    name = f"runs/{datetime.datetime.now():%Y%m%d-%H%M%S}"
    paths = (Path(f"{name}-{count}" if count > 1 else name) for count in itertools.count(1))
    return next(path for path in paths if not path.exists())


class Values(dict[str, Any]):
    """The fields of some `Settings`."""

    @classmethod
    def of(cls, kind: type[Settings], given: Mapping[str, Any]) -> "Values":
        """`given` is converted already."""
        usual = {name: one.default for name, one in kind.declared().items()}
        return cls(usual | dict(given), given=frozenset(given))

    def check(self, kind: type[Settings]) -> None:
        """The signs of numbers and the seeds. It also makes `output_dir` a path."""
        for name, declared in kind.declared().items():
            values = self[name] if isinstance(self[name], tuple) else [self[name]]
            for value in (one for one in values if declared.sign and one is not None):
                if not (0 < value < math.inf or (value == 0 and declared.sign == "at least")):
                    raise InputError(f"--{name} must be {declared.sign} 0, got {value}.")
        if (self.get("image_size") or 0) > _LARGEST_IMAGE:
            raise InputError(f"--image_size is limited to {_LARGEST_IMAGE:,}. Use a smaller one.")
        if self["seeds"] > MOST_SEEDS:
            raise InputError(f"--seeds is limited to {MOST_SEEDS:,}. Ask for fewer.")
        if self["seed"] + self["seeds"] > 2**32:
            raise InputError(f"Seeds must be below {2**32}. Give a smaller --seed.")
        self["output_dir"] = Path(self["output_dir"] or new_folder()).expanduser()

    def check_distinct(self, name: str) -> None:
        if not self[name]:
            raise InputError(f"--{name} is empty. Give one or more.")
        if len({getattr(value, "text", value) for value in self[name]}) < len(self[name]):
            raise InputError(
                f"One --{name} is given twice. Drop it, or use --seeds to repeat a run."
            )

    def split_at_commas(self, *names: str) -> None:
        for name in names:
            rows = csv.reader(self[name])
            self[name] = tuple(word.strip() for row in rows for word in row if word.strip())

    def drop(self, name: str, reason: str) -> None:
        """Unsets a setting that would have no effect, or refuses it if the user gave it."""
        if name in self["given"]:
            raise InputError(f"--{name} has no effect {reason}")
        self[name] = None

    def resolve(self, name: str, expected: str, words: Collection[str] = ()) -> None:
        """Makes a path absolute, unless it is unset or one of the `words`."""
        if (value := self[name]) is None or value in words or isinstance(value, InMemory):
            return
        path = Path(value).expanduser()
        if not value or not path.exists():
            raise InputError(f"--{name}={value} does not exist. Give {expected}.")
        self[name] = str(path.resolve())

    def check_listing(self) -> None:
        """The settings by which a table gives texts or images."""
        if self["text_column"] and self["image_column"]:
            raise InputError("A model takes texts or images. Drop --text_column or --image_column.")
        if not self["image_column"]:
            self.drop("image_folder", "without --image_column. Drop it.")
        self.resolve("image_folder", "the folder at which the table's paths start")
        for name in ("image_size", "augmentation") if self["text_column"] else ():
            if self[name]:
                raise InputError(f"--{name} has no effect on text. Drop it.")

    def resolve_backbone(self) -> None:
        name = self["backbone"]
        if name is not None and (
            not name or name.endswith(".keras") or Path(name).expanduser().exists()
        ):
            self.resolve("backbone", "a .keras file or a keras-hub preset")

    def resolve_data(self, expected: str, downloads: Collection[str], name: str = "data") -> None:
        names = [one for one in downloads if not Path(one).exists()]
        self.resolve(name, expected, ["digits", *names])
