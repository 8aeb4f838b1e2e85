"""Reductions on a GPU: each thread has totals of its own, which a team of blocks then combines."""

from __future__ import annotations

from ...analysis.boxes import spans_of
from ...analysis.gpu.launch_config import LaunchConfig
from ...analysis.ir.effects import Output
from ...analysis.ir.stages import Stage
from ...builder.ir.operations import identity
from ..common.addressing import STATE, Memory, bound, index, position
from ..syntax import cxx
from ..syntax.names import Locals
from ..syntax.printer import c_type
from .loads import tile

WORKSPACE, TEAM = cxx.Name("workspace"), cxx.Name("team")


def place(config: LaunchConfig, axis: int) -> cxx.Expr:
    """That of a thread in its block."""
    threads, distance = config.threads[axis], config.stride(axis)
    return cxx.call(f"om::place<{threads}, {distance}>") if threads > 1 else 0


def over_reduced_axes(
    stage: Stage, config: LaunchConfig, body: list[cxx.Statement]
) -> list[cxx.Statement]:
    """The threads that share a total take its cells in turn, and so do the blocks of a team."""
    for axis in sorted(stage.reduced, reverse=True):
        lower, upper = spans_of(stage.domain)[axis]
        first, lanes = cxx.plus(bound(lower, axis), place(config, axis)), config.threads[axis]
        step: cxx.Expr = lanes
        if axis == config.shared_axis:
            first = cxx.plus(first, cxx.times(_team("member"), lanes))
            step = cxx.times(cxx.Member(TEAM, "size"), lanes)
        body = [cxx.For(index(axis), first, bound(upper, axis), body, step)]
    return body


class Totals:
    def __init__(self, stage: Stage, config: LaunchConfig, memory: Memory, locals: Locals) -> None:
        self.stage, self.config, self.memory = stage, config, memory
        self.names = {output: locals.fresh("total") for output in stage.totals}

    def team(self, count: cxx.Expr) -> list[cxx.Statement]:
        type = f"const om::Team<{self.config.size}, {self.config.lanes(self.stage)}>"
        return [cxx.Let(type, TEAM, cxx.braces("", WORKSPACE, count))] if self.names else []

    def around(self, body: list[cxx.Statement]) -> list[cxx.Statement]:
        """Starts the totals to which `body` adds, and stores them after it."""
        before: list[cxx.Statement] = []
        leaving: list[cxx.Statement] = []
        finishing: list[cxx.Statement] = []
        stores: list[cxx.Statement] = []
        cell = position((0,) * len(self.stage.domain))
        for number, (output, name) in enumerate(self.names.items()):
            buffer, combine = output.buffer, f"<om::{(output.combine or '').capitalize()}>"
            before.append(cxx.Let(c_type(buffer.type.dtype), name, _nothing(output)))
            leaving.append(cxx.Do(_team(f"leave{combine}", number, name)))
            finishing.append(cxx.Do(_team(f"finish{combine}", number, name, _nothing(output))))
            scalar = cxx.Member(STATE, self.memory.name(buffer))
            target = self.memory.cell(buffer, output.part, cell) if buffer.axes else scalar
            stores.append(cxx.Assign(target, name))
        if not stores:
            return body
        axes = self.config.tile(self.stage) if self.stage.reduced else ()
        tests = [
            _team("leads"),
            *(cxx.call(cxx.Member(tile(a), "contains"), cell[a]) for a in axes),
        ]
        last = cxx.If(_team("is_last"), finishing + cxx.guarded(tests, stores))
        return [*before, *body, *leaving, last]


def _team(method: str, *args: cxx.Expr) -> cxx.Call:
    return cxx.call(cxx.Member(TEAM, method), *args)


def _nothing(total: Output) -> cxx.Constant:
    assert total.combine is not None
    dtype = total.buffer.type.dtype
    return cxx.Constant(identity(total.combine, dtype), dtype)
