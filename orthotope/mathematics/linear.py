"""Reads the stencils of a linear kernel back from its graph."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import sympy as sp

from ..builder.ir import graph as ops
from ..builder.ir.dtypes import kind
from ..builder.ir.graph import Node, Store, operands_first
from ..builder.ir.latex import exact, function
from ..builder.ir.program import Kernel, Routine, kernels_run, loaded_by
from ..builder.ir.statics import Static
from ..errors import WrongTypeError, WrongValueError
from ..limits import check
from . import limits
from .stencils import Shift, Stencil

Field = tuple[Static, int | None]  # an array, or one of its components
_WIDEST_STRIP = 4
_RELATIONS = {"less": "<", "less_equal": "<=", "greater": ">", "greater_equal": ">="}


class Linear(NamedTuple):
    """A stencil of each field, and a rest. All else is frozen: a symbol, the same in every cell."""

    stencils: dict[Field, Stencil]
    rest: Any = 0

    def times(self, factor: Any) -> Linear:
        return Linear({x: each * factor for x, each in self.stencils.items()}, self.rest * factor)

    def moved(self, shift: Shift) -> Linear:
        return Linear({x: shift * each for x, each in self.stencils.items()}, self.rest)

    def replaced(self, symbols: dict[Any, Any]) -> Linear:
        stencils = {
            x: Stencil({s: sp.S(a).xreplace(symbols) for s, a in each.coefficients.items()})
            if each and any(sp.S(a).has(*symbols) for a in each.coefficients.values())
            else each
            for x, each in self.stencils.items()
        }
        return Linear(stencils, sp.S(self.rest).xreplace(symbols))

    def plus(self, other: Linear) -> Linear:
        fields = self.stencils | other.stencils
        sums = {x: self.stencils.get(x, 0) + other.stencils.get(x, 0) for x in fields}
        return Linear({x: each for x, each in sums.items() if each != 0}, self.rest + other.rest)  # type: ignore[misc]


def checked_routine(kernel: object) -> Routine:
    if not isinstance(kernel, Routine):
        raise WrongTypeError(f"{kernel!r} is not a kernel.", "pass what m.kernel returned.")
    return kernel


def after_call(
    routine: Routine, fields: Collection[Static], is_frozen: bool = True
) -> dict[Field, Linear]:
    """What one call leaves in each array that it stores, in terms of `fields` before the call.

    Where it is frozen, even a cell's index is the same as its neighbours'.
    """

    def holds(flag: Static) -> bool:
        raise WrongValueError(
            f"{routine.name!r} loops until {flag.name!r}.", "ask of the loop's body."
        )

    reader = _Reader(routine, fields, is_frozen)
    for number, kernel in enumerate(kernels_run(routine, holds)):
        if number == limits.CALLS:
            raise WrongValueError(
                f"{routine.name!r} makes over {number} calls.", "ask of one step."
            )
        reader.read(kernel)
    return reader.state


def _bulk(stores: Sequence[Store], earlier: Mapping[Static, Store]) -> dict[Static, Store]:
    """The last store to each array, leaving out strips at the ends, as Fourier does."""
    found: dict[Static, Store] = {}
    for store in (each for each in stores if each.static.axes):
        if _narrowest(store) <= _WIDEST_STRIP:
            continue
        # What an earlier kernel stored shows wherever this store does not reach, and the reverse.
        is_apart = store.static in earlier and _differ(earlier[store.static], store)
        is_second_box = store.static in found and _narrowest(store) < math.inf
        if is_apart or is_second_box or any(abs(span.step or 1) > 1 for span in _spans(store)):
            raise WrongValueError(
                f"this store to {store.static.name!r} treats some cells apart from the rest, so no "
                "one stencil describes it.",
                "ask of a kernel that treats all cells alike.",
                store.at,
            )
        found[store.static] = store
    return found


def _spans(store: Store) -> list[slice]:
    region = store.region or [slice(None)] * len(store.static.axes)
    return [x if isinstance(x, slice) else slice(0, 1) for x in region]


def _narrowest(store: Store) -> float:
    return min(map(_width, _spans(store)))


def _differ(one: Store, other: Store) -> bool:
    """Whether one is to a box, and the other reaches more than a strip more or less."""
    cells = ([range(2**40)[span] for span in _spans(store)] for store in (one, other))
    gaps = (max(abs(x[0] - y[0]), abs(x[-1] - y[-1])) for x, y in zip(*cells, strict=True))
    return min(_narrowest(one), _narrowest(other)) < math.inf and max(gaps) > _WIDEST_STRIP


def _width(span: slice) -> float:
    """Infinity, if it grows with the grid."""
    cells = [len(range(size)[span]) for size in (2**40, 2**41)]
    return cells[0] if cells[0] == cells[1] else math.inf


class _Reader:
    def __init__(self, routine: Routine, fields: Collection[Static], is_frozen: bool) -> None:
        self.ndim, self.fields, self.is_frozen = routine.owner.ndim, fields, is_frozen
        self.names: dict[object, str] = {each: each.name for each in loaded_by(routine)}
        self.state: dict[Field, Linear] = {}
        self.stores: dict[Static, Store] = {}
        self.forms: dict[tuple[Node, int | None], Linear] = {}
        self.terms = 0

    def read(self, kernel: Kernel) -> None:
        stores = _bulk(kernel.graph.stores, self.stores)
        wanted = {(x, part): store.value(part) for x, store in stores.items() for part in x.parts}
        for node in operands_first([node for node, _ in wanted.values()], lambda node: node.args):
            for part in node.parts:
                self.forms[node, part] = form = self._form(node, part)
                weights = (a for x in form.stencils.values() for a in x.coefficients.values())
                self.terms += sum(map(limits.size, weights))
                what, fix = "the stencils of its values have # terms", "ask of a part of the step."
                check(self.terms, limits.READ, what, fix, kernel.at)
        self.state |= {field: self.forms[source] for field, source in wanted.items()}
        self.stores |= stores

    def _form(self, node: Node, part: int | None) -> Linear:
        chosen = node.op.number if isinstance(node.op, ops.Component) else part
        args = [self.forms[arg, chosen if arg.width else None] for arg in node.args]
        match node.op:
            case ops.Const(number):
                return Linear({}, exact(number, node.dtype))
            case ops.Load(static) if (static, part) in self.state:
                return self.state[static, part]
            case ops.Load(static) if static in self.fields:
                return Linear({(static, part): Shift((0,) * self.ndim)})
            case ops.Load(static):
                return Linear({}, sp.Symbol(static.label(part)))
            case ops.Size(int(axis)) | ops.Index(int(axis)):
                return Linear(
                    {}, sp.Symbol(f"{'n' if isinstance(node.op, ops.Size) else 'i'}{axis}")
                )
            case ops.Shift() as shift:
                offset = [-n for n in shift.offset(self.ndim)]
                moved = args[0].moved(Shift(offset))
                indices = zip(sp.symbols(f"i:{self.ndim}"), offset, strict=True)
                return moved if self.is_frozen else moved.replaced({i: i + n for i, n in indices})
            case (
                ops.Component()
                | ops.Hint()
                | ops.Pad()
                | ops.Closure()
                | ops.Placed()
                | ops.Timed()
            ):
                return args[0]
            case ops.Apply("where") if isinstance(node.args[0].op, ops.Stretched):
                return args[2]  # Fourier takes the cells to be even
            case ops.Geometry(axis, of) if node.owner:
                name = node.owner.axes[axis]
                return Linear({}, sp.Symbol(f"d{name}" if of == "width" else name))
            case ops.Cast() if kind(node.dtype) >= kind(node.args[0].dtype):
                return args[0]
            case ops.Apply(name) if found := _arithmetic(name, args):
                return found
        if any(arg.stencils for arg in args):
            what = (
                node.op.name if isinstance(node.op, ops.Apply) else type(node.op).__name__.lower()
            )
            field = next(static.label(k) for arg in args for static, k in arg.stencils)
            raise WrongValueError(
                f"the kernel is not a linear stencil of {field!r}, because of this {what}.",
                "ask of its linear part.",
                node.origin.at,
            )
        name = node.origin.name or f"line{node.origin.at.line}"
        while (node, part) not in self.names and name in self.names.values():
            name += "_"
        return Linear({}, sp.Symbol(self.names.setdefault((node, part), name)))


def _arithmetic(name: str, args: list[Linear]) -> Linear | None:
    if name == "where" and not args[0].stencils:
        return args[1].times(args[0].rest).plus(args[2].times(1 - args[0].rest))
    if not any(arg.stencils for arg in args):
        if name in _RELATIONS:
            holds = sp.Rel(args[0].rest, args[1].rest, _RELATIONS[name])
            return Linear({}, sp.Piecewise((1, holds), (0, True)))
        return Linear({}, function(name, *(sp.S(arg.rest) for arg in args)))
    match name, args:
        case "add", [left, right]:
            return left.plus(right)
        case "subtract", [left, right]:
            return left.plus(right.times(-1))
        case "negative", [only]:
            return only.times(-1)
        case "multiply", [left, right] if not (left.stencils and right.stencils):
            return left.times(right.rest) if left.stencils else right.times(left.rest)
        case "divide", [left, right] if not right.stencils:
            return left.times(1 / sp.S(right.rest))
    return None
