"""Machines and simulations as tables for a notebook. No array is read, so no rank waits."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from html import escape

from ..builder.ir.program import Kernel, Loop, Program, Routine, loaded_by, stored_by
from ..builder.ir.statics import Static
from .subject import Subject

_MOST_ROWS, _MOST_NAMES = 40, 12


def machine_html(program: Program) -> str:
    statics = [
        [each.name, _kind(each), each.dtype, _declared(each), each.at] for each in program.statics
    ]
    return _page(
        f"Machine {program.owner.name!r}",
        f"in {program.owner.ndim} dimension(s)",
        _table(["static", "kind", "type", "declared with", "line"], statics),
        _kernels(program),
    )


def simulation_html(sim: Subject) -> str:
    program, grid = sim.program, sim.grid.as_given
    axes = [
        [
            program.owner.label(axis).removeprefix("axis "),
            size,
            f"{x.start:g} to {x.end:g}" if (x := grid.domain[axis]) else "",
            rule,
            margin if any(margin) else "",
        ]
        for axis, (size, rule, margin) in enumerate(
            zip(grid.shape, grid.boundary, grid.margins, strict=True)
        )
    ]
    statics = [
        [each.name, _kind(each), each.dtype, _held(sim, each), _overrides(sim, each)]
        for each in program.statics
    ]
    return _page(
        f"Simulation of {program.owner.name!r}",
        f"on {_size(grid.shape)} cells, with the {sim.backend} back end",
        _table(["axis", "cells", "domain", "boundary", "margins"], axes),
        _table(["static", "kind", "type", "shape or value", "own boundary"], statics),
        _kernels(program),
    )


def _kind(static: Static) -> str:
    if parts := static.components:
        return f"vector of {_listing(parts.names) if parts.names else parts.count}"
    return "scalar" if static.is_scalar else "table" if static.table else "array"


def _declared(static: Static) -> str:
    if static.is_scalar:
        return f"initial value {static.initial}"
    return f"shape {_size(static.table)}" if static.table else f"axes {_listing(static.axes)}"


def _held(sim: Subject, static: Static) -> str:
    """Each rank has its own copy of a scalar."""
    if static.is_scalar:
        return f"= {sim.read(static)!s}"
    return _size(sim.grid.shape_of(static, margins=False))


def _overrides(sim: Subject, static: Static) -> str:
    grid = sim.grid.as_given
    rules = {part: grid.rules_of(static, part) for part in static.parts}
    own = {part: f"[{_listing(each)}]" for part, each in rules.items() if each != grid.boundary}
    if len(own) == len(rules) and len(set(own.values())) == 1:
        return own.popitem()[1]
    return _listing(f"{static.label(part)}: {each}" for part, each in own.items())


def _kernels(program: Program) -> str:
    def names(statics: set[Static]) -> str:
        return _listing(each.name for each in program.statics if each in statics)

    def row(each: Routine) -> list[object]:
        if isinstance(each, Kernel):
            reads = loaded_by(each) | each.graph.tables_read
            return [each.name, names(reads), names(stored_by(each)), "", each.at]
        calls = _listing(call.name for call in each.calls)
        if isinstance(each, Loop):
            calls += f" × {each.steps}" + (f", until {each.until.name}" if each.until else "")
        return [each.name, "", "", calls, each.at]

    return _table(
        ["kernel", "reads", "stores", "calls", "line"], list(map(row, program.shown.values()))
    )


def _size(shape: Iterable[int | None]) -> str:
    return " × ".join("?" if size is None else str(size) for size in shape)


def _listing(items: Iterable[object]) -> str:
    words = list(map(str, items))
    more = len(words) - _MOST_NAMES
    return ", ".join(words[:_MOST_NAMES]) + f" and {more} more" * (more > 0)


def _page(title: str, rest: str, *tables: str) -> str:
    return f"<div><p><b>{escape(title)}</b> {escape(rest)}</p>{''.join(tables)}</div>"


def _table(heads: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    """Without the columns that are empty."""
    if not rows:
        return ""
    used = [k for k in range(len(heads)) if any(str(row[k]) for row in rows)]

    def line(tag: str, cells: Iterable[object]) -> str:
        inner = (f'<{tag} style="text-align:left">{escape(str(x))}</{tag}>' for x in cells)
        return f"<tr>{''.join(inner)}</tr>"

    body = [line("td", (row[k] for k in used)) for row in rows[:_MOST_ROWS]]
    if len(rows) > _MOST_ROWS:
        body.append(line("td", [f"and {len(rows) - _MOST_ROWS} more"]))
    head = line("th", (heads[k] for k in used))
    return f"<table><thead>{head}</thead><tbody>{''.join(body)}</tbody></table>"
