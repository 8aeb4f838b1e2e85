"""The GPU's schedules change no result, and its cost model follows the graph and the device."""

import re

import euler
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from test_schedules import leapfrog, leapfrog_machine

import orthotope as om
from orthotope import testing
from orthotope.analysis.gpu.plan import plan_for_gpu
from orthotope.analysis.hardware import Gpu
from orthotope.analysis.semantics.grid import make_grid
from orthotope.emit.gpu.module import emit_cuda


def kernels(sim):
    return sim.source.split("}  // namespace om")[1]


@pytest.mark.parametrize(("block", "cells", "steps", "feature"), [
    ((1, 32), (1, 4), 1, "om::from_lane"),
    ((1, 64), (1, 2), 3, "exchange.get"),
    ((8, 16), (2, 2), 2, "exchange.get"),
    ((32, 1), (4, 1), 1, "step_stage1"),  # its rings fit in no such block
])  # fmt: skip
def test_every_way_to_reach_a_neighbour_gives_numpys_bits(cuda, block, cells, steps, feature):
    schedule = om.Schedule(tile=(9, 9), block=block, cells=cells, steps_per_pass=steps, keep="all")
    shape = (45, 404)
    sim = leapfrog_machine("float32").build(
        shape, "cyclic", backend="cuda", math="strict", schedule=schedule
    )
    sim["u"], sim["old"] = u, old = np.random.default_rng(0).random((2, *shape), "float32")
    sim.run("step", 7)
    for _ in range(7):
        u, old, extra = leapfrog(np, np.roll, u, old)
    for name, expected in zip(sim, (u, old, extra), strict=True):
        assert_array_equal(sim[name], expected, err_msg=name)
    assert feature in kernels(sim)
    assert f"a pass of {steps} step(s)" in sim.explain() or steps == 1


WALLS = {
    "fixed": lambda *_: [om.Fixed(1), om.Sides(om.Fixed(2), om.Clamp())],
    "mirrors": lambda *_: [om.Mirror("cell", -1), om.Sides(om.Mirror("face"), om.Neumann(0.5))],
    "profiles": lambda rows, columns: [om.Dirichlet(columns), om.Neumann(rows)],
    "open": lambda *_: ["open", om.Dirichlet(3)],
}


@pytest.mark.parametrize("walls", WALLS)
def test_fused_steps_keep_walls_corners_regions_and_counters(cuda, walls):
    m = om.Machine("Walls", 2)
    u, count = m.array("u"), m.scalar("count")
    profiles = m.array("rows", axes=(0,)), m.array("columns", axes=(1,))

    @m.kernel
    def spread(b):
        t = b.load(u)
        corner = om.buffered(t[1, 1] * t[-1, 0])
        b.store(u, (corner[0, -1] - corner[0, 1] + t[-2, -1]) / 4 + b.load(count))
        b.store(count, b.load(count) + 1)

    m.kernel(lambda b: b.store(u, b.index(0), region=np.s_[1::3, -2]), name="heat")
    m.sequence("step", "spread", "heat")
    schedule = om.Schedule(tile=(6, 6), block=(1, 64), cells=(1, 2), steps_per_pass=2)
    options = {"shape": (40, 340), "boundary": WALLS[walls](*profiles), "schedule": schedule}
    testing.assert_backends_agree(m, "step", backends=["cuda"], steps=5, rtol=0, **options)
    assert "step_times2_stage0" in m.build(**options, backend="cuda", math="strict").source


def smooth(u):
    return sum(om.shift(u, n, axis) for axis in range(3) for n in (-1, 1)) / 6


def one_array(update, ndim, dtype="float64"):
    m = om.Machine("Example", ndim)
    u = m.array("u", dtype)
    m.kernel(lambda b: b.store(u, update(b.load(u))), name="step")
    return m


def test_three_dimensions_march_with_rims_on_two_axes(cuda):
    schedule = om.Schedule(tile=(5, 5, 5), block=(1, 4, 16), cells=(1, 2, 2), steps_per_pass=3)
    testing.assert_backends_agree(
        one_array(smooth, 3),
        "step",
        backends=["cuda"],
        steps=4,
        rtol=0,
        shape=(22, 19, 100),
        boundary=[om.Dirichlet(1), "cyclic", om.Mirror("cell")],
        schedule=schedule,
    )


def test_an_axis_that_is_shorter_than_the_reach_gets_single_steps(cuda):
    m = one_array(lambda u: u[3] - u[-2], 1)
    options = {"shape": 2, "boundary": om.Dirichlet(1), "schedule": om.Schedule(steps_per_pass=2)}
    testing.assert_backends_agree(m, "step", backends=["cuda"], steps=4, rtol=0, **options)


def test_a_warp_shares_the_reduction_of_a_row(cuda):
    m = om.Machine("Rows", 3)
    u, sums = m.array("u", "int32"), m.array("sums", "int64", axes=(1,))
    m.kernel(
        lambda b: b.store(sums, om.reduce(b.load(u)[1, 1, -1], "sum", axis=(0, 2))), name="add"
    )
    sim = m.build((3, 11, 75), "cyclic", backend="cuda")
    sim["u"] = data = np.random.default_rng(0).integers(99, size=sim.shape)
    sim.run("add")
    assert_array_equal(sim["sums"], np.roll(data.sum(axis=(0, 2)), -1))
    assert "om::warp_total" in kernels(sim)


def planned(m, shape, gpu=None, boundary="cyclic"):
    program = m._program()
    grid = make_grid(program, shape, boundary, None)
    return plan_for_gpu(program, grid, gpu or Gpu(), om.Schedule(), "fused")


def steps_per_pass(*arguments):
    return max((each.steps for each in planned(*arguments).time_tiles.values()), default=1)


def test_steps_are_fused_only_where_memory_or_launches_are_the_limit():
    large, costly = (512,) * 3, one_array(lambda u: om.exp(om.sin(smooth(u))), 3)
    assert steps_per_pass(one_array(smooth, 3), large) >= 2
    assert steps_per_pass(costly, large, Gpu(float64_cost=64)) == 1
    assert steps_per_pass(one_array(lambda u: u[1, 0] + u[0, 1], 2), (64, 64)) == 4
    assert steps_per_pass(one_array(lambda u: smooth(u) / om.reduce(u, "max"), 3), large) == 1


def test_vectors_and_short_indices_are_used_only_where_they_are_safe():
    m = one_array(lambda u: u + 1, 2, "float32")
    plans = [planned(m, shape) for shape in [(4096, 4096), (4096, 4095), (2**16, 2**15)]]
    uses_vectors = [any(b.thread_tile.vectors for b in plan.configs.values()) for plan in plans]
    assert uses_vectors == [True, False, True]
    assert [plan.short_indices for plan in plans] == [True, True, False]
    assert not planned(one_array(lambda u: u[2**33], 1), 100).short_indices


def test_fused_steps_need_no_third_copy_of_an_array():
    plan = planned(leapfrog_machine("float32"), (8192, 8192))
    assert plan.time_tiles and len(plan.buffers) <= 2 * 3


@pytest.mark.parametrize("shape", [(32, 10**5), (10**6,), (4096, 4096)])
def test_columns_in_progress_take_no_more_than_the_arrays_that_they_replace(shape):
    m = one_array(lambda u: om.solve_tridiagonal(1, 4, 1, u, axis=-1), len(shape))
    assert 0 < planned(m, shape, boundary="open").column_words <= 3 * np.prod(shape)


def test_a_single_column_can_be_reduced(cuda):
    m = one_array(lambda u: om.reduce(om.scan(np.add, u, 0, axis=0), "sum"), 1)
    m.kernel(
        lambda b: b.store(
            m.scalar("total"), om.reduce(om.scan(np.add, b.index(0), 0, axis=0), "sum")
        ),
        name="add",
    )
    sim = m.build(10, "open", backend="cuda")
    sim.run("add")
    assert sim["total"] == np.arange(10).cumsum().sum()


def registers_and_spills(compiler, plan, architecture):
    program = compiler.createProgram(emit_cuda(plan).text, "machine.cu", [], [])
    compiler.compileProgram(
        program, ["--std=c++17", f"-arch=sm_{architecture}", "--ptxas-options=-v"]
    )
    log = compiler.getProgramLog(program)
    found = re.findall(r"(\d+) bytes spill stores.*?Used (\d+) registers", log, re.DOTALL)
    assert found and "warning" not in log, log
    return [(int(registers), int(spilled)) for spilled, registers in found]


@pytest.mark.parametrize(("machine", "shape"), [
    (lambda: one_array(smooth, 3), (512, 512, 512)),
    (lambda: euler.machine(2), (4096, 4096)),
], ids=["heat", "euler"])  # fmt: skip
def test_the_default_schedule_fits_in_the_registers(nvrtc, machine, shape):
    found = registers_and_spills(nvrtc, planned(machine(), shape), 90)
    assert max(registers for registers, _ in found) > 64
    assert not any(spilled for _, spilled in found)


@pytest.mark.parametrize("field", ["block", "cells"])
@pytest.mark.parametrize("sizes", [(3, 32), (64, 32), (0, 1), (4,)])
def test_a_block_that_cannot_be_is_refused(field, sizes):
    with pytest.raises(om.OrthotopeError, match=field):
        one_array(abs, 2).build((4, 4), "cyclic", schedule=om.Schedule(**{field: sizes}))
