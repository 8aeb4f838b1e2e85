"""A simulation with a static of each sort, to save and restore."""

import orthotope as om
from orthotope.testing import randomize

OPEN = ["open", "cyclic"]


def machine(name="Mixed", dtype="float32", colours=("r", "g"), reach=1, more=()):
    m = om.Machine(name, ndim=2)
    q, mask = m.array("q", dtype, components=colours), m.array("mask", "bool", axes=(1,))
    clock, calls = m.scalar("time"), m.scalar("calls", "uint64")
    m.table("log", (3, 2), "int16")
    for each in more:
        m.array(each)

    @m.kernel
    def step(b):
        v = b.load(q)
        b.store(q, om.where(b.load(mask), v[reach, 1], 0.3 * v[-2, 0] + 0.7 * v))
        b.store(clock, b.load(clock) + 0.5)
        b.store(calls, b.load(calls) + 1)

    return m


def started(shape=(4, 5), seed=0, **declaration):
    sim = machine(**declaration).build(shape, OPEN, backend="numpy")
    randomize(sim, seed, extreme=True)
    return sim
