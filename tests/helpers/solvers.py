"""Equations that are written once for a solver and for NumPy, which solves them with a matrix."""

import numpy as np

import orthotope as om

STEPS = {2: [(1, 0), (0, 1)], 3: [(1, 0, 0), (0, 1, 0), (0, 0, 1)]}


def back(step):
    return tuple(-n for n in step)


def diffusion(u, k=None, where=None, wet=None, steps=STEPS[2]):
    """With `k`, a mean of it on each face. With `wet`, no flow through a coast."""

    def flow(step):
        found = u[step] - u[(0,) * len(step)]
        if k is not None:
            found = found * (k[step] + k[(0,) * len(step)]) / 2
        return found if wet is None else where(wet[step] & wet[(0,) * len(step)], found, 0)

    return sum(flow(step) + flow(back(step)) for step in steps)


class Padded:
    """Cells that can be shifted, as a value can. Components come first."""

    DEPTH = 2

    def __init__(self, cells, rules):
        self.cells, self.shape = cells, cells.shape[-len(rules) :]
        for axis, rule in enumerate(rules, start=cells.ndim - len(rules)):
            self.cells = np.moveaxis(_padded(np.moveaxis(self.cells, axis, 0), rule), 0, axis)

    def __getitem__(self, step):
        starts = (self.DEPTH + n for n in step)
        return self.cells[..., *(slice(a, a + n) for a, n in zip(starts, self.shape, strict=True))]


def _padded(cells, rule):
    if rule == "cyclic":
        return cells.take(range(-2, len(cells) + 2), 0, mode="wrap")
    lower, upper = rule.rules if isinstance(rule, om.Sides) else (rule, rule)
    return np.concatenate([_outside(cells, lower)[::-1], cells, _outside(cells[::-1], upper)])


def _outside(cells, rule):
    image = cells.take([0, 1], 0, mode="clip")
    apart = np.reshape([1, 3], (2, *[1] * (cells.ndim - 1)))
    match rule:
        case om.Dirichlet():
            return 2 * rule.amount - image
        case om.Neumann():
            return image + apart * rule.amount
        case om.Robin(amounts=(a, b, c)):
            return (c - image * (a / 2 - b / apart)) / (a / 2 + b / apart)
        case om.Fixed():
            return np.full_like(image, rule.amount)
        case om.Mirror("cell", sign):
            return sign * cells[1:3]
    return cells[[0, 0]]


class Problem:
    """`equations(xp, u, k, wet)` must equal the source `f`. `xp` is Orthotope or NumPy."""

    def __init__(self, equations, shape, boundary, dtype="float64", components=None, **options):
        self.equations, self.shape = equations, shape
        self.rules = boundary if isinstance(boundary, list) else [boundary] * len(shape)
        self.plain = [x if x == "cyclic" else om.Clamp() for x in self.rules]
        self.machine = m = om.Machine("Problem", len(shape))
        u, f = (m.array(name, dtype, components=components) for name in "uf")
        k, wet = m.array("k", np.finfo(dtype).dtype), m.array("wet", "bool")

        def residual(b):
            found = equations(om, *map(b.load, (u, k, wet)))
            return (om.Vector(found) if isinstance(found, list) else found) - b.load(f)

        m.solver("solve", u, residual, **options)

    @property
    def options(self):
        return {"boundary": self.rules, "override": {"k": self.plain, "wet": self.plain}}

    def build(self, backend="numpy", state=(), **options):
        """With a source whose mean is zero."""
        sim = self.machine.build(self.shape, backend=backend, **self.options, **options)
        source = np.random.default_rng(0).standard_normal(sim["f"].shape)
        for name, data in {"f": source - source.mean(), "k": 1, "wet": True, **dict(state)}.items():
            sim[name] = data
        return sim

    def residual(self, sim, u=None):
        u = sim["u"].astype(np.result_type(sim["u"], float)) if u is None else u
        k, wet = (Padded(sim[name], self.plain) for name in ("k", "wet"))
        return np.array(self.equations(np, Padded(u, self.rules), k, wet)) - sim["f"]

    def least_solution(self, sim):
        """Of linear equations. Where only differences count, its mean is zero."""
        zero = np.zeros(sim["u"].shape, np.result_type(sim["u"], float))
        constant, units = self.residual(sim, zero), np.eye(zero.size, dtype=zero.dtype)
        columns = [(self.residual(sim, x.reshape(zero.shape)) - constant).ravel() for x in units]
        found = np.linalg.lstsq(np.transpose(columns), -constant.ravel(), rcond=1e-13)[0]
        return found.reshape(zero.shape)

    def error(self, sim):
        """The norm of the residual, over that at zero."""
        at_zero = self.residual(sim, np.zeros_like(sim["u"]))
        return np.linalg.norm(self.residual(sim)) / np.linalg.norm(at_zero)


def poisson(xp, u, k, wet):
    return diffusion(u, k)


def with_drift(xp, u, k, wet):
    """Nonlinear, and not symmetric."""
    return diffusion(u, k) + u[1, 0] - u[0, 0] * (2 + u[0, 0] ** 2)


def chessboard(shape, squares, jump=1e4):
    cells = zip(np.indices(shape, sparse=True), shape, strict=True)
    return np.where(sum(index * squares // size for index, size in cells) % 2, jump, 1.0)
