"""What the cost model knows about the hardware."""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar, TypeAlias


@dataclass(frozen=True)
class Cpu:
    threads: int = 1
    private_cache: int = 2**20  # bytes, for each core
    shared_cache: int = 2**22  # each core's share of the last level

    # The operations that keeping a value must save in each cell, within a stage and between two.
    keep_cost: ClassVar[int] = 12
    spill_cost: ClassVar[int] = 100
    widest_ring: ClassVar[int] = 12  # cells by which a kept value may outgrow its tile


@dataclass(frozen=True)
class Gpu:
    keep_cost: ClassVar[int] = 60
    spill_cost: ClassVar[int] = 100
    widest_ring: ClassVar[int] = -1  # every kept value goes through device memory


Target: TypeAlias = Cpu | Gpu
