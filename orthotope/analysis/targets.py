"""What the cost models know about the hardware."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TypeAlias


@dataclass(frozen=True)
class Cpu:
    threads: int = 1
    private_cache: int = 2**20  # bytes, for each core
    shared_cache: int = 2**22  # each core's share of the last level


@dataclass(frozen=True)
class Gpu:
    """By default, an H100."""

    processors: int = 132
    clock: float = 1.75e9
    bandwidth: float = 3.0e12  # bytes a second that a copy reads and writes
    cache: int = 50 * 2**20
    float64_cost: int = 2  # in float32 operations
    # For each processor.
    threads: int = 2048
    registers: int = 2**16
    shared_memory: int = 228 * 2**10


Target: TypeAlias = Cpu | Gpu
