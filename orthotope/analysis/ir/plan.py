"""The plan: what the passes leave, and all that an emitter needs."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, TypeAlias

from ...builder.ir.program import Kernel, Program, Routine, kernel_calls
from ..schedule import Schedule
from ..semantics.grid import Grid
from .barriers import Barrier
from .buffers import Buffer
from .host import Launch, Swap
from .stages import Stage

Trace: TypeAlias = Mapping[str, Any]  # a kernel's form after each pass so far, by the pass's name


@dataclass(frozen=True, eq=False)
class KernelPlan:
    """The planned form: stages whose buffers all have memory."""

    before: tuple[Stage, ...]  # these read the state, and write next states and kept values
    swaps: tuple[Swap, ...]  # then the arrays take those
    after: tuple[Stage, ...]  # then regions, scalars and tables are written in place
    renames: Mapping[Buffer, Buffer]  # the arrays that get another's cells by a swap alone
    homes: Mapping[Buffer, Buffer]
    spares: tuple[Buffer, ...]  # those of the kernels before it, and any more that it needs

    @property
    def stages(self) -> tuple[Stage, ...]:
        return self.before + self.after

    @cached_property
    def commands(self) -> tuple[Launch | Swap, ...]:
        launches = [Launch(stage, number) for number, stage in enumerate(self.stages)]
        return (*launches[: len(self.before)], *self.swaps, *launches[len(self.before) :])

    @cached_property
    def local(self) -> dict[Buffer, None]:
        """The buffers that exist only within a tile of columns."""
        outputs = ((s, o.buffer) for s in self.stages for n in s.nests for o in n.outputs)
        return {buffer: None for stage, buffer in outputs if buffer in stage.local}

    def home(self, buffer: Buffer) -> Buffer:
        """The static or the spare whose memory a buffer uses."""
        return self.homes.get(buffer, buffer)


class TimeTile(NamedTuple):
    """Several calls of a routine, compiled as one kernel."""

    steps: int
    kernel: KernelPlan
    least: tuple[int, ...]  # the smallest extents for which it is right


@dataclass(frozen=True, kw_only=True)
class Plan(ABC):
    """Each back end adds how its loops run, and answers for itself what the others ask."""

    line: ClassVar[tuple[int, str]]  # the bytes that its memory moves at a time, and their name

    program: Program
    grid: Grid  # in the order of the loops, like all else here
    schedule: Schedule
    math: str
    kernels: Mapping[Kernel, KernelPlan]
    traces: Mapping[KernelPlan, Trace]  # in the order in which they were planned
    time_tiles: Mapping[Routine, TimeTile] = field(default_factory=dict)
    may_alias: frozenset[frozenset[str]] = frozenset()  # statics, in pairs

    @abstractmethod
    def describe_schedule(self, routine: Routine) -> str: ...

    @abstractmethod
    def choices(self, routine: Routine, many_steps: bool) -> tuple[Schedule, Hashable]:
        """The sizes that the cost model chose, and all its choices that are not in the code."""

    def describe_stage(self, stage: Stage) -> list[str]:
        return []

    @abstractmethod
    def barriers(self, routine: Routine) -> list[Barrier]:
        """What keeps its calls from sharing a time tile."""

    @property
    def most_extents(self) -> tuple[int, ...]:
        """The largest for which its code is right."""
        return (2**31 - 1,) * self.grid.ndim

    @property
    def all_kernels(self) -> list[tuple[Routine, KernelPlan]]:
        """With the time tiles."""
        return [*self.kernels.items(), *((r, each.kernel) for r, each in self.time_tiles.items())]

    @cached_property
    def buffers(self) -> tuple[Buffer, ...]:
        """All that is allocated: the statics, then the spares."""
        spares = max((kernel.spares for kernel in self.traces), key=len, default=())
        types = [spare.type for spare in spares]
        statics = (Buffer.on(self.grid, static) for static in self.program.all_statics)
        return (*statics, *sorted(spares, key=lambda spare: types.index(spare.type)))

    @cached_property
    def arrays(self) -> list[Buffer]:
        return [buffer for buffer in self.buffers if buffer.rank]

    @cached_property
    def scalars(self) -> list[Buffer]:
        return [buffer for buffer in self.buffers if not buffer.rank]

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
