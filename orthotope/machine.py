"""Machine: where statics and kernels are declared, and from where they are built."""

from __future__ import annotations

import os
import sys
from cmath import isfinite, isinf
from collections.abc import Callable, Mapping
from collections.abc import Sequence as SequenceOf
from dataclasses import replace
from functools import partial
from numbers import Real
from pathlib import Path
from typing import Any, overload

from . import limits
from .analysis.derivatives.exports import with_adjoints
from .analysis.expansion.expand import expand
from .analysis.layouts import Layout
from .analysis.legality.user_schedule import check_names
from .analysis.schedule import Schedule, Schedules
from .analysis.semantics.grid import Grid, make_grid
from .analysis.solvers.generate import without_solvers
from .arguments import one_of, one_or_several, valid_name, whole_number
from .backends import BACKENDS
from .build import Options, export, language_for, simulate
from .builder import nodes
from .builder.declarations import attributes, axes_and_faces, new_owner
from .builder.functions import Axes
from .builder.ir.dtypes import (
    COMPLEX128,
    FLOAT64,
    INT64,
    Type,
    as_dtype,
    is_complex,
    is_float,
    kind,
    rounded,
)
from .builder.ir.failures import Failure
from .builder.ir.program import Kernel, Loop, Program, Routine, Sequence, calls_of
from .builder.ir.statics import Components, Static, as_flag, check_owner, find_static
from .builder.solving import Tolerance, check_unknown, solver
from .builder.tracing import Builder, record
from .errors import (
    ConvergenceError,
    DoesNotFitError,
    UnknownNameError,
    WrongTypeError,
    WrongValueError,
    user_line,
)
from .mathematics.implicit import METHODS, ImplicitStep
from .runtime.derivatives.calls import inexact_statics
from .simulation import Simulation

KernelFunction = Callable[[Builder], object]
Shape = int | SequenceOf[int] | Mapping[Any, int]


class Machine:
    """A model on a grid: the data that hold its state, and the kernels that change them.

    Declare the data with `array`, `scalar` and `table`. Each returns a *static*, which is a handle
    on storage that lasts from one call to the next. Declare the computations with `kernel`. Then
    `build` gives a simulation, whose methods take these handles or their names.

    Args:
        name: A name for files, plots and exported code.
        ndim: The number of axes, from 1 to 6. It is not needed if you give `axes`.
        axes: The names of the axes in NumPy's order, such as `("y", "x")`, or a dict from each name
            to the units of its positions. Whatever takes an axis takes its name or its number.
    """

    def __init__(
        self,
        name: str,
        ndim: int | None = None,
        *,
        axes: SequenceOf[str] | Mapping[str, str | None] | None = None,
    ) -> None:
        self._owner = new_owner(name, ndim, axes)
        self._statics: dict[str, Static] = {}
        self._planes: dict[str, Static] = {}  # also by the names of their real and imaginary parts
        self._routines: dict[str, Routine] = {}
        self._hidden: dict[str, Static] = {}  # the statics of implicit steps
        self._inner: dict[Routine, None] = {}  # and the routines that they are made of
        self._calls: dict[Routine, int] = {}  # how many kernels a sequence or a loop expands to
        self._depths: dict[Routine, int] = {}

    @property
    def name(self) -> str:
        """The machine's name."""
        return self._owner.name

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return self._owner.ndim

    @property
    def axes(self) -> tuple[str, ...]:
        """The names of the axes, by default `axis0`, `axis1` and so on."""
        return self._owner.axes

    def array(
        self,
        name: str,
        dtype: Any = "float64",
        *,
        axes: Axes | None = None,
        components: int | SequenceOf[str] | None = None,
        faces: Axes = (),
        units: str | None = None,
        attrs: Mapping[str, Any] | None = None,
    ) -> Static:
        """Declares an array on the grid, and returns its static. It starts as zeros.

        Args:
            name: A name that no other static of this machine has.
            dtype: A NumPy type: bool, an integer type, float32, float64, complex64 or complex128.
            axes: The axes along which it varies, by default all. A vertical profile has just one.
            components: A number of components, or their names, for several numbers in each cell.
                The array then loads as an `om.Vector`, and its NumPy data have the components
                first.
            faces: The axes along which it is staggered. Entry i then lies between the cells i − 1
                and i, and an axis of n cells has n + 1 entries, or n if it is periodic.
            units: Text for files and plots. Nothing is converted or checked.
            attrs: A dict of text or numbers, which files keep as attributes.
        """
        along, staggered = axes_and_faces(self._owner, axes, faces)
        parts = None if components is None else Components.parse(components)
        type, notes = Type(as_dtype(dtype)), attributes(units, attrs)
        return self._declare(name, type, along, components=parts, faces=staggered, attrs=notes)

    def scalar(
        self,
        name: str,
        dtype: Any = None,
        *,
        initial: Any = 0,
        units: str | None = None,
        attrs: Mapping[str, Any] | None = None,
    ) -> Static:
        """Declares one number, such as a parameter or a result, and returns its static.

        You can assign to it between runs without compiling again.

        Args:
            dtype: Its type. By default it is a float64 (complex128 if `initial` is complex) that
                adapts to what it meets, as a Python number does. A float32 kernel then stays in
                float32.
            initial: Its value in a new simulation.
            name, units, attrs: As for `array`.
        """
        first = nodes.constant(initial)
        weak = Type(COMPLEX128 if is_complex(first.dtype) else FLOAT64, weak=True)
        type = weak if dtype is None else Type(as_dtype(dtype))
        number = nodes.literal(first)
        assert number is not None
        if kind(first.dtype) > kind(type.dtype) and number != 0:
            raise WrongTypeError(
                f"the {type.dtype} scalar {name!r} cannot start as {initial!r}.",
                "give it a number of its own kind.",
            )
        start = rounded(number if number or not is_complex(first.dtype) else 0, type.dtype)
        if isinf(start) and not isinf(number):
            raise DoesNotFitError(f"the number {number} does not fit in float32.", "use float64.")
        return self._declare(name, type, (), initial=start, attrs=attributes(units, attrs))

    def table(
        self,
        name: str,
        shape: int | SequenceOf[int | None] | None,
        dtype: Any = "float64",
        *,
        units: str | None = None,
        attrs: Mapping[str, Any] | None = None,
    ) -> Static:
        """Declares an array that is not on the grid, and returns its static. It starts as zeros.

        A table can hold a wavelet, the positions of receivers, or the traces that they record.

        Args:
            shape: Its size along each dimension. A size of `None` is given later, in
                `build(sizes=...)`.
            name, dtype, units, attrs: As for `array`.
        """
        sizes = tuple(
            None if size is None else whole_number(size, "a size of a table", least=1)
            for size in (shape if isinstance(shape, tuple | list) else [shape])
        )
        if not sizes:
            raise WrongValueError("a table needs a dimension.", "m.scalar declares one number.")
        notes = attributes(units, attrs)
        return self._declare(name, Type(as_dtype(dtype)), (), table=sizes, attrs=notes)

    def _declare(self, name: str, type: Type, axes: tuple[int, ...], **fields: Any) -> Static:
        name = _unused(name, "static", self._statics)
        return self._add_static(Static(self._owner, name, type, axes, user_line(), **fields))

    def _add_static(self, static: Static) -> Static:
        for plane in static.planes:
            _unused(plane.name, "static", self._planes)
        self._planes |= {plane.name: static for plane in static.planes}
        (self._hidden if static.is_scratch else self._statics)[static.name] = static
        return static

    @overload
    def kernel(self, function: KernelFunction, name: str | None = None) -> Kernel: ...
    @overload
    def kernel(self, *, name: str | None = None) -> Callable[[KernelFunction], Kernel]: ...
    def kernel(self, function: KernelFunction | None = None, name: str | None = None) -> Any:
        """Declares a kernel, which computes the next state from the present one.

        Use it as a decorator, `@m.kernel`. It returns the kernel, for `sim.run`.

        Args:
            function: A function of an `om.Builder`. It is called once, now, and what it does to
                values is recorded. So its Python loops and conditions cost nothing when the kernel
                runs.
            name: The kernel's name, by default that of the function.
        """
        if function is None:
            return partial(self.kernel, name=name)
        if not callable(function):
            raise WrongTypeError(
                f"{function!r} is not a function.",
                'write @m.kernel, or m.kernel(function, name="step").',
            )
        name = getattr(function, "__name__", None) if name is None else name
        name = _unused(name, "kernel", self._routines)
        kernel = Kernel(self._owner, name, user_line(), record(self._owner, function))
        self._routines[name] = kernel
        return kernel

    def sequence(self, name: str, *kernels: Routine | str) -> Sequence:
        """Declares a kernel that calls the given kernels in turn, and returns it.

        Each call sees what the one before it stored. The whole counts as one step of `sim.run`.
        """
        name = _unused(name, "kernel", self._routines)
        sequence = Sequence(self._owner, name, user_line(), tuple(map(self._routine, kernels)))
        self._add_caller(sequence)
        return sequence

    def loop(
        self,
        name: str,
        kernel: Routine | str,
        steps: int,
        *,
        until: Static | str | None = None,
        must_converge: bool = True,
    ) -> Loop:
        """Declares a kernel that repeats another, and returns it.

        Args:
            name: The name of the new kernel.
            kernel: The kernel to repeat, or its name.
            steps: The number of calls, or the most if you give `until`.
            until: A bool scalar. The loop ends after a call that leaves it true.
            must_converge: Whether the run stops with an `om.ConvergenceError` if `until` is still
                false after the last call.
        """
        name, body = _unused(name, "kernel", self._routines), self._routine(kernel)
        if whole_number(steps, "steps", least=0) >= 2**63:
            raise WrongValueError(f"a loop cannot make {steps} steps.", "stay below 2**63.")
        flag = None if until is None else as_flag(find_static(until, self._statics, self._owner))
        failure = None
        if flag and must_converge and steps:
            failure = Failure(
                ConvergenceError,
                f"the loop {name!r} has made {steps} step(s), and {flag.name!r} is still false.",
                "allow it more steps, or pass must_converge=False to m.loop to go on anyway.",
                user_line(),
            )
        loop = Loop(self._owner, name, user_line(), (body,), int(steps), flag, failure)
        self._add_caller(loop)
        return loop

    def solver(
        self,
        name: str,
        unknown: Static | str,
        residual: Callable[[Builder], Any],
        *,
        rtol: float | None = None,
        atol: float = 0,
        steps: int | None = None,
    ) -> Routine:
        """Declares a kernel that solves an equation for an array, and returns it.

        The equation may be nonlinear. If no solution is found, the run stops with an
        `om.ConvergenceError`.

        Args:
            name: The name of the new kernel. It also declares the scalars `NAME_iterations` and
                `NAME_residual`, which hold the last call's iterations and the norm that it reached.
            unknown: The array to solve for. Its present values are the first guess.
            residual: A function of an `om.Builder` that returns what should be zero in each cell.
                It loads the unknown, and stores nothing.
            rtol: The residual's 2-norm must fall to this fraction of its norm for an unknown of
                zero. The default is 1e-8, or 1e-6 in float32, or as far as rounding allows. The
                last correction must also be below 100 times this fraction of the unknown.
            atol: A norm that is small enough, whatever `rtol` says.
            steps: The most iterations, by default 1000.
        """
        name, static = _unused(name, "kernel", self._routines), self._unknown(unknown)
        tolerance, reports = Tolerance.of(static, rtol, atol, steps), self._reports(name)
        if not static.faces:
            return self._add_solving(
                solver(name, name, static, residual, reports, tolerance), reports
            )
        held = record(self._owner, lambda b: b.store(static, b.load(static)))
        calls = (
            solver(f"{name}.solve", name, static, residual, reports, tolerance),
            Kernel(self._owner, f"{name}.walls", user_line(), held),
        )
        return self._add_solving(Sequence(self._owner, name, user_line(), calls), reports)

    def implicit(
        self,
        name: str,
        state: Static | str,
        rate: Callable[[Builder, Any], Any],
        dt: float | Static | str,
        method: str = "sdirk2",
        *,
        explicit: Callable[[Builder, Any], Any] | None = None,
        time: Static | str | None = None,
        rtol: float | None = None,
        atol: float = 0,
        steps: int | None = None,
    ) -> Routine:
        """Declares a kernel that takes one implicit time step, and returns it.

        The equation is `d(state)/dt = rate(b, v) + explicit(b, v)`.

        Args:
            name: The name of the new kernel. It declares the same two scalars as `solver`.
            state: The array to advance.
            rate: The part that is taken implicitly. It is a function of an `om.Builder` and of `v`,
                the value that is being solved for.
            dt: The time step: a number or a float scalar.
            method: `"sdirk2"` or `"crank_nicolson"`, of second order, or `"backward_euler"`.
            explicit: A function like `rate`, for a part that is taken explicitly.
            time: A float scalar, which each step advances by `dt`. Rates and boundary conditions
                that load it get the time of each stage.
            rtol, atol, steps: As for `solver`, in each solve. Here `rtol` is a fraction of the
                state or of its change, whichever is less.
        """
        name, static = _unused(name, "kernel", self._routines), self._unknown(state)
        tolerance, reports = Tolerance.of(static, rtol, atol, steps), self._reports(name)
        if isinstance(dt, Static | str):
            dt = self._float_scalar(dt, "dt")
        elif isinstance(dt, bool) or not isinstance(dt, Real) or not isfinite(dt):
            raise WrongTypeError(f"dt cannot be {dt!r}.", "pass a finite number or a scalar.")
        clock = None if time is None else self._float_scalar(time, "time")
        chosen, step = (
            METHODS[one_of(method, "method", METHODS)],
            dt if isinstance(dt, Static) else float(dt),
        )
        made = ImplicitStep(name, static, rate, explicit, step, clock, chosen, reports, tolerance)
        sequence = Sequence(self._owner, name, user_line(), tuple(made.calls))
        return self._add_solving(sequence, (*reports, *made.statics))

    def _unknown(self, key: object) -> Static:
        if isinstance(key, list | tuple):
            raise WrongTypeError(
                "only one array can be solved for.", "declare one with components=, to hold all."
            )
        check_unknown(static := find_static(key, self._statics, self._owner))
        return static

    def _float_scalar(self, key: object, what: str) -> Static:
        if not (static := find_static(key, self._statics, self._owner)).is_scalar or not is_float(
            static.dtype
        ):
            raise WrongTypeError(f"{what} cannot be {static!r}.", "pass a float scalar.")
        return static

    def _reports(self, name: str) -> tuple[Static, Static]:
        iterations, residual = (
            Static(self._owner, f"{name}_{suffix}", Type(dtype), (), user_line(), is_report=True)
            for suffix, dtype in [("iterations", INT64), ("residual", FLOAT64)]
        )
        return iterations, residual

    def _add_solving(self, routine: Routine, statics: SequenceOf[Static]) -> Routine:
        """Nothing is declared unless all of it can be."""
        inner = dict.fromkeys(calls_of(routine))
        for each in inner:
            _unused(each.name, "kernel", self._routines)
        for plane in (plane for static in statics for plane in static.planes):
            _unused(plane.name, "static", self._planes)
        for static in statics:
            self._add_static(static)
        self._routines |= {each.name: each for each in (*inner, routine)}
        self._inner |= inner
        return routine

    def _add_caller(self, routine: Sequence | Loop) -> None:
        count = sum(self._calls.get(call, 1) for call in routine.calls)
        limits.check(count, limits.CALLS, "the sequence makes # calls", "repeat with m.loop.")
        depth = 1 + max((self._depths.get(call, 0) for call in routine.calls), default=0)
        fix = "list the kernels in one sequence."
        limits.check(depth, limits.DEPTH, "sequences and loops are nested # deep", fix)
        self._calls[routine], self._depths[routine] = count, depth
        self._routines[routine.name] = routine

    def build(
        self,
        shape: Shape,
        boundary: Any = None,
        *,
        backend: str = "auto",
        math: str = "fused",
        domain: Any = None,
        override: Mapping[Any, Any] | None = None,
        sizes: Mapping[Any, Any] | None = None,
        schedule: Schedule | Mapping[Any, Schedule] | None = None,
        layout: Layout | Mapping[Any, Layout] | None = None,
        threads: int | None = None,
        target: str | None = None,
        comm: Any = None,
        check: bool = False,
    ) -> Simulation:
        """Compiles the machine for a grid, and returns a new `om.Simulation`.

        Args:
            shape: The number of cells along each axis, without ghost cells. Like `boundary` and
                `domain`, it may be a dict by the names of the axes.
            boundary: The boundary conditions, which you must give: one rule for all axes, or a list
                with one for each. A rule is `"cyclic"` (periodic), `"open"` (with ghost cells that
                you set yourself), or an object such as `om.Dirichlet(0)`.
            backend: What runs the kernels: `"cpp"`, `"cuda"` (which needs the extra `cuda12` or
                `cuda13`) or `"numpy"`, a slow interpreter. `"auto"` means `"cpp"`, or `"numpy"`
                with a warning if there is no C++ compiler.
            math: How far rounding may differ from the operations as written. `"strict"` keeps them.
                `"fused"` allows fused multiply-add and regrouped sums. `"fast"` also allows any
                reassociation, approximate division and square roots, and subnormals flushed to
                zero.
            domain: Where the grid lies: one entry for all axes, or one for each. An entry has the
                positions of the two ends, such as `(0, 400)`, or of all n + 1 faces for a stretched
                axis. By default an axis runs from 0 to n.
            override: A dict from an array, or `(array, component)`, to a boundary of its own.
            sizes: A dict from each table that was declared with a size of `None` to its shape.
            schedule: An `om.Schedule`, or a dict from kernels to schedules. By default it is what
                `tune` found for this problem, or else the compiler's choice.
            layout: An `om.Layout` for all arrays, or a dict from arrays to layouts.
            threads: The most CPU threads to use. The default is `OMP_NUM_THREADS`, or else all the
                cores that the process may use.
            target: The name of the hardware to plan for, if not this computer's.
                `om.Knowledge().hardware()` lists the names.
            comm: An mpi4py communicator, whose ranks then share the grid. It needs the extra `mpi`.
            check: Whether to try each call in NumPy first, and raise an error at the line that
                would make a NaN or an infinity, or index outside a table. It is many times slower.
                With `comm`, rank 0 does this alone, and must have room for the whole grid.
        """
        if comm is not None:
            _join(comm)
        backend = one_of(backend, "back end", ("auto", "numpy", *BACKENDS))
        program, grid = self._on_grid(shape, boundary, override, sizes, domain)
        options = self._options(program, backend, math, schedule, threads, layout, target)
        if comm is None:
            return simulate(program, grid, options, check)
        from .distributed import Distributed

        return Distributed(program, grid, options, comm, bool(check))

    def export(
        self,
        directory: str | os.PathLike[str],
        shape: Shape,
        boundary: Any = None,
        *,
        language: str | None = None,
        math: str = "fused",
        domain: Any = None,
        override: Mapping[Any, Any] | None = None,
        sizes: Mapping[Any, Any] | None = None,
        schedule: Schedule | Mapping[Any, Schedule] | None = None,
        layout: Layout | Mapping[Any, Layout] | None = None,
        threads: int | None = None,
        target: str | None = None,
        adjoint: Any = None,
        wrt: Any = None,
    ) -> Path:
        """Writes the machine as a library for C++, C and Fortran, which needs no Python.

        Args:
            directory: The folder to write. If a file of yours, or one that you have edited, is in
                the way, nothing is written.
            shape: The default size of the grid. Most libraries take other sizes at run time.
            language: `"cpp"` or `"cuda"`. The default is `"cpp"`, unless `target` names a GPU.
            adjoint: A kernel, or several. For a kernel `step`, the library also gets
                `step_adjoint`, which carries derivatives back through one call.
            wrt: The statics that the adjoints differentiate with respect to. Give it with
                `adjoint`.
            schedule: As for `build`, but the results of `tune` are used only if you pass them.
            boundary, math, domain, override, sizes, layout, threads, target: As for `build`.

        Returns:
            The path of the folder.
        """
        language = language_for(target) if language is None else language
        language = one_of(language, "language", (*BACKENDS,))
        program, grid = self._on_grid(shape, boundary, override, sizes, domain, resizable=True)
        if (adjoint is None) != (wrt is None):
            raise WrongTypeError(
                "`adjoint` and `wrt` go together.", 'write adjoint="step", wrt=("speed",).'
            )
        if adjoint is not None:
            routines = dict.fromkeys(map(program.routine, one_or_several(adjoint)))
            program, grid = with_adjoints(
                program, grid, routines, inexact_statics(wrt, "`wrt`", program)
            )
        options = self._options(program, language, math, schedule, threads, layout, target)
        return export(program, grid, options, directory)

    def tune(
        self,
        kernel: Routine | str,
        shape: Shape,
        boundary: Any = None,
        *,
        seconds: float,
        steps: int = 24,
        state: Mapping[Any, Any] | Callable[[Simulation], object] | None = None,
        progress: bool = True,
        backend: str = "auto",
        math: str = "fused",
        domain: Any = None,
        override: Mapping[Any, Any] | None = None,
        sizes: Mapping[Any, Any] | None = None,
        schedule: Schedule | None = None,
        layout: Layout | Mapping[Any, Layout] | None = None,
        threads: int | None = None,
    ) -> Schedule:
        """Times many schedules for a kernel, and returns the fastest `om.Schedule`.

        The result is saved, and later builds of the same problem on the same hardware use it. Run
        it on an idle computer.

        Args:
            kernel: The kernel to tune, or its name.
            seconds: How long to search, compiling included. Allow minutes for a large grid.
            steps: The number of calls that each of your `sim.run` will make.
            state: The starting state: a dict from statics to data, or a function that assigns to a
                simulation. Arrays that it leaves out are random. Give it if those would make NaN.
            progress: Whether to show the time used and the best result so far.
            backend: `"cpp"` or `"cuda"`. `"auto"` means `"cpp"`.
            schedule: Where the search starts. By default it starts from the compiler's choice and
                from earlier results.
            shape, boundary, math, domain, override, sizes, layout, threads: As for `build`.
        """
        from .tuning.session import tune

        routine, steps = self._routine(kernel), whole_number(steps, "steps", least=1)
        if isinstance(seconds, bool) or not isinstance(seconds, Real) or not 0 < seconds < 1e9:
            raise WrongValueError(f"seconds cannot be {seconds!r}.", "pass a positive number.")
        backend = one_of(backend, "back end to tune", ("auto", *BACKENDS)).replace("auto", "cpp")
        start = None if schedule is None else Schedule.checked(schedule, self._owner)
        program, grid = self._on_grid(shape, boundary, override, sizes, domain)
        options = self._options(program, backend, math, start, threads, layout, None)
        program, grid = without_solvers(program, grid)
        return tune(
            program,
            grid,
            options,
            program.named[routine.name],
            float(seconds),
            steps,
            state,
            progress,
        )

    def _options(
        self,
        program: Program,
        backend: str,
        math: str,
        schedule: object,
        threads: object,
        layout: object,
        target: object,
    ) -> Options:
        return Options(
            backend,
            one_of(math, "math mode", ("strict", "fused", "fast")),
            None if schedule is None else self._schedule(program, schedule),
            None if threads is None else whole_number(threads, "threads", least=1),
            layout,
            None if target is None else valid_name(target, "a target"),
        )

    def _schedule(self, program: Program, schedule: object) -> Schedule:
        def checked(each: object) -> Schedule:
            found = Schedule.checked(each, self._owner)
            check_names(program, found)
            return found

        if isinstance(schedule, Mapping):
            routines = (program.named[self._routine(key).name] for key in schedule)
            return Schedules.of(dict(zip(routines, map(checked, schedule.values()), strict=True)))
        return checked(schedule)

    def _on_grid(
        self,
        shape: Any,
        boundary: Any,
        override: Any,
        sizes: Any,
        domain: Any = None,
        resizable: bool = False,
    ) -> tuple[Program, Grid]:
        if boundary is None:
            raise WrongTypeError(
                "this needs a boundary, because none is right for every problem.",
                'pass "cyclic", "open", a rule such as om.Dirichlet(0), or one for each axis.',
            )
        program = self._program()
        grid = make_grid(program, shape, boundary, override, sizes, domain)
        return expand(program, replace(grid, resizable=resizable))

    def _program(self) -> Program:
        parts = self._statics.values(), self._routines.values(), self._hidden.values(), self._inner
        return Program(self._owner, *map(tuple, parts))  # type: ignore[arg-type]

    def _routine(self, kernel: object) -> Routine:
        if isinstance(kernel, Routine):
            check_owner(kernel.owner, self._owner, f"the kernel {kernel.name!r}")
            return kernel
        if not isinstance(kernel, str):
            raise WrongTypeError(
                f"{kernel!r} is not a kernel.", "pass what m.kernel returned, or its name."
            )
        if kernel not in self._routines:
            raise UnknownNameError.among("kernel", kernel, self._routines)
        return self._routines[kernel]

    def __repr__(self) -> str:
        return (
            f"<machine {self.name!r} in {self.ndim} dimension(s), "
            f"statics {list(self._statics)}, kernels {list(self._program().shown)}>"
        )

    def _repr_html_(self) -> str:
        from .plotting.notebook import machine_html

        return machine_html(self._program())


def _join(comm: object) -> None:
    """From here on, an error on this rank ends the job."""
    mpi = sys.modules.get("mpi4py.MPI")  # whoever has a communicator has imported it
    if mpi is None or not isinstance(comm, mpi.Intracomm) or comm == mpi.COMM_NULL:
        raise WrongTypeError(f"comm cannot be {comm!r}.", "pass MPI.COMM_WORLD, from mpi4py.")
    from .runtime.mpi.job import abort_on_errors

    abort_on_errors()


def _unused(name: object, what: str, taken: Mapping[str, Static | Routine]) -> str:
    name = valid_name(name, f"a {what}")
    if name in taken:
        raise WrongValueError(
            f"the {what} {name!r} was already declared, at {taken[name].at}.",
            "choose another name" + (", with name=..." if what == "kernel" else "."),
        )
    return name
