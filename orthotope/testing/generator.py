"""Draws whole programs: statics, their rules, kernels and sequences."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from string import ascii_lowercase

import numpy as np

from ..builder.dtypes import DTYPES, DType
from . import syntax, terms
from .choices import Choices
from .expressions import Expressions, Scope, Want
from .program import Program
from .settings import draw_boundary, draw_schedule, suits
from .syntax import Boundary, Kernel, Part, Region, Store, Variable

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
}


@dataclass(frozen=True)
class Frame:
    """What is settled before a program is drawn. Programs of one frame can share a machine."""

    shape: tuple[int, ...]  # the program also runs on any larger one
    kinds: tuple[str, ...]
    dtypes: tuple[DType, ...] = DTYPES
    without: frozenset[str] = frozenset()


def draw_program(choose: Choices, frame: Frame, suffix: str = "") -> Program:
    """A program whose names all end in `suffix`."""
    return _Generator(choose, frame, suffix).program()


class _Generator:
    def __init__(self, choose: Choices, frame: Frame, suffix: str) -> None:
        self._choose, self._frame, self._suffix = choose, frame, suffix
        self._axes = tuple(range(len(frame.shape)))
        letters = [letter for letter in ascii_lowercase if letter not in "bmv"]  # the script's own
        self._names = (f"{x}{'_' * n}{suffix}" for n in itertools.count() for x in letters)
        allowed = [name for name in FEATURES if name not in frame.without]
        self._features = frozenset(name for name in allowed if choose.chance(FEATURES[name]))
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
        scope = Scope(self._frame.kinds, self._dtypes, self._features, variables, rules)
        most = 3 if "sequence" in self._features else 1
        bodies = choose.several(lambda: self._stores(scope), least=1, most=most, percent=60)
        names = [name + self._suffix for name in ("step", "second", "third")]
        kernels = tuple(map(Kernel, names, bodies))
        sequences = self._sequences(names[: len(kernels)]) if most > 1 else ()
        return Program(
            shape=self._frame.shape,
            variables=(*variables, *self._results),
            kernels=kernels,
            sequences=sequences,
            boundary=boundary,
            override=tuple(override.items()),
            kernel=(sequences or kernels)[-1].name,
            steps=choose.pick([1, 1, 2, 2, 3, 4, 5, 7]),
            seed=choose.integer(0, 999),
            extreme=choose.chance(90),
            schedule=draw_schedule(choose, len(self._axes)),
            threads=choose.integer(1, 3),
        )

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
        return Variable(next(self._names), dtype.name, axes, self._width())

    def _width(self) -> int | None:
        if "vector" in self._features and self._choose.chance(55):
            return self._choose.weighted({2: 8, 3: 4, 1: 1, 10: 3})
        return None

    def _boundary(self, array: Variable, variables: Sequence[Variable]) -> Boundary:
        dtype = np.dtype(array.dtype)
        return draw_boundary(self._choose, self._frame.kinds, dtype, array.axes, variables)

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

    def _stores(self, scope: Scope) -> tuple[Store, ...]:
        choose, expressions = self._choose, Expressions(self._choose, scope)
        productions = {self._update: 12, self._result: 4, self._swap: 1}
        productions[self._inexact] = 10 * ("inexact" in self._features)
        groups = choose.several(
            lambda: choose.weighted(productions)(scope, expressions), least=1, most=4, percent=45
        )
        return tuple(store for group in groups for store in group)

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
