"""What a stencil does to waves and to smooth functions."""

from __future__ import annotations

import itertools
import math
import operator
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from fractions import Fraction
from numbers import Number
from typing import Any, Protocol

import sympy as sp

from ..arguments import is_sequence
from ..errors import WrongValueError
from . import limits

_ROUNDING = 1e-12  # below this share of its terms, a sum of floats counts as zero

Moments = dict[tuple[int, ...], Any]  # Taylor's coefficients of one degree, by derivative


def _names(ndim: int) -> list[str]:
    return [*"xyz"[:ndim]] if ndim <= 3 else [f"x{axis}" for axis in range(ndim)]


def _point(given: Any, ndim: int, what: str) -> list[Any]:
    numbers = list(given) if is_sequence(given) else [given]
    if len(numbers) != ndim or not all(isinstance(x, Number | sp.Expr) for x in numbers):
        raise WrongValueError(
            f"{what} cannot be {given!r} in {ndim} dimension(s).", "give a number for each axis."
        )
    return [sp.sympify(each) for each in numbers]


class Weighted(Protocol):
    """A stencil."""

    @property
    def ndim(self) -> int: ...

    @property
    def coefficients(self) -> Mapping[tuple[int, ...], Any]: ...


def _check_size(stencil: Weighted) -> None:
    limits.check_terms(sum(map(limits.size, stencil.coefficients.values())), "the formula")


def fourier_symbol(stencil: Weighted, wavenumbers: Sequence[Any]) -> Any:
    _check_size(stencil)
    usual = sp.symbols(f"k:{stencil.ndim}", real=True)
    k = _point(wavenumbers or usual, stencil.ndim, "the wavenumbers")
    phases = {sum(map(sp.Mul, k, s)): 0 for s in stencil.coefficients}
    for offset, weight in stencil.coefficients.items():
        phases[sum(map(sp.Mul, k, offset))] += weight
    return sp.expand(sp.Add(*(a * (sp.cos(x) + sp.I * sp.sin(x)) for x, a in phases.items())))


def _series(stencil: Weighted, about: Any) -> Iterator[tuple[int, Moments]]:
    """The degrees of Taylor's series whose terms do not all cancel."""
    ndim = stencil.ndim
    centre = _point((0,) * ndim if about is None else about, ndim, "the point `about`")
    centre = [_plain(sp.nsimplify(x, rational=True)) for x in centre]
    arms = {
        tuple(map(operator.sub, s, centre)): sp.S(a) if isinstance(a, float) else a  # no overflow
        for s, a in stencil.coefficients.items()
    }
    axes = [axis for axis in range(ndim) if any(arm[axis] != 0 for arm in arms)]
    is_plain = all(isinstance(x, int | Fraction) for x in (*centre, *arms.values()))
    cost, work = 1 if is_plain else limits.SYMBOLIC, 0
    # If as many degrees in a row cancel as there are points, all the rest do.
    for degree in range(2 * len(arms) + 1):
        moments: Moments = {}
        for picked in itertools.combinations_with_replacement(axes, degree):
            powers = Counter(picked).items()
            terms = [a * math.prod(arm[i] ** n for i, n in powers) for arm, a in arms.items()]
            work += cost * sum(map(limits.size, terms))
            limits.check_products(work, "the stencil's Taylor series")
            if (total := _sum_without_rounding(terms)) != 0:
                moments[picked] = sp.S(total) / math.prod(math.factorial(n) for _, n in powers)
        if moments:
            yield degree, moments


def _plain(x: Any) -> Any:
    """Python's numbers are far quicker than SymPy's."""
    return int(x) if x.is_Integer else Fraction(x.p, x.q) if x.is_Rational else x


def _sum_without_rounding(terms: Sequence[Any]) -> Any:
    if all(isinstance(term, int | Fraction) for term in terms):
        return sum(terms)
    by_symbols = defaultdict(list)
    for term in terms:
        for symbols, number in sp.expand(term).as_coefficients_dict().items():
            by_symbols[symbols].append(sp.S(number))
    sums = ((symbols, sp.Add(*each), max(map(abs, each))) for symbols, each in by_symbols.items())
    return sp.Add(*(s * x for s, x, size in sums if not x.is_Float or abs(x) > _ROUNDING * size))


def accuracy(stencil: Weighted, about: Any) -> float:
    degrees = [degree for degree, _ in itertools.islice(_series(stencil, about), 2)]
    return degrees[1] - degrees[0] if len(degrees) == 2 else math.inf


def leading_error(stencil: Weighted, about: Any) -> Any:
    found = [*itertools.islice(_series(stencil, about), 2)]
    if len(found) < 2:
        return sp.S.Zero
    ((order, _), (degree, moments)), x = found, sp.symbols(_names(stencil.ndim))
    u = sp.Function("u")(*x)
    terms = (size * u.diff(*(x[axis] for axis in axes)) for axes, size in moments.items())
    # Weights that have the spacing in them are divided by it already.
    given = [each for each in sp.Tuple(*moments.values()).free_symbols if each.name == "h"]
    scale = given[0] ** degree if given else sp.Symbol("h") ** (degree - order)
    return scale * sp.Add(*terms)


def latex(stencil: Weighted) -> str:
    _check_size(stencil)
    shifts = [sp.Symbol(f"S_{name}", commutative=False) for name in _names(stencil.ndim)]
    terms = (a * sp.Mul(*map(sp.Pow, shifts, s)) for s, a in stencil.coefficients.items())
    return f"${sp.latex(sp.Add(*terms))}$"
