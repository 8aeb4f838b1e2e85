"""Takes a program and its grid to the forms that every back end gets."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from ... import limits
from ...builder import nodes
from ...builder.formulas import CLAMPED
from ...builder.ir import graph as ops
from ...builder.ir.boundaries import (
    Boundary,
    Formula,
    Neumann,
    Rule,
    Sides,
    has_normal_form,
)
from ...builder.ir.graph import Graph, Node, Store, rebuilt
from ...builder.ir.program import Kernel, Program
from ...builder.ir.statics import Static
from ...builder.values import Value
from ...errors import attributed_to
from ..boxes import Reach, moved
from ..semantics import checks
from ..semantics.bounds import access, along, margins
from ..semantics.grid import Grid
from ..semantics.reads import Reads, entries
from . import solves, spare_cell
from .closures import Closures
from .ghosts import Wall
from .markers import settle_walls
from .padding import Padded, Walls
from .positions import with_positions


def expand(program: Program, grid: Grid) -> tuple[Program, Grid]:
    """It refuses what does not fit. A program that needs no expansion keeps its graphs."""
    closures = Closures(program, grid)
    program = settle_walls(program, grid, closures)
    checks.check(program, grid)
    expansion = _Expansion(grid, closures)
    program = program.with_graphs(expansion.graph)
    graphs, core = [kernel.graph for kernel in program.kernels], expansion.core
    found = margins(graphs, grid.axes("open"), grid.ndim, grid.staggered)
    return with_positions(program, replace(core, margins=found, sizes=expansion.sizes))


class _Expansion:
    def __init__(self, grid: Grid, closures: Closures) -> None:
        self.grid, self.closures = grid, closures
        fixed = (axis for axis in range(grid.ndim) if grid.ruler(axis).stretched)
        self.sizes = {axis: range(grid.shape[axis], grid.shape[axis] + 1) for axis in fixed}
        self.core = replace(
            grid,
            shape=tuple(n + (axis in grid.staggered) for axis, n in enumerate(grid.shape)),
            boundary=self._native(grid.boundary),
            overrides={key: self._native(rules) for key, rules in grid.overrides.items()},
            staggered=frozenset(),
            widened=grid.staggered,
            expanded_from=grid,
        )

    def _native(self, boundary: Boundary) -> Boundary:
        """Where a back end cannot pad, it may put anything outside."""
        return tuple(
            CLAMPED if isinstance(each, Sides) and not self._is_native(each, axis) else each
            for axis, each in enumerate(boundary)
        )

    def _is_native(self, sides: Sides, axis: int) -> bool:
        is_scaled = any(isinstance(x, Neumann) and x.amount != 0 for x in sides.rules)
        is_plain = axis not in self.grid.staggered and not (is_scaled and self.grid.domain[axis])
        return is_plain and all(map(has_normal_form, sides.rules))

    def is_padded_here(self, node: Node) -> bool:
        if not isinstance(node.op, ops.Load | ops.Pad):
            return False
        axes = node.axes & self.grid.axes("filled")
        every = ((self.grid.rules_at(node, k)[axis], axis) for k in node.parts for axis in axes)
        is_native = all(self._is_native(x, axis) for x, axis in every if isinstance(x, Sides))
        return not is_native or bool(getattr(node.op, "accuracy", 0))

    def needs(self, wall: Wall, entry: int) -> None:
        """An export must have that entry. If it is the last or beyond, the size cannot change."""
        cells, known = self.grid.shape[wall.axis], self.sizes.get(wall.axis, range(limits.CELLS))
        is_fixed = entry >= wall.entries - bool(wall.accuracy or wall.on_faces)
        least = cells if is_fixed else max(known.start, entry + 1)
        self.sizes[wall.axis] = range(least, cells + 1 if is_fixed else known.stop)

    def graph(self, kernel: Kernel) -> Graph:
        graph, grid = kernel.graph, self.grid
        if not grid.staggered and not any(map(self._changes, graph.all_nodes)):
            return graph
        named = (node for values, _ in graph.named.values() for node in values)
        roots = [(node, entries(x.static.faces, grid)) for x in graph.stores for node in x.roots]
        roots += [(node, entries(node.axes, grid)) for node in named]  # which may lie on faces
        values = _Values(self, roots, graph.stores)
        faces = {
            name: frozenset.intersection(*(values.reads.faces[node] for node in nodes))
            for name, (nodes, _) in graph.named.items()
        }
        graph = replace(graph.with_nodes(values.new), named_faces=faces)
        with attributed_to(kernel.at):
            stores = (spare_cell.stored_in_cells(store, grid) for store in graph.stores)
            return replace(graph, stores=tuple(stores))

    def _changes(self, node: Node) -> bool:
        if isinstance(node.op, ops.Solve):
            return node.op.walls != "ignored" and node.op.axis in self.grid.axes("filled")
        return self.is_padded_here(node)


class _Values:
    """What becomes of some values and their operands."""

    def __init__(
        self,
        expansion: _Expansion,
        roots: Iterable[tuple[Node, Reach]],
        stores: Sequence[Store] | None = None,  # None for a wall's amount
    ) -> None:
        self._expansion, self._grid, self._stores = expansion, expansion.grid, stores
        self.reads = Reads(roots, self._grid)
        # Loads and fills that are padded here, each with the shift that it has had since.
        self._padded: dict[Node, tuple[Padded, Node, tuple[ops.Shift, ...]]] = {}
        self._amounts: dict[tuple[Any, Reach], Value] = {}
        self._bodies: dict[ops.Body, Any] = {}
        self.new = rebuilt(self.reads.nodes, self._rewrite)

    def _rewrite(self, written: Node, node: Node) -> Node:
        with attributed_to(written.origin.at):
            if isinstance(node.op, ops.Solve) or (
                node.args and isinstance(node.args[0].op, ops.Solve)
            ):
                node = self._with_walls(written, node)
            source = written.args[0] if isinstance(node.op, ops.Reduce | ops.Gather) else written
            if not isinstance(node.op, ops.Solve) or node.op.walls == "ignored":
                node = self._without_spare(source, node)
            if self._expansion.is_padded_here(written) and not self._is_raw(written):
                self._padded[written] = self._padding(written, node), written, ()
            elif (
                written.args
                and not isinstance(node.op, ops.Pad)
                and (found := self._padded.get(written.args[0]))
            ):
                padded, origin, shifts = found
                if isinstance(node.op, ops.Component):
                    self._padded[written] = padded.component(node.op.number), origin, shifts
                elif isinstance(node.op, ops.Shift):
                    self._padded[written] = padded, origin, (*shifts, node.op)
            if written in self._padded:
                return self._for_reader(written, self.reads.needed[written])
            if isinstance(written.op, ops.Apply | ops.Cast):
                reach, pairs = self.reads.needed[written], zip(written.args, node.args, strict=True)
                args = (self._for_reader(x, reach) if x in self._padded else y for x, y in pairs)
                return replace(node, args=tuple(args))
            return node

    def _is_raw(self, node: Node) -> bool:
        """No wall holds an array in a wall's own amount."""
        return self._stores is None and isinstance(node.op, ops.Load)

    def _for_reader(self, written: Node, reach: Reach) -> Node:
        """Each reader gets only the cells outside that it needs, so as to read no further."""
        padded, origin, shifts = self._padded[written]
        for op in shifts:
            reach = moved(reach, access(op, self._grid.ndim)[0])
        node = padded.to(self.reads.beyond(origin, reach))
        for op in shifts:
            node = nodes.derived(op, [node])
        return node

    def _without_spare(self, source: Node, node: Node) -> Node:
        if not self._grid.staggered:
            return node
        faces = self.reads.faces[source]
        if isinstance(node.op, ops.Solve):
            node = spare_cell.solvable(
                node, (self._grid.staggered & node.axes) - faces - {node.op.axis}
            )
        return spare_cell.without_spare(node, faces, self._grid, self._bodies)

    def _with_walls(self, written: Node, node: Node) -> Node:
        """A solve that waits for its fill is left as it is, until that comes."""
        is_fill = isinstance(node.op, ops.Pad)
        solve, source = (node.args[0], written.args[0]) if is_fill else (node, written)
        if not isinstance(op := solve.op, ops.Solve) or op.walls == "ignored":
            return node
        if op.walls == "filled" and not is_fill:
            return node
        operands, on_faces = solve.args, op.axis in self.reads.faces[source]
        if op.axis in self._grid.axes("filled") and is_fill:
            on_faces, source = op.axis in self.reads.faces[written], written
            sides = [
                [replace(x, accuracy=0) for x in each[op.axis]] for each in self._walls(written)
            ]
            operands = solves.folded(solve, sides)
        elif op.axis in self._grid.axes("filled"):
            known = op.axis, on_faces, self._stores or (), self._expansion.core
            operands = solves.unless_walls_matter(written, solve, *known)
        solve = replace(solve, op=replace(op, walls="ignored"), args=operands)
        return replace(node, args=(self._without_spare(source, solve),)) if is_fill else solve

    def _padding(self, written: Node, node: Node) -> Padded:
        """A fill keeps its value once, with anything outside; a load needs nothing for that."""
        if isinstance(node.op, ops.Pad):
            node = replace(node, op=ops.Pad(CLAMPED))
        return Padded(node, self._walls(written), self._expansion.needs)

    def _walls(self, node: Node) -> list[Walls]:
        grid, faces = self._grid, self.reads.faces[node]
        amount = partial(self._amount, along(self.reads.needed[node], node.axes))

        def wall(rule: Rule, axis: int, end: int) -> Wall:
            accuracy = self._expansion.closures.accuracy(node, rule, axis, end)
            return Wall(rule, grid, axis, bool(end), axis in faces, node.type, amount, accuracy)

        every = [grid.rules_at(node, part) for part in node.parts]
        return [
            {
                axis: (wall(sides.lower, axis, 0), wall(sides.upper, axis, 1))
                for axis, sides in enumerate(boundary)
                if axis in node.axes and isinstance(sides, Sides)
            }
            for boundary in (every if len(set(every)) > 1 else every[:1])
        ]

    def _amount(self, reach: Reach, amount: Any) -> Any:
        if not isinstance(amount, Static | Formula):
            return amount
        if (amount, reach) not in self._amounts:
            if isinstance(amount, Static):
                root = nodes.leaf(ops.Load(amount), amount.type, amount.owner, amount.axes)
                root = nodes.derived(ops.Pad(CLAMPED), [root]) if amount.axes else root
            else:
                root = amount.node
            values = _Values(self._expansion, [(root, along(reach, root.axes))])
            self._amounts[amount, reach] = Value(values.new[root])
        return self._amounts[amount, reach]
