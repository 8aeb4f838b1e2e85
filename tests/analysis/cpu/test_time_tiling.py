"""The CPU's tiles and passes follow the graph and the caches."""

import numpy as np
import pytest
from helpers.machines import smooth

import orthotope as om
from orthotope.analysis.cpu.plan import plan_for_cpu
from orthotope.analysis.hardware import Cpu
from orthotope.analysis.semantics.grid import make_grid


def tiling(update, shape, cpu, many_steps=True):
    m = om.Machine("Example", len(shape))
    u = m.array("u")
    kernel = m.kernel(lambda b: b.store(u, update(b.load(u))), name="step")
    return planned(m, kernel, shape, cpu, many_steps)


def planned(m, kernel, shape, cpu, many_steps=True):
    program = m._program()
    plan = plan_for_cpu(
        program, make_grid(program, shape, "cyclic", None), cpu, om.Schedule(), "fused"
    )
    return plan.tilings[kernel][many_steps]


def test_steps_share_a_pass_only_where_memory_is_the_limit():
    cpu, large = Cpu(threads=2), (400, 400, 400)
    assert tiling(smooth, large, cpu).steps >= 4
    assert tiling(smooth, large, cpu, many_steps=False).steps == 1
    assert tiling(smooth, (16, 16, 16), cpu).steps == 1
    assert tiling(lambda u: om.tgamma(om.tgamma(smooth(u))), large, cpu).steps == 1
    assert tiling(lambda u: smooth(u) / om.reduce(u, "max"), large, cpu).steps == 1


@pytest.mark.parametrize("shape", [(10**6, 3), (10**7, 1), (4096, 4096, 1), (20,) * 6])
def test_short_rows_do_not_make_tiny_tiles(shape):
    assert np.prod(tiling(lambda u: u / 2 + 1, shape, Cpu(threads=2)).tile) >= 1000


def test_two_halves_share_passes_as_a_whole_grid_does():
    m = om.Machine("Halves", 2)
    u, v = m.array("u"), m.array("v")

    @m.kernel
    def step(b):
        b.store(u, b.load(v)[1, 0], region=np.s_[:4096])
        b.store(u, b.load(v)[0, 1], region=np.s_[4096:])

    assert planned(m, step, (8192, 8192), Cpu(threads=2)).steps > 1


def test_tiles_follow_the_caches_and_passes_leave_work_for_every_thread():
    small, large = (
        tiling(smooth, (400, 400, 400), Cpu(2, n, 8 * n), many_steps=False) for n in (2**17, 2**21)
    )
    assert np.prod(small.tile) < np.prod(large.tile)
    crowded = tiling(smooth, (128, 128, 2048), Cpu(threads=256))
    assert (128 // (2 * crowded.steps)) ** 2 >= 256
