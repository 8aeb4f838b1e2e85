"""A built program, as statements."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator

from ..analysis.boxes import show_reach
from ..analysis.ir.buffers import Buffer
from ..analysis.ir.plan import KernelPlan, Plan
from ..analysis.ir.stages import Stage, stage_graph
from ..analysis.legality import queries
from ..analysis.legality.checks import axes_of, dependent_pairs
from ..analysis.semantics.grid import Grid
from ..builder.ir.program import Kernel, Routine, kernel_calls, loaded_by, stored_by
from ..emit.syntax.names import name_everything
from ..errors import Location
from ..simulation import Simulation
from .triples import OM, Node, Triple, about, individual


class Build:
    """Each build is a machine of its own, because stages differ with shape and schedule."""

    def __init__(self, sim: Simulation) -> None:
        self._program, self._plan = sim._program, sim._engine.plan
        places = [each.at for each in self._program.statics] + [
            each.at for each in self._program.routines
        ]
        told = repr([sim.backend, sim.source, sim.explain(), places])
        self.name, self._key = self._program.owner.name, hashlib.sha256(told.encode()).hexdigest()

    def _node(self, *path: object) -> Node:
        return individual("machine", self.name, self._key[:16], *path)

    def static(self, name: str) -> Node:
        return self._node("static", name)

    def describe(self) -> Iterator[Triple]:
        machine = self._node()
        yield from about(machine, OM.Machine, name=self.name)
        for static in dict.fromkeys([*self._program.statics, *self._program.all_statics]):
            yield machine, OM.hasStatic, (node := self.static(static.name))
            yield from about(node, OM.Static, name=static.name, dtype=str(static.dtype))
            yield from _origin(node, static.at)
        for routine in self._program.routines:
            yield machine, OM.hasRoutine, (node := self._node("routine", routine.name))
            yield from self._routine(node, routine)
        if self._plan:
            yield from self._stages(self._plan)

    def _routine(self, node: Node, routine: Routine) -> Iterator[Triple]:
        is_kernel = isinstance(routine, Kernel)
        yield from about(node, OM.Kernel if is_kernel else OM.Routine, name=routine.name)
        yield from _origin(node, routine.at)
        for call in () if isinstance(routine, Kernel) else routine.calls:
            yield node, OM.calls, self._node("routine", call.name)
        read = loaded_by(routine).union(*(k.graph.tables_read for k in kernel_calls(routine)))
        yield from ((node, OM.reads, self.static(s.name)) for s in read)
        yield from ((node, OM.writes, self.static(s.name)) for s in stored_by(routine))

    def _stages(self, plan: Plan) -> Iterator[Triple]:
        names = name_everything(plan)
        for routine, kernel in plan.all_kernels:
            title = names[kernel]
            nodes = {s: self._node(f"{title}stage{n}") for n, s in enumerate(kernel.stages)}
            graph = stage_graph(kernel.stages)
            for number, (stage, node) in enumerate(nodes.items()):
                yield self._node("routine", routine.name), OM.hasStage, node
                yield from about(node, OM.Stage, function=f"{title}stage{number}")
                for maker in (m for kept in graph.pred[stage] for m in graph.pred[kept]):
                    assert isinstance(maker, Stage)
                    yield node, OM.dependsOn, nodes[maker]
                yield from _loops(node, stage)
                yield from self._accesses(node, title, stage, kernel, plan.grid)
                yield from self._dependences(node, title, stage, kernel, plan.grid)

    def _using(self, user: Node, title: str, buffer: Buffer) -> Iterator[Triple]:
        if buffer.role == "kept":
            node = self._node(title, buffer.name, buffer.number, buffer.type.dtype)
            yield from about(node, OM.Buffer, name=buffer.name, dtype=str(buffer.type.dtype))
        else:
            node = self.static(buffer.name)
        yield user, OM.buffer, node

    def _accesses(
        self, owner: Node, title: str, stage: Stage, kernel: KernelPlan, grid: Grid
    ) -> Iterator[Triple]:
        changed = {kernel.home(buffer) for buffer in stage.writes}
        for number, (buffer, reach) in enumerate(stage.reads.items()):
            spans = (reach[axis] for axis in sorted(buffer.axes, key=grid.numbers.__getitem__))
            offsets = show_reach(spans).strip("[]")
            yield owner, OM.hasAccess, (node := Node(f"{owner}/read{number}"))
            is_safe = kernel.home(buffer) not in changed
            yield from about(node, OM.Read, offsets=offsets or None, readOnly=is_safe)
            yield from self._using(node, title, buffer)
        for number, buffer in enumerate(stage.writes):
            home = kernel.home(buffer)
            over = self.static(home.name) if home.role == "state" else None
            yield owner, OM.hasAccess, (node := Node(f"{owner}/write{number}"))
            yield from about(node, OM.Write, overwrites=over)
            yield from self._using(node, title, buffer)

    def _dependences(
        self, owner: Node, title: str, stage: Stage, kernel: KernelPlan, grid: Grid
    ) -> Iterator[Triple]:
        axes = axes_of(grid, any_size=False)
        found = dict.fromkeys(
            (buffer, each.kind, each.distance, read.at, write.at)
            for buffer, write, read, reverse in dict.fromkeys(dependent_pairs(stage, kernel.stages))
            for each in queries.report(write, read, axes, reverse).dependences
            if set(each.direction) != {"="}
        )
        for number, (buffer, kind, steps, *places) in enumerate(found):
            distance = ", ".join("*" if n is None else str(n) for n in steps)
            yield owner, OM.hasDependence, (node := Node(f"{owner}/dependence{number}"))
            yield from about(node, OM.Dependence, kind=kind, distance=distance or None)
            yield from self._using(node, title, buffer)
            yield from _origin(node, *places)


def _loops(owner: Node, stage: Stage) -> Iterator[Triple]:
    for number, nest in enumerate(stage.nests if stage.axes else ()):
        yield owner, OM.hasLoop, (node := Node(f"{owner}/loop{number}"))
        yield from about(node, OM.Loop)
        made = [ring.expr.origin for ring in nest.rings] + [o.origin for o in nest.outputs]
        yield from _origin(node, *[each.at for each in made] or [stage.at])


def _origin(subject: Node, *places: Location) -> Iterator[Triple]:
    for file, line in places:
        yield subject, OM.origin, (node := individual("line", file, line))
        yield from about(node, OM.SourceLine, file=file, line=line)
