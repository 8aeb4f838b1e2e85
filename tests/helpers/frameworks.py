"""One small model, for Orthotope and for any library that has NumPy's functions."""

import numpy as np

import orthotope as om

STEPS, SHAPE = 4, (5, 8)
INPUTS, OUTPUTS = ("k", "rate"), ("u", "z", "n")
FIRST, K = np.random.default_rng(0).uniform(0.5, 1.5, (2, *SHAPE))


def advanced(xp, shift, u, z, k, rate):
    flux = k * (shift(u, 1, 0) - shift(u, -1, 1))
    return u + rate * xp.sin(flux), z * xp.exp(1j * u) + k


def start(backend):
    m = om.Machine("Model", 2)
    u, z, k = m.array("u"), m.array("z", "complex128"), m.array("k")
    rate, n = m.scalar("rate"), m.scalar("n", "int32")

    @m.kernel
    def step(b):
        new = advanced(om, om.shift, *map(b.load, (u, z, k, rate)))
        b.store(u, new[0])
        b.store(z, new[1])
        b.store(n, b.load(n) + 1)

    sim = m.build(SHAPE, "cyclic", backend=backend)
    sim["u"], sim["z"] = FIRST, 1j
    return sim


def reference(xp, u, k, rate):
    z = 1j + 0 * u
    for _ in range(STEPS):
        u, z = advanced(xp, xp.roll, u, z, k, rate)
    return u, z


def loss(function):
    def total(k, rate):
        u, z, *_ = function(k, rate)
        return (u**2).sum() + (z * z).imag.sum()

    return total
