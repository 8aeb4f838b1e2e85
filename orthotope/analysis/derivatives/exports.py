"""Adjoints for an exported library, whose caller keeps the states and makes the reverse sweep."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from dataclasses import replace

from ...builder.ir.graph import Graph, Store, operands_first
from ...builder.ir.program import Kernel, Program, Routine, Sequence, calls_of, stored_by
from ...builder.ir.statics import Static
from ...errors import WrongValueError, attributed_to
from ..semantics.grid import Grid
from .cells import Cells
from .programs import Swept, Unit, added, is_unit
from .shapes import load
from .tape import table_copy


def with_adjoints(
    program: Program, grid: Grid, routines: Collection[Routine], wrt: Collection[Static]
) -> tuple[Program, Grid]:
    """Each takes the cotangents back through a call, from the state before it, which it keeps."""
    for routine in (each for each in routines if not is_unit(each)):
        raise WrongValueError(
            f"{routine.name!r} has a loop or calls a kernel twice, so its adjoint needs a tape of "
            "any length.",
            "export the adjoints of its parts, and keep the state between those yourself.",
            routine.at,
        )
    cells = Cells(program, grid)
    names = [cells.unused(f"{routine.name}_adjoint") for routine in routines]
    is_direct = all(type(routine) is Kernel for routine in routines)
    changing = () if is_direct else stored_by(*routines)
    found = Swept.of(program, routines, wrt, None, cells, changing)
    duals, units = found.duals, found.units(routines, cells)
    stored = [static for static in program.all_statics if static in changing]
    saved = {static: cells.like(static, "saved") for static in stored}
    shown = [_adjoint(x, units[y], saved, cells) for x, y in zip(names, routines, strict=True)]
    every = operands_first([*program.routines, *shown], calls_of)
    statics = (*program.statics, *duals.values())
    hidden = (*program.hidden, *added(every, [*program.all_statics, *duals.values()]))
    inner = tuple(x for x in every if x not in (*program.shown.values(), *shown))
    return Program(program.owner, statics, every, hidden, inner), cells.grid


def _adjoint(name: str, unit: Unit, saved: dict[Static, Static], cells: Cells) -> Routine:
    if not unit.taped:
        return replace(unit.reverse, name=name)
    plain, stored = unit.plain, stored_by(unit.plain)

    def copy(suffix: str, pairs: Iterable[tuple[Static, Static]]) -> Kernel:
        with attributed_to(plain.at):
            stores = tuple(
                table_copy(x, y, cells) if x.table else Store(y, (load(x),), None, plain.at)
                for x, y in pairs
            )
        graph = Graph(plain.owner.ndim, stores)
        return Kernel(plain.owner, cells.unused(f"{plain.name}_{suffix}"), plain.at, graph)

    pairs = [pair for pair in saved.items() if pair[0] in stored]
    before, after = copy("save", pairs), copy("restore", ((y, x) for x, y in pairs))
    return Sequence(plain.owner, name, plain.at, (before, unit.forward, unit.reverse, after))
