"""What this computer has: cores, caches and instruction sets."""

from __future__ import annotations

import os
import platform
from functools import cache
from pathlib import Path

from ..analysis.targets import Cpu
from ..builder.errors import WrongValueError


def default_threads() -> int:
    """`OMP_NUM_THREADS`, or the cores that this process may use."""
    if setting := os.environ.get("OMP_NUM_THREADS", "").strip():
        first = setting.split(",")[0].strip()
        if not first.isdecimal() or int(first) < 1:
            raise WrongValueError(
                f"OMP_NUM_THREADS is {setting!r}.", "set it to a positive number, or unset it."
            )
        return int(first)
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def this_cpu(threads: int | None) -> Cpu:
    shares, default = _cache_shares(), Cpu()
    private = shares.get(2, default.private_cache)
    return Cpu(
        threads or default_threads(),
        private,
        shares.get(3, private if shares else default.shared_cache),
    )


@cache
def _cache_shares() -> dict[int, int]:
    """The bytes that each hardware thread has of each level of cache."""
    shares = {}
    for folder in Path("/sys/devices/system/cpu/cpu0/cache").glob("index*"):
        try:
            level, size, users = (
                (folder / name).read_text().strip() for name in ("level", "size", "shared_cpu_map")
            )
            count = int(users.replace(",", ""), 16).bit_count()
            shares[int(level)] = int(size.removesuffix("K")) * 1024 // max(count, 1)
        except (OSError, ValueError):
            continue
    return {level: size for level, size in shares.items() if size}


@cache
def instruction_set() -> str:
    """Text that differs between processors for which `-march=native` gives different code."""
    try:
        first = Path("/proc/cpuinfo").read_text().split("\n\n")[0]
    except OSError:
        first = platform.processor()
    wanted = ("model name", "flags", "Features", "CPU part", "isa", "cpu\t")
    return " ".join([platform.machine(), *(x for x in first.splitlines() if x.startswith(wanted))])
