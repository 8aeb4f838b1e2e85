"""Hypothesis strategies. Each shrinks towards a small, plain case."""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Mapping, Sequence
from types import ModuleType
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from ..analysis.schedule import Schedule
from ..arguments import one_of, whole_number, whole_numbers
from ..builder.ir import boundaries as rules
from ..builder.ir.dtypes import DTYPES, as_dtype, kind
from ..builder.ir.statics import Static
from ..builder.tracing import boundary_for
from ..errors import UnknownNameError, WrongValueError, needs_extra
from ..machine import Machine
from .choices import Choices
from .generator import FEATURES, Frame, draw_program
from .program import Program
from .settings import AXIS_KINDS, draw_boundary, draw_kinds, draw_ndim, draw_schedule, draw_shape
from .syntax import Rule, Variable

if TYPE_CHECKING:
    from hypothesis.strategies import DrawFn, SearchStrategy

T = TypeVar("T")


def shapes(ndim: int | None = None, *, max_cells: int = 4096) -> SearchStrategy[tuple[int, ...]]:
    """A Hypothesis strategy for the shapes of grids, with axes from one cell long to many.

    Args:
        ndim: The number of axes. By default it is drawn too.
        max_cells: The most cells in a grid.
    """
    rank, max_cells = ndim if ndim is None else _rank(ndim), _cells(max_cells)
    return _strategy(lambda choose: draw_shape(choose, rank or draw_ndim(choose), max_cells))


def boundaries(
    ndim: int, *, dtype: Any = "float64", kinds: Collection[str] = AXIS_KINDS
) -> SearchStrategy[tuple[Any, ...]]:
    """A Hypothesis strategy for boundary conditions, with one rule for each axis.

    Args:
        ndim: The number of axes.
        dtype: The type of the arrays that the rules must suit.
        kinds: The kinds of axis to draw: any of `"cyclic"`, `"open"` and `"filled"`. The last means
            a rule such as `om.Dirichlet`.
    """
    ndim, dtype, allowed = _rank(ndim), as_dtype(dtype), _kinds(kinds)

    def draw(choose: Choices) -> tuple[Any, ...]:
        boundary = draw_boundary(choose, draw_kinds(choose, ndim, allowed), dtype, range(ndim))
        return tuple(each if isinstance(each, str) else _sides(*each) for each in boundary)

    return _strategy(draw)


def schedules(ndim: int) -> SearchStrategy[Schedule]:
    """A Hypothesis strategy for an `om.Schedule`, with tiny, uneven and oversized tiles.

    It draws the other choices too, for a machine with `ndim` axes.
    """
    ndim = _rank(ndim)
    return _strategy(lambda choose: draw_schedule(choose, ndim))


def states(
    machine: Machine,
    shape: int | Sequence[int],
    boundary: Any = None,
    *,
    elements: Mapping[str, SearchStrategy[Any]] | None = None,
) -> SearchStrategy[dict[str, Any]]:
    """A Hypothesis strategy for starting states, as dicts that suit the `state` of a check.

    Args:
        machine: The `om.Machine`, for each of whose arrays it draws the interior.
        shape: As for `Machine.build`.
        boundary: Needed only if arrays lie on faces, since it decides how many entries they have.
        elements: A dict from names of statics to strategies for their numbers, which are otherwise
            at most 100 in size. Scalars and tables are drawn only if they are listed here. A table
            is constant along a dimension that was declared as `None`.
    """
    st = _hypothesis()
    from hypothesis.extra.numpy import arrays

    owner, chosen = machine._owner, dict(elements or {})
    sizes = whole_numbers(owner.in_order(shape, "the shape"), "the shape", least=1)
    if len(sizes) != machine.ndim:
        raise WrongValueError(
            f"the shape {sizes} does not have {machine.ndim} dimension(s).",
            "give one size for each axis.",
        )
    statics = {static.name: static for static in machine._program().statics}
    for name in chosen.keys() - statics.keys():
        raise UnknownNameError.among("static", name, statics)

    def data(static: Static) -> SearchStrategy[Any]:
        ends = boundary_for(owner, boundary) if static.faces else ()
        interior = [len(static.parts)] * bool(static.components)
        interior += [sizes[a] + (a in static.faces and ends[a] != "cyclic") for a in static.axes]
        interior += [size or 1 for size in static.table]
        bounds = {"min_value": 0 if static.dtype.kind == "u" else -100, "max_value": 100}
        bounds = {"max_magnitude": 100} if static.dtype.kind == "c" else bounds
        numbers = chosen.get(static.name, bounds if kind(static.dtype) else None)
        return arrays(static.dtype, tuple(interior), elements=numbers)

    drawn = {name: data(each) for name, each in statics.items() if each.axes or name in chosen}
    strategy: SearchStrategy[dict[str, Any]] = st.fixed_dictionaries(drawn)
    return strategy


def programs(
    ndim: int | None = None,
    *,
    max_cells: int = 4096,
    dtypes: Collection[Any] = DTYPES,
    kinds: Collection[str] = AXIS_KINDS,
    without: Collection[str] = (),
) -> SearchStrategy[Program]:
    """A Hypothesis strategy for a whole random `Program`, with which to test Orthotope itself.

    Args:
        ndim, max_cells: As for `shapes`.
        dtypes: The types of the statics that its kernels read.
        kinds: As for `boundaries`.
        without: Features to leave out: any of `"at"`, `"between"`, `"bind"`, `"colours"`,
            `"complex"`, `"domain"`, `"faces"`, `"fill"`, `"gather"`, `"index"`, `"inexact"`,
            `"layout"`, `"loop"`, `"mixed"`, `"override"`, `"particles"`, `"points"`, `"random"`,
            `"reduce"`, `"region"`, `"scan"`, `"sequence"`, `"table"`, `"vector"` and `"walls"`. The
            manual's reference on testing says what each covers. A type that needs an override still
            gets one.
    """
    rank, max_cells = ndim if ndim is None else _rank(ndim), _cells(max_cells)
    allowed, types = _kinds(kinds), tuple(map(as_dtype, _some(dtypes, "dtypes")))
    left_out = frozenset(one_of(each, "feature", tuple(FEATURES)) for each in _listed(without))

    def draw(choose: Choices) -> Program:
        shape = draw_shape(choose, rank or draw_ndim(choose), max_cells)
        frame = Frame(shape, draw_kinds(choose, len(shape), allowed), types, left_out)
        return draw_program(choose, frame.with_some_domain(choose))

    return _strategy(draw)


class _Drawn(Choices):
    def __init__(self, draw: DrawFn) -> None:
        self._draw, self._st = draw, _hypothesis()

    def integer(self, low: int, high: int) -> int:
        # Unlike st.integers, this is even, and shrinks to `low`.
        number: int = self._draw(self._st.sampled_from(range(low, high + 1)))
        return number

    def group(self, function: Callable[[], T]) -> T:
        return self._draw(_strategy(lambda _: function()))


def _strategy(function: Callable[[Choices], T]) -> SearchStrategy[T]:
    strategy: SearchStrategy[T] = _composite()(function)
    return strategy


@functools.cache
def _composite() -> Any:
    """Only a composite may draw: Hypothesis calls a mapped function again while it shrinks."""

    def drawn(draw: DrawFn, function: Callable[[Choices], T]) -> T:
        return function(_Drawn(draw))

    return _hypothesis().composite(drawn)


def _hypothesis() -> ModuleType:
    with needs_extra():
        from hypothesis import strategies
    return strategies


def _sides(lower: Rule, upper: Rule) -> rules.Rule | rules.Sides:
    def real(rule: Rule) -> rules.Rule:
        assert not isinstance(rule.amount, Variable)
        if rule.name == "Mirror":
            return rules.Mirror(rule.about, rule.sign)
        made: rules.Rule = getattr(rules, rule.name)(*[rule.amount] * (rule.amount is not None))
        return made

    return real(lower) if lower is upper else rules.Sides(real(lower), real(upper))


def _rank(ndim: int) -> int:
    return Machine("Checked", ndim).ndim


def _cells(max_cells: int) -> int:
    return whole_number(max_cells, "max_cells", least=1)


def _kinds(kinds: Collection[str]) -> list[str]:
    given = {one_of(each, "kind of axis", AXIS_KINDS) for each in _some(kinds, "kinds")}
    return [each for each in AXIS_KINDS if each in given]


def _listed(things: Any) -> list[Any]:
    return [things] if isinstance(things, str | type | np.dtype) else list(things)


def _some(things: Any, what: str) -> list[Any]:
    if not (listed := _listed(things)):
        raise WrongValueError(f"`{what}` is empty.", "list at least one, or leave it out.")
    return listed
