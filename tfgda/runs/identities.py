"""What makes two jobs the same run: their settings, and the bytes of their files."""

import hashlib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from tfgda.checkpoints import differences
from tfgda.data import images
from tfgda_settings import in_memory
from tfgda_settings.declaring import OF_THE_LAUNCH, texts
from tfgda_settings.parts import Part

LENGTHS = ("rounds", "steps", "epochs")
PATHS = ("data", "test_data", "source_data", "model", "backbone", "cohorts")
FREE_TO_CHANGE = (
    *OF_THE_LAUNCH,
    *("checkpoint_freq", "chunk_size", "default", "callbacks"),
    *("diagnostics", "export", "image_folder", "time_limit"),
    *("state_device_gb", "state_memory_gb", "state_disk_gb", "state_dir"),
)


def may_change(name: str) -> bool:
    """Whether a run can go on with another value of this flag. Files are known by their bytes."""
    return name in (*LENGTHS, *PATHS, *FREE_TO_CHANGE)


def _contents(path: Path, output: Path) -> str:
    """The same for a file or folder that was only moved."""
    others: list[Path] = []
    paths = sorted(images.find(path, others) + others) if path.is_dir() else [path]
    return of_files((file for file in paths if not file.is_relative_to(output)), path)


def of_files(paths: Iterable[Path], root: Path | None = None) -> str:
    """Their bytes, and with a `root` their names below it."""
    digest, size = hashlib.sha256(), 0
    for file in paths:
        with file.open("rb") as stream:
            name = bytes(file.relative_to(root)) if root else b""
            digest.update(name + hashlib.file_digest(stream, "sha256").digest())
            size += stream.tell()
    return f"{size:,} bytes with digest {digest.hexdigest()[:12]}"


def of(options: Any) -> dict[str, str]:
    """It leaves out what is unset. The defaults of that are stored, and compared, beside it."""
    identity = {}
    for name, value in options.items():
        if name in LENGTHS and value:
            identity["the unit of length"] = f"--{name}"
        elif name in PATHS and value and Path(value).is_absolute():
            identity[f"--{name}"] = _contents(Path(value), options.output_dir.resolve())
        elif name not in (*LENGTHS, *FREE_TO_CHANGE) and texts(value):
            identity[f"--{name}"] = " ".join(texts(value))
            for part in value if isinstance(value, tuple) else (value,):
                if isinstance(part, Part) and (code := part.own_file()):
                    identity[f"the code in {code}"] = _contents(code, options.output_dir)
                elif isinstance(part, Part) and part.kind is not None:
                    identity[f"the code of {part.text}"] = f"digest {in_memory.digest(part.kind)}"
    if "the unit of length" not in identity and hasattr(options, "time_limit"):
        identity["the unit of length"] = "--time_limit"
    return identity


def of_changes(given: Mapping[str, Any]) -> dict[str, str]:
    """Of the settings that all runs of a search or a preset share."""
    return {f"--{n}": " ".join(texts(value)) for n, value in given.items() if not may_change(n)}


def check_same(saved: Mapping[str, str], now: Mapping[str, str], folder: Path, remedy: str) -> None:
    unset = {name: "unset" for name in (*now, *saved) if name.startswith("--")}
    differences.check_same({**unset, **saved}, {**unset, **now}, folder, remedy)
