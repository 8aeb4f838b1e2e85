"""A C++ function for each stage, and one for each routine, which hands those to the pipeline."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from ...analysis.cpu.plan import CpuPlan
from ...analysis.cpu.time_tiling import bits, uncut_axes
from ...analysis.ir.buffers import Buffer
from ...analysis.ir.counts import operations
from ...analysis.ir.host import Repeat, Swap, repeats
from ...analysis.ir.plan import KernelPlan
from ...analysis.ir.stages import Stage
from ...analysis.report.explain import summary
from ...builder.ir.dtypes import BOOL
from ...builder.ir.graph import CoarseGrid
from ...builder.ir.program import Kernel, Routine, failures_in
from ...builder.ir.statics import Static
from ..common.addressing import BATCH, HAS_FAILED, RECORD, STATE, cells
from ..syntax import cxx, printer
from ..syntax.names import Globals
from .points import lower_entries
from .scans import column_bytes, lower_driver
from .scratch import BOX, SCRATCH, WORKER, Scratch, Workspace
from .stage import extents, lower_stage
from .totals import combined, member, nothing, own_total

_PIPELINE, _NOW, _WORKERS = cxx.Name("pipeline"), cxx.Name("now"), cxx.Name("workers")
_WHOLE = cxx.Name("whole")
_STOP = cxx.If(HAS_FAILED, [cxx.Return()])
_STAGE_PARAMETERS = [("const State&", STATE), ("const Box&", BOX), ("Worker&", WORKER)]
_TASK_PARAMETERS = [("State&", STATE), ("State&", _NOW), ("const Pipeline::Workers&", _WORKERS)]


def _pipeline(method: str, *args: cxx.Expr) -> cxx.Statement:
    return cxx.Do(cxx.call(cxx.Member(_PIPELINE, method), *args))


@dataclass
class Routines:
    plan: CpuPlan
    names: Globals
    column_bytes: list[str] = field(default_factory=list)
    functions: list[cxx.Function] = field(default_factory=list)
    totals: dict[str, str] = field(default_factory=dict)  # the types of a worker's, by name
    scratch: dict[str, list[Scratch]] = field(default_factory=dict)
    _bodies: dict[object, dict[str, object]] = field(default_factory=dict)  # by stores, and name

    def add(self, routine: Routine) -> None:
        parameters = [("State&", STATE), ("Pipeline&", _PIPELINE)]
        if not isinstance(routine, Kernel):
            body = [line for each in repeats(routine) for line in self._repeat(each)]
        elif coarse := routine.graph.coarse:
            parameters[0] = "State&", _WHOLE
            body = [*self._enter(coarse), *self._kernel(routine)]
        else:
            body = list(self._kernel(routine))
        comment = f"{type(routine).__name__} {routine.name!r} ({routine.at})."
        self.functions.append(cxx.Function(comment, "void", self.names[routine], parameters, body))

    def _enter(self, coarse: CoarseGrid) -> Iterator[cxx.Statement]:
        """Makes a state that has the coarse grid's extents and arrays."""
        grid = self.plan.grid

        def named(static: Static) -> cxx.Expr:
            return cxx.Member(STATE, self.names[Buffer.on(grid, static)])

        yield _pipeline("finish")
        yield cxx.Let("State", STATE, _WHOLE)
        for axis, length in coarse.extents.items():
            place = cxx.Subscript(cxx.Member(STATE, "extent"), grid.numbers.index(axis))
            yield cxx.Assign(place, named(length))
        for array, table in coarse.tables.items():
            start = cxx.Infix("+", cxx.Member(named(table), "data"), named(coarse.start))
            shape = (named(coarse.extents[axis]) for axis in array.axes)
            yield cxx.Assign(named(array), cxx.call("om::dense", start, *shape))

    def _kernel(self, routine: Kernel) -> Iterator[cxx.Statement]:
        kernel = self.plan.kernels[routine]
        yield from extents(self.plan.grid.ndim)
        if any(stage.lists or stage.scalar_totals for stage in kernel.stages):
            count = cxx.Member(STATE, "calls")
            yield cxx.Assign(count, cxx.plus(count, 1))
        for command in kernel.commands:
            if isinstance(command, Swap):
                arrays = (cxx.Member(STATE, self.names[each]) for each in command)
                yield cxx.Do(cxx.call("om::swap", *arrays))
                continue
            name = f"{self.names[kernel]}stage{command.number}"
            yield from self._stage(name, command.stage, routine)

    def _stage(self, name: str, stage: Stage, routine: Kernel) -> Iterator[cxx.Statement]:
        kernel, deferral = self.plan.kernels[routine], self.plan.deferral
        (later, now), waits = deferral.split(stage), stage in self.plan.waiting
        if later:
            yield self._deferred(f"{name}_late" if now else name, later, kernel, waits)
        if now is None:
            return
        if waits or (not now.on_grid and deferral.writes(now, kernel)):
            yield _pipeline("finish")
        else:
            yield from self._await(deferral.reads(now, kernel))
        yield from self._launch(name, now, routine) + [_STOP] * now.is_guard

    def _repeat(self, command: Repeat) -> list[cxx.Statement]:
        routine, steps, until, failure, tests_first = command
        body: list[cxx.Statement] = [cxx.Do(cxx.call(self.names[routine], STATE, _PIPELINE))]
        body += [_STOP] * bool(failures_in(routine))
        test: list[cxx.Statement] = []
        if until:  # a loop has no other command
            flag = Buffer.scalar(until)
            test += self._await(self.plan.deferral.among([flag]))
            test.append(cxx.If(cxx.Member(STATE, self.names[flag]), [cxx.Return()]))
        body += test
        if steps != 1:
            body = [cxx.For(cxx.Name("step"), 0, steps, body)]
        if failure:
            body.append(cxx.Do(cxx.call("om::fail", RECORD, self.names.codes[failure])))
        return test * tests_first + body

    def _launch(self, name: str, stage: Stage, routine: Kernel) -> list[cxx.Statement]:
        kernel = self.plan.kernels[routine]
        if not stage.axes:
            return [self._on_scalars(name, stage, kernel)]
        function = self._define(name, stage, routine)
        spans = enumerate(stage.domain)
        description = cxx.braces(
            "",
            cxx.Symbol(function),
            cxx.braces("", *(cells(x, a) if x else cxx.braces("Range", 0, 1) for a, x in spans)),
            cxx.braces("", *self.plan.skew(stage, routine)),
            0 if stage.entries else operations(stage),
            bits(stage.undivided),
            bits(uncut_axes(stage)),
        )
        if stage.entries:
            rides = cxx.Constant(stage in self.plan.riding, BOOL)
            return [_pipeline("sample", description, STATE, rides)]
        is_alone = routine.graph.coarse or any(output.failure for output in stage.outputs)
        submit = _pipeline("run_alone" if is_alone else "submit", description, STATE)
        return self._with_totals(name, stage, kernel, submit) if stage.scalar_totals else [submit]

    def _on_scalars(self, name: str, stage: Stage, kernel: KernelPlan) -> cxx.Statement:
        body, parameters = lower_entries(stage, kernel, self.names), [("State&", STATE)]
        self.functions.append(cxx.Function(summary(stage), "void", name, parameters, body))
        return cxx.Do(cxx.call(name, STATE))

    def _define(self, name: str, stage: Stage, routine: Kernel) -> str:
        """It gives the name of the function."""
        if stage.on_grid and stage.sweep is None and stage.batches == 1:
            return self._define_phase(name, stage, routine)
        if stage.entries:
            body = lower_entries(stage, self.plan.kernels[routine], self.names)
        else:
            numbered = enumerate(stage.phases)
            phases = [self._define_phase(f"{name}_phase{k}", each, routine) for k, each in numbered]
            driver = lower_driver(stage, phases, self.names, self.plan.cpu)
            body = [*extents(len(stage.domain)), *driver]
            if stage.local:
                self.column_bytes.append(printer.expression(column_bytes(stage, self.plan.cpu)))
        self.functions.append(cxx.Function(summary(stage), "void", name, _STAGE_PARAMETERS, body))
        return name

    def _define_phase(self, name: str, stage: Stage, routine: Kernel) -> str:
        """A kernel on a coarse grid shares it with one that makes the same stores on the grid."""
        work = Workspace(stage, self.plan.loops[stage], self.plan.kernels[routine], self.names)
        body = lower_stage(work)
        twins = self._bodies.setdefault(routine.graph.stores, {})
        if twin := next((x for x, its in twins.items() if its == (body, work.scratch)), None):
            return twin
        twins[name] = [*body], work.scratch
        if work.scratch:
            self.scratch[name] = work.scratch
            body.insert(0, cxx.Let("auto&", SCRATCH, cxx.Member(WORKER, name)))
        parameters = _STAGE_PARAMETERS + [("Index", BATCH)] * (stage.batches > 1)
        self.functions.append(cxx.Function(summary(stage), "void", name, parameters, body))
        return name

    def _with_totals(
        self, name: str, stage: Stage, kernel: KernelPlan, submit: cxx.Statement
    ) -> list[cxx.Statement]:
        """A task combines the threads' totals."""
        clear, body = list[cxx.Statement](), list[cxx.Statement]()
        homes = [kernel.home(output.buffer) for output in stage.scalar_totals]
        for home, output in zip(homes, stage.scalar_totals, strict=True):
            whole, part = cxx.Name(f"{self.names[home]}total"), own_total(output, self.names[home])
            label, type = member(output, self.names[home])
            self.totals[label] = type
            clear.append(cxx.Assign(part, nothing(output)))
            result = cxx.call("double", whole) if output.is_float_sum else whole
            body += [
                cxx.Let(type, whole, nothing(output)),
                cxx.Each("const Worker&", WORKER, _WORKERS, [combined(output, whole, part)]),
                cxx.Assign(cxx.Member(_NOW, self.names[home]), result),
            ]
        return [
            cxx.Each("Worker&", WORKER, cxx.Member(_PIPELINE, "workers"), clear),
            submit,
            self._task(f"{name}_totals", "Combines the threads' totals.", body, [], homes, True),
        ]

    def _deferred(self, name: str, stage: Stage, kernel: KernelPlan, waits: bool) -> cxx.Statement:
        deferral = self.plan.deferral
        reads, writes = deferral.reads(stage, kernel), deferral.writes(stage, kernel)

        def copies(homes: Iterable[Buffer], *states: cxx.Name) -> list[cxx.Statement]:
            scalars = (self.names[home] for home in homes if not home.rank)
            return [cxx.Assign(*(cxx.Member(state, x) for state in states)) for x in scalars]

        call = self._on_scalars(name, stage, kernel)
        body = [*copies(reads, STATE, _NOW), call, *copies(writes, _NOW, STATE)]
        comment = "The same, once the totals are known."
        return self._task(f"{name}_task", comment, body, reads, writes, waits)

    def _task(
        self,
        name: str,
        comment: str,
        body: list[cxx.Statement],
        reads: Iterable[Buffer],
        writes: Iterable[Buffer],
        follows_grid: bool,
    ) -> cxx.Statement:
        self.functions.append(cxx.Function(comment, "void", name, _TASK_PARAMETERS, body))
        masks = self._bits(reads) | follows_grid, self._bits(writes)
        return _pipeline("defer", cxx.Symbol(name), STATE, *masks)

    def _await(self, reads: list[Buffer]) -> list[cxx.Statement]:
        return [_pipeline("await", self._bits(reads))] if reads else []

    def _bits(self, homes: Iterable[Buffer]) -> int:
        """Bit 0 stands for the grid. Values that share a bit only wait more often."""
        numbers = {home: number for number, home in enumerate(self.plan.deferral.late)}
        return bits(1 + numbers[home] % 62 for home in homes)
