"""Small kernels through all the passes: their plans, their memory and their results."""

import re
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from helpers.plans import names, plan_of
from numpy.testing import assert_allclose, assert_array_equal

import orthotope as om
from orthotope.analysis.ir.counts import arithmetic, traffic

PLANS = om.Machine("Plans", ndim=1)
old, new, weight = (PLANS.array(name) for name in ("old", "new", "weight"))
total = PLANS.scalar("total")


@PLANS.kernel
def exchange(b):
    b.store(old, b.load(new))
    b.store(new, b.load(old))


@PLANS.kernel
def leapfrog(b):
    now = b.load(new)
    b.store(old, now)
    b.store(new, b.load(weight) * (now[1] + now[-1]) - b.load(old))  # the leap


@PLANS.kernel
def smooth(b):
    for static in (old, new):
        value = b.load(static)
        for _ in range(4):
            value = (value[1] + value[-1]) / 2
        b.store(static, value)


@PLANS.kernel
def measure(b):
    product = b.load(new) * b.load(weight)
    b.store(old, product)
    b.store(total, om.reduce(product, "sum"))


@PLANS.kernel
def normalise(b):
    product = b.load(new) * b.load(weight)
    norm = om.reduce(product, "sum")  # the norm
    b.store(new, product / norm)  # the quotient


@PLANS.kernel
def wasteful(b):
    x = b.load(new)
    om.reduce(x / 3, "max")
    b.store(old, om.exp(b.load(weight)))
    b.store(old, (x * x + 1) * (b.load(new) * b.load(new) + 1))


@pytest.fixture
def plans():
    sim = PLANS.build(1000, "cyclic", backend="cpp")
    for seed, name in enumerate(("old", "new", "weight")):
        sim[name] = np.random.default_rng(seed).random(1000)
    return sim


def section(sim, kernel):
    [text] = [part for part in sim.explain().split("\n\n") if part.startswith(f"kernel {kernel!r}")]
    return text


def planned(sim, kernel):
    return plan_of(sim).kernels[sim._routine(kernel)]


def passes(sim, kernel):
    """The stages that go over the grid."""
    return [stage for stage in planned(sim, kernel).stages if stage.on_grid]


def line_ending(comment):
    lines = Path(__file__).read_text(encoding="utf-8").splitlines()
    [number] = [n for n, line in enumerate(lines, 1) if line.endswith(f"# {comment}")]
    return f"test_plans.py:{number}"


def test_explain_and_source_name_the_users_lines(plans):
    first, second = re.split(r"\n +(?=stage \d+ on)", section(plans, "normalise"))[1:]
    assert line_ending("the norm") in first
    assert line_ending("the quotient") in second
    assert line_ending("the leap") in section(plans, "leapfrog")
    assert line_ending("the leap") in plans.source


def test_bare_stores_exchange_pointers_and_copy_nothing(plans):
    assert passes(plans, "exchange") == []
    data, places = plans["new"], [plans.view(name).ctypes.data for name in ("old", "new")]
    plans.run("exchange")
    assert [plans.view(name).ctypes.data for name in ("new", "old")] == places
    assert_array_equal(plans["old"], data)


def test_a_bare_store_beside_a_computed_one_is_a_swap_too(plans):
    [stage] = passes(plans, "leapfrog")
    assert traffic(stage, planned(plans, "leapfrog")) == 32  # three arrays read, and one written
    data, place = plans["new"], plans.view("new").ctypes.data
    plans.run("leapfrog")
    assert plans.view("old").ctypes.data == place
    assert_array_equal(plans["old"], data)


def test_chains_of_shifts_fuse_into_one_pass(plans):
    assert len(passes(plans, "smooth")) == 1


def test_a_reduction_that_is_only_stored_shares_the_pass_of_its_producer(plans):
    assert len(passes(plans, "measure")) == 1
    plans.run("measure")
    assert_allclose(plans["total"], plans["new"] @ plans["weight"], rtol=1e-13)


def test_a_reduction_that_is_used_splits_the_kernel_in_two(plans):
    first, _ = passes(plans, "normalise")
    assert names(first.reads) == ["new", "weight"]
    assert [output.combine for output in first.outputs] == ["add"]
    product = plans["new"] * plans["weight"]
    plans.run("normalise")
    assert_allclose(plans["new"], product / product.sum(), rtol=1e-13)


def test_dead_code_and_common_subexpressions_vanish(plans):
    [stage] = passes(plans, "wasteful")
    assert arithmetic(stage) == 3  # x * x, + 1, and the square of that
    assert names(stage.reads) == ["new"] and traffic(stage, planned(plans, "wasteful")) == 16
    plans.run("wasteful")
    assert_allclose(plans["old"], (plans["new"] ** 2 + 1) ** 2, rtol=1e-15)


def test_memory_is_at_most_two_copies_of_each_written_array():
    cells = 2**21
    PLANS.build(cells, "cyclic", backend="cpp")  # so that imports and templates are not counted
    tracemalloc.start()  # NumPy reports its arrays to it
    try:
        sim = PLANS.build(cells, "cyclic", backend="cpp")
        for kernel in (exchange, leapfrog, smooth, measure, normalise, wasteful):
            sim.run(kernel, 3)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert 3 <= peak / (8 * cells) < 2 + 2 + 1 + 0.5  # old, new and weight; nothing is kept
    listed = float(re.search(r"buffers: ([\d.]+) MiB", sim.explain())[1])
    assert listed == pytest.approx(peak / 2**20, abs=4)


def test_a_value_kept_between_stages_is_listed_and_costs_only_its_own_size():
    m = om.Machine("Rows", ndim=2)
    u = m.array("u")

    @m.kernel
    def centre(b):
        row_sums = om.reduce(b.load(u), "sum", axis=1)
        b.store(u, b.load(u) - row_sums / b.size(1))

    sim = m.build((30, 50), "cyclic", backend="cpp")
    assert re.search("row_sums.*kept between stages", section(sim, "centre"))
    shapes = [buffer.shape((30, 50)) for buffer in plan_of(sim).arrays]
    assert shapes.count((30, 50)) in (1, 2)
    assert set(shapes) == {(30, 50), (30,)}
    sim["u"] = data = np.random.default_rng(0).random((30, 50))
    sim.run("centre")
    assert_allclose(sim["u"], data - data.mean(axis=1, keepdims=True), atol=1e-14)
