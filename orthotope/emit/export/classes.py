"""The exported class: a thin owner of storage around the kernels that `build` would compile."""

from __future__ import annotations

import math
import re
from dataclasses import replace
from typing import Any, NamedTuple

import networkx as nx

from ...analysis.boxes import spans_of
from ...analysis.gpu_plan import GpuPlan
from ...analysis.plan import Plan
from ...analysis.terms import Buffer
from ...analysis.tiling import choose_tilings
from ...builder.kernels import Routine
from .. import printer
from ..cpp import emit_cpp
from ..cuda import CudaModule
from ..memory import length
from ..skeletons import arrays_of, name_everything, render
from .interface import Interface, cpp_type
from .launchers import launchers

_LARGE = 2**24  # cells, which no cache holds
_UNLIMITED = 2**31


class Storage(NamedTuple):
    """An array that the class allocates."""

    name: str
    type: str
    inner_type: str  # as the kernels spell it
    shape: list[str]  # in terms of the extents n0, n1, ...
    is_spare: bool
    partners: list[str]  # the later arrays whose memory kernels may give it


def class_files(plan: Plan, library: Interface, threads: int | None) -> dict[str, str]:
    names = name_everything(plan)
    swapped = nx.Graph([pair for kernel in plan.kernels.values() for pair in kernel.swaps])
    arrays, storage = arrays_of(plan), []
    for number, array in enumerate(arrays):
        linked = nx.node_connected_component(swapped, array) if array in swapped else set()
        partners = [names[other] for other in arrays[number + 1 :] if other in linked]
        types = cpp_type(array.form.dtype, in_array=True), printer.stored_type(array.form.dtype)
        storage.append(
            Storage(names[array], *types, _shape(array), array.role == "spare", partners)
        )
    header = {f"{library.name}.hpp": render("export/class.hpp.j2", library=library)}
    if isinstance(plan, GpuPlan):
        module = CudaModule(plan, linkage="")
        text = module.render(
            "export/class.cu.j2",
            launchers=launchers(module),
            most_totals=module.most_totals,
            library=library,
            storage=storage,
        )
        return header | {f"{library.name}.cu": text}
    tilings = {each.inner: _tilings(plan, each.routine) for each in library.routines}
    context: dict[str, Any] = {
        "library": library,
        "storage": storage,
        "tilings": tilings,
        "threads": threads,
    }
    text = emit_cpp(plan, "export/class.cpp.j2", **context).text
    # A compiler without OpenMP would warn of each pragma.
    return header | {f"{library.name}.cpp": re.sub(r"#pragma omp (.*)", r"OM_OPENMP(\1)", text)}


def _shape(buffer: Buffer) -> list[str]:
    sizes = [length(span, axis) for axis, span in spans_of(buffer.form.box).items()]
    components = [buffer.form.components] if buffer.form.components else []
    return [printer.expression(size) for size in (*components, *sizes)]


def _tilings(plan: Plan, routine: Routine) -> list[tuple[int, list[str]]]:
    """Those for the default shape and for a large one, each with its least count of cells."""
    shape, found = plan.grid.shape, []
    factor = math.ceil((_LARGE / math.prod(shape)) ** (1 / len(shape)))
    for scale in dict.fromkeys([1, factor]):
        grid = replace(plan.grid, shape=tuple(n * scale for n in shape))
        texts = []
        for *numbers, tile in choose_tilings(replace(plan, grid=grid), routine):
            sides = [
                _UNLIMITED if n == all_ else n for n, all_ in zip(tile, grid.extents, strict=True)
            ]
            texts.append(f"{{{', '.join(str(int(n)) for n in numbers)}, {{{str(sides)[1:-1]}}}}}")
        found.append((0 if scale == 1 else max(2 * math.prod(plan.grid.extents), 2**19), texts))
    return found
