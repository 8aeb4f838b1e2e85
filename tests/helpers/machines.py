"""Small machines that several files plan or run."""

import orthotope as om


def leapfrog(xp, shift, u, old):
    """It overwrites `old`, reads it for a second result too, and keeps a ring."""
    root = xp.sqrt(abs(u) + 1) / xp.maximum(shift(u, 1, 1), 0.5)
    flux = xp.where((root > 2) | (u < 0.1), shift(root, -1, 0), -shift(root, 3, 1))
    return u - old * 0.5 + (flux - shift(flux, 1, 1)) * 0.125, u, old + (u > 0.5)


def leapfrog_machine(dtype):
    m = om.Machine("Leapfrog", 2)
    statics = [m.array(name, dtype) for name in ("u", "old", "extra")]

    @m.kernel
    def step(b):
        results = leapfrog(om, om.shift, *map(b.load, statics[:2]))
        for static, result in zip(statics, results, strict=True):
            b.store(static, result)

    return m


def smooth(u):
    return sum(om.shift(u, n, axis) for axis in range(3) for n in (-1, 1)) / 6


def one_array(update, ndim, dtype="float64"):
    m = om.Machine("Example", ndim)
    u = m.array("u", dtype)
    m.kernel(lambda b: b.store(u, update(b.load(u))), name="step")
    return m
