"""Takes a program on a grid through a back end, to a simulation or to an exported library."""

from __future__ import annotations

import math
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from . import knowledge, limits
from .analysis.hardware import Target
from .analysis.lowering.choose_layouts import with_layouts
from .analysis.schedule import Schedule
from .analysis.semantics.grid import Grid
from .analysis.solvers.generate import without_solvers
from .backends import BACKENDS, Backend
from .builder.ir.program import Program
from .emit.export.bindings import binding_files
from .emit.export.interface import describe
from .errors import OutOfMemoryError, WrongValueError, warn
from .knowledge.history import Case
from .runtime.engines.allocation import check_room, no_room
from .runtime.engines.base import Engine
from .runtime.engines.numpy.interpreter import NumPyEngine
from .runtime.engines.request import Request
from .runtime.files.export_folder import write_folder
from .runtime.progress import waiting
from .runtime.toolchain.compiler import Compiler, NoCompilerError
from .simulation import Simulation


class Options(NamedTuple):
    backend: str
    math: str
    schedule: Schedule | None  # None: what the tuner has found, or else the cost model's
    threads: int | None
    layout: object
    target: str | None

    def for_derivatives(self, grid: Grid, engine: Engine) -> Options:
        """Their kernels are others, so only the order of the loops carries over."""
        return self._replace(backend=engine.name, schedule=Schedule(order=grid.order), layout=None)


def simulate(program: Program, grid: Grid, options: Options, check: bool = False) -> Simulation:
    _check_size(program, grid)
    again = partial(simulate, program, grid, options, check)
    program, grid = without_solvers(program, grid)
    try:
        grid, engine = _start(program, grid, options)
    except MemoryError as error:
        if isinstance(error, OutOfMemoryError):
            raise
        raise no_room(grid, state_bytes(program, grid), str(error)) from None
    for static in (static for static in program.hidden if static.entries):
        engine.assign(engine.storage(static), np.array(static.entries))
    derive = partial(simulate, options=options.for_derivatives(grid, engine))
    return Simulation(program, grid, engine, again, derive, check)


def _start(program: Program, grid: Grid, options: Options) -> tuple[Grid, Engine]:
    if (name := _usable(options.backend)) == "numpy":
        check_room(grid, state_bytes(program, grid))
        grid = with_layouts(program, grid, options.layout, options.schedule or Schedule(), ())
        return grid, NumPyEngine(program, grid)
    backend = BACKENDS[name]
    check_room(grid, state_bytes(program, grid) * backend.is_on_host)
    target = backend.target(options.target, options.threads, runs_here=True)
    schedule = (
        options.schedule or Case(program, grid, name, options.math, target, options.layout).tuned()
    )
    grid = with_layouts(program, grid, options.layout, schedule, backend.layout_choices)
    with waiting(f"Compiling {program.owner.name!r}"):
        return grid, backend.load(_request(program, grid, backend, target, schedule, options.math))


def _usable(name: str) -> str:
    """The back end that "auto" stands for."""
    try:
        if name in ("auto", "cpp"):
            Compiler.find()
    except NoCompilerError as error:
        if name == "cpp":
            raise
        warn(f"{error.cause} Kernels will run in NumPy, many times slower.", error.fix)
        return "numpy"
    return name.replace("auto", "cpp")


def _request(
    program: Program,
    grid: Grid,
    backend: Backend[Any, Any],
    target: Target,
    schedule: Schedule,
    math: str,
) -> Request[Any]:
    aliases = knowledge.may_alias(program.owner.name)
    return Request(backend.plan, program, grid, target, schedule, math, aliases)


def state_bytes(program: Program, grid: Grid) -> int:
    statics = program.all_statics
    return sum(math.prod(grid.allocation(each)) * each.dtype.itemsize for each in statics)


def _check_size(program: Program, grid: Grid) -> None:
    if _most_cells(program, grid) > limits.CELLS:
        raise no_room(grid, state_bytes(program, grid), "no address space is that large")


def _most_cells(program: Program, grid: Grid) -> int:
    return max((math.prod(grid.allocation(each)) for each in program.statics), default=0)


def export(program: Program, grid: Grid, options: Options, directory: object) -> Path:
    """Other programs see its memory, so it takes no layout or schedule that was not asked for."""
    limits.check(
        _most_cells(program, grid),
        limits.CELLS,
        "no memory can hold # cells",
        "use a smaller shape.",
    )
    program, grid = without_solvers(program, grid)
    backend, schedule = BACKENDS[options.backend], options.schedule or Schedule()
    grid = with_layouts(program, grid, options.layout, schedule, ())
    target = backend.target(options.target, options.threads, runs_here=False)
    plan = _request(program, grid, backend, target, schedule, options.math).plan
    library = describe(plan, options.backend)
    files = backend.export(plan, library, options.threads) | binding_files(library)
    return write_folder(directory, files)


def language_for(target: str | None) -> str:
    """C++, unless the target is a GPU alone."""
    try:
        knowledge.cpu_target(target, 1)
    except WrongValueError:
        knowledge.gpu_target(target)
        return "cuda"
    return "cpp"
