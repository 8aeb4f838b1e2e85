"""The grammar of random expressions."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import NamedTuple

import numpy as np

from ..builder.ir.dtypes import (
    BOOL,
    FLOAT64,
    INT64,
    UINT64,
    WIDEST,
    DType,
    Type,
    fits,
    kind,
    promote,
)
from ..builder.ir.operations import COMPARISONS
from . import syntax, terms
from .choices import Choices
from .settings import draw_boundary, draw_number, suits
from .syntax import Boundary, Part, Variable
from .terms import Term, apply, cast, constant, derived

_COMMON = {"negative", "absolute", "sqrt", "invert", "divide", "minimum", "maximum", "fmin", "fmax"}
_UNARY = ["negative", "absolute", "invert", "sign", "sqrt", "fabs", "floor", "ceil", "trunc"]
_UNARY += ["rint", "round", "isnan", "isinf", "isfinite", "signbit"]
_EXTREMES = ["minimum", "maximum", "fmin", "fmax"]
_BINARY = ["divide", "floor_divide", "remainder", "fmod", "copysign", "nextafter", *_EXTREMES]
_BITS = ["bitwise_xor", "bitwise_and", "bitwise_or", "left_shift", "right_shift"]
_ROUNDED_UNARY = ["exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "cbrt", "erf", "erfc"]
_ROUNDED_UNARY += ["sin", "cos", "tan", "asin", "acos", "atan", "sinh", "cosh", "tanh"]
_ROUNDED_UNARY += ["asinh", "acosh", "atanh", "tgamma", "lgamma"]
_ROUNDED_BINARY = ["power", "atan2", "hypot"]

_LONGEST_REACH = {1: 24, 2: 9, 3: 5, 4: 3, 5: 2, 6: 2}  # by ndim: it bounds the padded grid


@dataclass(frozen=True)
class Scope:
    """What a program's expressions may use."""

    shape: tuple[int, ...]  # of the smallest grid
    kinds: tuple[str, ...]  # of each axis: "cyclic", "open" or "filled"
    dtypes: tuple[DType, ...]
    features: frozenset[str]
    variables: tuple[Variable, ...]
    rules: dict[Part, Boundary]  # of each array, or of each component where it has any
    tables: tuple[Variable, ...]
    points: tuple[Variable, ...]  # those of the tables that hold points, or positions if floats
    counter: Variable | None  # a scalar that counts steps


class Want(NamedTuple):
    """The limits on one expression."""

    axes: frozenset[int]  # it varies along no others
    width: int | None  # it is a vector of this many components, or no vector
    size: int  # about the most instructions that it has
    row: int | None = None  # it is a row of this many entries, or no row

    def split(self, ways: int) -> Want:
        return self._replace(size=(self.size - 1) // ways)


def _along(term: Term, axis: int) -> Term:
    return replace(term, axes=term.axes | {axis}, common_axes=term.common_axes | {axis})


class Expressions:
    """Draws the expressions of one kernel, which may share parts."""

    def __init__(self, choose: Choices, scope: Scope) -> None:
        self._choose, self._scope = choose, scope
        self._drawn: list[Term] = []
        self._everywhere = frozenset(range(len(scope.kinds)))
        self._cyclic = {axis for axis, kind in enumerate(scope.kinds) if kind == "cyclic"}

    def exact(self, want: Want) -> Term:
        """An expression that every back end computes to the same bits, NaN payloads aside."""
        features, kinds = self._scope.features, self._scope.kinds
        productions: dict[Callable[[Want], Term], int] = {self._leaf: 2 if want.size > 1 else 16}
        if want.size > 1:
            productions |= {
                self._shift: 7 * (not want.row),
                self._arithmetic: 8,
                self._stencil: 8 * (not want.row),
                self._unary: 2,
                self._binary: 4,
                self._power: 1,
                self._comparison: 1,
                self._where: 2,
                self._cast: 2,
                self._fill: 4 * ("fill" in features and "filled" in kinds and not want.row),
                self.reduction: 4 * ("reduce" in features),
                self._scan: 4 * ("scan" in features and bool(want.axes)),
                self._solve: 2 * ("scan" in features and bool(want.axes - self._cyclic)),
                self._vector: (5 if want.width else 1) * ("vector" in features),
                self._at: 6 * ("at" in features),
            }
        # These stand in for leaves too, so that everything else gets them as operands.
        on_grid = want.axes == self._everywhere
        productions |= {
            self._take: 3 * bool(self._scope.tables),
            self._interpolate: 1 * bool(self._scope.tables and "between" in features),
            self._row: 16 * bool(self._tables(want.row)),
            self.sample: 20 * bool(self._point_sets(want.row)),
            self._scatter: 5 * bool(self._scope.points and on_grid),
            self._gather: 8
            * ("gather" in features and on_grid and want.size > 1 and len(kinds) < 4),
            self._random: 2 * ("random" in features and on_grid),
        }
        term = self._choose.group(lambda: self._choose.weighted(productions)(want))
        self._drawn.append(term)
        return term

    def rounded(self, want: Want) -> Term:
        """A function whose last bits may differ between back ends, of exact operands."""
        function = self._choose.pick(_ROUNDED_UNARY + _ROUNDED_BINARY * 2)
        arity = 1 + (function in _ROUNDED_BINARY)
        operands = [self.exact(want.split(arity)) for _ in range(arity)]
        if function == "power":
            operands[0] = apply("fabs", operands[0])
            operands[1] = apply("divide", operands[1], constant(3))
        return apply(function, *operands)

    def _leaf(self, want: Want) -> Term:
        choose, ndim = self._choose, len(self._scope.kinds)
        variables = [each for each in self._scope.variables if want.axes.issuperset(each.axes)]
        drawn = [t for t in self._drawn if t.axes <= want.axes and t.width in (None, want.width)]
        drawn = [t for t in drawn if t.row in (None, want.row)]
        leaves = {
            "load": 14 * bool(variables),
            "constant": 2,
            "again": 5 * bool(drawn),
            "index": 3 * ("index" in self._scope.features and bool(want.axes)),
            "size": 1,
            "place": 4 * ("domain" in self._scope.features and bool(want.axes)),
        }
        match choose.weighted(leaves):
            case "load":
                weights = {each: 3 if len(each.axes) == ndim else 1 for each in variables}
                return self._load(choose.weighted(weights), want.width)
            case "again":
                return choose.pick(drawn[::-1])
            case "index":
                axes = frozenset([axis := choose.pick(sorted(want.axes))])
                return Term(syntax.Index((), axis), Type(INT64, weak=True), axes, axes)
            case "place":
                axes = frozenset([axis := choose.pick(sorted(want.axes))])
                text = choose.pick(
                    ["b.coordinate({})", "b.coordinate({}, face=True)", "b.spacing({})"]
                )
                return Term(
                    syntax.Phrase((), text.format(axis)), Type(FLOAT64, weak=True), axes, axes
                )
            case "size":
                return Term(syntax.Size((), choose.integer(0, ndim - 1)), Type(INT64, weak=True))
        return self._constant(choose.pick(self._scope.dtypes))

    def _load(self, variable: Variable, width: int | None) -> Term:
        term = terms.load(variable)
        return term if term.width == width else self._component(term)

    def _component(self, term: Term) -> Term:
        if term.width is None:
            return term
        component = self._choose.integer(0, term.width - 1)
        return replace(term, expression=syntax.Pick((term.expression,), component), width=None)

    def _constant(self, dtype: DType) -> Term:
        number = draw_number(self._choose, dtype)
        typed = self._choose.chance(15) or not fits(number, WIDEST[kind(dtype)])
        return constant(number, dtype if typed else None)

    def _pair(self, want: Want) -> tuple[Term, Term]:
        """Two operands. A constant among them gets the special cases of strength reduction."""
        if not self._choose.chance(25):
            return self.exact(want.split(2)), self.exact(want.split(2))
        term = self.exact(want.split(1))
        number = self._constant(term.dtype)
        return (number, term) if self._choose.chance(30) else (term, number)

    def _shift(self, want: Want) -> Term:
        return self._shifted(self.exact(want.split(1)))

    def _shifted(self, term: Term) -> Term:
        choose, kinds = self._choose, self._scope.kinds
        room = _LONGEST_REACH[len(kinds)] - term.reach
        main, diagonal = choose.integer(0, len(kinds) - 1), choose.chance(35)
        offset, reach = [0] * len(kinds), 0
        for axis, along in enumerate(kinds):
            if axis == main or (diagonal and choose.chance(70)):
                longest = choose.weighted({1: 12, 3: 6, 9: 1, 24: 1})
                distance = choose.integer(1, 400 if (along, longest) == ("cyclic", 24) else longest)
                if along != "cyclic":
                    distance = min(distance, room)
                    reach = max(reach, distance)
                offset[axis] = distance * choose.pick([1, -1])
        shift = syntax.Shift((term.expression,), tuple(offset), subscript=choose.chance(50))
        return replace(term, expression=shift, reach=term.reach + reach)

    def _stencil(self, want: Want) -> Term:
        """One value read at several shifts: what a back end may keep in a ring buffer."""
        choose, axes = self._choose, want.axes
        if len(axes) > 1 and choose.chance(20):  # a kept profile
            axes -= {choose.pick(sorted(axes, reverse=True))}
        term = self.exact(want._replace(size=want.size - 3, axes=axes))
        if choose.chance(30):
            hint = syntax.Hint((term.expression,), choose.pick(("buffered", "inlined")))
            term = replace(term, expression=hint)
        taps = choose.several(lambda: self._shifted(term), least=1, most=4, percent=55)
        return reduce(self._combined, taps, term if not choose.chance(35) else self._shifted(term))

    def _arithmetic(self, want: Want) -> Term:
        return self._combined(*self._pair(want))

    def _combined(self, left: Term, right: Term) -> Term:
        """An operation that hides little of either operand."""
        if left.dtype == right.dtype == BOOL and not self._choose.chance(30):
            return apply("bitwise_xor", left, right)
        return apply(self._choose.weighted({"add": 3, "subtract": 3, "multiply": 2}), left, right)

    def _function(self, names: list[str]) -> str:
        mixed = "mixed" in self._scope.features
        return self._choose.pick([name for name in names if mixed or name in _COMMON])

    def _unary(self, want: Want) -> Term:
        function, term = self._function(_UNARY), self.exact(want.split(1))
        return apply(function, terms.without_nan(term) if function == "signbit" else term)

    def _binary(self, want: Want) -> Term:
        left, right = self._pair(want)
        whole = max(left.kind, right.kind) < 2
        function = self._function(_BINARY + _BITS * whole)
        result = apply(
            function, left, terms.without_nan(right) if function == "copysign" else right
        )
        return terms.without_negative_zero(result) if function in _EXTREMES else result

    def _power(self, want: Want) -> Term:
        base = self.exact(want.split(2))
        if base.kind < 2 and self._choose.chance(60):
            # Unlike a literal, a computed exponent may be negative.
            exponent = apply("subtract", self.exact(want.split(2)), constant(1))
            if kind(promote([base.type, exponent.type]).dtype) < 2:
                return apply("power", base, exponent)
        exponents = [2, 3, 4, 0.5, -1] if base.kind == 2 else [2, 3, 4, 0.5, 0, 1, 7]
        return apply("power", base, constant(self._choose.pick(exponents)))

    def _comparison(self, want: Want) -> Term:
        return apply(self._choose.pick(sorted(COMPARISONS, reverse=True)), *self._pair(want))

    def _where(self, want: Want) -> Term:
        condition = self.exact if self._choose.chance(25) else self._comparison
        return apply("where", condition(want.split(3)), *self._pair(want.split(2)))

    def _cast(self, want: Want) -> Term:
        return cast(self.exact(want.split(1)), self._choose.pick(self._scope.dtypes))

    def _fill(self, want: Want) -> Term:
        term = self.exact(want.split(1))
        filled = replace(term, expression=syntax.Fill((term.expression,), self._rules(term)))
        return self._shifted(filled)  # nothing else would see the padding

    def _rules(self, term: Term) -> Part | Boundary:
        choose, scope = self._choose, self._scope

        def usable(rules: Boundary) -> bool:
            return term.axes == term.common_axes and suits(rules, term.dtype, term.axes)

        parts = [part for part, rules in scope.rules.items() if usable(rules)]
        parts += [
            Part(each)
            for each in scope.variables
            if term.width
            and sum(part.variable is each for part in parts) == term.width == each.components
        ]
        if parts and choose.chance(40):
            return choose.pick(parts)
        return draw_boundary(
            choose, scope.kinds, term.dtype, term.common_axes, scope.variables, scope.features
        )

    def reduction(self, want: Want) -> Term:
        choose, everywhere = self._choose, self._everywhere
        axes = None
        if len(everywhere) > 1 and choose.chance(55):
            unwanted = everywhere - want.axes or {choose.pick(sorted(everywhere))}
            axes = tuple(a for a in sorted(everywhere) if a in unwanted or choose.chance(15))
        op = choose.weighted({"sum": 4, "max": 2, "min": 2, "any": 1, "all": 1})
        operand = self._comparison if op in ("any", "all") and choose.chance(70) else self.exact
        term = operand(want.split(1)._replace(axes=everywhere, row=None))
        type, signed_zeros = term.type, False
        if op in ("any", "all"):
            type = Type(BOOL, type.weak)
        elif op == "sum" and term.kind < 2:
            type = Type(UINT64 if term.dtype.kind == "u" else INT64, type.weak)
        elif op == "sum":
            term = terms.summable(term, keep_nan=choose.chance(30))
        elif term.kind == 2 and not (signed_zeros := choose.chance(60)):
            term = apply("absolute", term)
        dropped = everywhere if axes is None else frozenset(axes)
        result = replace(
            term,
            expression=syntax.Reduce((term.expression,), op, axes, interior=choose.chance(35)),
            type=type,
            axes=term.axes - dropped,
            common_axes=term.common_axes - dropped,
            reach=0 if axes is None else term.reach,
        )
        return terms.without_negative_zero(result) if signed_zeros else result

    def _scan(self, want: Want) -> Term:
        choose, axis = self._choose, self._choose.pick(sorted(want.axes))
        x = self.exact(want.split(2))
        x = cast(x, np.dtype("int16") if x.dtype == BOOL else x.dtype)
        first = self.exact(Want(want.axes - {axis}, None, 2)) if choose.chance(50) else constant(1)
        first = cast(first, x.dtype)
        body = choose.pick(("running", "delayed", "topped"))
        scan = syntax.Scan((x.expression, first.expression), body, axis, choose.chance(50))
        return _along(derived(scan, x.type, x, first), axis)

    def _solve(self, want: Want) -> Term:
        """Not a periodic one, whose last bits may differ between back ends."""
        axis = self._choose.pick(sorted(want.axes - self._cyclic))
        widths = [self._choose.pick([None, None, want.width]), None, None, want.width]
        operands = [self.exact(want.split(4)._replace(width=width)) for width in widths]
        dtype = self._float()
        lower, extra, upper, rhs = (cast(operand, dtype) for operand in operands)
        sizes = [apply("absolute", each) for each in (lower, upper, extra)]
        size = reduce(partial(apply, "add"), sizes, constant(1))
        diagonal = apply("multiply", size, constant(self._choose.pick([2, -2])))  # dominant
        solve = syntax.Solve(tuple(x.expression for x in (lower, diagonal, upper, rhs)), axis)
        term = _along(derived(solve, Type(dtype), diagonal, rhs), axis)
        if "fill" in self._scope.features and self._choose.chance(70):
            return replace(term, expression=replace(solve, walls=self._rules(term)))
        return term

    def _float(self) -> DType:
        return np.dtype(self._choose.pick(["float32", "float64"]))

    def _at(self, want: Want) -> Term:
        axis = self._choose.pick(sorted(self._everywhere - want.axes or self._everywhere))
        term = self.exact(want.split(1)._replace(axes=want.axes | {axis}, row=None))
        n = self._scope.shape[axis]
        at = syntax.At((term.expression,), self._choose.integer(-n, n - 1), axis)
        axes, common_axes = term.axes - {axis}, term.common_axes - {axis}
        return replace(term, expression=at, axes=axes, common_axes=common_axes)

    def index(self, want: Want, size: int) -> Term:
        """An integer that mostly lies from 0 to `size` - 1."""
        choose, counter = self._choose, self._scope.counter
        varies = 4 if want.axes or want.row else 1
        how = choose.weighted({"fixed": 2, "step": 4 * bool(counter), "near": 2 * varies, "any": 1})
        if how == "fixed":
            number = choose.pick([0, size - 1, size // 2, size // 3, -1, size])
            return constant(number) if 0 <= number < size else terms.hidden(constant(number))
        if counter and how == "step":
            now = terms.load(counter)
            return apply("subtract", now, constant(1)) if choose.chance(25) else now
        term = terms.hidden(self.exact(want))
        if how == "any":
            return cast(term, INT64) if term.kind == 2 else term
        wrapped = apply("remainder", cast(term, np.dtype("int32")), constant(size + 2))
        return apply("subtract", wrapped, constant(1))

    def _taken(self, table: Variable, left: int, want: Want) -> Term:
        """A table with `left` dimensions still to index."""
        sizes = table.table[: len(table.table) - left]
        indices = [self.index(want.split(len(sizes) + 1), size) for size in sizes]
        take = syntax.Take(tuple(each.expression for each in indices), table)
        return derived(take, Type(np.dtype(table.dtype)), *indices)

    def _take(self, want: Want) -> Term:
        return self._taken(self._choose.pick(self._scope.tables), 0, want)

    def _tables(self, row: int | None) -> list[Variable]:
        return [each for each in self._scope.tables if each.table[-1] == row]

    def _row(self, want: Want) -> Term:
        table = self._choose.pick(self._tables(want.row))
        return replace(self._taken(table, 1, want._replace(row=None)), row=want.row)

    def _interpolate(self, want: Want) -> Term:
        row = self._taken(self._choose.pick(self._scope.tables), 1, Want(frozenset(), None, 2))
        x = cast(self.exact(want.split(2)), self._float())
        between = syntax.Interpolate((row.expression, x.expression))
        return derived(between, promote([row.type, x.type]), x)

    def _point_sets(self, row: int | None) -> list[Variable]:
        return [each for each in self._scope.points if each.table[-2] == row]

    def sample(self, want: Want) -> Term:
        table = self._choose.pick(self._point_sets(want.row))
        points = self._taken(table, 2, Want(frozenset(), None, 2))
        term = self.exact(want.split(1)._replace(axes=self._everywhere, row=None))
        term = cast(term, self._float()) if points.kind == 2 else term
        sample = syntax.Sample((term.expression, points.expression), between=points.kind == 2)
        return Term(sample, term.type, width=term.width, row=want.row)

    def _scatter(self, want: Want) -> Term:
        table = self._choose.pick(self._scope.points)
        points = self._taken(table, 2, Want(frozenset(), None, 2))
        term = self.exact(want.split(2)._replace(axes=frozenset(), row=table.table[-2]))
        term = cast(term, self._float()) if points.kind == 2 else term
        scatter = syntax.Scatter((points.expression, term.expression), between=points.kind == 2)
        return Term(scatter, term.type, self._everywhere, self._everywhere, term.width)

    def _gather(self, want: Want) -> Term:
        """Within two cells, and through walls that can repeat without end."""
        choose, kinds = self._choose, self._scope.kinds
        term = cast(self.exact(want.split(2)), self._float())
        wall = choose.pick(
            ["om.Clamp()", 'om.Mirror("face")', 'om.Mirror("cell", -1)', "om.Fixed(2)"]
        )
        moves = [cast(self.exact(want.split(6)._replace(width=None)), self._float()) for _ in kinds]
        places = []
        for axis in range(len(kinds)):
            near = f"om.fmin(om.fmax({{{axis + 1}}}, -2), 2)"
            move = choose.pick([f" + om.cast({near}, float)", f" + om.cast({near}, int)", ""])
            places.append(f"b.index({axis}){move}")
        reach = 2 if "open" in kinds or choose.chance(50) else None
        order = choose.pick([1, 1, 3] if len(kinds) < 3 else [1])
        options = f"order={order}, reach={reach}"
        text = f"om.gather(om.fill({{0}}, {wall}), [{', '.join(places)}], {options})"
        found = derived(
            syntax.Phrase(tuple(x.expression for x in (term, *moves)), text),
            term.type,
            term,
            *moves,
        )
        everywhere = self._everywhere
        return replace(
            found,
            axes=everywhere,
            common_axes=everywhere,
            reach=min(found.reach + 4, _LONGEST_REACH[len(kinds)]),
        )

    def _random(self, want: Want) -> Term:
        choose, dtype = self._choose, self._float()

        def word(percent: int) -> Term:
            if not choose.chance(percent):
                return constant(choose.pick([0, 1, 7, 2**32 - 1]))
            return cast(self.index(want.split(3)._replace(width=None), 100), INT64)

        words = [word(85), word(15), word(15)]
        function = choose.weighted({"random": 7, "normal": 1})  # the second is long to compile
        random = syntax.Random(tuple(each.expression for each in words), function, dtype.name)
        term = derived(random, Type(dtype), *words)
        return replace(term, axes=self._everywhere, common_axes=self._everywhere)

    def _vector(self, want: Want) -> Term:
        if want.width is None:
            width = self._choose.pick([each.components or 2 for each in self._scope.variables])
            return self._component(self.exact(want.split(1)._replace(width=width)))
        each = want.split(want.width)._replace(width=None)
        items = [self.exact(each) for _ in range(want.width)]
        if len({item.type for item in items}) > 1:
            dtype = promote([item.type for item in items]).dtype
            items = [item if item.type == Type(dtype) else cast(item, dtype) for item in items]
        # A bare number would have to fit every type that the vector meets.
        pack = syntax.Pack(tuple(terms.computed(item.expression) for item in items))
        common_axes = frozenset.intersection(*(item.axes for item in items))
        return replace(
            derived(pack, items[0].type, *items), common_axes=common_axes, width=want.width
        )
