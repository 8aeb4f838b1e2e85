"""The C++ emitter: a function for each stage, and one for each kernel that submits its stages."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from ...analysis.cpu.plan import CpuPlan
from ...analysis.ir.buffers import Buffer
from ...analysis.ir.counts import operations
from ...analysis.ir.exprs import DEEPEST
from ...analysis.ir.host import Repeat, Swap, repeats
from ...analysis.ir.plan import KernelPlan
from ...analysis.ir.stages import Stage
from ...analysis.report.explain import summary
from ...builder.ir.dtypes import BOOL
from ...builder.ir.operations import identity
from ...builder.ir.program import Kernel, Routine, failures_in
from ..common.addressing import BATCH, HAS_FAILED, RECORD, STATE, cells, loaded
from ..common.arithmetic import operation
from ..syntax import cxx, printer
from ..syntax.names import Globals, name_everything
from ..syntax.templates import render
from .libm import needs_library, vector_forms
from .points import lower_entries
from .scans import column_bytes, lower_driver
from .scratch import BOX, SCRATCH, WORKER, Scratch, Workspace
from .stage import extents, lower_stage

_PIPELINE = cxx.Name("pipeline")
_FINISH = cxx.Do(cxx.call(cxx.Member(_PIPELINE, "finish")))
_STOP = cxx.If(HAS_FAILED, [cxx.Return()])
_STAGE_PARAMETERS = [("const State&", STATE), ("const Box&", BOX), ("Worker&", WORKER)]


@dataclass(frozen=True)
class CppSource:
    """The file, whose `State` holds the extents, two words, the plan's arrays and its scalars."""

    text: str
    entries: Mapping[Routine, str]
    scratch_bytes: int  # for each thread


def emit_cpp(plan: CpuPlan, skeleton: str = "cpu/machine.cpp.j2", **context: Any) -> CppSource:
    """The skeleton puts an owner of storage around the kernels."""
    module = _Module(plan, name_everything(plan))
    for routine in plan.program.routines:
        module.add(routine)
    names, arrays, scalars = module.names, plan.arrays, plan.scalars
    local = dict.fromkeys(buffer for kernel in plan.kernels.values() for buffer in kernel.local)
    cyclic = plan.grid.axes("cyclic")
    shared = range(plan.grid.ndim) if plan.schedule.parallel is None else plan.schedule.parallel
    text = render(
        skeleton,
        [
            "common/numbers.hpp",
            "common/grid.hpp",
            "common/boundaries.hpp.j2",
            "cpu/rows.hpp",
            *["cpu/packs.hpp", "cpu/loops.hpp"] * module.packs,
            "cpu/pipeline.hpp",
        ],
        needs_library=needs_library(plan),
        library_calls=vector_forms(plan),
        flushes=plan.math == "fast",
        name=plan.program.owner.name,
        ndim=plan.grid.ndim,
        deepest=DEEPEST,
        numbers=plan.grid.renumbered and plan.grid.numbers,
        shared=[str(axis in shared).lower() for axis in range(plan.grid.ndim)],
        cyclic=["true" if axis in cyclic else "false" for axis in range(plan.grid.ndim)],
        arrays=[(printer.stored_type(b.type.dtype), b.rank, names[b]) for b in arrays],
        scalars=[(printer.stored_type(b.type.dtype), names[b]) for b in scalars],
        totals=[
            (printer.stored_type(b.type.dtype), names[b]) for b in scalars if b.role == "spare"
        ],
        scratch=module.scratch,
        local=[(printer.stored_type(b.type.dtype), b.rank, names[b]) for b in local],
        column_bytes=module.column_bytes,
        functions=[printer.function(function) for function in module.functions],
        routines=[names[routine] for routine in plan.program.routines],
        **context,
    )
    entries = {routine: f"om_run_{names[routine]}" for routine in plan.program.routines}
    sizes = [sum(each.size for each in stage) for stage in module.scratch.values()]
    return CppSource(text, entries, max(sizes, default=0))


@dataclass
class _Module:
    plan: CpuPlan
    names: Globals
    column_bytes: list[str] = field(default_factory=list)
    functions: list[cxx.Function] = field(default_factory=list)
    scratch: dict[str, list[Scratch]] = field(default_factory=dict)
    packs: bool = False  # whether any loop has explicit vectors

    def add(self, routine: Routine) -> None:
        if isinstance(routine, Kernel):
            body = self._kernel(routine)
        else:
            body = [line for each in repeats(routine) for line in self._repeat(each)]
        parameters = [("State&", STATE), ("Pipeline&", _PIPELINE)]
        comment = f"{type(routine).__name__} {routine.name!r} ({routine.at})."
        self.functions.append(cxx.Function(comment, "void", self.names[routine], parameters, body))

    def _kernel(self, routine: Kernel) -> list[cxx.Statement]:
        kernel, body = self.plan.kernels[routine], extents(self.plan.grid.ndim)
        if any(stage.lists for stage in kernel.stages):
            count = cxx.Member(STATE, "listings")
            body.append(cxx.Assign(count, cxx.plus(count, 1)))
        for command in kernel.commands:
            if isinstance(command, Swap):
                arrays = (cxx.Member(STATE, self.names[each]) for each in command)
                body.append(cxx.Do(cxx.call("om::swap", *arrays)))
            else:
                body += self._launch(*command, routine) + [_STOP] * command.stage.is_guard
        return body

    def _repeat(self, command: Repeat) -> list[cxx.Statement]:
        routine, steps, until, failure = command
        body: list[cxx.Statement] = [cxx.Do(cxx.call(self.names[routine], STATE, _PIPELINE))]
        body += [_STOP] * bool(failures_in(routine))
        if until:  # a loop has no other command
            body.append(cxx.If(cxx.Member(STATE, self.names[Buffer.scalar(until)]), [cxx.Return()]))
        if steps != 1:
            body = [cxx.For(cxx.Name("step"), 0, steps, body)]
        if failure:
            body.append(cxx.Do(cxx.call("om::fail", RECORD, self.names.codes[failure])))
        return body

    def _launch(self, stage: Stage, number: int, routine: Kernel) -> list[cxx.Statement]:
        kernel = self.plan.kernels[routine]
        name = f"{self.names[kernel]}stage{number}"
        wait = [_FINISH] * (stage in self.plan.waiting)
        if not stage.axes:
            body, parameters = lower_entries(stage, kernel, self.names), [("State&", STATE)]
            self.functions.append(cxx.Function(summary(stage), "void", name, parameters, body))
            return [*wait, cxx.Do(cxx.call(name, STATE))]
        self._define(name, stage, routine)
        domain = [
            cells(span, a) if span else cxx.braces("Range", 0, 1)
            for a, span in enumerate(stage.domain)
        ]
        description = cxx.braces(
            "",
            cxx.Symbol(name),
            cxx.braces("", *domain),
            cxx.braces("", *self.plan.skew(stage, routine)),
            0 if stage.entries else operations(stage),
            cxx.Constant(bool(stage.scalar_totals), BOOL),
        )
        if stage.entries:
            rides = cxx.Constant(stage in self.plan.riding, BOOL)
            return [
                *wait,
                cxx.Do(cxx.call(cxx.Member(_PIPELINE, "sample"), description, STATE, rides)),
            ]
        if stage.is_tileable:
            submit = cxx.call(cxx.Member(_PIPELINE, "submit"), description, STATE)
        else:
            undivided = sum(1 << axis for axis in stage.undivided)
            submit = cxx.call(cxx.Member(_PIPELINE, "run_alone"), description, STATE, undivided)
        return self._with_totals(stage, kernel, cxx.Do(submit))

    def _define(self, name: str, stage: Stage, routine: Kernel) -> None:
        if stage.entries:
            body = lower_entries(stage, self.plan.kernels[routine], self.names)
            self.functions.append(
                cxx.Function(summary(stage), "void", name, _STAGE_PARAMETERS, body)
            )
            return
        if stage.sweep is None and stage.batches == 1:
            self._define_phase(name, stage, routine)
            return
        phases = {f"{name}_phase{number}": phase for number, phase in enumerate(stage.phases)}
        for title, phase in phases.items():
            self._define_phase(title, phase, routine)
        body = [
            *extents(len(stage.domain)),
            *lower_driver(stage, [*phases], self.names, self.plan.cpu),
        ]
        self.functions.append(cxx.Function(summary(stage), "void", name, _STAGE_PARAMETERS, body))
        self.column_bytes += [printer.expression(column_bytes(stage, self.plan.cpu))] * bool(
            stage.local
        )

    def _define_phase(self, name: str, stage: Stage, routine: Kernel) -> None:
        work = Workspace(stage, self.plan.loops[stage], self.plan.kernels[routine], self.names)
        body = lower_stage(work)
        self.packs |= any(loop.is_packed for loops in work.loops.rows.values() for loop in loops)
        if work.scratch:
            self.scratch[name] = work.scratch
            body.insert(0, cxx.Let("auto&", SCRATCH, cxx.Member(WORKER, name)))
        parameters = _STAGE_PARAMETERS + [("Index", BATCH)] * (stage.batches > 1)
        self.functions.append(cxx.Function(summary(stage), "void", name, parameters, body))

    def _with_totals(self, stage: Stage, kernel: KernelPlan, submit: cxx.Do) -> list[cxx.Statement]:
        """Each thread reduces into a total of its own. They are combined in a fixed order."""
        clear: list[cxx.Statement] = []
        start: list[cxx.Statement] = []
        gather: list[cxx.Statement] = []
        for output in stage.scalar_totals:
            assert output.combine is not None
            name, dtype = self.names[kernel.home(output.buffer)], output.buffer.type.dtype
            whole, part = cxx.Member(STATE, name), cxx.Member(WORKER, name)
            nothing = cxx.Constant(identity(output.combine, dtype), dtype)
            operands = [loaded(each, dtype) for each in (whole, part)]
            clear.append(cxx.Assign(part, nothing))
            start.append(cxx.Assign(whole, nothing))
            gather.append(cxx.Assign(whole, operation(output.combine, dtype, operands)))
        if not clear:
            return [submit]
        workers = cxx.Member(_PIPELINE, "workers")
        return [
            cxx.Each("Worker&", WORKER, workers, clear),
            submit,
            _FINISH,
            *start,
            cxx.Each("const Worker&", WORKER, workers, gather),
        ]
