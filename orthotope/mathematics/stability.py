"""Von Neumann's analysis: how far a parameter can grow before some wave does."""

from __future__ import annotations

import itertools
import math
from fractions import Fraction

import numpy as np

from ..builder.ir.operations import Array
from ..errors import WrongValueError
from .growth import Growth

NOISE = 1e-14  # of the search's own arithmetic
_LADDER = 2.0 ** np.arange(-200, 201)
_PEAKS = 8
_DIPS = 256
_SHARP = 1e-7  # a limit that rounding moves by less needs no extrapolation
_AGREED = 1e-4  # the most by which two extrapolations may differ


class _Unsettled(Exception):
    """The search has given up, for this reason."""


def limit(growth: Growth, rounding: float) -> float:
    """`rounding` is the relative error of the kernel's constants."""
    with np.errstate(all="ignore"):
        found = _limit(growth, NOISE)
        if isinstance(found, str) or found == 0:
            # Constants that were rounded can make a sound scheme grow, by as little.
            lenient = _limit(growth, rounding)
            found = found if isinstance(lenient, str) or lenient == 0 else lenient
        if isinstance(found, str):
            raise _cannot_tell(growth, found)
        inside = 0.618 * (found if found < math.inf else 1)
        if found and growth.lacks_eigenvectors(_scattered(growth, 4), inside).all():
            raise _cannot_tell(
                growth, "two eigenvalues meet at every wave, which then grows with the steps"
            )
    return found


def _cannot_tell(growth: Growth, why: str) -> WrongValueError:
    return WrongValueError(
        f"cannot tell the limit of {growth.parameter!r}: {why}.",
        "ask of the scheme's parts one at a time, or run it and watch the largest value.",
    )


def _limit(growth: Growth, noise: float) -> float | str:
    """The limit, or why it is in doubt."""
    try:
        return _extrapolated(growth, noise)
    except _Unsettled as doubt:
        return str(doubt)


def _extrapolated(growth: Growth, noise: float) -> float:
    seen, waves = _Search(growth, noise).first()
    if not 0 < seen < math.inf:
        return seen
    if (growth(waves, seen * (1 + _SHARP), 64 * noise) > 0).any():
        return _simplest(seen, max(1e-10, 10 * noise) * seen)
    # Slow growth shows late. It goes as a power, which Aitken's rule follows to its start.
    onsets = [seen]
    for factor in (4, 16, 64):
        onset, waves = _Search(growth, factor * noise).after(onsets[-1], waves)
        onsets.append(onset)
    one, other = _aitken(*onsets[:3]), _aitken(*onsets[1:])
    if abs(one) < seen / 50 and abs(other) < seen / 10:
        return 0.0
    if onsets[-1] - seen < _AGREED * seen / 10:
        return _simplest(seen, onsets[-1] - seen)
    if 0 < one <= seen and abs(one - other) < _AGREED * one:
        return _simplest(one, max(2 * abs(one - other), (seen - one) / 50))
    raise _Unsettled(f"it is at most {seen:.6g}, where growth is as slow as rounding")


def _aitken(first: float, second: float, third: float) -> float:
    bend = third - 2 * second + first
    return first - (second - first) ** 2 / bend if 0 < bend < math.inf else math.nan


def _simplest(found: float, doubt: float) -> float:
    simple = Fraction(found).limit_denominator(64)
    return float(simple) if simple and abs(simple - found) < doubt else found


def _scattered(growth: Growth, count: int) -> Array:
    """Waves with nothing special about them."""
    return np.random.default_rng(0).uniform(-math.pi, math.pi, (count, len(growth.shape)))


class _Search:
    """For growth that `noise` does not explain. An onset comes with the waves that grow there."""

    def __init__(self, growth: Growth, noise: float) -> None:
        self.growth, self.noise, ndim = growth, noise, len(growth.shape)
        self.spacing = 2 * math.pi / np.array(growth.shape)
        self.grid = np.array([*np.ndindex(growth.shape)]) * self.spacing
        self.around = np.array([*itertools.product((0, -1, 1), repeat=ndim)])
        self.corners = np.array([*itertools.product((0, math.pi), repeat=ndim)])
        self.few = np.concatenate([self.corners, _scattered(growth, 24)])

    def first(self) -> tuple[float, Array]:
        onset, waves = math.inf, self.few[:0]
        for _ in range(8):
            if onset == 0 or (earlier := self._below(onset)) is None:
                return onset, waves
            onset, waves = self._descend(*earlier)
        raise _Unsettled(f"it is at most {onset:.6g}, among many unstable bands")

    def after(self, start: float, waves: Array) -> tuple[float, Array]:
        """The onset next above `start`, of waves like these."""
        for at in start * (1 + 4.0 ** np.arange(-10, 4)):
            if len(found := self._climb(waves, at)):
                return self._descend(at, found)
        return math.inf, waves

    def _below(self, onset: float) -> tuple[float, Array] | None:
        """Some growth that comes earlier: first for a few waves at many values, then for all."""
        is_first = onset == math.inf
        top = onset * (1 - 1e-3)
        fine = (
            2.0 ** np.arange(-40, 40, 1 / 16) if is_first else top / 2 ** np.arange(0, 30, 1 / 16)
        )
        breaks = [x for x in self.growth.breaks if x < top]
        if found := self._earliest(
            *self._pairs(np.sort([*(_LADDER if is_first else fine), *breaks]))
        ):
            return found
        waves, dips = self._dips(np.sort(fine))
        if found := self._earliest(waves, dips):
            return found
        # Where some wave came nearest to growing, one of its neighbours may.
        coarse = fine[::64] if is_first else top / 2.0 ** np.array([0, 0.5, 1, 2, 4, 8, 16])
        for at in [*coarse, *breaks, *np.unique(np.float32(dips[-_DIPS:]))[:_PEAKS].tolist()]:
            if at < top and len(waves := self._climb(self._peaks(at), at)):
                return at, waves
        return None

    def _pairs(self, values: Array) -> tuple[Array, Array]:
        return np.tile(self.few, (len(values), 1)), np.repeat(values, len(self.few))

    def _earliest(self, waves: Array, values: Array) -> tuple[float, Array] | None:
        order = np.argsort(values, kind="stable")
        for part in np.split(order, range(1024, len(order), 1024)) if len(order) else ():
            for n in part[self.growth(waves[part], values[part], self.noise) > 0]:
                return float(values[n]), waves[n : n + 1]
        return None

    def _dips(self, values: Array) -> tuple[Array, Array]:
        """Points ever closer to each dip in the clearance, which a narrow band would lie in."""
        clear = np.array([self.growth.clearance(self.few, at) for at in values])
        depth = np.minimum(clear[:-2], clear[2:]) - clear[1:-1]
        rows, columns = np.nonzero((depth >= 0) & (clear[:-2] + clear[2:] - 2 * clear[1:-1] > 1e-3))
        deepest = np.argsort(-depth[rows, columns])[:_DIPS]
        waves, at = self.few[columns[deepest]], values[rows[deepest] + 1]
        tried = [at]
        for closer in range(5, 36) if len(at) else ():
            near = at * 2 ** (np.array([[0], [-1], [1]]) / 2**closer)
            clear = self.growth.clearance(np.tile(waves, (3, 1)), near.ravel()).reshape(3, -1)
            at = near[clear.argmin(axis=0), range(len(at))]
            tried += [*near[1:]]
        return np.tile(waves, (len(tried), 1)), np.concatenate(tried)

    def _descend(self, at: float, waves: Array) -> tuple[float, Array]:
        """Lowers the value until these waves only just grow, and finds worse ones there."""
        for step in range(100):
            before, at = at, self._onset(waves, at)
            if at == 0 or (step and at > before * (1 - 1e-9)):
                return at, waves
            peaks = self._peaks(at) if step < 3 else waves[:0]
            waves = self._climb(np.concatenate([waves, peaks]), at, waves)
        raise _Unsettled(f"it is at most {at:.6g}, where the search does not settle")

    def _onset(self, waves: Array, high: float) -> float:
        def grows(at: float) -> bool:
            return bool((self.growth(waves, at, self.noise) > 0).any())

        gap = 2.0**-20
        while grows(low := high / (1 + gap)):
            if low < _LADDER[0]:
                return 0.0
            high, gap = low, 16 * gap
        while high > low * (1 + 1e-13):
            middle = math.sqrt(low * high)
            low, high = (low, middle) if grows(middle) else (middle, high)
        return high

    def _peaks(self, at: float) -> Array:
        grid = self.growth(self.grid, at, self.noise).reshape(self.growth.shape)
        shifted = (np.roll(grid, n, axis) for axis in range(grid.ndim) for n in (-1, 1))
        peaks = np.flatnonzero(np.all([grid >= each for each in shifted], axis=0))
        highest = self.grid[peaks[np.argsort(-grid.flat[peaks])[:_PEAKS]]]
        return np.concatenate([(highest + math.pi) % (2 * math.pi) - math.pi, self.corners])

    def _climb(self, waves: Array, at: float, otherwise: Array | None = None) -> Array:
        """Looks ever closer around each wave, and returns the worst few of those that grow."""
        for closer in range(1, 24):
            # Growth that starts with the longest or the shortest waves lies along a ray from them.
            corner = np.round(waves / math.pi)[:, None] * math.pi
            along = corner + (waves[:, None] - corner) * np.array([[0.5], [0.9], [1.1]])
            near = np.hstack([waves[:, None] + self.around * self.spacing / 2**closer, along])
            found = self.growth(np.concatenate(near), at, self.noise).reshape(len(waves), -1)
            waves, worst = near[range(len(waves)), found.argmax(axis=1)], found.max(axis=1)
        waves = waves[np.argsort(-worst)[: min(_PEAKS, np.count_nonzero(worst > 0))]]
        return waves if len(waves) or otherwise is None else otherwise
