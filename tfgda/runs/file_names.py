"""Safe names for the files and folders of what a command compares."""

import hashlib
import re
from collections.abc import Sequence
from pathlib import Path


def distinct(names: Sequence[str]) -> list[str]:
    """A safe and distinct one for each of the `names`."""
    safe = [re.sub(r"[^\w.=-]+", "_", text).strip("_.").lower()[:80] for text in names]
    return [
        name if name and safe.count(name) == 1 else f"{name}_{index + 1}"
        for index, name in enumerate(safe)
    ]


def unique(text: str) -> str:
    """A safe file name, which another text has only by a rare chance."""
    return f"{distinct([text])[0]}_{hashlib.sha256(text.encode()).hexdigest()[:6]}"


def of_trial(names: Sequence[str], name: str, seed: int) -> Path:
    """Such as adabest_beta=0.9/seed_0, for one of the `names`."""
    return Path(distinct(names)[names.index(name)], f"seed_{seed}")
