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
    """A machine on a grid, with its state and its compiled kernels. `Machine.build` makes one.

    `sim[name]` reads a static, as `read` does, and `sim[name] = x` assigns to it, as `write` does.
    `list(sim)` gives the names of the statics, and `copy.copy(sim)` an independent simulation.
    Methods take a static or a kernel either by name or as the object that declaring it returned.

    The *interior* is the grid without its *margins*, which are the ghost cells of `"open"` axes.
    """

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
        """The number of interior cells along each axis."""
        return self._grid.as_given.shape

    @property
    def part(self) -> tuple[slice, ...]:
        """A slice for each axis, which says where this MPI rank's `view` lies in the interior.

        Without MPI, the slices cover all of it.
        """
        return tuple(slice(0, size) for size in self.shape)

    @property
    def margins(self) -> Margins:
        """The numbers of ghost cells `(lower, upper)` of each axis. Only open axes have any."""
        return self._grid.margins

    @property
    def backend(self) -> str:
        """The back end in use, which is `"numpy"`, `"cpp"` or `"cuda"`."""
        return self._engine.name

    @property
    def source(self) -> str:
        """The generated C++ or CUDA, or the recorded operations on the NumPy back end."""
        return self._engine.source

    def explain(self, after: str | None = None) -> str:
        """Returns text that says how each kernel runs: its loops, memory, schedule and cost.

        Args:
            after: The name of one of the compiler's passes, to see the kernels as that pass leaves
                them instead. It needs a compiled back end.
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
        """Calls a kernel, and returns the number of calls that it made.

        One `run` of many steps is faster than many runs of one.

        Args:
            kernel: The kernel, or its name.
            steps: The number of calls, by default 1. With `until` it is the most, and by default
                there is no limit.
            until: A bool scalar. The run ends after a call that leaves it true.
            progress: Whether to show progress on the standard error.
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
        """Runs a kernel, and returns an `om.Pullback`, which gives gradients of any misfit.

        This is the vector–Jacobian product. Use it where you compute the misfit outside the
        machine, from the final state.

        Args:
            of: The statics that the misfit may depend on, by default all. Naming them saves memory.
            kernel, steps, wrt, memory: As for `gradient`.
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
        """Runs a kernel, and returns the gradient of a scalar result, by the adjoint method.

        The state moves on as in `run`, so put it back before you take another gradient.

        Args:
            kernel, steps: As for `run`.
            of: The float scalar to differentiate, as the run leaves it.
            wrt: The float or complex statics to differentiate with respect to, as the run finds
                them.
            memory: The most bytes to keep for the backward sweep, by default half of what is free.
                What does not fit is computed again.

        Returns:
            A dict from the name of each static in `wrt` to a derivative of that static's shape.
        """
        if not (result := self._static(of)).is_scalar or not is_float(result.dtype):
            raise WrongTypeError(
                f"a gradient is that of a float scalar, and {result!r} is not one.",
                "store an om.reduce in a scalar, or use sim.vjp.",
            )
        return self.vjp(kernel, steps, wrt=wrt, of=result, memory=memory)({result: 1})

    def jvp(
        self, kernel: str | Routine, steps: int = 1, *, tangents: Mapping[Any, Any]
    ) -> dict[str, Any]:
        """Runs a kernel, and returns how the final state responds to a change in the initial one.

        This is the Jacobian–vector product, or tangent-linear model.

        Args:
            kernel, steps: As for `run`.
            tangents: A dict from statics to the direction in which each changes. The others are
                held fixed.

        Returns:
            A dict from the name of each float or complex static to its derivative in that
            direction.
        """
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
        """Returns a read-only NumPy copy of a static, or a NumPy number for a scalar.

        Components come first. With MPI, all ranks call it, and each gets the whole array.

        Args:
            name: The static, or its name.
            margins: Whether to include the ghost cells of open axes.
        """
        with self._lock:
            copy = self._engine.to_host(self._cells(self._static(name), margins))
        copy.flags.writeable = False
        return copy[()] if copy.ndim == 0 else copy

    def write(self, name: str | Static, x: Any, margins: bool = False) -> None:
        """Copies data into a static.

        Args:
            x: A number or an array, which broadcasts as in NumPy. A `DataArray` is matched by the
                names of its dimensions. With MPI, every rank gives the data of the whole grid.
            name, margins: As for `read`.
        """
        static = self._static(name)
        data = intake.assignable(x, static, self._grid, margins, self._engine)
        with self._lock:
            self._state.check_writable(static)
            self._assign(static, data, margins)

    def _assign(self, static: Static, data: Any, margins: bool) -> None:
        with np.errstate(over="ignore"):
            self._bindings.assign(self._cells(static, margins), data)

    def view(self, name: str | Static) -> Any:
        """Returns a static's interior as a writable array, without a copy.

        It is a NumPy array, or a CuPy array on a GPU. With MPI it covers this rank's `part`. It
        stays up to date while you hold it, which may cost each `run` a copy.
        """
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
        """Makes your own array the storage of a static.

        Each `run` then starts from that array, and leaves its result there.

        Args:
            name: An array or a table of the machine, or its name.
            array: A NumPy array, a `DataArray`, or any array with `__dlpack__`. It must have the
                static's type and shape, margins included, and no gaps in memory. With MPI it holds
                this rank's part. `None` lets go of your array, and the static keeps its numbers.
        """
        with self._lock:
            self._bindings.bind(self._static(name), array)

    def save(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Writes the whole state to a checkpoint, which `restore` can read.

        An earlier checkpoint at that path is replaced only when the new one is complete.

        Args:
            path: A path that ends in `.zarr` gives a Zarr store, and needs the extra `zarr`. Any
                other gives a NetCDF-4 file.
            overwrite: Whether to replace an old file that is not a checkpoint. By default it is
                kept under a numbered name, such as `run.1.nc`.
        """
        with self._lock:
            writing.save(self._state, path, overwrite=overwrite)

    def restore(self, path: str | os.PathLike[str]) -> None:
        """Loads the whole state from a checkpoint that `save` wrote, in NetCDF-4 or Zarr.

        The grid and the statics must match, but the back end and the number of MPI ranks may
        differ. If the file is refused, the state stays as it was.
        """
        with self._lock:
            reading.restore(self._state, path)

    def series(
        self,
        path: str | os.PathLike[str],
        *names: str | Static,
        resume: bool = False,
        overwrite: bool = False,
    ) -> writing.Series:
        """Returns an `om.Series`, a file to which each `append` adds a snapshot.

        Args:
            path: As for `save`: Zarr if it ends in `.zarr`, and otherwise NetCDF-4.
            *names: The statics to record, by default all.
            resume: Whether to continue an existing file, as after `restore`.
            overwrite: Whether to replace an existing file. With neither option, it is kept under a
                numbered name.
        """
        statics = dict.fromkeys(map(self._static, names or self))
        return writing.Series(self._state, path, list(statics), resume, overwrite)

    def to_xarray(self) -> Any:
        """Returns a copy of every static, without margins, as an `xarray.Dataset`.

        It needs the extra `xarray`.
        """
        with self._lock:
            return datasets.to_xarray(self._state, self.read)

    def peek(self, kernel: str | Routine, name: str) -> Any:
        """Returns an intermediate value of a kernel, as its next call would compute it.

        The result is NumPy data, without margins. The state does not change.

        Args:
            kernel: The kernel, or its name.
            name: The name that the kernel gave the value, with `b.name`.
        """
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
        """Times a kernel, and returns text with the time and memory bandwidth of each stage.

        A stage is one of the loops over the grid that `explain` lists. The state is put back
        afterwards. It needs a compiled back end. With MPI, all ranks call it, and each gets its own
        times.
        """
        with self._lock, self._bindings.running(routine := self._routine(kernel)):
            self._state.team.agree(f"profile {routine.name!r}")
            return profile(self._engine, routine, self._drive, self._state.team)

    def plot(
        self, name: Any, path: Any = None, *, at: Any = None, ax: Any = None, **style: Any
    ) -> Any:
        """Plots a static as a line or an image, and returns the Matplotlib figure.

        It needs the extra `plot`.

        Args:
            name: A static, its name, or `(name, component)`.
            path: A file to write, such as `"u.png"`. Without one, `plt.show()` shows the figure.
            at: A dict from axes to the index at which to slice each. By default, any axes before
                the last two are sliced in the middle.
            ax: Your own Matplotlib `Axes` to draw in, or one for each panel.
            **style: `title`, `vmin`, `vmax`, and the options of Matplotlib's `plot` or `imshow`.
        """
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
        """Runs a kernel, and returns a `Movie` of a static. It needs the extra `plot`.

        Args:
            kernel: The kernel, or its name.
            path: A `.gif`, `.html` or `.mp4` file to write. The last needs ffmpeg.
            frames: The number of frames. The first shows the present state.
            steps: The number of calls between frames.
            fps: Frames per second.
            name, at, **style: As for `plot`.
        """
        with needs_extra():
            from .plotting import fields

        return fields.animate(self._subject, kernel, name, path, frames, steps, at, fps, style)

    def draw(self, kernel: str | Routine, path: Any = None) -> Any:
        """Draws how data flow through a kernel, and returns the Matplotlib figure.

        It has a panel for each stage that `explain` lists. It needs the extra `plot`.

        Args:
            kernel: The kernel, or its name.
            path: As for `plot`.
        """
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
