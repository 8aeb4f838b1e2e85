"""Runs the passes. The plan that they leave is all that an emitter needs."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

from ...builder.ir.program import Kernel, Program, Routine, kernel_calls
from ..hardware import Target
from ..schedule import Schedule
from ..semantics.grid import Grid
from .buffers import Buffer
from .stages import Stage


@dataclass(frozen=True, eq=False)
class KernelPlan:
    before: tuple[Stage, ...]  # these read the state, and write next states and kept values
    swaps: tuple[tuple[Buffer, Buffer], ...]  # then these exchange their pointers, in turn
    after: tuple[Stage, ...]  # then region updates and scalars are written in place
    homes: Mapping[Buffer, Buffer]

    @property
    def stages(self) -> tuple[Stage, ...]:
        return self.before + self.after

    @cached_property
    def local(self) -> dict[Buffer, None]:
        """The buffers that exist only within a tile of columns."""
        outputs = ((s, o.buffer) for s in self.stages for g in s.nests for o in g.outputs)
        return {buffer: None for stage, buffer in outputs if buffer in stage.local}

    def home(self, buffer: Buffer) -> Buffer:
        """The static or the spare whose memory a buffer uses."""
        return self.homes.get(buffer, buffer)


@dataclass(frozen=True)
class Plan:
    program: Program
    grid: Grid  # in the order of the loops, like all else here
    schedule: Schedule
    target: Target
    math: str
    kernels: Mapping[Kernel, KernelPlan]
    buffers: tuple[Buffer, ...]  # all that is allocated: the statics, then the spares
    may_alias: frozenset[frozenset[str]] = field(
        default=frozenset(), kw_only=True
    )  # statics, in pairs

    @cached_property
    def aliased(self) -> set[Buffer]:
        """The arrays that may hold memory which another reaches too. Swaps pass memory around."""
        named = {name for pair in self.may_alias for name in pair}
        types = {each.type for each in self.buffers if each.role == "state" and each.name in named}
        return {each for each in self.buffers if each.type in types}

    @property
    def sizes(self) -> dict[Buffer, int]:
        """The bytes of each buffer."""
        extents = self.grid.extents
        return {b: math.prod(b.shape(extents)) * b.type.dtype.itemsize for b in self.buffers}

    def stages_of(self, routine: Routine) -> list[tuple[KernelPlan, Stage]]:
        """The stages that one call runs, in order."""
        plans = [self.kernels[kernel] for kernel in kernel_calls(routine)]
        return [(plan, stage) for plan in plans for stage in plan.stages]
