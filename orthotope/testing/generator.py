"""Draws whole programs: statics, their rules, kernels, sequences and loops."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from string import ascii_lowercase

import numpy as np

from ..analysis.layouts import Layout
from ..builder.ir.dtypes import BOOL, DTYPES, INT64, DType, real_part
from . import syntax, terms
from .choices import Choices
from .expressions import Expressions, Scope, Want
from .program import Program
from .settings import draw_boundary, draw_layout, draw_schedule, suits
from .syntax import Boundary, Kernel, Part, Region, Store, Variable
from .terms import apply, constant

# The percentage of programs that may use each. Most use few, because some optimisations apply only
# where a feature is absent.
FEATURES = {
    "mixed": 65,
    "index": 55,
    "reduce": 40,
    "region": 35,
    "fill": 55,
    "scan": 30,
    "vector": 35,
    "override": 45,
    "sequence": 15,
    "inexact": 12,
    "at": 10,
    "table": 10,
    "points": 16,
    "between": 25,  # only along with tables or points
    "random": 5,
    "loop": 10,
    "bind": 20,
    "layout": 40,
    "colours": 12,
    "faces": 14,
    "domain": 25,
    "walls": 14,  # Robin's, and formulas
    "gather": 10,
    "complex": 8,
    "particles": 40,  # only along with positions
}


@dataclass(frozen=True)
class Frame:
    """What is settled before a program is drawn. Programs of one frame can share a machine."""

    shape: tuple[int, ...]  # the program also runs on any larger one
    kinds: tuple[str, ...]
    dtypes: tuple[DType, ...] = DTYPES
    without: frozenset[str] = frozenset()
    domain: tuple[str, ...] = ()  # as in `Program`

    def with_some_domain(self, choose: Choices) -> Frame:
        if "domain" in self.without or not choose.chance(FEATURES["domain"]):
            return self
        rulers = ["None", "(-1.5, 2)", "np.arange({} + 1) ** 1.5"]
        return replace(self, domain=tuple(choose.pick(rulers) for _ in self.shape))


def draw_program(choose: Choices, frame: Frame, suffix: str = "") -> Program:
    """A program whose names all end in `suffix`."""
    return _Generator(choose, frame, suffix).program()


class _Generator:
    def __init__(self, choose: Choices, frame: Frame, suffix: str) -> None:
        self._choose, self._frame, self._suffix = choose, frame, suffix
        self._axes = tuple(range(len(frame.shape)))
        letters = [letter for letter in ascii_lowercase if letter not in "bmv"]  # the script's own
        self._names = (f"{x}{'_' * n}{suffix}" for n in itertools.count() for x in letters)
        allowed = [name for name in FEATURES if name not in {*frame.without, "domain"}]
        self._features = frozenset(name for name in allowed if choose.chance(FEATURES[name]))
        self._features |= {"domain"} if frame.domain else set()
        weights = {each: {"f": 5, "i": 2}.get(each.kind, 1) for each in reversed(frame.dtypes)}
        usual = choose.weighted(weights)
        self._dtypes = (usual,) * 2 * len(frame.dtypes) + frame.dtypes
        if "mixed" not in self._features:
            self._dtypes = (usual,)
        self._results: list[Variable] = []

    def program(self) -> Program:
        choose = self._choose
        variables = (
            self._array(self._axes),
            *choose.several(self._variable, least=0, most=5, percent=68),
        )
        boundary = self._boundary(variables[0], variables)
        override = self._override(boundary, variables)
        rules = {
            Part(each, k): override.get(Part(each, k), override.get(Part(each), boundary))
            for each in variables
            for k in (range(each.components) if each.components else [None])
            if each.axes
        }
        scope = self._scope(variables, rules)
        flags = self._flags() if "loop" in self._features else []
        most = 3 if "sequence" in self._features else 1
        bodies = choose.several(lambda: self._stores(scope), least=1, most=most, percent=60)
        if scope.counter:
            count = apply("add", terms.load(scope.counter), constant(1))
            choose.pick(bodies).append(Store(scope.counter, count.expression))
        for flag in flags:
            choose.pick(bodies).append(Store(flag, self._condition(scope)))
        names = [name + self._suffix for name in ("step", "second", "third")]
        kernels = tuple(map(Kernel, names, map(tuple, bodies)))
        sequences = self._sequences(names[: len(kernels)]) if most > 1 else ()
        if "loop" in self._features:
            routines = [*names[: len(kernels)], *(each.name for each in sequences)]
            sequences += self._loops(routines, flags)
        counters = [scope.counter] if scope.counter else []
        statics = (*variables, *scope.tables, *counters, *flags, *self._results)
        return Program(
            shape=self._frame.shape,
            variables=statics,
            kernels=kernels,
            sequences=sequences,
            boundary=boundary,
            override=tuple(override.items()),
            kernel=(sequences or kernels)[-1].name,
            steps=choose.pick([1, 2, 3] if "loop" in self._features else [1, 1, 2, 2, 3, 4, 5, 7]),
            seed=choose.integer(0, 999),
            extreme=choose.chance(90),
            schedule=draw_schedule(choose, len(self._axes)),
            threads=choose.integer(1, 3),
            counters=tuple((each, choose.pick([0, 0, 1, -1, -2])) for each in counters),
            bound=self._bound(statics) if "bind" in self._features else (),
            domain=self._frame.domain,
            layouts=self._layouts(statics) if "layout" in self._features else (),
        )

    def _layouts(self, statics: tuple[Variable, ...]) -> tuple[tuple[Variable, Layout], ...]:
        choose, ndim = self._choose, len(self._axes)
        usual, arrays = draw_layout(choose, ndim), (each for each in statics if each.axes)
        laid_out = [each for each in arrays if choose.chance(80)]
        return tuple(
            (x, usual if choose.chance(70) else draw_layout(choose, ndim)) for x in laid_out
        )

    def _scope(self, variables: tuple[Variable, ...], rules: dict[Part, Boundary]) -> Scope:
        choose, frame, features = self._choose, self._frame, self._features
        points, tables, counter = [], [], None
        if features & {"table", "points"}:
            # Few lengths, so that rows meet. The longest fills several blocks of a GPU.
            lengths = [choose.weighted({3: 4, 1: 2, 2: 2, 7: 6, 19: 4, 300: 1})]
            lengths += [choose.pick([*lengths, 2, 5])]
            if "points" in features:
                points = choose.several(lambda: self._points(lengths), least=1, most=3, percent=45)
            least = int("table" in features)
            tables = choose.several(lambda: self._data(lengths), least=least, most=3, percent=45)
        if features & {"table", "points", "random", "loop"}:
            counter = Variable(next(self._names), choose.pick(["int64", "int64", "int32"]))
        return Scope(
            shape=frame.shape,
            kinds=frame.kinds,
            dtypes=self._dtypes,
            features=features,
            variables=variables,
            rules=rules,
            tables=(*tables, *points),
            points=tuple(points),
            counter=counter,
        )

    def _table(self, dtype: str, shape: tuple[int, ...]) -> Variable:
        return Variable(next(self._names), dtype, table=shape, sized_late=self._choose.chance(25))

    def _data(self, lengths: list[int]) -> Variable:
        choose = self._choose
        first = choose.pick([(), (), (4,), (9,), (1,), (3, 2)])
        return self._table(choose.pick(self._dtypes).name, (*first, choose.pick(lengths)))

    def _points(self, lengths: list[int]) -> Variable:
        choose, ndim = self._choose, len(self._axes)
        dtypes = ["int32", "int32", "int64", "int64", "int16", "uint8", "uint64"]
        if "between" in self._features and ndim <= 3:  # a position has 2**ndim corners
            dtypes += ["float32", "float64"] * 5
        sets = (3,) * choose.chance(15)  # for points that move from step to step
        return self._table(choose.pick(dtypes), (*sets, choose.pick(lengths), ndim))

    def _bound(self, statics: Sequence[Variable]) -> tuple[tuple[Variable, str], ...]:
        choose = self._choose
        chosen = [each for each in statics if (each.axes or each.table) and choose.chance(60)]
        return tuple((each, choose.pick("CCF")) for each in chosen)

    def _variable(self) -> Variable:
        choose = self._choose
        match choose.weighted({"grid": 4, "scalar": 2, "fewer axes": 3 * (len(self._axes) > 1)}):
            case "scalar":
                dtype = None if choose.chance(30) else choose.pick(self._dtypes).name
                return Variable(next(self._names), dtype)
            case "fewer axes":
                return self._array(self._some_axes() or self._axes[:1])
        return self._array(self._axes)

    def _some_axes(self) -> tuple[int, ...]:
        missing = self._choose.pick(self._axes)
        return tuple(a for a in self._axes if a != missing and not self._choose.chance(25))

    def _array(self, axes: tuple[int, ...]) -> Variable:
        dtype = self._choose.pick(self._dtypes)
        faces = tuple(a for a in axes if "faces" in self._features and self._choose.chance(45))
        return Variable(next(self._names), dtype.name, axes, self._width(), faces=faces)

    def _width(self) -> int | None:
        if "vector" in self._features and self._choose.chance(55):
            return self._choose.weighted({2: 8, 3: 4, 1: 1, 10: 3})
        return None

    def _boundary(self, array: Variable, variables: Sequence[Variable]) -> Boundary:
        dtype, kinds = np.dtype(array.dtype), self._frame.kinds
        return draw_boundary(self._choose, kinds, dtype, array.axes, variables, self._features)

    def _override(self, boundary: Boundary, variables: Sequence[Variable]) -> dict[Part, Boundary]:
        """Other rules for the arrays that `boundary` does not suit, and for some more."""
        choose, override = self._choose, {}
        freely = "override" in self._features and "filled" in self._frame.kinds
        for array in (each for each in variables if each.axes):
            if not suits(boundary, np.dtype(array.dtype), array.axes) or (
                freely and choose.chance(40)
            ):
                override[Part(array)] = self._boundary(array, variables)
            if freely and array.components and choose.chance(70):
                part = Part(array, choose.integer(0, array.components - 1))
                override[part] = self._boundary(array, variables)
        return override

    def _stores(self, scope: Scope) -> list[Store]:
        choose, expressions = self._choose, Expressions(self._choose, scope)
        productions = {self._update: 12, self._result: 4, self._swap: 1}
        productions[self._inexact] = 10 * ("inexact" in self._features)
        productions[self._colours] = 20 * ("colours" in self._features)
        productions[self._complex] = 20 * ("complex" in self._features)
        if "particles" in self._features and _positions(scope):
            productions[self._drift] = 15
        if scope.tables:
            productions[self._table_update] = 10 if "table" in self._features else 2
            productions[self._trace] = 12 if scope.points else 3
        most = 2 if scope.tables else 4  # their stages are long to compile
        groups = choose.several(
            lambda: choose.weighted(productions)(scope, expressions), least=1, most=most, percent=45
        )
        return [store for group in groups for store in group]

    def _want(self, axes: tuple[int, ...], width: int | None) -> Want:
        return Want(frozenset(axes), width, self._choose.pick([12, 12, 18, 8, 4, 1]))

    def _update(self, scope: Scope, expressions: Expressions) -> list[Store]:
        """A store to a static that kernels also read."""
        variable = self._choose.pick(scope.variables[:1] + scope.variables)
        term = expressions.exact(self._want(variable.axes, variable.components))
        value = terms.storable(term, np.dtype(variable.dtype)).expression
        partly = "region" in self._features and variable.axes and self._choose.chance(65)
        return [Store(variable, value, self._region(variable.axes) if partly else None)]

    def _result(self, scope: Scope, expressions: Expressions) -> list[Store]:
        """A store to a new static of the value's own type, which therefore hides no bit."""
        fewer = "reduce" in self._features and self._choose.chance(60)
        axes = self._some_axes() if fewer else self._axes
        want = self._want(axes, self._width() if axes else None)
        term = expressions.reduction(want) if fewer else expressions.exact(want)
        self._results.append(Variable(next(self._names), term.dtype.name, axes, term.width))
        return [Store(self._results[-1], term.expression)]

    def _inexact(self, scope: Scope, expressions: Expressions) -> list[Store]:
        """A store to a new static that nothing reads, so that a rounding error goes no further."""
        term = expressions.rounded(self._want(self._axes, None))
        self._results.append(Variable(next(self._names), term.dtype.name, self._axes, exact=False))
        return [Store(self._results[-1], term.expression)]

    def _complex(self, scope: Scope, expressions: Expressions) -> list[Store]:
        """A store to a new complex array, which only this store reads."""
        dtype = self._choose.pick(["complex64", "complex128"])
        self._results.append(array := Variable(next(self._names), dtype, self._axes))
        x, y = (
            terms.cast(expressions.exact(self._want(self._axes, None)), real_part(np.dtype(dtype)))
            for _ in "xy"
        )
        text = self._choose.pick(["({0} * ({1} + 1j * {2}))", "(om.conj({0}) / ({1} - 2j) + {2})"])
        operands = syntax.Load((), array), terms.computed(x.expression), y.expression
        return [Store(array, syntax.Phrase(operands, text))]

    def _drift(self, scope: Scope, expressions: Expressions) -> list[Store]:
        """Moves particles, and keeps them on the grid."""
        table = self._choose.pick(_positions(scope))
        speeds = (
            expressions.exact(self._want(self._axes, None)._replace(size=4)) for _ in self._axes
        )
        flow = syntax.Pack(tuple(terms.cast(x, np.dtype(table.dtype)).expression for x in speeds))
        moved = "{0} + om.sample_between({1}, {0})"
        text = f"om.fmin(om.fmax({moved}, 0.25), {min(scope.shape) - 1})"
        return [Store(table, syntax.Phrase((syntax.Take((), table), flow), text))]

    def _swap(self, scope: Scope, expressions: Expressions) -> list[Store]:
        """Stores of bare loads, which a back end may do by exchanging pointers."""
        one = self._choose.pick(scope.variables)
        form = (one.dtype, one.axes, one.components)
        twins = [v for v in scope.variables if v != one and (v.dtype, v.axes, v.components) == form]
        if not twins:
            self._results.append(Variable(next(self._names), *form))
            return [Store(self._results[-1], syntax.Load((), one))]
        other = self._choose.pick(twins)
        stores = [Store(other, syntax.Load((), one)), Store(one, syntax.Load((), other))]
        return stores[: self._choose.integer(1, 2)]

    def _table_update(self, scope: Scope, expressions: Expressions) -> list[Store]:
        """Stores to a table that kernels may also read."""
        choose, table = self._choose, self._choose.pick(scope.tables)

        def store() -> Store:
            row = table.table[-1] if choose.chance(60) else None
            term = expressions.exact(self._want((), None)._replace(row=row, size=6))
            if table in scope.points:  # which must stay on the grid
                term = apply("remainder", terms.cast(term, INT64), constant(min(scope.shape)))
                term = terms.cast(term, np.dtype(table.dtype))
            value = terms.storable(term, np.dtype(table.dtype)).expression
            return Store(table, value, at=_at(expressions, table.table[: -1 if row else None]))

        return choose.several(store, least=1, most=3, percent=35)

    def _trace(self, scope: Scope, expressions: Expressions) -> list[Store]:
        """The one store to a new table that nothing reads, which steps in one pass may share."""
        choose = self._choose
        if scope.points:
            want = self._want((), None)._replace(row=choose.pick(scope.points).table[-2])
            term = expressions.sample(want) if choose.chance(65) else expressions.exact(want)
        else:
            row = choose.pick([None, choose.pick(scope.tables).table[-1]])
            term = expressions.exact(self._want((), None)._replace(row=row))
        first = choose.pick([(9,), (9,), (9,), (3,), (5, 2), () if term.row else (1,)])
        self._results.append(
            self._table(term.dtype.name, (*first, term.row) if term.row else first)
        )
        return [Store(self._results[-1], term.expression, at=_at(expressions, first))]

    def _colours(self, scope: Scope, expressions: Expressions) -> list[Store]:
        """Like a red–black sweep. Whether its cells read each other is left to chance."""
        choose, variable = self._choose, scope.variables[0]
        step, own = choose.pick([2, 2, 2, 3]), terms.load(variable)
        value = own
        if choose.chance(30):
            value = expressions.exact(self._want(variable.axes, variable.components))
        for axis in choose.several(lambda: choose.pick(self._axes), least=1, most=3, percent=60):
            distance = choose.pick([1, -1, 1, -1, 2, -3])
            offset = tuple(distance * (each == axis) for each in self._axes)
            shifted = replace(own, expression=syntax.Shift((own.expression,), offset))
            value = apply("add", value, shifted)
        stored, colour = terms.storable(value, np.dtype(variable.dtype)), choose.integer(0, 1)
        corners = itertools.product((0, 1), repeat=len(self._axes))
        starts = [corner for corner in corners if sum(corner) % 2 == colour][:4]
        regions = (tuple(slice(first, None, step) for first in start) for start in starts)
        return [Store(variable, stored.expression, region) for region in regions]

    def _region(self, axes: tuple[int, ...]) -> Region:
        choose = self._choose

        def entry(n: int) -> int | slice:
            def bound(step: int) -> int | None:
                return choose.integer(-n, n - (step < 0)) if choose.chance(60) else None

            match choose.weighted(
                {"all": 3, "edge": 2, "plane": 1, "inner": 2, "strided": 2, "any": 2}
            ):
                case "edge":
                    return choose.pick([0, -1])
                case "plane":
                    return choose.integer(-n, n - 1)
                case "inner":
                    return slice(choose.pick([1, None]), choose.pick([-1, None]))
                case "strided":
                    return slice(choose.pick([None, 1]), None, choose.pick([2, 2, 3]))
                case "any":
                    step = choose.pick([1, 1, 2, 3, -1, -2])
                    return slice(bound(step), bound(step), None if step == 1 else step)
            return slice(None)

        return tuple(entry(self._frame.shape[axis]) for axis in axes)

    def _sequences(self, kernels: list[str]) -> tuple[syntax.Sequence, ...]:
        choose = self._choose
        again = choose.several(lambda: choose.pick(kernels), least=0, most=2, percent=40)
        inner = syntax.Sequence(f"cycle{self._suffix}", (*kernels, *again))
        if not choose.chance(20):
            return (inner,)
        return inner, syntax.Sequence(f"nested{self._suffix}", (choose.pick(kernels), inner.name))

    def _flags(self) -> list[Variable]:
        return [Variable(next(self._names), "bool") for _ in range(self._choose.pick([1, 1, 2]))]

    def _condition(self, scope: Scope) -> syntax.Expression:
        """What ends a loop. One that reads the counter is sure to change from call to call."""
        choose = self._choose
        if scope.counter and not choose.chance(40):
            phase = apply("remainder", terms.load(scope.counter), constant(choose.pick([2, 3, 5])))
            return apply("equal", phase, constant(1)).expression
        term = Expressions(choose, scope).exact(Want(frozenset(), None, 6))
        return terms.storable(term, BOOL).expression

    def _loops(self, routines: list[str], flags: list[Variable]) -> tuple[syntax.Sequence, ...]:
        """Each calls the one before it, and the first calls the last of `routines`."""
        choose, last = self._choose, routines[-1]
        found: list[syntax.Sequence] = []
        for name in ("inner", "outer")[: choose.integer(1, 2)]:
            until = choose.pick(flags) if choose.chance(60) else None
            # A GPU's flag is read after every 32 calls.
            steps = choose.weighted({2: 6, 3: 6, 1: 2, 0: 1, 5: 3, 34: bool(until and not found)})
            found.append(syntax.Loop(name + self._suffix, (last,), steps, until))
            if choose.chance(40):
                calls = (found[-1].name, choose.pick(routines))[:: choose.pick([1, -1])]
                found.append(syntax.Sequence(f"around_{name}{self._suffix}", calls))
            last = found[-1].name
        return tuple(found)


def _at(expressions: Expressions, sizes: tuple[int, ...]) -> tuple[syntax.Expression, ...]:
    """An index that falls outside becomes -1, so that the store is skipped and does not fail."""

    def index(size: int) -> terms.Term:
        k = terms.cast(expressions.index(Want(frozenset(), None, 2), size), INT64)
        tests = apply("greater_equal", k, constant(0)), apply("less", k, constant(size))
        return apply("where", apply("bitwise_and", *tests), k, constant(-1))

    return tuple(index(size).expression for size in sizes)


def _positions(scope: Scope) -> list[Variable]:
    return [x for x in scope.points if len(x.table) == 2 and np.dtype(x.dtype).kind == "f"]
