"""The straight-line code for one cell of a group, with what does not vary moved out of its way."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from typing import TypeAlias

from ..analysis.nans import one_sided
from ..analysis.stages import Group
from ..analysis.terms import (
    Carried,
    Coordinate,
    Extent,
    Listed,
    Lookup,
    Ordinal,
    Read,
    Ref,
    Sampled,
    Scattered,
    Solved,
)
from ..builder.dtypes import kind
from ..builder.graph import Apply, Cast, Const
from . import loops as ir
from .arithmetic import conversion, operation
from .memory import BATCH, Memory, extent, loaded
from .names import Locals
from .printer import c_type

AT = ir.Name("at")  # the cells on which the body of a packed loop works
_LONGEST = 7  # operands in one expression; a longer one gets a variable
_ONE_SIDED = {"minimum": "om::lesser", "maximum": "om::greater"}

Fetch: TypeAlias = Callable[[Ref], ir.Expr]


class Cells:
    """Turns the groups of one stage into statements. `scalars` gathers those that have no axes."""

    def __init__(self, memory: Memory, locals: Locals, hoists: bool = True) -> None:
        self._hoists = hoists
        self.memory, self.locals = memory, locals
        self._scalar_values: dict[Ref, ir.Expr] = {}
        self.scalars: list[ir.Statement] = []

    def lower(
        self,
        group: Group,
        fetch: Fetch,
        inner: int | None = None,
        packed: bool = False,
    ) -> tuple[list[ir.Statement], list[ir.Statement], dict[Ref, ir.Expr]]:
        """Statements for each row, statements for each cell, and the values of the results.

        A row runs along `inner`. `fetch` supplies the group's inputs, and coordinates.
        In a `packed` loop, a value that varies along the row is a whole pack of cells.
        """
        row: list[ir.Statement] = []
        cell: list[ir.Statement] = []

        def scope(ref: Ref) -> list[ir.Statement]:
            if not self._hoists:
                return cell
            axes = ref.term.axes
            return self.scalars if not axes else cell if inner is None or inner in axes else row

        operands = {ref: group.operands(ref) for ref in group.steps}
        # All results are named before any is stored, since a store may overwrite an input.
        results = group.results
        uses = Counter(results * min(len(results), 2))
        for ref, args in operands.items():
            for arg in args:
                uses[arg] += 1 if scope(arg) is scope(ref) else 2
        values, sizes = dict(self._scalar_values), Counter[Ref]()
        sides = one_sided(group)
        for ref, args in operands.items():
            if ref in values:
                continue
            term = ref.term
            if sides.get(ref):
                args = args[::-1]
            value = self._value(group, ref, [values[arg] for arg in args], fetch, ref in sides)
            in_packs = packed and scope(ref) is cell
            if in_packs and args and not isinstance(term.op, Scattered):
                value = _on_packs(ref, value, [scope(arg) is cell for arg in args])
            sizes[ref] = sum(sizes[arg] or 1 for arg in args)
            trivial = isinstance(value, int | ir.Constant | ir.Name)
            # C++ widens the result of & and | on bools to int, unless a variable takes it.
            widened = (
                isinstance(value, ir.Infix) and value.operator in "&|" and kind(term.dtype) == 0
            )
            named = bool(args) and (term.origin.name is not None or sizes[ref] > _LONGEST // 2)
            named |= isinstance(term.op, Solved)  # which every thread of a block must call
            if not trivial and (uses[ref] > 1 or named or widened or scope(ref) is self.scalars):
                name = self.locals.fresh(_label(group, ref))
                type = "auto" if in_packs else c_type(term.dtype)
                scope(ref).append(ir.Let(f"const {type}", name, value))
                value, sizes[ref] = name, 1
            values[ref] = value
            if not term.axes and self._hoists:
                self._scalar_values[ref] = value
        return row, cell, {ref: values[ref] for ref in results}

    def _value(
        self, group: Group, ref: Ref, args: list[ir.Expr], fetch: Fetch, plain: bool
    ) -> ir.Expr:
        term, source = ref.term, group.inputs.get(ref.term)
        if ref in group.known:
            return ir.Constant(group.known[ref], term.dtype)
        if isinstance(source, Read) and not term.axes:
            is_number = not isinstance(term.op, Listed)  # else its reader finds it for itself
            return (
                loaded(self.memory.cell(source.buffer, source.part, ()), term.dtype)
                if is_number
                else 0
            )
        if source is not None:
            return loaded(fetch(ref), term.dtype)
        match term.op:
            case Const(value):
                return ir.Constant(value, term.dtype)
            case Extent(axis):
                return ir.call("i64", extent(axis))
            case Lookup(table):
                return loaded(self.memory.element(table, None, args), term.dtype)
            case Ordinal():
                return ir.call("i64", BATCH)
            case Sampled() | Carried():
                return args[0]
            case Coordinate() | Scattered():
                return fetch(ref)
            case Solved():
                return ir.call(fetch(ref), *args)
            case Apply("where") if len(args) == 1:
                return args[0]
            case Cast():
                return conversion(args[0], term.args[0].term.dtype, term.dtype)
            case Apply(name) if plain:
                return ir.call(_ONE_SIDED[name], *args)
            case Apply(name):
                return operation(name, term.args[-1].term.dtype, args)
        raise AssertionError(f"{term.op} belongs to another stage")


def _on_packs(ref: Ref, value: ir.Expr, varies: list[bool]) -> ir.Expr:
    """Operators spread a number over a pack by themselves. A function needs that done for it."""
    if len(varies) < len(ref.term.args) or isinstance(ref.term.op, Carried):  # only passed on
        return value if varies[0] else ir.call(ir.Member(AT, "all"), value)
    if not isinstance(value, ir.Call):
        return value
    function, args = value.function, value.args
    if isinstance(ref.term.op, Cast):  # from a bool
        numbers = (ir.Constant(number, ref.term.dtype) for number in (1, 0))
        function, args, varies = "om::where", (*args, *numbers), [True, False, False]
    elif function == "exp":
        function = "om::exp"
    elif function == "om::where":
        varies = [True, *varies[1:]]  # a plain bool chooses between packs too
    spread = (
        arg if is_pack else ir.call(ir.Member(AT, "all"), arg)
        for arg, is_pack in zip(args, varies, strict=True)
    )
    return ir.call(function, *spread)


def _label(group: Group, ref: Ref) -> str:
    source = group.inputs.get(ref.term)
    if isinstance(source, Read) and source.buffer.role == "state":
        return source.buffer.name
    return ref.term.origin.name or "t"


def heading(group: Group) -> ir.Comment:
    kept = [(ring.term.origin.name or "a value", ring.term.origin.at) for ring in group.rings]
    written = [(output.buffer.name, output.origin.at) for output in group.outputs]
    things = ", ".join(dict.fromkeys(f"{name} ({at})" for name, at in kept + written))
    return ir.Comment(f"{'Keep' if kept else 'Write'} {things}.")
