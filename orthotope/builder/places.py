"""Where values lie: in the cells, or on the faces between them."""

from __future__ import annotations

from collections.abc import Iterable

from .ir import graph as ops
from .ir.graph import Node, nodes_under
from .ir.statics import Static

Faces = frozenset[int]


def faces_of(values: Iterable[Node]) -> dict[Node, Faces]:
    """The axes on whose faces each lies, and each of its operands.

    That is so if every array that it is made from does, and none is shifted along that axis.
    """
    faces: dict[Node, Faces] = {}
    cells: dict[Node, Faces] = {}
    for node in nodes_under(values):
        # Where a gather reads says nothing of where its result lies.
        args = node.args[isinstance(node.op, ops.Gather | ops.Lookup) and len(node.args) > 1 :]
        on_faces, in_cells = (Faces().union(*(x[arg] for arg in args)) for x in (faces, cells))
        match node.op:
            case ops.Load(static) | ops.Pad(Static() as static):
                on_faces = on_faces.difference(static.axes) | static.faces
                in_cells = in_cells.union(static.axes) - static.faces
            case ops.Geometry(axis, "face"):
                on_faces |= {axis}
            case ops.Shift() as shift if node.owner:
                in_cells |= {axis for axis, n in enumerate(shift.offset(node.owner.ndim)) if n}
            case ops.Scatter():
                in_cells = node.axes
        faces[node], cells[node] = (on_faces & node.axes) - in_cells, in_cells & node.axes
    return faces
