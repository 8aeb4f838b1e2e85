"""The exported class: a thin owner of storage around the kernels that `build` would compile."""

from __future__ import annotations

import math
import re
from dataclasses import replace
from typing import Any, NamedTuple

import networkx as nx

from ...analysis.cpu.plan import CpuPlan
from ...analysis.cpu.time_tiling import Tiling
from ...analysis.gpu.plan import GpuPlan
from ...analysis.ir.buffers import Buffer
from ...analysis.ir.plan import Plan
from ...builder.ir.program import Routine
from ..common.addressing import sizes
from ..cpu.module import emit_cpp
from ..gpu.module import CudaModule
from ..syntax import cxx, printer
from ..syntax.names import name_everything
from ..syntax.templates import render
from .interface import Interface, cpp_type
from .launchers import column_words, launchers

_LARGE = 2**24  # cells, which no cache holds


class Storage(NamedTuple):
    """An array that the class allocates."""

    name: str
    type: str
    inner_type: str  # as the kernels spell it
    shape: list[str]  # in terms of the extents n0, n1, ..., in the order of the loops
    written_shape: list[str]  # the same, where those are in the user's order
    number: int | None  # among the arrays that the class shows
    entries: list[str]  # of a table that it does not show

    @property
    def is_spare(self) -> bool:
        return self.number is None

    @property
    def cells(self) -> str:
        return _cells_in(self.shape)

    @property
    def written_cells(self) -> str:
        return _cells_in(self.written_shape)


def _cells_in(shape: list[str]) -> str:
    return f"om_kernels::cells_in({{{', '.join(shape)}}})"


def class_files(library: Interface, suffix: str, source: str) -> dict[str, str]:
    texts = {"hpp": render("export/class.hpp.j2", library=library), suffix: source}
    return {f"{library.name}.{end}": printer.within_width(text) for end, text in texts.items()}


def cuda_class(plan: GpuPlan, library: Interface) -> str:
    module = CudaModule(plan, linkage="")
    return module.render(
        "export/class.cu.j2",
        launchers=launchers(module),
        total_words=plan.total_words,
        columns=column_words(plan),
        library=library,
        **_storage(plan, library),
    )


def cpp_class(plan: CpuPlan, library: Interface, threads: int | None) -> str:
    tilings = {each.inner: _tilings(plan, each.routine) for each in library.routines}
    source = emit_cpp(
        plan,
        "export/class.cpp.j2",
        library=library,
        tilings=tilings,
        threads=threads,
        **_storage(plan, library),
    )
    # A compiler without OpenMP would warn of each pragma.
    return re.sub(r"#pragma omp (.*)", r"OM_OPENMP(\1)", source.text)


def _storage(plan: Plan, library: Interface) -> dict[str, Any]:
    """All the arrays, and the `circles` of those among which kernels exchange pointers."""
    names, numbers = name_everything(plan), {a.inner: n for n, a in enumerate(library.arrays)}
    tables = (static for static in plan.program.hidden if static.table)
    found, entries = {}, {Buffer.on(plan.grid, x): [*map(repr, x.entries)] for x in tables}
    for array in plan.arrays:
        types = cpp_type(array.type.dtype, in_array=True), printer.stored_type(array.type.dtype)
        shapes = _shape(array), _shape(array, plan.grid.numbers)
        found[array] = Storage(
            names[array], *types, *shapes, numbers.get(names[array]), entries.get(array, [])
        )
    swapped = nx.Graph([(a, b) for _, kernel in plan.all_kernels for a, b in kernel.swaps])
    circles = [[found[b] for b in found if b in each] for each in nx.connected_components(swapped)]
    return {"storage": [*found.values()], "circles": circles}


def _shape(buffer: Buffer, extents: tuple[int, ...] | None = None) -> list[str]:
    return [printer.expression(size) for size in sizes(buffer, extents)]


def _tilings(plan: CpuPlan, routine: Routine) -> list[tuple[int, list[str]]]:
    """Those for the default shape and for a large one, each with its least count of cells."""
    shape, found = plan.grid.shape, list[tuple[int, list[str]]]()
    factor = math.ceil((_LARGE / math.prod(shape)) ** (1 / len(shape)))
    for scale in dict.fromkeys([1, factor]):
        grid = replace(plan.grid, shape=tuple(n * scale for n in shape))
        tilings = plan.tilings_on(grid, routine)
        texts = [_spelled(tiling, grid.extents) for tiling in tilings]
        if not found or texts != found[-1][1]:
            found.append((max(2 * math.prod(plan.grid.extents), 2**19) if found else 0, texts))
    return found


def _spelled(tiling: Tiling, extents: tuple[int, ...]) -> str:
    """A tile that spans an axis spans it at any size."""
    numbers, tile = tiling[:-1], tiling.tile
    sides = (cxx.Symbol("whole") if n == m else n for n, m in zip(tile, extents, strict=True))
    return printer.expression(cxx.braces("", *map(int, numbers), cxx.braces("", *sides)))
