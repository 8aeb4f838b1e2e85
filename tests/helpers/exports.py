"""A machine that uses most of what an export can do."""

import numpy as np

import orthotope as om

NVCC_STRICT = ["-std=c++17", "--Werror=all-warnings", "-Xcompiler=-Wall,-Wextra,-Werror"]


def red_black(m, phi):
    def relax(colour, b):
        t = b.load(phi)
        for i in (0, 1):
            new = (t[-1, 0] + t[0, 1] + t[0, -1] + b.index(0)) / 4
            b.store(phi, new, region=np.s_[i::2, (i + colour) % 2 :: 2])

    red = m.kernel(lambda b: relax(0, b), name="red")
    return m.sequence("sweep", red, m.kernel(lambda b: relax(1, b), name="black"))


def ripple():
    """The machine of emit/export/drivers/ripple.cpp."""
    m = om.Machine("Ripple", ndim=2)
    u, q, wet = m.array("u"), m.array("q", components=2), m.array("wet", "bool", axes=[1])
    count, limit = m.scalar("count", "int32"), m.scalar("limit", "int32", initial=-3)
    top, done = m.scalar("top", initial=-np.inf), m.scalar("done", "bool")
    old, tracers = m.array("old"), m.array("tracers", "float32", components=9)
    phi = m.array("phi")
    points, traces = m.table("points", (None, 2), "int32"), m.table("traces", (3, 2))

    @m.kernel
    def step(b):
        t = b.load(u)
        b.store(u, 0.3 * t + 0.7 * t[0, 1] + 0.1 * (t[0, -1] - t))
        b.store(count, b.load(count) + 1)
        b.store(done, b.load(count) + 1 >= b.load(limit))

    @m.kernel
    def measure(b):
        b.store(q, om.Vector([b.load(u), -b.load(u) + 0 * b.load(u)[-1, 0]]))
        b.store(top, om.reduce(b.load(u), "max", interior=False))
        b.store(wet, True, region=np.s_[2])

    @m.kernel
    def leap(b):
        b.store(u, b.load(u)[0, 1] - b.load(old))
        b.store(old, b.load(u))

    @m.kernel
    def shoot(b):
        t, now, places = b.load(u), b.load(count), b.load(points)
        new = om.at(t, -4, axis=1) + om.scatter(places, om.take(b.load(traces), now - 1))
        b.store(u, t + new + b.random(now, stream=0))
        b.store(traces, om.sample(t, places), at=om.where(now < 3, now, -1))

    @m.kernel
    def mix(b):
        total = om.scan(lambda carry, x: carry + x, b.load(u), 0, axis=1)
        b.store(old, om.scan(lambda carry, x: carry / 2 + x, total, 0, axis=1, reverse=True))

    m.kernel(
        lambda b: b.store(u, om.solve_tridiagonal(-1, 3, -1, b.load(u), axis=0, fill=False)),
        name="solve",
    )
    m.kernel(lambda b: b.store(tracers, b.load(tracers)[0, 1] * 2), name="carry")
    sweep = red_black(m, phi)
    shots = m.loop("shots", m.sequence("shot", shoot, step), 40, until=done, must_converge=False)
    m.sequence("experiment", shots, m.loop("steps", step, 3), mix, "solve", "carry", sweep)
    return m


RIPPLE = {
    "shape": (6, 8),
    "boundary": ["open", om.Mirror("face")],
    "sizes": {"points": (2, 2)},
    "schedule": om.Schedule(
        order=(0, 1), steps_per_pass=2, block=(2, 16), cells=(1, 2), solver="reduction"
    ),
    "layout": {"q": om.Layout("C", "aos"), "tracers": om.Layout("F"), "phi": om.Layout(stride=2)},
}
