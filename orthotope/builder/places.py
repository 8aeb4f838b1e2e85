"""Where values lie: in the cells, or on the faces between them."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from .ir import graph as ops
from .ir.graph import Node, nodes_under
from .ir.statics import Static

Faces = frozenset[int]


def faces_of(values: Iterable[Node]) -> dict[Node, Faces]:
    """The axes on whose faces each lies, and each of its operands.

    That is so if every array that it is made from does, and none is shifted along that axis.
    A fill by an array's rules, and what `om.discretize` gives, lie where they were told to.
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
            case ops.Placed(given):
                on_faces, in_cells = given, node.axes - given
            case ops.Scan(axis, on_faces=True) | ops.Solve(axis, on_faces=True):
                on_faces, in_cells = on_faces | {axis}, in_cells - {axis}
            case ops.Geometry(axis, "face"):
                on_faces |= {axis}
            case ops.Shift() as shift if node.owner:
                in_cells |= {axis for axis, n in enumerate(shift.offset(node.owner.ndim)) if n}
            case ops.Scatter():
                in_cells = node.axes
        faces[node], cells[node] = (on_faces & node.axes) - in_cells, in_cells & node.axes
    return faces


def unclear_axes(value: Node) -> Faces:
    """Those along which it is made from arrays on faces, and is centred on neither place."""
    faces = faces_of([value])
    axes = Faces().union(*faces.values()) & value.axes - faces[value]
    return Faces(axis for axis in axes if not _is_centred(value, axis, faces))


def _is_centred(value: Node, axis: int, faces: Mapping[Node, Faces]) -> bool:
    ends: dict[Node, set[int]] = {}  # of what each reads, in half cells from the centre
    mixed: set[Node] = set()
    for node in (x for x in faces if axis in x.axes):
        found = {end for arg in node.args for end in ends.get(arg, ())}
        if axis in faces[node]:
            found = {-1}
        elif isinstance(node.op, ops.Shift) and node.owner:
            found = {end - 2 * node.op.offset(node.owner.ndim)[axis] for end in found}
        elif isinstance(node.op, ops.Placed | ops.Load) or _borrows_walls(node):
            ends[node] = {0}
            continue
        ends[node] = {min(found), max(found)} if found else set()
        if axis in faces[node] or not mixed.isdisjoint(node.args):
            mixed.add(node)
    return value not in mixed or min(ends[value]) + max(ends[value]) == 0


def _borrows_walls(node: Node) -> bool:
    return isinstance(node.op, ops.Pad) and isinstance(node.op.rules, Static)
