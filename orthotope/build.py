"""Chooses a back end and starts it."""

from __future__ import annotations

import math
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from . import knowledge, limits
from .analysis.cpu.plan import make_plan
from .analysis.gpu.plan import GpuPlan, make_gpu_plan
from .analysis.hardware import Gpu, Target
from .analysis.ir.plan import Plan
from .analysis.legality.user_schedule import check_schedule
from .analysis.lowering.choose_layouts import with_layouts
from .analysis.report.explain import in_bytes
from .analysis.schedule import Schedule
from .analysis.semantics.grid import Grid
from .builder.ir.program import Program
from .emit.export.bindings import binding_files
from .emit.export.classes import class_files
from .emit.export.interface import describe
from .errors import BackendError, OutOfMemoryError, WrongValueError, warn
from .knowledge.history import Case
from .runtime.debug.checked import CheckedEngine
from .runtime.engines.base import Engine
from .runtime.engines.cpp import CppEngine
from .runtime.engines.cuda import CudaEngine
from .runtime.engines.numpy.interpreter import NumPyEngine
from .runtime.files.export_folder import write_folder
from .runtime.toolchain import host
from .runtime.toolchain.compiler import INSTALL_OPENMP, Compiler, NoCompilerError
from .simulation import Simulation

_ALWAYS_FITS = 2**24  # bytes


class Options(NamedTuple):
    backend: str
    math: str
    schedule: Schedule | None  # None: what the tuner has found, or else the cost model's
    threads: int | None
    layout: object
    target: str | None


def simulate(program: Program, grid: Grid, options: Options, check: bool = False) -> Simulation:
    _check_size(program, grid)
    again = partial(simulate, program, grid, options, check)
    try:
        grid, engine = _start(program, grid, options)
    except MemoryError as error:
        if isinstance(error, OutOfMemoryError):
            raise
        raise _no_room(grid, _bytes(program, grid), str(error)) from None
    return Simulation(
        program, grid, CheckedEngine(program, grid, engine) if check else engine, again
    )


def _bytes(program: Program, grid: Grid) -> int:
    return sum(math.prod(grid.allocation(each)) * each.dtype.itemsize for each in program.statics)


def _check_size(program: Program, grid: Grid) -> None:
    if _most_cells(program, grid) > limits.CELLS:
        raise _no_room(grid, _bytes(program, grid), "no address space is that large")


def _most_cells(program: Program, grid: Grid) -> int:
    return max((math.prod(grid.allocation(each)) for each in program.statics), default=0)


def _check_room(grid: Grid, needed: int) -> None:
    """The system grants memory that it lacks, and kills the process when it comes to use it."""
    if needed > _ALWAYS_FITS and needed > (available := host.available_memory()):
        raise _no_room(grid, needed, f"{in_bytes(available)} is available")


def _no_room(grid: Grid, needed: int, reason: str) -> OutOfMemoryError:
    return OutOfMemoryError(
        f"the state on {grid.shape} cells does not fit in memory. It needs at least "
        f"{in_bytes(needed)}: {reason.rstrip('.')}.",
        "use a smaller grid, narrower types, or more ranks on more computers.",
    )


def export(program: Program, grid: Grid, options: Options, directory: object) -> Path:
    """Other programs see its memory, so it takes no layout or schedule that was not asked for."""
    limits.check(
        _most_cells(program, grid),
        limits.CELLS,
        "no memory can hold # cells",
        "use a smaller shape.",
    )
    schedule = options.schedule or Schedule()
    grid = with_layouts(program, replace(grid, resizable=True), options.layout, schedule, None)
    target: Target
    if options.backend == "cpp":
        target = knowledge.cpu_target(options.target, options.threads)
    else:
        try:
            target = knowledge.gpu_target(options.target)
        except BackendError:  # there is no GPU here
            target = knowledge.gpu_target("H100")
    plan = _plan(program, grid, target, schedule, options.math)
    library = describe(plan, options.backend)
    files = class_files(plan, library, options.threads) | binding_files(library)
    return write_folder(directory, files)


def language_for(target: str | None) -> str:
    """C++, unless the target is a GPU alone."""
    try:
        knowledge.cpu_target(target, 1)
    except WrongValueError:
        knowledge.gpu_target(target)
        return "cuda"
    return "cpp"


def target_of(options: Options) -> Target:
    """For a back end that compiles."""
    if options.backend == "cuda":
        return knowledge.gpu_target(options.target)
    cpu = knowledge.cpu_target(options.target, options.threads)
    if options.target:  # whose threads this computer may lack
        cpu = replace(cpu, threads=knowledge.cpu_target(None, options.threads).threads)
    if cpu.threads > 1 and not Compiler.find().has_openmp:
        warn("the C++ compiler has no OpenMP, so kernels will run on one thread.", INSTALL_OPENMP)
        return replace(cpu, threads=1)
    return cpu


def _plan(program: Program, grid: Grid, target: Target, schedule: Schedule, math: str) -> Plan:
    plan: Plan
    if isinstance(target, Gpu):
        plan = make_gpu_plan(program, grid, target, schedule, math)
    else:
        plan = make_plan(program, grid, target, schedule, math)
    check_schedule(plan)
    return replace(plan, may_alias=knowledge.may_alias(program.owner.name))


def _start(program: Program, grid: Grid, options: Options) -> tuple[Grid, Engine]:
    backend, compiler = options.backend, None
    try:
        if backend in ("auto", "cpp"):
            backend, compiler = "cpp", Compiler.find()
    except NoCompilerError as error:
        if backend == "cpp":
            raise
        warn(f"{error.cause} Kernels will run in NumPy, many times slower.", error.fix)
        backend = "numpy"
    if backend != "cuda":
        _check_room(grid, _bytes(program, grid))
    if backend == "numpy":
        grid = with_layouts(program, grid, options.layout, options.schedule or Schedule(), None)
        return grid, NumPyEngine(program, grid)
    target = target_of(options)
    schedule = (
        options.schedule
        or Case(program, grid, backend, options.math, target, options.layout).tuned()
    )
    grid = with_layouts(program, grid, options.layout, schedule, backend)
    plan = _plan(program, grid, target, schedule, options.math)
    if isinstance(plan, GpuPlan):
        return grid, CudaEngine(plan)
    assert compiler
    _check_room(grid, sum(plan.sizes.values()))
    return grid, CppEngine(plan, compiler)
