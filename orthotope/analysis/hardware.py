"""What the cost models know about the hardware."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar, TypeAlias

LINE, SECTOR = 64, 32  # the bytes that a CPU and a GPU move at a time
COPY_SHARE = 0.88  # of a GPU's peak bandwidth, that a copy reaches


@dataclass(frozen=True)
class Cpu:
    threads: int = 1
    private_cache: int = 2**20  # bytes, for each core
    shared_cache: int = 2**22  # each core's share of the last level
    name: str = "unknown CPU"  # the same for all hardware of one kind
    vector_bytes: int = 32

    @property
    def host_threads(self) -> int:
        return self.threads

    @property
    def vector_registers(self) -> int:
        return 16 if self.vector_bytes == 32 else 32  # AVX2, or else AVX-512 or NEON

    @classmethod
    def with_caches(
        cls, name: str, threads: int, shares: Mapping[int, int], vector: int | None
    ) -> Cpu:
        """From the bytes that each hardware thread has of each level of cache."""
        private = shares.get(2, cls.private_cache)
        shared = shares.get(3, private if shares else cls.shared_cache)
        return cls(threads, private, shared, name, vector or cls.vector_bytes)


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

    name: str = "NVIDIA H100 80GB HBM3, 132 processors"  # the same for all hardware of one kind
    host_threads: ClassVar[int] = 0  # that work on cells


Target: TypeAlias = Cpu | Gpu
