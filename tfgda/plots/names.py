"""Names that fit on an axis."""

import os
from collections.abc import Sequence


def shortened(names: Sequence[str], most: int = 24) -> list[str]:
    """They lose what all of them share before anything else, and stay distinct."""
    if max(map(len, names), default=0) <= most:
        return list(names)
    for step in (1, -1):
        turned = [name[::step] for name in names]
        shared = len(os.path.commonprefix(turned)) if names[1:] else 0  # noqa: RUF071
        # Only what is too much, and never a whole name.
        cut = min(shared, max(map(len, names)) - most + 1, min(map(len, names)) - 1)
        names = [f"…{name[cut:]}"[::step] for name in turned] if cut > 1 else names
    half = most // 2
    short = [n if len(n) <= most else f"{n[:half]}…{n[half + 1 - most :]}" for n in names]
    return [f"{n} ({at})" if short.count(n) > 1 else n for at, n in enumerate(short, 1)]
