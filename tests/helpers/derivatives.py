"""Checks the derivatives of random programs: against each other, and against differences."""

import re
from collections import Counter
from dataclasses import replace

import numpy as np
from soak import GRIDS, KINDS

import orthotope as om
from orthotope.testing import settings
from orthotope.testing.choices import Seeded
from orthotope.testing.comparison import restore, snapshot
from orthotope.testing.generator import Frame, draw_program

WIDE = tuple(map(np.dtype, ("float64", "float64", "float64", "int32", "bool")))
HUGE = re.compile(r"\de\+\d|\d{10}\.")  # beside such a constant, rounding hides everything
STEPS = 2.0**-20, 1.37 * 2.0**-24  # a fine staircase has a slope at the first alone


def drawn(seed, dtypes=WIDE, max_cells=300, without=()):
    choose = Seeded(f"derivative {seed}")
    kinds = tuple(KINDS[letter] for letter in GRIDS[seed % len(GRIDS)])
    shape = settings.draw_shape(choose, len(kinds), max_cells)
    frame = Frame(shape, kinds, dtypes, frozenset(without)).with_some_domain(choose)
    while HUGE.search((program := draw_program(choose, frame)).script()):
        pass
    return replace(program, extreme=False)


def like(generator, data):
    numbers = generator.normal(size=(2, *np.shape(data)))
    whole = numbers[0] + 1j * numbers[1] if np.iscomplexobj(data) else numbers[0]
    return np.asarray(whole).astype(data.dtype)


def dot(ones, others):
    """With the sum of the sizes of its terms."""
    with np.errstate(all="ignore"):
        terms = [np.where(y == 0, 0, ones[name] * y).real.ravel() for name, y in others.items()]
        terms = np.concatenate(terms).astype(float)
        return terms.sum(), abs(terms).sum()


class Case:
    """A program, with a start, a direction in some of its statics, and weights for all."""

    def __init__(self, seed, **options):
        self.program, generator = drawn(seed, **options), np.random.default_rng(seed)
        self.sim = sim = self.program.build(backend="numpy")
        floats = [name for name in sim if sim[name].dtype.kind in "fc"]
        for name in (name for name in floats if not sim[name].ndim):
            sim[name] = generator.uniform(0.5, 1.5)
        self.start, self.call = snapshot(sim), (self.program.kernel, self.program.steps)
        chosen = [name for name in floats if generator.random() < 0.7] or floats
        self.direction = {name: like(generator, sim[name]) for name in chosen}
        self.weights = {name: like(generator, sim[name]) for name in floats}
        self.eps = np.finfo("float32" if "32" in self._floats() else "float64").eps

    def _floats(self):
        source = self.program.script()
        return "32" if "float32" in source or "complex64" in source else "64"

    def moved(self, step):
        restore(self.sim, self.start)
        for name, change in self.direction.items():
            self.sim[name] = self.sim[name] + step * change
        self.sim.run(*self.call)
        return {name: self.sim[name] for name in self.weights}

    def derivatives(self, sim, memory=None):
        """The tangents, and the gradient of the weighted sum of all that have a finite one."""
        restore(sim, self.start)
        tangents = sim.jvp(*self.call, tangents=self.direction)
        after_jvp = snapshot(sim)
        restore(sim, self.start)
        pullback = sim.vjp(*self.call, wrt=list(self.direction), memory=memory)
        for name, data in snapshot(sim).items():
            np.testing.assert_array_equal(data, after_jvp[name], name)
        for name, weights in self.weights.items():
            self.weights[name] = np.where(np.isfinite(tangents[name] + sim[name]), weights, 0)
        return tangents, pullback(self.weights)

    def compare(self, found, expected, note=""):
        for ours, theirs in zip(found, expected, strict=True):
            for name, data in theirs.items():
                rtol, scale = (
                    1e4 * self.eps,
                    np.abs(np.ravel(data[np.isfinite(data)])).max(initial=1),
                )
                np.testing.assert_allclose(
                    ours[name], data, rtol, rtol * scale, True, f"{name} {note}"
                )


def check(seed, backend="numpy", **options):
    """Returns how much it could compare. Differences count where they agree from both sides."""
    case, counts = Case(seed, **options), Counter(programs=1)
    try:
        if not case.direction:
            return counts
        middle = case.moved(0)
    except om.OrthotopeError:
        return counts
    plain = snapshot(case.sim)
    try:
        with np.errstate(all="ignore"):
            tangents, gradient = case.derivatives(case.sim)
    except om.OrthotopeError as error:
        assert error.cause.startswith("nextafter has no derivative"), error
        return counts
    for name, data in snapshot(case.sim).items():
        np.testing.assert_array_equal(data, plain[name], f"the state of {name}")
    (left, size), (right, other) = dot(tangents, case.weights), dot(gradient, case.direction)
    if np.isfinite(right):
        assert abs(left - right) <= 1000 * case.eps * (size + other), ("transpose", left, right)
        counts["transposes"] += bool(left)
    if case.eps < 1e-10:
        counts["differences"] += _against_differences(case, middle, tangents)
    if backend != "numpy":
        with np.errstate(all="ignore"):
            case.compare(
                case.derivatives(case.program.build(backend=backend)), (tangents, gradient)
            )
    return counts


def _against_differences(case, middle, tangents):
    try:
        moved = {step: case.moved(step) for size in STEPS for step in (size, -size)}
    except om.OrthotopeError:  # a point has left the grid
        return 0
    count = 0
    for name, found in tangents.items():
        with np.errstate(all="ignore"):
            slopes = np.array([(x[name] - middle[name]) / step for step, x in moved.items()])
            slope = slopes[:2].mean(axis=0)
            allowed = 1e-4 * (abs(slope) + abs(middle[name])) + 1e-6
            is_smooth = (abs(slopes - slope) < allowed).all(axis=0)
            # With no change at all, the step may have been lost in rounding.
            is_smooth &= np.isfinite(found) | (slope != 0)
            wrong = is_smooth & ~(abs(found - slope) <= allowed)
        assert not wrong.any(), ("difference", name, found[wrong][:3], slope[wrong][:3])
        count += int((is_smooth & (slope != 0)).sum())
    return count
