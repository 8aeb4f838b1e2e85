"""A built machine: its state, and the means to run its kernels."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager, nullcontext
from copy import deepcopy
from functools import partial
from typing import Any

import numpy as np

from .analysis.report.explain import explain_pass
from .analysis.semantics.bounds import Margins
from .analysis.semantics.grid import Grid
from .arguments import byte_count, whole_number
from .builder.ir.dtypes import is_float, is_inexact
from .builder.ir.program import Program, Routine, stored_by
from .builder.ir.statics import Static, as_flag
from .errors import WrongTypeError, WrongValueError, needs_extra
from .plotting.subject import Subject
from .runtime import intake
from .runtime.binding import Bindings
from .runtime.debug.blow_up import Watch
from .runtime.debug.checked import Rehearsal
from .runtime.debug.peek import peek
from .runtime.debug.profile import profile
from .runtime.derivatives.calls import (
    Derivatives,
    Pullback,
    checked_values,
    inexact_statics,
    on_host,
)
from .runtime.engines.base import Engine
from .runtime.engines.layout_views import IndirectView, TiledView
from .runtime.files import datasets, reading, writing
from .runtime.pacing import Between, Driver, run_in_batches
from .runtime.state import History, State
from .runtime.threads import FairLock


class Simulation:
    """What `Machine.build` returns."""

    def __init__(
        self,
        program: Program,
        grid: Grid,
        engine: Engine,
        again: Callable[[], Simulation],
        derive: Callable[[Program, Grid], Simulation],
        check: bool,
    ) -> None:
        """`again` builds another like it, and `derive` one for a derivative."""
        self._again, self._lock, self._derivatives = again, FairLock(), Derivatives(derive)
        self._program, self._grid, self._engine = program, grid, engine
        self._static, self._routine = program.static, program.routine
        self._bindings = Bindings(program, grid, engine, partial(grid.index_of, margins=True))
        self._state = State(program, grid, engine, self._bindings, self._lock)
        self._routines, self._batch = program.shown, engine.batch
        self._drive: Driver = run_in_batches
        self._rehearsal = Rehearsal(program, grid) if check else None

    @property
    def shape(self) -> tuple[int, ...]:
        """The size of the interior."""
        return self._grid.as_given.shape

    @property
    def part(self) -> tuple[slice, ...]:
        """Where `view` lies in the interior: all of it, unless ranks share the grid."""
        return tuple(slice(0, size) for size in self.shape)

    @property
    def margins(self) -> Margins:
        """The (lower, upper) margin of each axis. Only open axes have any."""
        return self._grid.margins

    @property
    def backend(self) -> str:
        """The back end in use: "numpy", "cpp" or "cuda"."""
        return self._engine.name

    @property
    def source(self) -> str:
        """The generated code; for the numpy back end, the graphs that it interprets."""
        return self._engine.source

    def explain(self, after: str | None = None) -> str:
        """The stages, buffers, schedule and cost of each kernel, with the lines they come from.

        With the name of one of the compiler's passes, each kernel as it stands `after` that.
        """
        if after is None:
            notes = "".join(f"{note}\n\n" for note in self._program.notes)
            return notes + self._engine.explain() + self._derivatives.explain()
        if self._engine.plan is None:
            raise WrongValueError("the numpy back end runs no passes.", 'use "cpp" or "cuda".')
        return explain_pass(self._engine.plan, after)

    def run(
        self,
        kernel: str | Routine,
        steps: int | None = None,
        *,
        until: str | Static | None = None,
        progress: bool = False,
    ) -> int:
        """Calls a kernel `steps` times, or until a call leaves the bool scalar `until` true.

        Returns the number of calls.
        """
        routine = self._routines.get(kernel) if type(kernel) is str else None
        routine = routine or self._routine(kernel)
        if steps is not None:
            steps = whole_number(steps, "steps", least=0)
        elif until is None:
            steps = 1
        with self._lock:
            is_whole = self._engine.steps_at_once and routine not in self._engine.long
            self._lock.is_midway = not is_whole or bool(self._bindings.arrays)
            try:
                if steps == 1 and until is None and not progress and self._bindings.are_idle:
                    return self._call(routine)
                return self._run(routine, steps, until, progress)
            finally:
                self._lock.is_midway = False

    def _run(self, routine: Routine, steps: int | None, until: object, progress: bool) -> int:
        flag = None if until is None else self._flag(until, routine, endless=steps is None)
        self._agree(routine, steps, flag)
        is_shown = progress and not self._state.team.rank
        with self._bindings.running(routine), _bar(routine, steps, is_shown) as bar:
            pause = partial(self._pause, routine, bar)
            if steps is None:
                return self._run_watched(routine, flag, pause)
            return self._run_in_batches(routine, steps, flag, pause)

    def _run_watched(self, routine: Routine, flag: Static | None, pause: Between) -> int:
        """After a blow-up, a run with no count of steps would never end."""
        assert flag
        watch, done = self._watch(routine, 0), 0

        def between(more: int, is_last: bool) -> None:
            (watch.check if is_last else watch.glance)(done + more)
            pause(done + more, is_last)

        while not (done and self._engine.storage(flag)):
            done += self._run_in_batches(routine, watch.settles_at, flag, between)
        return done

    def _watch(self, routine: Routine, step: int) -> Watch:
        return Watch(self._program.as_written(routine), self._live, step, self._state.team.total)

    def _agree(self, routine: Routine, steps: int | None, flag: Static | None) -> None:
        until = f" until {flag.name!r}" if flag else ""
        self._state.team.agree(f"run {routine.name!r} for {steps} step(s){until}")

    def _live(self, static: Static) -> Any:
        """Its interior in the midst of a run, when a bound array may not be up to date."""
        return self._engine.unfolded(
            self._within_storage(self._engine.storage(static), static, False)
        )

    def _pause(self, routine: Routine, bar: Any, done: int, is_last: bool) -> None:
        if bar is not None:
            self._engine.wait()
            bar(done)
        if self._lock.is_wanted and not is_last:
            self._bindings.copy_out(routine)
            self._lock.give_way()
            self._bindings.copy_in()

    def _call(self, routine: Routine) -> int:
        if self._rehearsal or routine in self._engine.long:
            return self._run_in_batches(routine, 1, None, None)
        return self._engine.run(routine, 1, None)

    def _run_in_batches(
        self, routine: Routine, steps: int | None, flag: Static | None, between: Between | None
    ) -> int:
        before = partial(self._rehearse, self._rehearsal, routine) if self._rehearsal else None
        return self._drive(self._engine, routine, steps, flag, between, before)

    def _rehearse(self, rehearsal: Rehearsal, routine: Routine) -> None:
        self._bindings.copy_out(routine)
        rehearsal.check(self._state, routine)

    def vjp(
        self,
        kernel: str | Routine,
        steps: int = 1,
        *,
        wrt: Any,
        of: Any = None,
        memory: float | None = None,
    ) -> Pullback:
        """Runs, and returns a function from cotangents of the last state to those of `wrt`.

        `of` names the statics that may have a cotangent, so that less is kept. `memory` caps the
        bytes that are kept, by default at half of what is free. The rest is computed again.
        """
        routine, steps = self._routine(kernel), whole_number(steps, "steps", least=0)
        wrt = inexact_statics(wrt, "`wrt`", self._program)
        of = None if of is None else inexact_statics(of, "`of`", self._program)
        with self._lock:
            return self._derivatives.vjp(self, routine, steps, wrt, of, byte_count(memory))

    def gradient(
        self,
        kernel: str | Routine,
        steps: int = 1,
        *,
        of: str | Static,
        wrt: Any,
        memory: float | None = None,
    ) -> dict[str, Any]:
        """Runs, and returns the derivatives of the scalar `of` by the first values of `wrt`."""
        if not (result := self._static(of)).is_scalar or not is_float(result.dtype):
            raise WrongTypeError(
                f"a gradient is that of a float scalar, and {result!r} is not one.",
                "store an om.reduce in a scalar, or use sim.vjp.",
            )
        return self.vjp(kernel, steps, wrt=wrt, of=result, memory=memory)({result: 1})

    def jvp(
        self, kernel: str | Routine, steps: int = 1, *, tangents: Mapping[Any, Any]
    ) -> dict[str, Any]:
        """Runs, and returns the tangents of the last state, given some of the first."""
        routine, steps = self._routine(kernel), whole_number(steps, "steps", least=0)
        values = checked_values(tangents, "the tangents", self._program, self)
        with self._lock:
            last = self._derivatives.jvp(self, routine, steps, values)
            return on_host({x: last(x) for x in self._program.statics if is_inexact(x.dtype)}, self)

    @property
    def _home(self) -> Any:
        """The library of the arrays that `_snapshot` gives."""
        return self._engine.xp

    def _snapshot(self, static: Static, margins: bool = False) -> Any:
        """A copy where the kernels run."""
        return self._engine.unfolded(self._cells(static, margins)).copy()

    def _copy(self, static: Static, source: Simulation) -> None:
        source._engine.wait()
        self._assign(static, source._engine.unfolded(source._cells(static, True)), margins=True)

    def read(self, name: str | Static, margins: bool = False) -> Any:
        """A read-only NumPy copy of the interior, or of the whole allocation; components first."""
        with self._lock:
            copy = self._engine.to_host(self._cells(self._static(name), margins))
        copy.flags.writeable = False
        return copy[()] if copy.ndim == 0 else copy

    def write(self, name: str | Static, x: Any, margins: bool = False) -> None:
        """Assigns to the interior, or to the whole allocation, with NumPy's broadcasting."""
        static = self._static(name)
        data = intake.assignable(x, static, self._grid, margins, self._engine)
        with self._lock:
            self._state.check_writable(static)
            self._assign(static, data, margins)

    def _assign(self, static: Static, data: Any, margins: bool) -> None:
        with np.errstate(over="ignore"):
            self._bindings.assign(self._cells(static, margins), data)

    def view(self, name: str | Static) -> Any:
        """The interior itself, as a writable NumPy or CuPy array, for as long as it is held."""
        static = self._static(name)
        with self._lock:
            if isinstance(stored := self._bindings.storage(static), IndirectView):
                self._unfold(static, stored)
            return self._bindings.leased(static, self._cells(static, margins=False))

    def _unfold(self, static: Static, stored: IndirectView) -> None:
        if isinstance(stored, TiledView) and static not in self._grid.chosen:
            raise WrongValueError(
                f"no strided view can show {static.name!r}, whose layout has "
                f"{stored.layout.describe(static.axes)}.",
                'read and assign it, which converts; or use stride=1 with "soa" or "aos".',
            )
        self._bindings.unfold(static)

    def bind(self, name: str | Static, array: Any) -> None:
        """Makes a NumPy or DLPack array the storage: each `run` starts from it, and ends in it.

        With None, the static keeps its numbers, in storage of its own again.
        """
        with self._lock:
            self._bindings.bind(self._static(name), array)

    def save(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Writes the whole state to a NetCDF-4 file, which is replaced only when all is written.

        An old file that is no checkpoint is kept under a numbered name, unless `overwrite`.
        """
        with self._lock:
            writing.save(self._state, path, overwrite=overwrite)

    def restore(self, path: str | os.PathLike[str]) -> None:
        """Takes the state from a file of `save`. If the file is refused, nothing changes."""
        with self._lock:
            reading.restore(self._state, path)

    def series(
        self,
        path: str | os.PathLike[str],
        *names: str | Static,
        resume: bool = False,
        overwrite: bool = False,
    ) -> writing.Series:
        """A NetCDF-4 file, to which each `append` adds a snapshot of these statics, or of all.

        An old file is kept under a numbered name, unless `resume` continues it or `overwrite`
        replaces it.
        """
        statics = dict.fromkeys(map(self._static, names or self))
        return writing.Series(self._state, path, list(statics), resume, overwrite)

    def to_xarray(self) -> Any:
        """A copy of every static's interior, as an `xarray.Dataset`."""
        with self._lock:
            return datasets.to_xarray(self._state, self.read)

    def peek(self, kernel: str | Routine, name: str) -> Any:
        """The interior of a value from `b.name`, as the kernel's next call would compute it."""
        with self._lock:
            state, routine = self._state, self._routine(kernel)
            state.team.agree(f"peek at {name!r} in {routine.name!r}")
            return peek(
                self._program,
                self._grid,
                routine,
                name,
                lambda x: state.team.broadcast(state.allocation(x)),
            )

    def profile(self, kernel: str | Routine) -> str:
        """The calls, time and bandwidth of each stage. It runs them, and puts the state back."""
        with self._lock, self._bindings.running(routine := self._routine(kernel)):
            self._state.team.agree(f"profile {routine.name!r}")
            return profile(self._engine, routine, self._drive, self._state.team)

    def plot(
        self, name: Any, path: Any = None, *, at: Any = None, ax: Any = None, **style: Any
    ) -> Any:
        """A matplotlib figure of a static or `(name, component)`: a line, an image or a slice."""
        with needs_extra():
            from .plotting import fields

        return fields.plot(self._subject, name, path, at, ax, style)

    def animate(
        self,
        kernel: str | Routine,
        name: Any,
        path: Any = None,
        *,
        frames: int = 50,
        steps: int = 1,
        at: Any = None,
        fps: float = 15,
        **style: Any,
    ) -> Any:
        """Films a static as `plot` shows it, with `steps` calls of a kernel between frames."""
        with needs_extra():
            from .plotting import fields

        return fields.animate(self._subject, kernel, name, path, frames, steps, at, fps, style)

    def draw(self, kernel: str | Routine, path: Any = None) -> Any:
        """A matplotlib figure of a kernel's dataflow graph, with its stages."""
        with needs_extra():
            from .plotting import draw_kernel

        return draw_kernel.draw(self._subject, kernel, path)

    def _repr_html_(self) -> str:
        from .plotting import notebook

        return notebook.simulation_html(self._subject)

    def __getitem__(self, name: str | Static) -> Any:
        return self.read(name)

    def __setitem__(self, name: str | Static, x: Any) -> None:
        self.write(name, x)

    def __iter__(self) -> Any:
        """The names of the statics."""
        return (static.name for static in self._program.statics)

    def __copy__(self) -> Simulation:
        """One with the same numbers, in storage of its own."""
        with self._lock:
            return _restarted(
                self._again, self._state.history, ((name, self.read(name, True)) for name in self)
            )

    def __deepcopy__(self, _: object) -> Simulation:
        return self.__copy__()

    def __reduce__(self) -> tuple[Any, ...]:
        with self._lock:
            return _restarted, (
                self._again,
                deepcopy(self._state.history),
                [(name, self.read(name, True)) for name in self],
            )

    def __repr__(self) -> str:
        size = "×".join(map(str, self.shape))
        return f"<simulation of {self._program.owner.name!r} on {size} cells, {self.backend}>"

    def _cells(self, static: Static, margins: bool) -> Any:
        return self._within_storage(self._bindings.storage(static), static, margins)

    def _within_storage(self, storage: Any, static: Static, margins: bool) -> Any:
        is_whole = not static.axes or (margins and not self._grid.widened)
        return storage if is_whole else storage[self._grid.index_of(static, margins)]

    @property
    def _subject(self) -> Subject:
        plan, lead = self._engine.plan, self._state.team.lead
        return Subject(self._program, self._grid, self.backend, plan, self.read, self.run, lead)

    def _flag(self, until: object, routine: Routine, endless: bool) -> Static:
        flag = as_flag(self._static(until) if isinstance(until, str | Static) else until)
        if endless and flag not in stored_by(routine) and not self._engine.storage(flag):
            raise WrongValueError(
                f"{routine.name!r} never stores {flag.name!r}, so the run would not end.",
                "store the condition in it, or give a number of steps.",
            )
        return flag


def _restarted(
    again: Callable[[], Simulation], history: History, state: Iterable[tuple[str, Any]]
) -> Simulation:
    sim = again()
    sim._state.history = deepcopy(history)
    for name, data in state:
        sim.write(name, data, margins=True)
    return sim


def _bar(routine: Routine, steps: int | None, is_wanted: bool) -> AbstractContextManager[Any]:
    if not is_wanted:
        return nullcontext()
    from .runtime.progress import counting_steps

    return counting_steps(routine.name, steps)
