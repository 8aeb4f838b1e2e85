"""A blow-up is noticed, and NaNs and infinities that are meant are not taken for one."""

import numpy as np
import pytest

import orthotope as om
from orthotope.runtime.debug.blow_up import Watch

NAN, INF = float("nan"), float("inf")


def watched(*bodies, steps=30, backend="numpy", **start):
    """Each body is a kernel, from the loaded statics to those that it stores."""
    m = om.Machine("Watched", 1)
    statics = {name: m.array(name) for name in ("u", "v", "depth")}
    statics |= {"land": m.array("land", "bool"), "q": m.array("q", components=2)}
    statics |= {"s": m.scalar("s"), "n": m.scalar("n", "int64")}

    def kernel(b, body):
        for name, value in body(**{name: b.load(x) for name, x in statics.items()}).items():
            b.store(statics[name], value)

    calls = [m.kernel(lambda b, x=x: kernel(b, x), name=f"k{n}") for n, x in enumerate(bodies)]
    step = m.sequence("step", *calls)
    sim = m.build(4, "cyclic", backend=backend)
    for name, value in ({"u": 1.001, "land": np.arange(4) == 0} | start).items():
        sim[name] = value
    watch = Watch(step, sim.view)
    for done in range(steps):
        sim.run(step)
        watch.check(done + 1)
    return sim


def test_a_blow_up_names_the_array_and_the_steps(backend, unoptimised):
    # 1.001 ** 2**19 is 4e227, and its square overflows.
    with pytest.raises(FloatingPointError, match=r"'u' stopped .* between steps 19 and 20 of 'st"):
        watched(lambda u, **_: {"u": u * u}, backend=backend, u=[NAN, 1, 1.001, 1])


BLOW_UPS = {
    "beside a mask": (lambda u, land, **_: {"u": om.where(land, NAN, u * u)}, {}),
    "to NaN beside a mask": (lambda u, land, **_: {"u": om.where(land, NAN, om.sqrt(u - 1))}, {}),
    "beside land in another array": (
        lambda u, depth, **_: {"u": u * u + depth},
        {"depth": [NAN, 0, 0, 0]},
    ),
    "land that spreads": (lambda u, **_: {"u": (u + u[1]) / 2}, {"u": [NAN, 1, 1, 1]}),
    "with a masked minimum": (
        lambda u, land, **_: {"u": u * om.reduce(om.where(land, INF, u), "min")},
        {"u": [0, 2, 2, 2]},
    ),
    "through another array": (lambda u, v, **_: {"u": v * v, "v": u * u}, {"u": 9}),
    "in a scan": (lambda u, **_: {"u": om.scan(lambda c, x: c * x, u, 1.0, axis=0)}, {"u": 9}),
    "of a scalar": (lambda s, **_: {"s": s * s}, {"s": 2}),
}


@pytest.mark.parametrize(("body", "start"), BLOW_UPS.values(), ids=BLOW_UPS)
def test_blow_ups(body, start):
    with pytest.raises(FloatingPointError, match="stopped being finite"):
        watched(body, **start)


MEANT = {
    "land": ([lambda u, **_: {"u": u / 2}], {"u": [NAN, INF, 1, 1]}),
    "a marker that moves": ([lambda u, **_: {"u": u[1]}], {"u": [NAN, 1, 1, 1]}),
    "land in another array": ([lambda u, depth, **_: {"u": u + depth}], {"depth": [NAN, 0, 0, 0]}),
    "land in another component": (
        [lambda q, **_: {"q": q + q[0]}],
        {"q": [[NAN, 0, 0, 0], [0] * 4]},
    ),
    "a mask": ([lambda u, land, **_: {"u": om.where(land, NAN, u / 2)}], {}),
    "a mask that grows": ([lambda u, **_: {"u": om.where(u < 5, u + 1, NAN)}], {}),
    "a start value": (
        [lambda u, n, **_: {"u": om.where(n % 3 == 2, INF, om.minimum(u, 1)), "n": n + 1}],
        {},
    ),
    "a diagnostic": ([lambda u, v, **_: {"u": u / 2, "s": om.reduce(u / v, "sum")}], {}),
    "a residual": (
        [
            lambda v, **_: {"s": om.reduce(1 / v, "max")},
            lambda s, **_: {"n": om.where(s < 1, 1, 0)},
        ],
        {},
    ),
    "a time step with a cap": (
        [lambda u, s, **_: {"u": u * om.minimum(s, 1), "s": 1 / om.reduce(u, "max")}],
        {"u": 0},
    ),
    "a guarded ratio": (
        [lambda u, **_: {"v": 1 / (u - u[1])}, lambda u, v, **_: {"u": om.where(v < 1, v, u)}],
        {},
    ),
}


@pytest.mark.parametrize(("bodies", "start"), MEANT.values(), ids=MEANT)
def test_what_is_meant_is_no_blow_up(bodies, start):
    sim = watched(*bodies, **start)
    assert not all(np.isfinite(sim[name]).all() for name in sim)
