"""The GPU's schedules change no result."""

import numpy as np
import pytest
import shim
from helpers.machines import leapfrog, leapfrog_machine, one_array, smooth
from helpers.plans import gpu_plan, plan_of, stages_of
from numpy.testing import assert_array_equal

import orthotope as om
from orthotope import testing
from orthotope.analysis.gpu.streaming import StreamStep
from orthotope.analysis.hardware import Gpu
from orthotope.emit.gpu.module import emit_cuda
from orthotope.runtime.toolchain import device


def ways_to_neighbours(plan):
    """How threads get the values that other threads have computed."""
    ways = {"a later stage"} if len(stages_of(plan)) > 1 else set()
    for stage, config in plan.configs.items():
        step = StreamStep(stage, config.thread_tile, inside=True)
        offsets = [read.thread_offset for each in step.accesses.values() for read in each.values()]
        ways |= {"shuffle" if config.within_warp(x) else "shared memory" for x in offsets if any(x)}
    return ways


def fused_steps(plan):
    return [each.steps for each in plan.time_tiles.values()]


@pytest.mark.parametrize(("block", "cells", "steps", "way"), [
    ((1, 32), (1, 4), 1, "shuffle"),
    ((1, 64), (1, 2), 3, "shared memory"),
    ((8, 16), (2, 2), 2, "shared memory"),
    ((32, 1), (4, 1), 1, "a later stage"),  # its rings fit in no such block
])  # fmt: skip
def test_every_way_to_reach_a_neighbour_gives_numpys_bits(cuda, block, cells, steps, way):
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
    assert way in ways_to_neighbours(plan_of(sim))
    assert fused_steps(plan_of(sim)) == [steps] * (steps > 1)


@pytest.mark.parametrize(("threads", "code"), [(32, "om::from_lane"), (64, "exchange.get")])
def test_the_code_shuffles_within_a_warp_and_shares_memory_between_warps(threads, code):
    schedule = om.Schedule(block=(1, threads), cells=(1, 2), steps_per_pass=1, keep="all")
    text = emit_cuda(gpu_plan(leapfrog_machine("float32"), (45, 404), schedule=schedule)).text
    kernels = text.split("}  // namespace om")[1]
    assert [each for each in ("om::from_lane", "exchange.get") if each in kernels] == [code]


@pytest.mark.parametrize("barrier", [0, 2, 3, 4])
def test_the_stand_in_notices_a_barrier_that_is_taken_out(barrier, monkeypatch):
    """One is in the exchange between warps, and the others are in a team's total.

    Only other blocks depend on number 1, and the stand-in runs one block at a time.
    """
    m = om.Machine("Barriers", 2)
    u, total = m.array("u", "int64"), m.scalar("total", "int64")
    squares = m.scalar("squares", "int64")

    @m.kernel
    def step(b):
        square = om.buffered(b.load(u) * b.load(u) % 1000)
        b.store(u, new := square[1, 0] - square[0, -1] + square[0, 1])
        b.store(total, b.load(total) + om.reduce(new, "sum"))
        b.store(squares, b.load(squares) + om.reduce(square, "sum"))

    def is_right():
        schedule = om.Schedule(tile=(6, 6), block=(1, 128), cells=(1, 1), steps_per_pass=1)
        options = {"shape": (30, 500), "boundary": "cyclic", "schedule": schedule}
        try:
            testing.assert_backends_agree(m, "step", backends=["cuda"], steps=8, **options)
        except (AssertionError, shim.kernels.CUDADriverError):
            return False
        return True

    def without_one(cupy, source, math, load=device.load):
        parts = source.split("__syncthreads();")
        assert len(parts) == 6
        parts[barrier : barrier + 2] = ["".join(parts[barrier : barrier + 2])]
        return load(cupy, "__syncthreads();".join(parts), math)

    with shim.installed():
        assert is_right()
        monkeypatch.setattr(device, "load", without_one)
        assert not is_right()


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
    sim = m.build(**options, backend="cuda", math="strict")
    assert plan_of(sim).time_tiles[sim._routine("step")].steps == 2


def fuses_in_one_stage(m, steps, **options):
    options = {"shape": (20, 70), "schedule": om.Schedule(steps_per_pass=steps), **options}

    def state(sim):
        testing.randomize(sim, 0)
        sim["n"] = 0

    testing.assert_backends_agree(
        m, "step", backends=["cuda"], steps=2 * steps + 1, rtol=0, state=state, **options
    )
    [tile] = plan_of(m.build(**options, backend="cuda", math="strict")).time_tiles.values()
    return tile.steps == steps and sum(len(x.axes) == 2 for x in tile.kernel.stages) == 1


def test_steps_are_fused_through_walls_whose_values_change(cuda):
    m = om.Machine("Moving", 2)
    u, depth, n, inflow = m.array("u"), m.array("depth"), m.scalar("n"), m.array("in", axes=(1,))

    @m.kernel
    def step(b):
        t = b.load(u)
        b.store(u, (t[1, 1] + t[-2, 0] - t[0, -1] + b.load(depth)[-1, 1]) / 4)
        b.store(n, b.load(n) + 1)
        b.store(inflow, b.load(inflow) / 2 + b.load(n))

    walls = [om.Dirichlet(inflow), om.Sides(om.Neumann(n), om.Fixed(n))]
    assert fuses_in_one_stage(m, 3, boundary=walls, override={"depth": walls, "in": om.Clamp()})


@pytest.mark.parametrize("boundary", ["cyclic", "open", om.Dirichlet(1)], ids=repr)
def test_steps_are_fused_through_reductions_that_nothing_waits_for(cuda, boundary):
    m = om.Machine("Diagnosed", 2)
    u, n, history = m.array("u"), m.scalar("n", "int64"), m.table("history", 7)
    lowest, signs = m.scalar("lowest"), m.scalar("signs", "int64")

    @m.kernel
    def step(b):
        new = (b.load(u)[1, 0] + b.load(u)[-1, 1] + b.load(u)[0, -1]) / 3
        b.store(u, new)
        b.store(history, om.reduce(new, "max", interior=True), at=b.load(n))
        b.store(lowest, om.minimum(b.load(lowest), om.reduce(b.load(u), "min", interior=True)))
        b.store(signs, b.load(signs) + om.reduce(om.cast(new > 0.5, "int64"), "sum", interior=True))
        b.store(n, b.load(n) + 1)

    assert fuses_in_one_stage(m, 3, boundary=boundary)


def test_a_value_that_is_kept_far_past_a_wall_meets_its_images_of_images(cuda):
    def far(u):
        square = om.buffered(u * u + u)
        return square[20] - square[-20]

    options = {"shape": 3, "boundary": om.Dirichlet(1), "rtol": 0}
    testing.assert_backends_agree(one_array(far, 1), "step", backends=["cuda"], **options)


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


@pytest.mark.parametrize(("shape", "axes", "has_teams"), [
    ((3, 11, 75), (0, 2), False),
    ((2, 90, 70), (1, 2), True),  # a profile
    ((3000, 3), (0,), True),  # several rows in a warp
    ((3, 3000), (1,), True),
    ((400, 3, 2), (0, 2), True),  # the lanes of a total are not neighbours
    ((70, 200), (0,), True),
    ((2, 2), (0,), False),
])  # fmt: skip
def test_threads_and_blocks_share_a_reduction_along_some_axes(cuda, shape, axes, has_teams):
    m, left = om.Machine("Rows", len(shape)), [a for a in range(len(shape)) if a not in axes]
    u = m.array("u", "int32")
    sums, least = m.array("sums", "int64", axes=left), m.array("least", "int32", axes=left)

    @m.kernel
    def add(b):
        b.store(sums, om.reduce(om.shift(b.load(u), 1, axis=left[0]), "sum", axis=axes))
        b.store(least, om.reduce(b.load(u), "min", axis=axes))

    sim = m.build(shape, "cyclic", backend="cuda")
    for seed in range(2):  # a team's count starts afresh
        sim["u"] = data = np.random.default_rng(seed).integers(10**6, size=shape)
        sim.run("add")
        assert_array_equal(sim["sums"], np.roll(data.sum(axis=axes), 1))
        assert_array_equal(sim["least"], data.min(axis=axes))
    assert any(config.fill > 1 for config in plan_of(sim).configs.values()) == has_teams


@pytest.mark.parametrize("shape", [(80, 1024, 1024), (4, 2048, 2048), (2**24, 4), (4, 2**24)])
def test_a_reduction_to_few_results_fills_the_device(shape):
    left = int(np.argmin(shape))
    m, axes = om.Machine("Profile", len(shape)), tuple(a for a in range(len(shape)) if a != left)
    u, sums = m.array("u"), m.array("sums", axes=(left,))
    m.kernel(lambda b: b.store(sums, om.reduce(b.load(u), "sum", axis=axes)), name="add")
    [(stage, config)] = [each for each in gpu_plan(m, shape).configs.items() if each[0].reduced]
    assert config.blocks(stage, shape) * config.size >= 0.45 * Gpu().processors * Gpu().threads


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
