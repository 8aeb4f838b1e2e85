"""A kernel as formulas, for a notebook. SymPy does the typesetting."""

from __future__ import annotations

import operator
from collections import Counter
from collections.abc import Callable
from fractions import Fraction
from typing import Any

import numpy as np
import sympy as sp

from . import graph as ops
from .dtypes import DType, Number, is_float, kind, real_part
from .graph import Graph, Node, Offset, Store

_MOST_LINES = 40
_DEEPEST = 6  # operations in a formula, beyond which a part gets a line of its own
_INDICES = "ijklmn"

ARITHMETIC: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "negative": operator.neg,
    "floor_divide": lambda x, y: sp.floor(x / y),
    "power": operator.pow,
    "absolute": sp.Abs,
    "fabs": sp.Abs,
    "minimum": sp.Min,
    "maximum": sp.Max,
    **{name: getattr(sp, name) for name in ("sqrt", "exp", "log", "sin", "cos", "tan", "tanh")},
}
_RELATIONS = {"less": "<", "less_equal": r"\le", "greater": ">", "greater_equal": r"\ge"}
_RELATIONS |= {"equal": "=", "not_equal": r"\ne"}


def exact(number: Number, dtype: DType) -> Any:
    """The simple fraction that a constant was rounded from, if there is one."""
    if isinstance(number, complex):
        return exact(number.real, real_part(dtype)) + sp.I * exact(number.imag, real_part(dtype))
    if not is_float(dtype) or not np.isfinite(number):
        return sp.sympify(number + 0)
    simple = Fraction(number).limit_denominator(10**6 if dtype.itemsize == 8 else 2000)
    is_close = abs(simple - number) <= 2 * np.finfo(dtype).eps * abs(number)
    return sp.Rational(simple) if is_close else sp.Float(number)


def function(name: str, *args: Any) -> Any:
    try:
        return ARITHMETIC.get(name, sp.Function(name))(*args)
    except ValueError:  # as for the larger of NaN and a number
        return sp.Function(name)(*args)


def latex(graph: Graph) -> str:
    lines = _Formulas(graph).lines
    if len(lines) > _MOST_LINES:
        lines = [*lines[: _MOST_LINES // 2], r"&\vdots", *lines[-_MOST_LINES // 2 :]]
    return r"$$\begin{aligned}" + r" \\ ".join(lines) + r"\end{aligned}$$"


class _Formulas:
    """A value that is shifted, shared or deep gets a name and a line."""

    def __init__(self, graph: Graph) -> None:
        self.ndim, self.lines, self.taken = graph.ndim, list[str](), Counter[str]()
        self.names: dict[Node, tuple[str, Offset]] = {}  # of values that are written as one letter
        self.values: dict[Node, Any] = {}
        uses = Counter(arg for node in graph.nodes for arg in node.args)
        self.taken.update(x.op.static.name for x in graph.nodes if isinstance(x.op, ops.Load))
        depths: dict[Node, int] = {}
        for node in graph.nodes:
            self.values[node] = self._value(node)
            depths[node] = 1 + max((depths[x] for x in node.args if x not in self.names), default=0)
            if (uses[node] > 1 and self.values[node].args) or depths[node] > _DEEPEST:
                self._name(node)
        self.lines += map(self._store, graph.stores)

    def _value(self, node: Node) -> Any:
        args, zero = [self.values[arg] for arg in node.args], (0,) * self.ndim
        match node.op:
            case ops.Const(number):
                return exact(number, node.dtype)
            case ops.Load(static):
                return self._letter(node, sp.latex(sp.Symbol(static.name)), zero)
            case ops.Index(int(axis)):
                return sp.Symbol(_INDICES[axis])
            case ops.Size(int(axis)):
                return sp.Symbol(f"N_{_INDICES[axis]}")
            case ops.Shift() as shift if node.axes:
                name, offset = self._name(node.args[0])
                moved = tuple(map(operator.sub, offset, shift.offset(self.ndim)))
                return self._letter(node, name, moved)
            case ops.Component(number):
                name, offset = self._name(node.args[0])
                return self._letter(node, f"{{{name}}}^{{({number})}}", offset)
            case ops.Cast() if kind(node.dtype) < kind(node.args[0].dtype):
                return sp.Function(str(node.dtype))(*args)
            case ops.Apply("where") if isinstance(node.args[0].op, ops.Stretched):
                return args[2]
            case ops.Geometry(axis, of):
                return sp.Symbol(r"\Delta " * (of == "width") + f"x_{{{_INDICES[axis]}}}")
            case (
                ops.Cast()
                | ops.Shift()
                | ops.Require()
                | ops.Hint()
                | ops.Closure()
                | ops.Placed()
                | ops.Timed()
            ):
                if node.args[0] in self.names:
                    self.names[node] = self.names[node.args[0]]
                return args[0]
            case ops.Apply(name) if name in _RELATIONS:
                return sp.Symbol(
                    rf"\left[{sp.latex(args[0])} {_RELATIONS[name]} {sp.latex(args[1])}\right]"
                )
            case ops.Apply(name):
                return function(name, *args)
            case ops.Reduce(combine):
                return sp.Function({"add": "sum"}.get(combine, combine))(*args)
            case ops.Gather(_, level):
                return sp.Function("at")(*args, *[level] * (level is not None))
            case ops.Pad():
                return sp.Function("fill")(*args)
            case ops.Take(table):
                return sp.Function(table.name)(*args)
        name = type(node.op).__name__.lower()
        return sp.Function(name)(*args) if args else sp.Symbol(name)

    def _letter(self, node: Node, name: str, offset: Offset) -> Any:
        self.names[node] = name, offset
        return sp.Symbol(_subscripted(name, sorted(node.axes), offset))

    def _name(self, node: Node) -> tuple[str, Offset]:
        if node not in self.names:
            name, value = node.origin.name or "t", self.values[node]
            self.taken[name] += 1
            primes = "" if self.taken[name] == 1 else f"^{{[{self.taken[name]}]}}"
            letter = f"{{{sp.latex(sp.Symbol(name))}}}{primes}"
            self.values[node] = self._letter(node, letter, (0,) * self.ndim)
            self.lines.append(f"{self.values[node].name} &= {sp.latex(value)}")
        return self.names[node]

    def _store(self, store: Store) -> str:
        name = _subscripted(
            sp.latex(sp.Symbol(store.static.name)), store.static.axes, (0,) * self.ndim
        )
        values = [self.values[node] for node in store.values]
        where = r" \quad \text{in a region}" * (store.region is not None)
        right = sp.latex(values[0] if len(values) == 1 else tuple(values))
        return rf"{name} &\leftarrow {right}{where}"


def _subscripted(name: str, axes: Any, offset: Offset) -> str:
    indices = [_INDICES[axis] + f"{offset[axis]:+}" * bool(offset[axis]) for axis in axes]
    return f"{{{name}}}_{{{','.join(indices)}}}" if indices else name
