"""Puts kernels and loops in the place of each solver."""

from __future__ import annotations

from dataclasses import replace

from ...builder.formulas import CLAMPED
from ...builder.ir.boundaries import Sides
from ...builder.ir.program import Kernel, Program, Routine, Sequence, Solver, stored_by
from ...builder.ir.statics import Static
from ...errors import attributed_to
from ..derivatives.cells import Cells
from ..semantics.grid import Grid
from .newton import Newton
from .system import System
from .workshop import Workshop


def without_solvers(program: Program, grid: Grid) -> tuple[Program, Grid]:
    if not any(isinstance(kernel, Solver) for kernel in program.kernels):
        return program, grid
    cells, constants = Cells(program, grid), set(program.hidden) - stored_by(*program.kernels)
    added: list[Static] = []
    notes: list[str] = []

    def written_out(kernel: Kernel) -> Routine:
        if not isinstance(kernel, Solver):
            return kernel
        with attributed_to(kernel.at):
            system = System(shop := Workshop(kernel, cells))
            calls = Newton(shop, system, is_constant=shop.jacobian.reads <= constants).calls()
        added.extend(shop.statics)
        notes.append(_described(shop, system, shop.jacobian.reads - constants))
        return Sequence(kernel.owner, kernel.name, kernel.at, tuple(calls))

    new = program.with_kernels(written_out)
    new = replace(new, hidden=(*program.hidden, *added), with_solvers=program, notes=tuple(notes))
    rules = tuple(CLAMPED if isinstance(each, Sides) else each for each in grid.boundary)
    overrides = {(x, part): rules for x in added if x.axes for part in x.parts}
    return new, replace(cells.grid, overrides={**grid.overrides, **overrides})


def _described(shop: Workshop, system: System, reads: set[Static]) -> str:
    solver, jacobian = shop.solver, shop.jacobian
    names = sorted({repr((x.whole or x).name) for x in reads.difference(jacobian.unknowns)})
    method = "conjugate gradients" if system.is_symmetric else "BiCGStab"
    if len(jacobian.fields) > 1:
        kind = f"has {len(jacobian.fields)} real unknowns in each cell"
    else:
        kind = "is symmetric" if system.is_symmetric else "may not be symmetric"
    lines = [
        f"solver {solver.title!r} ({solver.at})",
        f"the problem is {'linear' if jacobian.is_linear else 'nonlinear'}, and its matrix {kind}",
        f"coefficients: {', '.join(names) or 'none'}",
        "Newton's method with a line search, and in each step " * (not jacobian.is_linear)
        + f"{method} with a multigrid V-cycle",
    ]
    if not jacobian.is_local:
        lines.append("multigrid leaves out what the residual takes from distant cells")
    return "\n  ".join(lines)
