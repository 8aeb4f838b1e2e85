"""A kernel as terms, with what becomes of each result."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from .boxes import Box, Region
from .terms import Buffer, Entries, Output, Read, Term


class Strip(NamedTuple):
    """A store that is written in place, on its own cells."""

    box: Box
    lattice: Region  # the cells that its loops visit, if they skip any
    output: Output


@dataclass
class Flat:
    """All that a kernel does, in the order in which it takes effect."""

    # Alarms on scalars and rows, which stop the kernel before it changes anything.
    guards: list[tuple[Entries | None, Output]] = field(default_factory=list)
    writes: list[Output] = field(default_factory=list)  # the next states of whole arrays
    renames: dict[Buffer, Buffer] = field(default_factory=dict)  # arrays that take another's data
    # Then small regions are written in place: in rounds, where a static has several.
    strips: list[list[Strip]] = field(default_factory=list)
    scalars: list[Output] = field(default_factory=list)
    # A table that the kernel does not read, and writes once, is written whenever it suits.
    records: list[tuple[Entries, Output]] = field(default_factory=list)
    updates: list[tuple[Entries, Output]] = field(default_factory=list)  # others last, in turn
    hints: dict[Term, bool] = field(default_factory=dict)


def with_renames(flat: Flat) -> Flat:
    """A bare load needs no copy where its own array is being replaced, and can give it up."""
    by_array = defaultdict(list)
    for output in flat.writes:
        by_array[replace(output.buffer, role="state")].append(output)
    found = {array: set(map(_bare_source, outputs)) for array, outputs in by_array.items()}
    sources = {array: each.pop() if len(each) == 1 else None for array, each in found.items()}
    replaced = {array for array, source in sources.items() if source != array}
    renames: dict[Buffer, Buffer] = {}
    for array, source in sources.items():
        if source in replaced and source not in renames.values():
            renames[array] = source
    computed = replaced.difference(renames)
    writes = [output for array in by_array if array in computed for output in by_array[array]]
    return replace(flat, writes=writes, renames=renames)


def _bare_source(output: Output) -> Buffer | None:
    """The buffer whose same component this output merely copies."""
    op, form = output.value.term.op, output.buffer.form
    if not isinstance(op, Read) or any(output.value.offset) or output.valid != form.box:
        return None
    return op.buffer if (op.part, op.buffer.form) == (output.part, form) else None
