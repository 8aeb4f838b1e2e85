"""The straight-line code for one cell of a nest, with what does not vary moved out of its way."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from typing import TypeAlias

from ...analysis.ir.exprs import (
    Carried,
    Coordinate,
    Expr,
    Extent,
    Fetch,
    Gather,
    Indexable,
    Iota,
    Read,
    Ref,
    Sampled,
    ScatterIndex,
    ScatterRead,
    Solved,
)
from ...analysis.ir.nan_elision import one_sided
from ...analysis.ir.stages import Nest
from ...builder.ir.dtypes import is_bool
from ...builder.ir.graph import Apply, Cast, Const
from ..syntax import cxx
from ..syntax.names import Locals
from ..syntax.printer import c_type
from .addressing import BATCH, Memory, extent, loaded
from .arithmetic import conversion, operation

AT = cxx.Name("at")  # the cells on which the body of a packed loop works
_LONGEST = 7  # operands in one expression; a longer one gets a variable
_ONE_SIDED = {"minimum": "om::lesser", "maximum": "om::greater"}

Supply: TypeAlias = Callable[[Ref], cxx.Expr]


class Cells:
    """Turns the nests of one stage into statements. `scalars` gathers those that have no axes."""

    def __init__(self, memory: Memory, locals: Locals, hoists: bool = True) -> None:
        self._hoists = hoists
        self.memory, self.locals = memory, locals
        self._scalar_values: dict[Ref, cxx.Expr] = {}
        self.scalars: list[cxx.Statement] = []

    def lower(
        self,
        nest: Nest,
        fetch: Supply,
        inner: int | None = None,
        packed: bool = False,
    ) -> tuple[list[cxx.Statement], list[cxx.Statement], dict[Ref, cxx.Expr]]:
        """Statements for each row, statements for each cell, and the values of the results.

        A row runs along `inner`. `fetch` supplies the nest's inputs, and coordinates.
        In a `packed` loop, a value that varies along the row is a whole pack of cells.
        """
        row: list[cxx.Statement] = []
        cell: list[cxx.Statement] = []

        def scope(ref: Ref) -> list[cxx.Statement]:
            if not self._hoists:
                return cell
            axes = ref.expr.axes
            return self.scalars if not axes else cell if inner is None or inner in axes else row

        operands = {ref: nest.operands(ref) for ref in nest.steps}
        # All results are named before any is stored, since a store may overwrite an input.
        results = nest.results
        uses = Counter(results * min(len(results), 2))
        for ref, args in operands.items():
            for arg in args:
                uses[arg] += 1 if scope(arg) is scope(ref) else 2
        values, sizes = dict(self._scalar_values), Counter[Ref]()
        sides = one_sided(nest)
        for ref, args in operands.items():
            if ref in values:
                continue
            expr = ref.expr
            if sides.get(ref):
                args = args[::-1]
            in_packs, given = packed and scope(ref) is cell, [values[arg] for arg in args]
            if isinstance(expr.op, Fetch | Gather) and args:
                value = self._fetched(nest, expr, given, in_packs)
            else:
                value = self._value(nest, ref, given, fetch, ref in sides)
            if in_packs and args and not isinstance(expr.op, ScatterRead | Fetch | Gather):
                value = _on_packs(ref, value, [scope(arg) is cell for arg in args])
            elif in_packs and ref in nest.known:
                value = cxx.call(cxx.Member(AT, "all"), value)
            sizes[ref] = sum(sizes[arg] or 1 for arg in args)
            trivial = isinstance(value, int | cxx.Constant | cxx.Name)
            # C++ widens the result of & and | on bools to int, unless a variable takes it.
            widened = (
                isinstance(value, cxx.Infix) and value.operator in "&|" and is_bool(expr.dtype)
            )
            named = bool(args) and (expr.origin.name is not None or sizes[ref] > _LONGEST // 2)
            named |= isinstance(expr.op, Solved)  # which every thread of a block must call
            if not trivial and (uses[ref] > 1 or named or widened or scope(ref) is self.scalars):
                name = self.locals.fresh(_label(nest, ref))
                if in_packs and not args and not is_bool(expr.dtype):
                    value = cxx.call("om::held", value)
                # GCC 12 leaves a struct in memory if it is const.
                type = "auto" if in_packs else f"const {c_type(expr.dtype)}"
                scope(ref).append(cxx.Let(type, name, value))
                value, sizes[ref] = name, 1
            values[ref] = value
            if not expr.axes and self._hoists:
                self._scalar_values[ref] = value
        return row, cell, {ref: values[ref] for ref in results}

    def _fetched(self, nest: Nest, expr: Expr, args: list[cxx.Expr], in_packs: bool) -> cxx.Expr:
        if isinstance(expr.op, Gather):
            found = self.memory.element(expr.op.table, None, args)
        else:
            array = nest.inputs[expr.args[0].expr]
            assert isinstance(array, Read) and isinstance(expr.op, Fetch)
            indices = [args[1 + expr.op.axes.index(axis)] for axis in array.buffer.axes]
            found = self.memory.element(array.buffer, array.part, indices)
        if in_packs:
            assert isinstance(found, cxx.Call) and isinstance(found.function, cxx.Name)
            found = cxx.call("om::gathered", found.function, *found.args)
        return loaded(found, expr.dtype)

    def _value(
        self, nest: Nest, ref: Ref, args: list[cxx.Expr], fetch: Supply, plain: bool
    ) -> cxx.Expr:
        expr, source = ref.expr, nest.inputs.get(ref.expr)
        if ref in nest.known:
            return cxx.Constant(nest.known[ref], expr.dtype)
        if isinstance(source, Read) and not expr.axes:
            is_number = not isinstance(expr.op, ScatterIndex | Indexable)  # whose readers find them
            return (
                loaded(self.memory.cell(source.buffer, source.part, ()), expr.dtype)
                if is_number
                else 0
            )
        if source is not None or ref in nest.given:
            return loaded(fetch(ref), expr.dtype)
        match expr.op:
            case Const(value):
                return cxx.Constant(value, expr.dtype)
            case Extent(axis):
                return cxx.call("i64", extent(axis))
            case Iota():
                return cxx.call("i64", BATCH)
            case Sampled() | Carried():
                return args[0]
            case Coordinate() | ScatterRead():
                return fetch(ref)
            case Solved():
                return cxx.call(fetch(ref), *args)
            case Apply("where") if len(args) == 1:
                return args[0]
            case Cast():
                return conversion(args[0], expr.args[0].expr.dtype, expr.dtype)
            case Apply(name) if plain:
                return cxx.call(_ONE_SIDED[name], *args)
            case Apply(name):
                return operation(name, expr.args[-1].expr.dtype, args)
        raise AssertionError(f"{expr.op} belongs to another stage")


def _on_packs(ref: Ref, value: cxx.Expr, varies: list[bool]) -> cxx.Expr:
    """Operators spread a number over a pack by themselves. A function needs that done for it."""
    if len(varies) < len(ref.expr.args) or isinstance(ref.expr.op, Carried):  # only passed on
        return value if varies[0] else cxx.call(cxx.Member(AT, "all"), value)
    all_ = cxx.Member(AT, "all")
    if isinstance(value, cxx.Infix) and is_bool(ref.expr.args[0].expr.dtype) and not varies[0]:
        return cxx.Infix(value.operator, cxx.call(all_, value.left), value.right)
    if not isinstance(value, cxx.Call) or value.function == "om::fma":
        return value
    function = "om::exp" if value.function == "exp" else value.function
    if function == c_type(ref.expr.dtype):
        function = f"om::cast<{function}>"
    elif function == "om::where":
        varies = [True, *varies[1:]]  # a plain bool chooses between packs too
    args = zip(value.args, varies, strict=True)
    return cxx.call(function, *(arg if is_pack else cxx.call(all_, arg) for arg, is_pack in args))


def _label(nest: Nest, ref: Ref) -> str:
    source = nest.inputs.get(ref.expr)
    if isinstance(source, Read) and source.buffer.role == "state":
        return source.buffer.name
    return ref.expr.origin.name or "t"


def heading(nest: Nest) -> cxx.Comment:
    kept = [(ring.expr.origin.name or "a value", ring.expr.origin.at) for ring in nest.rings]
    written = [(output.buffer.name, output.origin.at) for output in nest.outputs]
    things = ", ".join(dict.fromkeys(f"{name} ({at})" for name, at in kept + written))
    return cxx.Comment(f"{'Keep' if kept else 'Write'} {things}.")
