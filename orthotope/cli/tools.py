"""`orthotope export`, `explain` and `tune`."""

from pathlib import Path
from typing import Annotated

import typer

from ..errors import WrongValueError
from . import options
from .options import option
from .outputs import check_destinations
from .problem import Problem
from .start import Start


def export(
    file: options.File,
    folder: Annotated[Path, typer.Argument(help="Where to write the library.")],
    shape: options.Shape,
    boundary: options.Boundary,
    machine: options.MachineName = None,
    domain: options.Domain = None,
    overrides: options.Overrides = None,
    sizes: options.Sizes = None,
    math: options.Math = "fused",
    threads: options.Threads = None,
    language: Annotated[str | None, options.word("--language", "cpp or cuda.")] = None,
    target: Annotated[
        str | None, option("--target", "NAME", "The hardware to plan for, if not this.")
    ] = None,
    adjoint: Annotated[
        list[str] | None, option("--adjoint", "KERNEL", "Add its adjoint. Can be repeated.")
    ] = None,
    wrt: Annotated[
        list[str] | None, option("--wrt", "STATIC", "Differentiate by it. Can be repeated.")
    ] = None,
) -> None:
    """Write a standalone library for C++, CUDA, C and Fortran."""
    problem = Problem(file, machine, shape, boundary, overrides, sizes, domain)
    print(
        problem.machine.export(
            folder,
            **problem.grid,
            language=language,
            math=math,
            threads=threads,
            target=target,
            adjoint=adjoint or None,
            wrt=wrt or None,
        )
    )


def explain(
    file: options.File,
    shape: options.Shape,
    boundary: options.Boundary,
    machine: options.MachineName = None,
    domain: options.Domain = None,
    overrides: options.Overrides = None,
    sizes: options.Sizes = None,
    backend: options.Backend = "auto",
    math: options.Math = "fused",
    threads: options.Threads = None,
    kernels: options.Kernels = None,
    graph: Annotated[
        Path | None, option("--graph", "FILE", "Draw the step's dataflow graph.")
    ] = None,
    profile: Annotated[bool, option("--profile", "", "Time each stage of the step.")] = False,
    after: Annotated[
        str | None, option("--after", "PASS", "Print the kernels as a compiler pass leaves them.")
    ] = None,
) -> None:
    """Print the stages, buffers, schedule and cost of each kernel."""
    problem = Problem(file, machine, shape, boundary, overrides, sizes, domain)
    if kernels and not graph and not profile:
        raise WrongValueError("--kernel needs --graph or --profile.", "add one, or leave it out.")
    routine = problem.step(kernels) if graph or profile else None
    check_destinations([graph.expanduser()] if graph else [], [file])
    sim = problem.machine.build(**problem.grid, backend=backend, math=math, threads=threads)
    if routine and graph:
        sim.draw(routine, graph.expanduser())
    timings = [sim.profile(routine)] if routine and profile else []
    print(sim.explain(after), *timings, sep="\n\n")


def tune(
    file: options.File,
    shape: options.Shape,
    boundary: options.Boundary,
    seconds: Annotated[float, option("--seconds", "N", "The time for the search.")] = 60,
    machine: options.MachineName = None,
    domain: options.Domain = None,
    overrides: options.Overrides = None,
    sizes: options.Sizes = None,
    backend: options.Backend = "auto",
    math: options.Math = "fused",
    threads: options.Threads = None,
    values: options.Values = None,
    setup: options.Setup = None,
    kernels: options.Kernels = None,
) -> None:
    """Search for a faster schedule, which later runs and builds remember."""
    problem = Problem(file, machine, shape, boundary, overrides, sizes, domain)
    schedule = problem.machine.tune(
        problem.step(kernels),
        **problem.grid,
        seconds=seconds,
        state=Start(problem, values, setup).apply,
        backend=backend,
        math=math,
        threads=threads,
    )
    print(schedule)
