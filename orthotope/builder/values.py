"""Values and vectors: the objects that a kernel computes with."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial, reduce
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from ..arguments import is_sequence, whole_numbers
from ..errors import NoSuchAttributeError, WrongTypeError, WrongValueError, is_in_pass, user_frame
from . import nodes
from .ir.dtypes import FLOAT64, INT64, DType, Type
from .ir.graph import Component, Node, Shift
from .ir.operations import OPERATIONS, UFUNC_NAMES
from .ir.statics import Components, Static


def elementwise(name: str, *operands: Any) -> Any:
    return lift(partial(nodes.apply, name), *operands)


def _forward(name: str) -> Callable[..., Any]:
    return lambda *operands: elementwise(name, *operands)


def _reflected(name: str) -> Callable[[Any, Any], Any]:
    return lambda right, left: elementwise(name, left, right)


def _logical(name: str) -> Callable[..., Any]:
    return partial(lift, lambda *args: nodes.apply(name, *map(nodes.truth, args)))


def _clip(x: Any, low: Any = None, high: Any = None) -> Any:
    x = x if low is None else elementwise("maximum", x, low)
    return x if high is None else elementwise("minimum", x, high)


def shifted(value: Any, op: Shift) -> Any:
    def move(node: Node) -> Node:
        if node.owner is not None:
            op.offset(node.owner.ndim)
        return nodes.derived(op, [nodes.settled(node)])

    return lift(move, value)


def shift_distances(offset: Any) -> tuple[int, ...]:
    if any(isinstance(each, slice) for each in (offset if is_sequence(offset) else [offset])):
        raise WrongTypeError(
            "a value cannot be sliced: it stands for every cell at once.",
            "v[1, 0] is a neighbour, and b.store(static, v, region=np.s_[1:-1]) writes a part.",
        )
    try:
        distances = whole_numbers(offset, "a shift")
    except WrongTypeError:
        raise WrongTypeError(
            f"a shift must be a whole number of cells, not {offset!r}.",
            "use integers that are known when the kernel is declared; "
            "between cells, interpolate, as in (v + v[1]) / 2.",
        ) from None
    if any(abs(distance) > 2**40 for distance in distances):
        raise WrongValueError(f"a shift by {offset!r} is too far.", "stay within 2**40 cells.")
    return distances


class Operand:
    """Python's operators and NumPy's ufuncs, for values and vectors alike."""

    __slots__ = ()

    __add__, __radd__ = _forward("add"), _reflected("add")
    __sub__, __rsub__ = _forward("subtract"), _reflected("subtract")
    __mul__, __rmul__ = _forward("multiply"), _reflected("multiply")
    __truediv__, __rtruediv__ = _forward("divide"), _reflected("divide")
    __floordiv__, __rfloordiv__ = _forward("floor_divide"), _reflected("floor_divide")
    __mod__, __rmod__ = _forward("remainder"), _reflected("remainder")
    __pow__, __rpow__ = _forward("power"), _reflected("power")
    __and__, __rand__ = _forward("bitwise_and"), _reflected("bitwise_and")
    __or__, __ror__ = _forward("bitwise_or"), _reflected("bitwise_or")
    __xor__, __rxor__ = _forward("bitwise_xor"), _reflected("bitwise_xor")
    __lshift__, __rlshift__ = _forward("left_shift"), _reflected("left_shift")
    __rshift__, __rrshift__ = _forward("right_shift"), _reflected("right_shift")
    __lt__, __le__ = _forward("less"), _forward("less_equal")
    __gt__, __ge__ = _forward("greater"), _forward("greater_equal")
    __eq__, __ne__ = _forward("equal"), _forward("not_equal")
    __neg__, __abs__, __invert__ = _forward("negative"), _forward("absolute"), _forward("invert")
    __floor__, __ceil__, __trunc__ = _forward("floor"), _forward("ceil"), _forward("trunc")
    __hash__ = object.__hash__

    def _as_vector(self) -> Vector:
        """For one that is neither a value nor a vector."""
        raise NotImplementedError

    def __pos__(self) -> Any:
        return self

    @property
    def real(self) -> Any:
        """The real part."""
        return lift(partial(nodes.part_of, "real"), self)

    @property
    def imag(self) -> Any:
        """The imaginary part."""
        return lift(partial(nodes.part_of, "imag"), self)

    def conj(self) -> Any:
        """Returns the complex conjugate."""
        return lift(partial(nodes.part_of, "conj"), self)

    conjugate = conj

    def __round__(self, decimals: int = 0) -> Any:
        if decimals:
            return round(self * 10.0**decimals) / 10.0**decimals
        return elementwise("rint", self)

    def __divmod__(self, other: Any) -> tuple[Any, Any]:
        return elementwise("floor_divide", self, other), elementwise("remainder", self, other)

    def __rdivmod__(self, other: Any) -> tuple[Any, Any]:
        return Operand.__divmod__(other, self)

    def __bool__(self) -> NoReturn:
        raise WrongTypeError(
            "a value cannot be the condition of `if`, `and`, `or`, `not`, `min` or `max`: "
            "Python chooses once, when the kernel is declared, before any cell holds a number.",
            "use om.where(condition, a, b), the operators & | ~, om.minimum or om.maximum.",
        )

    def __float__(self) -> NoReturn:
        raise WrongTypeError(
            "a value is not a Python number: it has none until the kernel runs.",
            "use om.sqrt and the like instead of math's functions, and om.cast to change type.",
        )

    __int__ = __index__ = __complex__ = __float__

    def __setitem__(self, key: object, value: object) -> NoReturn:
        raise WrongTypeError(
            "a value cannot be changed.", "write b.store(static, value, region=np.s_[...])."
        )

    if not TYPE_CHECKING:  # which would take any name for an attribute

        def __getattr__(self, name: str) -> NoReturn:
            if name.startswith("_"):
                raise AttributeError(name)
            raise NoSuchAttributeError(
                f"a value has no attribute {name!r}: it is not a NumPy array.",
                "use om.cast to change its type, om.reduce for sums and extremes, "
                "and b.size for the grid's shape.",
            )

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **options: Any) -> Any:
        name = UFUNC_NAMES.get(ufunc.__name__, ufunc.__name__)
        if method == "__call__" and not options:
            if name in OPERATIONS:
                return elementwise(name, *operands)
            if name in _COMPOSITES:
                return _COMPOSITES[name](*operands)
        raise _unsupported(ufunc.__name__ if method == "__call__" else f"{ufunc.__name__}.{method}")

    def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> Any:
        if options or function.__name__ not in _COMPOSITES:
            raise _unsupported(function.__name__)
        return _COMPOSITES[function.__name__](*args)


def _unsupported(name: str) -> WrongTypeError:
    return WrongTypeError(
        f"numpy.{name} cannot be used in a kernel, or not with these arguments.",
        "call elementwise functions without keywords; use om.shift for numpy.roll, "
        "and om.reduce for sums and extremes.",
    )


class Value(Operand):
    """A number in every cell of the grid, which is known only when the kernel runs.

    Python's operators and NumPy's ufuncs act on it cell by cell. An index is the offset of a
    neighbour: at the cell (i, j), `v[1, 0]` is `v` at (i + 1, j). Use `om.where` in place of `if`,
    and `&`, `|` and `~` in place of `and`, `or` and `not`.
    """

    __slots__ = ("_node",)

    def __init__(self, node: Node) -> None:
        self._node = node

    @property
    def dtype(self) -> DType:
        """The NumPy type of its numbers."""
        return self._node.dtype

    def __getitem__(self, offset: Any) -> Value:
        result: Value = _neighbour(self, offset)
        return result

    def __iter__(self) -> NoReturn:
        raise WrongTypeError(
            "a value cannot be iterated over or unpacked.",
            "v[1, 0] is a neighbour, om.reduce sums the cells, and om.Vector holds several values.",
        )

    def __repr__(self) -> str:
        return f"<value of {self._node.type} from {self._node.origin.at}>"


class Vector(Operand):
    """Several values in each cell, such as the components of a velocity.

    Arithmetic, shifts and reductions apply to each component. `q[0]` and `q["r"]` are components,
    and `r, g, b = q` unpacks them. A tuple is an offset: `q[1, 0]`, or `q[1,]` in one dimension, is
    the whole vector at a neighbour.

    Args:
        items: The components, as values or numbers.
        names: A name for each component.
    """

    __slots__ = ("_components", "_nodes")

    def __init__(self, items: Iterable[Any], names: Sequence[str] | None = None) -> None:
        if not isinstance(items, Iterable):
            raise WrongTypeError(f"{items!r} is not a list of values.", "write om.Vector([a, b]).")
        # Either one node for each component, or a single node that has them all.
        self._nodes = tuple(_single(item) for item in items)
        self._components = Components.parse(len(self._nodes))
        if names is not None:
            self._components = self._components.joined(Components.parse(names))

    @classmethod
    def _of(cls, parts: Iterable[Node], components: Components) -> Vector:
        vector = cls.__new__(cls)
        vector._nodes, vector._components = tuple(parts), components
        return vector

    @property
    def names(self) -> tuple[str, ...] | None:
        """The names of the components, or `None` if they have none."""
        return self._components.names

    def _part(self, number: int) -> Node:
        if self._nodes[0].width is None:
            return self._nodes[number]
        return nodes.derived(Component(number), self._nodes)

    def __len__(self) -> int:
        return self._components.count

    def __iter__(self) -> Iterator[Value]:
        return (Value(self._part(number)) for number in range(len(self)))

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, slice):
            return Vector(list(self)[key], self.names and self.names[key])
        is_table = any(node.row for node in self._nodes)
        if (
            is_table
            and isinstance(key, tuple)
            and len(key) == 2
            and isinstance(key[0], slice)
            and key[0] == slice(None)
        ):
            return self[key[1]]
        if is_sequence(key):
            return _neighbour(self, key)
        return Value(self._part(self._components.number(key)))

    def __repr__(self) -> str:
        return f"<vector with components {self._components}>"


def _neighbour(value: Operand, offset: Any) -> Any:
    return shifted(value, Shift(tuple(-n for n in shift_distances(offset)), None))


def as_operand(thing: Any) -> Value | Vector:
    if isinstance(thing, Value | Vector):
        return thing
    if isinstance(thing, Operand):
        return thing._as_vector()
    if isinstance(thing, Static):
        thing.refuse_as_value()
    if isinstance(thing, list | tuple):
        return Vector(thing)
    return Value(nodes.constant(thing))


def _single(thing: Any) -> Node:
    operand = as_operand(thing)
    if isinstance(operand, Vector):
        raise WrongTypeError("a vector cannot hold a vector.", "unpack it, as in [a, *v].")
    return operand._node


def nodes_of(operand: Value | Vector) -> tuple[Node, ...]:
    return operand._nodes if isinstance(operand, Vector) else (operand._node,)


def components_of(operand: Value | Vector) -> Components | None:
    return operand._components if isinstance(operand, Vector) else None


def wrap(node: Node, components: Components | None) -> Any:
    return Value(node) if components is None else Vector._of([node], components)


def note_names(operands: Sequence[Value | Vector]) -> None:
    """Remembers the user's variables for these operands, so that generated code can use them."""
    nameless = {id(each): each for each in operands if nodes_of(each)[0].origin.name is None}
    if not nameless or is_in_pass():  # a look at the frame would keep all its variables alive
        return
    frame = user_frame()
    if frame.f_code.co_name.startswith("<"):  # a module, a lambda or a comprehension
        return
    for name, variable in frame.f_locals.items():
        if id(variable) in nameless:
            for node in nodes_of(variable):
                node.origin.name = node.origin.name or name


def lift(function: Callable[..., Node], *things: Any) -> Any:
    """Applies a function of nodes to values, or to each component of vectors."""
    operands = [as_operand(thing) for thing in things]
    note_names([thing for thing in things if isinstance(thing, Value | Vector)])
    vectors = [each for each in operands if isinstance(each, Vector)]
    components = reduce(Components.joined, [v._components for v in vectors]) if vectors else None
    has_row = any(node.row for each in operands for node in nodes_of(each))
    if components is None or (all(vector._nodes[0].width for vector in vectors) and not has_row):
        return wrap(function(*(nodes_of(each)[0] for each in operands)), components)
    parts = (
        function(*(each._part(k) if isinstance(each, Vector) else each._node for each in operands))
        for k in range(components.count)
    )
    return Vector._of(parts, components)


def _where(*operands: Any) -> Any:
    if len(operands) != 3:
        raise _unsupported("where")
    return elementwise("where", *operands)


def _as_float(x: Any) -> Any:
    return elementwise("divide", x, 1)


def _ldexp(x: Node, exponent: Node) -> Node:
    """Scales in float64 and in thirds, as 2**n alone may overflow where the result does not."""
    result = nodes.apply("divide", x, nodes.constant(1))
    n = _clip(Value(nodes.converted(exponent, Type(INT64))), -2200, 2200)
    scaled = Value(nodes.converted(result, Type(FLOAT64)))
    for share in (n // 3, (n + 1) // 3, (n + 2) // 3):
        scaled = scaled * elementwise("exp2", share)
    return nodes.converted(scaled._node, result.type)


_COMPOSITES: dict[str, Callable[..., Any]] = {
    "positive": lambda x: x,
    "real": lambda x: x.real,
    "imag": lambda x: x.imag,
    "conj": lambda x: x.conj(),
    "conjugate": lambda x: x.conj(),
    "angle": lambda x: elementwise("atan2", x.imag, x.real),
    "square": lambda x: x**2,
    "reciprocal": lambda x: lift(
        lambda node: nodes.converted(nodes.apply("divide", nodes.constant(1), node), node.type), x
    ),
    "divmod": Operand.__divmod__,
    "float_power": lambda x, y: elementwise("multiply", x, np.float64(1)) ** y,
    "ldexp": partial(lift, _ldexp),
    "heaviside": lambda x, at_zero: _where(
        elementwise("equal", x, 0), at_zero, _clip(elementwise("sign", _as_float(x)), 0)
    ),
    "logaddexp": lambda x, y: np.maximum(x, y) + np.log1p(np.exp(_where(x == y, 0, -abs(x - y)))),
    "deg2rad": lambda x: _as_float(x) * (math.pi / 180),
    "radians": lambda x: _as_float(x) * (math.pi / 180),
    "rad2deg": lambda x: _as_float(x) * (180 / math.pi),
    "degrees": lambda x: _as_float(x) * (180 / math.pi),
    "logical_and": _logical("bitwise_and"),
    "logical_or": _logical("bitwise_or"),
    "logical_xor": _logical("bitwise_xor"),
    "logical_not": _logical("invert"),
    "where": _where,
    "clip": _clip,
    "round": round,
}
