"""The cores and memory that this process may use."""

import os
from collections.abc import Iterator
from pathlib import Path

import psutil


def cores() -> int:
    usable = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(usable or 1, psutil.cpu_count(logical=False) or usable or 1)


def has_bfloat16() -> bool:
    """Whether the processor has instructions for products in that type, as far as Linux tells."""
    info = Path("/proc/cpuinfo")
    return info.exists() and "avx512_bf16" in info.read_text()


def _group_limits() -> Iterator[int]:
    """Those that a container or a batch system sets, through version 2 of Linux's cgroups."""
    membership = Path("/proc/self/cgroup")
    for line in membership.read_text().splitlines() if membership.exists() else ():
        group = Path(line.removeprefix("0::/"))
        for folder in (group, *group.parents):
            limit = Path("/sys/fs/cgroup", folder, "memory.max")
            if limit.exists() and (text := limit.read_text().strip()).isdecimal():
                yield int(text)


def memory() -> int:
    return min([psutil.virtual_memory().total, *_group_limits()])
