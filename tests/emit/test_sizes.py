"""Generated code copes with many cells, long axes and long chains."""

import os
from pathlib import Path

import numpy as np
import pytest
from helpers.kernels import assert_all_same, assert_state, computed, whole_floats

import orthotope as om


def available_bytes():
    """Memory that is free for this process, as far as Linux tells."""
    limits = [os.sysconf("SC_AVPHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    for name in ("memory.max", "memory/memory.limit_in_bytes"):
        path = Path("/sys/fs/cgroup", name)
        if path.exists() and path.read_text().strip().isdigit():
            limits.append(int(path.read_text()))
    return min(limits)


def test_more_cells_than_an_int_can_count():
    if "SC_AVPHYS_PAGES" not in os.sysconf_names or available_bytes() < 6 * 2**30:
        pytest.skip("two copies of 2**31 bytes need 6 GiB of free memory to be safe")
    rows, width = 2**15 + 1, 2**16
    m = om.Machine("Large", 2)
    u, total = m.array("u", "uint8"), m.scalar("total", "uint64")

    @m.kernel
    def step(b):
        new = b.load(u) + 1
        b.store(u, new)
        b.store(total, om.reduce(new, "sum"))

    sim = m.build((rows, width), "cyclic", backend="cpp")
    sim.view(u)[-1, -3:] = [10, 20, 30]
    sim.run(step)
    assert sim.view(u)[-1, -4:].tolist() == [1, 11, 21, 31]
    assert sim[total] == rows * width + 60


@pytest.mark.parametrize("shape", [(70000, 1, 1), (1, 70000, 1), (1, 1, 70000)], ids=str)
def test_one_very_long_axis(backend, shape):
    """CUDA allows only 65,535 blocks along the second and third axes of its grid."""
    u = whole_floats(*shape)
    actual = computed(
        backend, {"u": u}, lambda b, u: {"v": u[1, 1, 1]}, schedule=om.Schedule(tile=(1, 1, 1))
    )
    assert_all_same(actual, {"v": np.roll(u, -1)})


def test_a_chain_longer_than_pythons_stack(backend):
    def results(b, x):
        for k in range(1100):
            x = (x ^ k) + 1
        return {"x": x}

    x = np.arange(5, dtype="uint32")
    assert_all_same(computed(backend, {"x": x}, results), results(None, x))


def test_sequences_nested_deeper_than_pythons_stack():
    m = om.Machine("Nested", 1)
    n = m.scalar("n", "int32")
    routine = m.kernel(lambda b: b.store(n, b.load(n) + 1), name="count")
    for depth in range(1100):
        routine = m.sequence(f"level{depth}", routine)
    sim = m.build(1, "cyclic", backend="numpy")
    sim.run(routine, 2)
    assert sim[n] == 2


@pytest.mark.parametrize("hint", [lambda v: v, om.inlined], ids=["no hint", "inlined"])
def test_stages_do_not_multiply(backend, hint):
    """Inlined as a tree, the last of these stages would read 2**24 cells."""
    m = om.Machine("Stages", 1)
    u = m.array("u", "uint32")

    @m.kernel
    def step(b):
        x = b.load(u)
        for _ in range(24):
            x = hint(x[-1] + 3 * x[1])
        b.store(u, x)

    sim, x = m.build(100, "cyclic", backend=backend), np.arange(100, dtype="uint32") ** 2
    assert len(sim.source) < 500_000
    sim["u"] = x
    sim.run(step)
    for _ in range(24):
        x = np.roll(x, 1) + 3 * np.roll(x, -1)
    assert_state(sim, u=x)
