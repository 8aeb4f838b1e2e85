"""The Shift Calculus: stencils as sums of weighted shifts."""

from __future__ import annotations

import math
import numbers
import operator
import sys
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from fractions import Fraction
from functools import lru_cache
from importlib.util import find_spec
from types import MappingProxyType
from typing import Any

import numpy as np

from ..arguments import axis_number, whole_number, whole_numbers
from ..builder.box import Point
from ..builder.functions import shift
from ..builder.values import Operand, as_operand, nodes_of
from ..errors import WrongTypeError, WrongValueError, needs_extra
from ..limits import OPERATIONS, check
from . import limits
from .sums import signed_sum, widened

Moves = frozenset[tuple[Any, int]]  # symbols that were taken past a shift, each with its axis


class Stencil:
    """A linear operator on the grid: a weighted sum of a cell's neighbours.

    `A(v)` applies it to a value. `A + B`, `A - B`, `3 * A` and `A / 3` give new stencils, and
    `A * B` and `A**n` compose them.

    Args:
        coefficients: A dict from offsets to weights, such as `{(-1,): 1, (0,): -2, (1,): 1}`.
            Weights are numbers, fractions or SymPy expressions.
        ndim: The number of axes. It is needed only if the dict is empty.
    """

    __array_ufunc__ = None  # so that a NumPy number on the left defers to us

    def __init__(self, coefficients: Mapping[Any, Any], ndim: int | None = None) -> None:
        if not isinstance(coefficients, Mapping):
            raise WrongTypeError(
                f"{coefficients!r} cannot make a stencil.", "pass a dict from offsets to weights."
            )
        terms = [(whole_numbers(s, "an offset"), _weight(a)) for s, a in coefficients.items()]
        sizes = {len(offset) for offset, _ in terms}
        sizes |= set() if ndim is None else {limits.dimensions(ndim)}
        if len(sizes) != 1 or 0 in sizes:
            raise WrongValueError(
                f"the offsets {[*coefficients]} do not settle the number of dimensions.",
                "give each one number for each axis; a stencil with none needs ndim=.",
            )
        self._ndim, self._terms = sizes.pop(), _collected(terms)
        self._moves: Moves = frozenset()

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return self._ndim

    @property
    def coefficients(self) -> Mapping[Point, Any]:
        """A read-only dict from offsets to weights, without those that are zero."""
        return MappingProxyType(self._terms)

    @property
    def T(self) -> Stencil:
        """The transpose, whose offsets point the other way."""
        terms = self._terms.items()
        moves = frozenset().union(*(_moves([a], [s]) for s, a in terms))
        return self._of(((tuple(-n for n in s), a) for s, a in terms), moves)

    @staticmethod
    def derivative(
        ndim: int,
        axis: int,
        order: int = 1,
        accuracy: int = 2,
        staggered: bool = False,
        *,
        side: str | None = None,
    ) -> Stencil:
        """Returns a finite difference with exact weights, for a spacing of 1.

        Args:
            ndim: The number of axes of the grid.
            axis: The number of the axis to differentiate along.
            order: 1 for the first derivative, 2 for the second, and so on.
            accuracy: The order of accuracy. It must be even, unless you give `side`.
            staggered: Whether to take the derivative at i + ½, and not at i.
            side: `"forward"` or `"backward"`, for a one-sided difference. By default it is centred.
        """
        from .weights import weights

        axis = axis_number(axis, ndim := limits.dimensions(ndim))
        along = weights(order, accuracy, bool(staggered), side).items()
        return Stencil({tuple(n * (a == axis) for a in range(ndim)): w for n, w in along}, ndim)

    # The algebra

    def _of(self, terms: Iterable[tuple[Point, Any]], moves: Moves = frozenset()) -> Stencil:
        result = Stencil({}, self._ndim)
        result._terms, result._moves = _collected(terms), self._moves | moves
        return result

    def _like(self, other: Any) -> Stencil:
        """A number is that multiple of the identity."""
        if not isinstance(other, Stencil):
            return Stencil({(0,) * self._ndim: other})
        if other._ndim != self._ndim:
            raise WrongValueError(
                f"a stencil in {self._ndim} dimension(s) meets one in {other._ndim}.",
                "make both from the same om.Shift.units(ndim).",
            )
        return other

    def __add__(self, other: Any) -> Stencil:
        right = self._like(other)
        return self._of([*self._terms.items(), *right._terms.items()], right._moves)

    def __mul__(self, other: Any) -> Stencil:
        right = self._like(other)
        limits.check_product(self._terms.values(), right._terms.values())
        # A plain factor makes a multiple, on whichever side it is written.
        moves = _moves(right._terms.values(), self._terms if right is other else [])
        pairs = ((s, a, t, b) for s, a in self._terms.items() for t, b in right._terms.items())
        terms = ((tuple(map(operator.add, s, t)), a * b) for s, a, t, b in pairs)
        return self._of(terms, moves | right._moves)

    __radd__, __rmul__ = __add__, __mul__

    def __pos__(self) -> Stencil:
        return self

    def __neg__(self) -> Stencil:
        return self * -1

    def __sub__(self, other: Any) -> Stencil:
        return self.__add__(-self._like(other))

    def __rsub__(self, other: Any) -> Stencil:
        return (-self).__add__(other)

    def __truediv__(self, other: Any) -> Stencil:
        inverse = self._like(other) ** -1
        return self.__mul__(inverse if isinstance(other, Stencil) else sum(inverse._terms.values()))

    def __rtruediv__(self, other: Any) -> Stencil:
        return (self**-1).__mul__(other)

    def __pow__(self, exponent: int) -> Stencil:
        n = whole_number(exponent, "the power of a stencil")
        bits = limits.POWER.bit_length()
        check(n.bit_length(), bits, "the power of a stencil has # bits", "use a lower one.")
        if n >= 0:
            result = self._like(1)
            for bit in f"{n:b}":
                result = result * result * self if bit == "1" else result * result
            if any(isinstance(a, float) and not math.isfinite(a) for a in result._terms.values()):
                raise WrongValueError(
                    f"the weights of a stencil overflow at the power {n}.", "use a lower one."
                )
            return result
        if len(self._terms) != 1:
            raise WrongValueError(
                f"{self} has no inverse that is a stencil.",
                "divide only by a shift or a number other than 0; om.solve_tridiagonal solves.",
            )
        ((offset, weight),) = (back := self.T)._terms.items()
        return back._of([(offset, Fraction(1) / weight)]) ** -n

    def __eq__(self, other: object) -> bool:
        if isinstance(other, Stencil) and other._ndim != self._ndim:
            return False
        if not isinstance(other, Stencil) and not _is_weight(other):
            return NotImplemented
        return self._terms == self._like(other)._terms

    def __bool__(self) -> bool:
        return bool(self._terms)

    def __hash__(self) -> int:
        if any(map(any, self._terms)):
            return hash(frozenset(self._terms.items()))
        return hash(sum(self._terms.values()))  # as the number that it equals

    # Applying it

    def __call__(self, v: Any, symbols: Mapping[Any, Any] | None = None) -> Any:
        """Applies the stencil, and returns the sum of each weight times `v[offset]`.

        Args:
            v: A value or a vector.
            symbols: A dict from the SymPy symbols in the weights to values or numbers.
        """
        check(len(self._terms), OPERATIONS // 2, "the stencil has # points", "use a smaller one.")
        _check_constant(self._moves, symbols)
        is_whole = all(isinstance(weight, int) for weight in self._terms.values())
        v, by_size = widened(v, 1 if is_whole else 1.0), defaultdict(list)
        for offset, weight in self._terms.items():
            is_negative = (
                weight < 0
                if isinstance(weight, numbers.Real)
                else weight.could_extract_minus_sign()
            )
            cell = shift(v, [-n for n in offset])
            by_size[-weight if is_negative else weight].append((is_negative, cell))
        # As one would by hand, cells of one weight are added before they are multiplied.
        products = []
        for size, cells in by_size.items():
            is_negative, total = signed_sum(cells)
            is_one = isinstance(size, int) and size == 1
            products.append((is_negative, total if is_one else _as_value(size, symbols) * total))
        is_negative, total = signed_sum(products or [(False, 0 * v)])
        return -total if is_negative else total

    # Questions

    def symbol(self, *wavenumbers: Any) -> Any:
        """Returns the Fourier symbol: the factor by which the stencil multiplies exp(i k·x).

        It is a SymPy expression, and needs the extra `sympy`.

        Args:
            *wavenumbers: One for each axis, by default the symbols `k0`, `k1` and so on.
        """
        with needs_extra():
            from .expansions import fourier_symbol

        return fourier_symbol(self, wavenumbers)

    def accuracy(self, about: Any = None) -> float:
        """Returns the order of accuracy with which the stencil approximates a derivative.

        That derivative is the first term of its Taylor series that does not vanish. The result is
        infinity if the stencil is exact. It needs the extra `sympy`.

        Args:
            about: The offset at which the derivative is meant, such as `(0.5,)` for a staggered
                difference. The default is the cell itself.
        """
        with needs_extra():
            from .expansions import accuracy

        return accuracy(self, about)

    def leading_error(self, about: Any = None) -> Any:
        """Returns the first term of the truncation error, for a function `u` and a spacing `h`.

        It is a SymPy expression, and needs the extra `sympy`. `about` is as for `accuracy`.
        """
        with needs_extra():
            from .expansions import leading_error

        return leading_error(self, about)

    def __repr__(self) -> str:
        return f"Stencil({self._terms or f'{{}}, ndim={self._ndim}'})"

    def _repr_latex_(self) -> str | None:
        if not find_spec("sympy"):
            return None
        from .expansions import latex

        return latex(self)


class Shift(Stencil):
    """The `Stencil` that reads one neighbour: `om.Shift(offset)(v)` is `v[offset]`.

    The function `om.shift` has the opposite sign.
    """

    def __init__(self, offset: int | Sequence[int]) -> None:
        super().__init__({whole_numbers(offset, "an offset"): 1})

    @classmethod
    def units(cls, ndim: int) -> tuple[Shift, ...]:
        """Returns a shift by one cell for each axis, as in `Sy, Sx = om.Shift.units(2)`."""
        axes = range(limits.dimensions(ndim))
        return tuple(cls([int(a == axis) for a in axes]) for axis in axes)

    @property
    def offset(self) -> Point:
        """The neighbour's offset, with an integer for each axis."""
        return next(iter(self._terms))

    def _of(self, terms: Iterable[tuple[Point, Any]], moves: Moves = frozenset()) -> Stencil:
        """Products, powers and transposes of shifts are shifts."""
        result = super()._of(terms, moves)
        weights = [*result._terms.values()]
        return Shift(*result._terms) if weights == [1] and isinstance(weights[0], int) else result

    def _like(self, other: Any) -> Stencil:
        return (
            Shift((0,) * self._ndim) if type(other) is int and other == 1 else super()._like(other)
        )

    def __repr__(self) -> str:
        return f"Shift({self.offset})"


def _moves(weights: Iterable[Any], offsets: Iterable[Point]) -> Moves:
    symbols = {x for a in weights for x in getattr(a, "free_symbols", ())}
    axes = {axis for s in offsets for axis, n in enumerate(s) if n} if symbols else ()
    return frozenset((x, axis) for x in symbols for axis in axes)


def _check_constant(moves: Moves, symbols: Mapping[Any, Any] | None) -> None:
    given = symbols if isinstance(symbols, Mapping) else {}
    for x, axis in sorted(moves, key=str):
        if x in given and any(axis in node.axes for node in nodes_of(as_operand(given[x]))):
            raise WrongValueError(
                f"{x} varies along axis {axis}, but a product or a transpose of stencils took it "
                "past a shift there, as a constant.",
                f"apply the stencils one after the other, as in A({x} * B(v)).",
            )


def _is_weight(thing: Any) -> bool:
    is_expression = hasattr(thing, "could_extract_minus_sign") and not hasattr(thing, "shape")
    return isinstance(thing, numbers.Real) or is_expression


def _weight(weight: Any) -> Any:
    """In one form, so that equal weights compare equal."""
    if type(weight) in (int, float):
        return weight
    if isinstance(weight, Operand):
        raise WrongTypeError(
            "a value cannot be a stencil's weight.",
            "apply the stencil first, as in rate * laplace(u), or use a SymPy symbol for it.",
        )
    if not _is_weight(weight):
        raise WrongTypeError(
            f"{weight!r} cannot be a stencil's weight.",
            "use a real number or a SymPy expression, with sympy.I for 1j.",
        )
    if hasattr(weight, "expand"):
        weight = _expanded(weight)
        if not (weight.is_Rational or weight.is_Float):
            return weight
    if isinstance(weight, numbers.Rational | np.integer):
        fraction = Fraction(int(weight.numerator), int(weight.denominator))
        return fraction.numerator if fraction.denominator == 1 else fraction
    return float(weight)


@lru_cache(maxsize=2**14, typed=True)  # a stencil's weights repeat, and shifts keep them
def _expanded(weight: Any) -> Any:
    limits.check_terms(limits.size(weight), "a weight")
    weight = weight.expand()
    return weight.cancel().expand() if weight.as_numer_denom()[1].expand().is_Add else weight


def _collected(terms: Iterable[tuple[Point, Any]]) -> dict[Point, Any]:
    sums: dict[Point, Any] = {}
    for offset, weight in terms:
        sums[offset] = sums[offset] + weight if offset in sums else weight
    weights = {offset: _weight(sums[offset]) for offset in sorted(sums)}
    return {offset: weight for offset, weight in weights.items() if weight != 0}


def _as_value(weight: Any, symbols: Mapping[Any, Any] | None) -> Any:
    if type(weight) in (int, Fraction) and abs(weight) > sys.float_info.max:
        raise WrongValueError(
            "a weight of the stencil is too large for a float.", "divide the stencil by a number."
        )
    if isinstance(weight, numbers.Real):
        return weight
    from .evaluator import Evaluator

    return Evaluator(symbols or {}).value(weight)
