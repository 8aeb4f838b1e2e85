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
    """Named statics, which hold the state, and kernels, which change it."""

    def __init__(
        self,
        name: str,
        ndim: int | None = None,
        *,
        axes: SequenceOf[str] | Mapping[str, str | None] | None = None,
    ) -> None:
        """`axes` has their names, or is a dict from those to the units of their positions."""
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
        return self._owner.name

    @property
    def ndim(self) -> int:
        return self._owner.ndim

    @property
    def axes(self) -> tuple[str, ...]:
        """Their names."""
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
        """Declares an array of zeros that varies along `axes` (by default, all of them).

        Along each of `faces`, entry i lies between cells i - 1 and i.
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
        """Declares a parameter or a result. With no `dtype` it is a weak float64."""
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
        """Declares zeros that are not on the grid. `build(sizes=...)` gives what is None."""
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
        """Declares a kernel. `function(b)` runs once, now, and leaves a dataflow graph."""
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
        """Declares a kernel that means calling these, in turn."""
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
        """Declares a kernel that calls another `steps` times, or until one leaves `until` true.

        If none does, the run stops with a `ConvergenceError`, unless `must_converge` is False.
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
        """Declares a kernel that changes the array `unknown` until `residual(b)` vanishes.

        Its 2-norm must fall to `atol`, or to `rtol` times that at zero, in `steps` iterations. By
        default that is 1e-8 (1e-6 in float32), or as far as rounding allows, in 1000. The scalars
        NAME_iterations and NAME_residual tell how it went.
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
        """Declares a kernel that takes a step of d(state)/dt = rate(b, v) + explicit(b, v).

        The first is taken implicitly, by "backward_euler", "crank_nicolson" or "sdirk2". It
        advances the scalar `time`. The other options, and the two scalars, are those of `solver`.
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
        """Compiles the machine for a grid, and allocates its state."""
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
        """Writes a library that needs only a compiler, with `shape` as its default size.

        The language is "cpp" or "cuda": by default C++, unless `target` names a GPU. It also gets
        the adjoint of each kernel in `adjoint`, by the statics in `wrt`.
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
        """Searches for the fastest way to make `steps` calls, and remembers it for later builds.

        It starts from `schedule`, or else from the cost model's and from those that it remembers.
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
