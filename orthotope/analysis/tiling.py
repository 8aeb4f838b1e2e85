"""The CPU's cost model: how many stages share a pass through memory, and in what tiles."""

from __future__ import annotations

from typing import NamedTuple

from ..builder.kernels import Routine
from .plan import Plan
from .stages import Group, Stage
from .targets import Cpu

VECTOR_BYTES = 64  # the widest vector; narrower ones take a few turns
_ROW = 1024  # the most cells of a row that scratch memory holds
_GRAIN = 200_000  # the operations that repay waking a thread


class Tiling(NamedTuple):
    """How one routine runs. The generated code reads it at run time, so it never recompiles."""

    threads: int
    grain: int  # the least work worth giving to a thread
    steps: int  # calls that share a pass
    depth: int  # stages that share a pass
    tile: tuple[int, ...]


def lanes(stage: Stage, group: Group) -> int:
    """The cells in one vector of the narrowest type that the group's loop handles."""
    inner = stage.axes[-1]
    types = [term.dtype for term, _ in group.steps if inner in term.axes and term.dtype != bool]
    types += [term.dtype for term in group.inputs if inner in term.axes]
    types += [ring.term.dtype for ring in group.rings]
    types += [output.buffer.form.dtype for output in group.outputs]
    return VECTOR_BYTES // min(dtype.itemsize for dtype in types)


def scratch_tile(stage: Stage, cpu: Cpu) -> dict[int, int]:
    """The most cells that a stage takes at once along the axes that its scratch memory spans."""
    inner, stream = stage.axes[-1], stage.stream
    across = [] if stream is None else [axis for axis in stage.axes[:-1] if axis > stream]
    column = sum(ring.term.dtype.itemsize * planes for ring, planes in stage.planes.items())
    cells = cpu.private_cache // 2 // max(column, 1)
    row = _power_of_two(min(_ROW, max(cells // 16 ** len(across), 64)))
    side = max(4, int((cells / row) ** (1 / len(across)))) if across else 0
    return dict.fromkeys(across, side) | {inner: row}


def _power_of_two(most: int) -> int:
    return 1 << most.bit_length() - 1


def choose_tiling(plan: Plan, routine: Routine) -> Tiling:
    cpu, schedule, extents = plan.target, plan.schedule, plan.grid.extents
    assert isinstance(cpu, Cpu)
    stages = [(kernel, stage) for kernel, stage in plan.stages_of(routine) if stage.axes]
    steps = schedule.steps_per_pass or 1
    tile = schedule.tile or extents
    depth = steps * len(stages) if steps > 1 else 1
    grain = 1 if schedule.tile else _GRAIN
    return Tiling(cpu.threads, grain, steps, max(1, depth), tuple(map(min, tile, extents)))
