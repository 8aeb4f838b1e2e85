"""How much algebra may be asked for. Each limit is a few seconds of work."""

from __future__ import annotations

import math
import numbers
from collections.abc import Collection
from functools import lru_cache
from typing import Any

from ..arguments import whole_number
from ..limits import check

AXES = 64
POWER = 2**40  # the farthest shift
POINTS = 129  # of a derivative along one axis
PRODUCTS = 1_000_000  # of two numbers, in one operation on stencils
SYMBOLIC = 50  # products of numbers that one of SymPy's terms costs
TERMS = PRODUCTS // SYMBOLIC  # of a weight or of a formula that is multiplied out
FORMULA = 50_000  # symbols and operations, in the steps to an exact derivative
CALLS = 64  # of kernels, in a sequence that is read back
READ = 250_000  # terms in the weights of all its values
SEARCH = 30_000_000  # operations for one look at all waves
_BITS = 512  # of a whole number that costs as much as a float


def dimensions(ndim: object) -> int:
    count = whole_number(ndim, "ndim", least=1)
    check(count, AXES, "the stencil has # axes", "pass the grid's number of axes.")
    return count


def check_products(count: int, what: str) -> None:
    fix = "use smaller stencils, and apply one after the other, as in A(B(v)) or in m.loop."
    check(count, PRODUCTS, f"{what} takes the work of # products", fix)


def check_product(left: Collection[Any], right: Collection[Any]) -> None:
    """Of two stencils, by their weights."""
    count = sum(map(size, left)) * sum(map(size, right)) * max(cost(left), cost(right))
    check_products(count, "this product of stencils")


def check_formula(parts: int) -> None:
    fix = "pass the formula's value in `fields`, to take differences of it."
    check(parts, FORMULA, "the exact derivative grows to # symbols and operations", fix)


def check_terms(count: int, what: str) -> None:
    fix = "use a smaller one, or one symbol for the whole of a weight."
    check(count, TERMS, f"{what} has # terms or more", fix)


def cost(weights: Collection[Any]) -> int:
    return 1 if all(isinstance(each, numbers.Real) for each in weights) else SYMBOLIC


def size(weight: Any) -> int:
    """In floats for a number, and in terms for an expression once it is multiplied out."""
    if isinstance(weight, numbers.Rational):
        return 1 + (int(weight.numerator) * int(weight.denominator)).bit_length() // _BITS
    return 1 if isinstance(weight, numbers.Real) else _terms(weight)


@lru_cache(maxsize=2**14)
def _terms(e: Any) -> int:
    sizes = [size(each) for each in e.args]
    if e.is_Add:
        count = sum(sizes)
    elif e.is_Mul:
        count = math.prod(sizes)
    elif e.is_Pow and e.exp.is_Rational:
        power = min(abs(int(e.exp)), TERMS)
        count = max(sizes[0], math.comb(power + sizes[0] - 1, power))
    else:
        count = max(sizes, default=1)
    return min(count, TERMS + 1)
