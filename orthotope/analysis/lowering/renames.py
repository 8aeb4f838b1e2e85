"""Turns a bare copy of an array into an exchange of pointers."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import replace

from ..ir.buffers import Buffer
from ..ir.effects import Output, Turn
from ..ir.exprs import Read
from ..ir.lowered import LoweredKernel
from .context import Context


def rename_copies(lowered: LoweredKernel, context: Context) -> LoweredKernel:
    """A bare load needs no copy where its own array is being replaced, and can give it up."""
    by_array = defaultdict(list)
    for output in lowered.outputs(Turn.ARRAYS):
        by_array[replace(output.buffer, role="state")].append(output)
    found = {array: set(map(_bare_source, outputs)) for array, outputs in by_array.items()}
    sources = {array: each.pop() if len(each) == 1 else None for array, each in found.items()}
    replaced = {array for array, source in sources.items() if source != array}
    renames: dict[Buffer, Buffer] = {}
    for array, source in sources.items():
        if source in replaced and source not in renames.values():
            renames[array] = source
    computed = replaced.difference(renames)
    effects = (
        each
        for each in lowered.effects
        if each.turn != Turn.ARRAYS or replace(each.output.buffer, role="state") in computed
    )
    return replace(lowered, effects=tuple(effects), renames=renames)


def _bare_source(output: Output) -> Buffer | None:
    """The buffer whose same component this output merely copies."""
    op, buffer_type = output.value.expr.op, output.buffer.type
    if not isinstance(op, Read) or any(output.value.offset) or output.valid != buffer_type.box:
        return None
    return op.buffer if (op.part, op.buffer.type) == (output.part, buffer_type) else None
