"""Instructions as digests spell them. Stored files hold those, so this must not change."""

from __future__ import annotations

from dataclasses import field, make_dataclass

from . import graph as ops
from .axes import TableAxis

_Entry = make_dataclass("Entry", ["length"])
_Fill = make_dataclass("Fill", ["rules", ("part", object, None)])
_Length = make_dataclass("Length", ["table", "dimension"])
_Sample = make_dataclass("Sample", [])
_Reduce = make_dataclass(
    "Reduce",
    ["combine", "axes", "interior", "level", ("is_unsaid", bool, field(default=False, repr=False))],
)


def as_stored(op: ops.Instruction) -> object:
    match op:
        case ops.Size(TableAxis(table, dimension)):
            return _Length(table, dimension)
        case ops.Index(TableAxis(table, dimension)):
            return _Entry(_Length(table, dimension))
        case ops.Pad(rules, part):
            return _Fill(rules, part)
        case ops.Gather(axes, level, ()):
            return _Sample() if level is None else _Reduce("maximum", axes, True, level)
        case ops.Reduce(combine, axes, interior, is_unsaid):
            return _Reduce(combine, axes, interior, None, is_unsaid)
    return op
