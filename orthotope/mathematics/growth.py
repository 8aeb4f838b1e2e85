"""What one call of a linear kernel does to waves, as a function of one parameter.

All is computed from G - 1, where G is the amplification matrix, so that rounding is in proportion
to what a call changes. Small steps and long waves then keep their digits.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import sympy as sp

from ..builder.box import Point
from ..builder.ir.operations import Array
from ..errors import UnknownNameError, WrongValueError
from ..limits import check
from . import limits
from .linear import Field, Linear

_WAVES = {1: 512, 2: 64, 3: 16}  # along each axis; 6 in more dimensions
_SMALLEST = 1e-150  # its square is still a float


class Growth:
    """Its methods take waves by rows, and one value of the parameter or one for each wave."""

    def __init__(
        self,
        forms: Mapping[Field, Linear],
        parameter: str,
        values: Mapping[str, Any],
        rounding: float,
    ) -> None:
        fields = {field: number for number, field in enumerate(forms)}
        entries = {
            (offset, fields[target], fields[source]): sp.S(weight)
            for target, form in forms.items()
            for source, stencil in form.stencils.items()
            if source in forms
            for offset, weight in stencil.coefficients.items()
        }
        self.names = {each.name for weight in entries.values() for each in weight.free_symbols}
        variable, terms = _by_function(entries, parameter, values)
        self.parameter, self.size = parameter, len(fields)
        self._functions = sp.lambdify(variable, [*terms], dummify=True)
        self.breaks = _breaks(sp.Tuple(*terms), variable)

        # Each offset is taken with its opposite, so that a symmetric stencil is exactly real.
        points = {s: n for n, s in enumerate(sorted({max(s, _back(s)) for s, _, _ in entries}))}
        offsets = np.array([*points])
        self._offsets = offsets[:, offsets.any(axis=0)] if offsets.any() else offsets[:, :1]
        reach = abs(self._offsets).max(axis=0).tolist()
        usual = _WAVES.get(len(reach), 6)
        self.shape = tuple(1 if n == 0 else usual if n <= usual else 2 * n for n in reach)
        work = math.prod(self.shape) * (len(points) + self.size**3)
        fix = "ask of a smaller system, or of one in fewer dimensions."
        check(work, limits.SEARCH, "one look at all waves takes # operations", fix)

        kind = complex if any(x.imag for each in terms.values() for x in each.values()) else float
        ahead, behind = np.zeros((2, len(points), len(terms), self.size, self.size), kind)
        for number, factors in enumerate(terms.values()):
            for (s, i, j), factor in factors.items():
                (ahead if s in points else behind)[points[max(s, _back(s))], number, i, j] = (
                    factor if factor.imag else factor.real
                )
        sizes = abs(ahead) + abs(behind)
        self._weights = np.concatenate([ahead + behind, 1j * (ahead - behind)])
        self._sizes = np.concatenate([sizes, sizes * (ahead != behind)])
        # Weights that cancel but for their rounding were meant to leave a constant as it is.
        self._uniform = (ahead + behind).sum(axis=0)
        self._uniform[0] -= np.eye(self.size)
        self._uniform[abs(self._uniform) <= rounding * sizes.sum(axis=0)] = 0

    def __call__(self, waves: Array, at: Any, noise: float) -> Array:
        """The largest |λ|² - 1, less what a relative error of `noise` in the weights explains."""
        change, terms, is_finite = self._change(waves, at)
        roots = self._roots(change)
        excess, (least, most) = _excess(roots), _errors(roots, terms, noise)
        error = np.broadcast_to(least, roots.shape).copy()
        # Eigenvectors are dear, and matter only where the sign is in doubt.
        doubts = ((abs(excess) > least) & (abs(excess) <= most)).any(axis=1)
        if doubts.any():
            roots, sensitivity = _sensitivities(change[doubts], terms[doubts])
            excess[doubts] = _excess(roots)
            error[doubts] = np.fmin(least[doubts] + noise * sensitivity, most[doubts])
        surplus = np.sign(excess) * np.maximum(abs(excess) - error, 0)
        # Real growth shows long before a vast parameter overflows the formula of a weight.
        return np.where(is_finite | (at > 2.0**60), surplus.max(axis=1), math.inf)

    def clearance(self, waves: Array, at: Any) -> Array:
        """Dips where an eigenvalue nears the unit circle, or another one that is on it."""
        roots = self._roots(self._change(waves, at)[0])
        one, other = roots[:, None], roots[:, :, None].conj()
        floor = 1e-10 * abs(roots).max(axis=1)[:, None, None] + _SMALLEST
        return np.asarray(np.log(np.maximum(abs(one + other + one * other), floor)).sum((1, 2)))

    def lacks_eigenvectors(self, waves: Array, at: Any) -> Array:
        """Whether eigenvalues meet on the unit circle, so that a wave grows with the steps."""
        change, terms, _ = self._change(waves, at)
        roots, vectors = np.linalg.eig(change)
        scale = _scale(roots, terms)
        is_neutral = abs(_excess(roots)) <= 1e-7 * scale
        do_meet = abs(roots[:, None] - roots[:, :, None]) <= 1e-7 * scale[:, None]
        are_parallel = abs(vectors.conj().swapaxes(1, 2) @ vectors) > 1 - 1e-12
        return np.asarray((is_neutral & ((do_meet & are_parallel).sum(axis=1) > 1)).any(axis=1))

    def _change(self, waves: Array, at: Any) -> tuple[Array, Array, Array]:
        """G - 1, the sizes of the terms in each entry, and whether it has a value."""
        at = np.asarray(at, float)
        factors = np.stack(np.broadcast_arrays(at, *self._functions(at))[1:], axis=-1) * 1.0
        angles = waves @ self._offsets.T
        phases = np.hstack([-2 * np.sin(angles / 2) ** 2, np.sin(angles)])
        change = _total(phases, factors, self._weights, self._uniform)
        terms = _total(abs(phases), abs(factors), self._sizes, abs(self._uniform))
        is_finite = (terms < 1 / _SMALLEST).all(axis=(1, 2))
        change[~is_finite] = terms[~is_finite] = 0
        return change, terms, np.asarray(is_finite)

    def _roots(self, change: Array) -> Array:
        return change[:, 0] if self.size == 1 else np.linalg.eigvals(change)


def _back(offset: Point) -> Point:
    return tuple(-n for n in offset)


def _total(phases: Array, factors: Array, weights: Array, uniform: Array) -> Array:
    if factors.ndim == 1:  # one value for all waves, so its weights are summed once
        weights, uniform = (np.einsum("f,...fij->...ij", factors, x) for x in (weights, uniform))
        return np.asarray(np.tensordot(phases, weights, 1) + uniform)
    return np.asarray(
        np.einsum("wf,wfij->wij", factors, np.tensordot(phases, weights, 1) + uniform)
    )


def _excess(roots: Array) -> Array:
    return np.asarray(2 * roots.real + abs(roots) ** 2)


def _scale(roots: Array, terms: Array) -> Array:
    """The size of a change, whatever the units of the fields."""
    loops = np.sqrt(terms * terms.swapaxes(1, 2)).max(axis=(1, 2))
    return np.asarray(np.maximum(loops, abs(roots).max(axis=1))[:, None])


def _errors(roots: Array, terms: Array, noise: float) -> tuple[Array, Array]:
    """The least and the most. Where n eigenvalues meet, an error becomes its nth root."""
    scale = _scale(roots, terms)
    return noise * scale, noise ** (1 / min(roots.shape[1], 4)) * scale


def _sensitivities(change: Array, terms: Array) -> tuple[Array, Array]:
    """The eigenvalues, and how far each moves for a relative error in the terms."""
    roots, right = np.linalg.eig(change)
    is_singular = np.linalg.det(right) == 0
    right[is_singular] = np.eye(roots.shape[1])
    moves = np.einsum("wni,wij,wjn->wn", abs(np.linalg.inv(right)), terms, abs(right))
    return roots, np.where(is_singular[:, None], math.inf, moves)


def _by_function(
    weights: Mapping[Any, Any], parameter: str, values: Mapping[str, Any]
) -> tuple[Any, dict[Any, dict[Any, complex]]]:
    """The parameter's symbol, and for each function of it, from 1 on, its factor in each weight."""
    symbols = {each.name: each for weight in weights.values() for each in weight.free_symbols}
    if parameter not in symbols:
        raise UnknownNameError.among("parameter of the stencil", parameter, sorted(symbols))
    if missing := sorted(symbols.keys() - {parameter, *values}):
        raise WrongValueError(
            f"the stencil also depends on {', '.join(missing)}.",
            f"give their numbers, as in values={{{missing[0]!r}: 1}}.",
        )
    fixed = {each: sp.S(values[name] + 0) for name, each in symbols.items() if name != parameter}
    terms: dict[Any, dict[Any, complex]] = {sp.S.One: {}}
    for key, weight in weights.items():
        for term in sp.Add.make_args(weight.xreplace(fixed)):
            factor, function = term.as_independent(symbols[parameter], as_Add=False)
            unknown = term.atoms(sp.core.function.AppliedUndef)
            if unknown or not (factor.is_number and factor.is_finite):
                raise WrongValueError(
                    f"{min(unknown, key=str, default=factor)} in a weight cannot be evaluated.",
                    "compute it outside, and pass it as a scalar.",
                )
            factors = terms.setdefault(function if factor else sp.S.One, {})
            factors[key] = factors.get(key, 0) + complex(factor)
    return symbols[parameter], terms


def _breaks(functions: Any, variable: Any) -> list[float]:
    """Values at and between the switches and the poles, of which their neighbours show no sign."""
    zeros = [each.lhs - each.rhs for each in functions.atoms(sp.Rel)]
    zeros += [each.base for each in functions.atoms(sp.Pow) if each.exp.is_negative]
    polynomials = filter(None, (each.as_poly(variable) for each in zeros))
    roots = (x.real for each in polynomials for x in np.roots(np.array(each.all_coeffs(), float)))
    found = sorted({float(x) for x in roots if x > 0})
    return [x * (1 + 1e-12) for x in found] + [(x + y) / 2 for x, y in itertools.pairwise(found)]
