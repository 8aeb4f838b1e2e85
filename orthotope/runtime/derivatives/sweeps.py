"""The forward and reverse sweeps of a run, in a simulation of their own."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping
from functools import partial
from itertools import takewhile
from typing import TYPE_CHECKING, Any

from ...analysis.derivatives.programs import Adjoint
from ...analysis.ir.host import Repeat
from ...analysis.report.explain import in_bytes
from ...builder.ir.program import Routine, loops_in
from ...builder.ir.statics import Static
from ...errors import OutOfMemoryError
from .checkpoints import Action, Budget, actions, advances, budget
from .trace import Trace
from .transfer import give_back, take_state

if TYPE_CHECKING:
    from ...simulation import Simulation

Tape = Mapping[Static, Any]  # arrays with a slot for each call


class Sweeps:
    """It keeps its memory from one run to the next, since new pages cost as much as a sweep."""

    def __init__(self, adjoint: Adjoint, sim: Simulation) -> None:
        self.adjoint, self.sim, self._engine = adjoint, sim, sim._engine
        most = sim._state.team.most
        self._slots = {
            whole: most(sum(self._engine.tape(x, 1).strides[0] for x in unit.taped))
            for whole, unit in adjoint.units.items()
        }
        planes = (self._engine.unfolded(self._engine.plane(x)) for x in adjoint.state)
        self._checkpoint = most(sum(plane.nbytes for plane in planes))
        self._trace, self._budget = Trace(), Budget(1, 0)
        self._rest: Iterator[Action] | None = None  # what is left of the first reverse sweep
        self.release()

    def release(self) -> None:
        self._tapes: dict[Routine, Tape] = {}
        self._lengths = Counter[Routine]()
        self._checkpoints: list[dict[Static, Any]] = []

    @property
    def nbytes(self) -> int:
        tapes = sum(self._slots[unit] * length for unit, length in self._lengths.items())
        return tapes + self._checkpoint * len(self._checkpoints)

    def forward(self, source: Simulation, routine: Routine, steps: int, memory: int | None) -> None:
        """Runs from the state of `source`, and leaves the last state there."""
        take_state(self.sim, source)
        try:
            self._trace = self._traced(source, routine, steps)
            self._allocate(source, memory)
            if self._budget.checkpoints:
                self._do(Action("save", 0))
            self._rest = actions(self._blocks, self._budget.checkpoints)
            for action in takewhile(lambda each: each.kind != "reverse", self._rest):
                self._do(action)
        finally:
            give_back(self.sim, source, routine)

    def reverse(self) -> None:
        """Takes the cotangents in its simulation from the last state to the first."""
        rest, self._rest = self._rest, None
        self.sim.run(self.adjoint.start)
        if rest is None and self._budget.checkpoints:
            self._do(Action("restore", 0))
            rest = actions(self._blocks, self._budget.checkpoints)
        elif self._blocks:
            self._do(Action("reverse", self._blocks - 1))
        for action in rest or ():
            self._do(action)

    def _traced(self, source: Simulation, routine: Routine, steps: int) -> Trace:
        """Only a run can tell how long a loop with `until` lasts."""
        trace, units, sim = Trace(), self.adjoint.units, self.sim
        if all(loop.until is None for loop in loops_in(routine)):
            trace.follow(Repeat(routine, steps), units, lambda command: command.steps, bool)
            return trace

        def run(command: Repeat) -> int:
            return sim.run(command.routine, command.steps, until=command.until)

        trace.follow(Repeat(routine, steps), units, run, sim.read)
        take_state(sim, source)
        return trace

    # Memory

    @property
    def _blocks(self) -> int:
        return -(-len(self._trace) // self._budget.block)

    def _allocate(self, source: Simulation, memory: int | None) -> None:
        if memory is None:
            free = self._engine.free_memory() + self.nbytes
            team = source._state.team  # all of whose ranks may share this memory
            memory = min(team.each(int(free // (2 * team.size))))
        calls = Counter[Routine]()
        for unit, count in self._trace.stretches(0, len(self._trace)):
            calls[unit] += count
        slot = sum(self._slots[unit] for unit in calls)
        if (whole := sum(self._slots[unit] * n for unit, n in calls.items())) <= memory:
            self._budget = Budget(max(len(self._trace), 1), 0)
        elif slot + self._checkpoint <= memory:
            self._budget = budget(len(self._trace), slot, self._checkpoint, memory)
        else:
            least = min(whole, slot + self._checkpoint)
            raise OutOfMemoryError(
                f"the derivative cannot make do with {in_bytes(memory)}.",
                f"allow it memory={least} or more. With {whole}, nothing is computed twice.",
            )
        lengths = Counter({unit: min(n, self._budget.block) for unit, n in calls.items()})
        if lengths != self._lengths:
            self.release()
            units, tape = self.adjoint.units, self._engine.tape
            self._tapes = {u: {x: tape(x, n) for x in units[u].taped} for u, n in lengths.items()}
            self._lengths = lengths
        del self._checkpoints[self._budget.checkpoints :]

    # Actions

    def _do(self, action: Action) -> None:
        engine, (kind, number) = self._engine, action
        if kind == "save" and number == len(self._checkpoints):
            planes = ((x, engine.plane(x)) for x in self.adjoint.state)
            self._checkpoints.append({x: engine.xp.empty(y.shape, y.dtype) for x, y in planes})
        if kind in ("save", "restore"):
            for static, copy in self._checkpoints[number].items():
                engine.assign(*[copy, engine.plane(static)][:: 1 if kind == "save" else -1])
        else:
            self._sweep(kind, number)

    def _sweep(self, kind: str, block: int) -> None:
        used, stretches, size = Counter[Routine](), [], self._budget.block
        for whole, calls in self._trace.stretches(block * size, (block + 1) * size):
            stretches.append((whole, range(used[whole], used[whole] + calls)))
            used[whole] += calls
        if kind == "reverse":
            stretches = [(whole, slots[::-1]) for whole, slots in reversed(stretches)]
        for whole, slots in stretches:
            unit = self.adjoint.units[whole]
            routine = {"advance": unit.plain, "tape": unit.forward, "reverse": unit.reverse}[kind]
            if kind == "advance" or not unit.taped:
                self.sim.run(routine, len(slots))
            else:
                run = partial(self.sim.run, routine)
                is_whole = self.sim._routine(routine) not in self._engine.long
                at_once = is_whole and self.sim._state.team.is_alone
                self._engine.run_on_tape(self._tapes[whole], slots, run, at_once)

    def explain(self) -> str:
        calls, (block, checkpoints) = len(self._trace), self._budget
        taped = ", ".join(x.name for x in self.adjoint.derived.program.hidden if x.is_taped)
        lines = [
            f"{calls} call(s) keep {in_bytes(self.nbytes)}; the tape holds {taped or 'nothing'}"
        ]
        if checkpoints:
            again = advances(self._blocks, checkpoints) / self._blocks
            lines.append(
                f"it has room for {block} call(s), and with {checkpoints} checkpoint(s) the run is "
                f"repeated {again:.2f} time(s)"
            )
        return "\n".join([*lines, "", self.sim.explain()])
