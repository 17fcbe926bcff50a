"""How much memory this process may use. Under Docker or SLURM that is less than the host has."""

import os
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

import psutil

OWN_GROUPS, GROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
# Linux's control groups of version 2 and of version 1: the files with the limit and the use, and what the
# names in memory.stat begin with.
_VERSION_2 = ("memory.max", "memory.current", "")
_VERSION_1 = ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_")


def available_memory() -> int:
    """The bytes that can still be taken."""
    return max(0, min(psutil.virtual_memory().available, *(limit - used for limit, used in _limits())))


@cache
def memory_limit() -> int:
    return min(limit for limit, _ in _limits())


def _limits() -> Iterator[tuple[int, int]]:
    """Each limit on this process, with how much of it is in use."""
    yield psutil.virtual_memory().total, 0
    for folder, (limit, use, prefix) in _control_groups():
        with suppress(OSError, ValueError):  # the group is not visible here, or its limit is "max"
            most, used = (int((folder / name).read_text()) for name in (limit, use))
            counts = dict(line.split() for line in (folder / "memory.stat").read_text().splitlines())
            file_cache = sum(int(counts.get(f"{prefix}{kind}_file", 0)) for kind in ("active", "inactive"))
            yield most, used - file_cache  # the kernel gives the cache up when it must
    if megabytes := _granted_by_slurm():  # not every cluster enforces that through a control group
        yield megabytes * 2**20, psutil.Process().memory_info().rss


def _control_groups() -> Iterator[tuple[Path, tuple[str, str, str]]]:
    """The process's own group and all above it. A container sees its own as the topmost."""
    for line in OWN_GROUPS.read_text().splitlines() if OWN_GROUPS.exists() else ():
        _, controllers, name = line.split(":", 2)
        if not controllers or "memory" in controllers.split(","):
            group, files = Path(name.lstrip("/")), _VERSION_1 if controllers else _VERSION_2
            yield from ((GROUPS / controllers / path, files) for path in (group, *group.parents))


def _granted_by_slurm() -> int:
    """Megabytes, or 0 outside a job."""
    by_node, by_core, cores = (
        int(text) if (text := os.environ.get(f"SLURM_{name}", "")).isdigit() else 0
        for name in ("MEM_PER_NODE", "MEM_PER_CPU", "CPUS_ON_NODE")
    )
    return by_node or by_core * cores
