"""The dependence analysis decides what is done in place, and refuses a wrong schedule."""

import re
import subprocess
import sys

import numpy as np
import pytest
from helpers.plans import cpu_plan
from numpy.testing import assert_array_equal

import orthotope as om
from orthotope import testing
from orthotope.analysis.cpu.plan import plan_for_cpu
from orthotope.analysis.gpu.plan import plan_for_gpu
from orthotope.analysis.hardware import Cpu, Gpu
from orthotope.analysis.semantics.grid import make_grid


def red_black(distance=1):
    m = om.Machine("RedBlack", ndim=2)
    u = m.array("u")
    for colour, name in enumerate(["red", "black"]):

        @m.kernel(name=name)
        def sweep(b, colour=colour):
            x = b.load(u)
            new = (x[distance, 0] + x[-1, 0] + x[0, 1] + x[0, -1]) / 4
            b.store(u, new, region=np.s_[0::2, colour::2])
            b.store(u, new, region=np.s_[1::2, 1 - colour :: 2])

    m.sequence("step", "red", "black")
    return m


def copies(m, shape, boundary, gpu):
    program = m._program()
    grid, schedule = make_grid(program, shape, boundary, None), om.Schedule(in_place=["u"])
    make, target = (plan_for_gpu, Gpu()) if gpu else (plan_for_cpu, Cpu())
    return len(make(program, grid, target, schedule, "fused").buffers)


@pytest.mark.parametrize("gpu", [False, True], ids=["cpu", "gpu"])
@pytest.mark.parametrize(("shape", "boundary", "distance", "expected"), [
    ((8, 10), "cyclic", 1, 1),
    ((8, 9), "cyclic", 1, 2),
    ((7, 9), om.Dirichlet(0), 1, 1),
    ((7, 9), "open", 1, 1),
    ((8, 10), om.Fixed(0), 2, 2),
    ((8, 10), om.Mirror("cell"), 3, 1),
    ((8, 10), om.Mirror("face"), 3, 2),  # the image of a black cell is red
    ((8, 10), om.Clamp(), 3, 2),
])  # fmt: skip
def test_red_black_has_a_second_buffer_only_where_a_colour_meets_itself(
    gpu, shape, boundary, distance, expected
):
    assert copies(red_black(distance), shape, boundary, gpu) == expected


@pytest.mark.parametrize("shape", [(12, 70), (13, 71)], ids=["even", "odd"])
def test_red_black_gives_numpys_bits(backend, shape, unoptimised):
    schedule = om.Schedule(tile=(3, 16), steps_per_pass=1 + (backend == "cpp"))
    sim = red_black().build(shape, "cyclic", backend=backend, math="strict", schedule=schedule)
    sim["u"] = u = np.random.default_rng(0).random(shape)
    sim.run("red")
    sim.run("step", 3)
    for colour in [0, *[0, 1] * 3]:
        new = np.roll(u, -1, 0) + np.roll(u, 1, 0) + np.roll(u, -1, 1) + np.roll(u, 1, 1)
        u = np.where(np.indices(shape).sum(axis=0) % 2 == colour, new / 4, u)
    assert_array_equal(sim["u"], u)


def test_a_second_buffer_can_be_asked_for():
    plan = cpu_plan(red_black(), (8, 8), schedule=om.Schedule(in_place=False))
    homes = [k.home(b).role for k in plan.kernels.values() for s in k.stages for b in s.writes]
    assert homes == ["spare", "spare"]


def test_an_export_says_at_which_size_it_could_not_work_in_place(tmp_path):
    with pytest.raises(ValueError, match=r"with n0=\d+, n1=\d+. An export must be right at every"):
        red_black().export(tmp_path, (8, 8), "cyclic", schedule=om.Schedule(in_place=["u"]))


def witness(error):
    """The two accesses with their lines, and the two iterations."""
    (one, at), (other, then) = re.findall(
        r"(\w+\[.*?\]).*? \(test_legality.py:(\d+)\)", error.cause
    )
    first, second = re.search(r"\((i.*)\) and then \((i.*?)\)", error.cause).groups()
    iterations = [[int(n) for n in re.findall(r"=(-?\d+)", each)] for each in (first, second)]
    return (one, other), (int(at), int(then)), iterations


def refusal(m, shape, boundary, **schedule):
    with pytest.raises(ValueError) as caught:
        m.build(shape, boundary, backend="cpp", schedule=om.Schedule(**schedule))
    assert caught.value.at.file == __file__
    return caught.value


def test_an_update_in_place_on_an_odd_cycle_is_refused_with_the_cells_that_meet():
    error = refusal(red_black(), (8, 9), "cyclic", in_place=("u",))
    _, lines, (reader, writer) = witness(error)
    start = red_black.__code__.co_firstlineno
    assert "'u' cannot be updated in place" in error.cause
    assert lines in [(start + 7, start + 9), (start + 7, start + 10)]
    assert reader[0] == writer[0] and {reader[1], writer[1]} == {0, 8}


def one_array(update, ndim=2, **options):
    m = om.Machine("Example", ndim)
    u = m.array("u")
    m.kernel(lambda b: b.store(u, update(b.load(u)), **options), name="step")
    return m


def test_a_strip_that_reads_itself_is_refused_in_place_and_one_that_reads_past_it_is_not():
    error = refusal(one_array(lambda u: u[0, 1], region=np.s_[0]), (8, 8), "open", in_place=["u"])
    accesses, _, (reader, writer) = witness(error)
    assert accesses == ("u[i0, i1 + 1]", "u[i0, i1]")
    assert writer == [reader[0], reader[1] + 1]
    assert copies(one_array(lambda u: u[1, 1], region=np.s_[0]), (8, 8), "open", False) == 1


@pytest.mark.parametrize("order", [(0, 1), (1, 0)])
@pytest.mark.parametrize("reverse", [False, True])
def test_threads_cannot_share_the_axis_of_a_scan(order, reverse):
    m = one_array(lambda u: om.scan(np.add, u, 0, axis=1, reverse=reverse))
    error = refusal(m, (8, 8), "open", parallel=(0, 1), order=order)
    _, _, (first, second) = witness(error)
    assert "cannot share axis 1" in error.cause
    assert second == [first[0], first[1] + (-1 if reverse else 1)]


def test_tiles_must_lean_as_far_as_a_stage_reads():
    m = one_array(lambda u: u[-2, 0] + u[0, 1])
    error = refusal(m, (40, 40), "cyclic", skew=(1, 1))
    _, _, (first, second) = witness(error)
    assert "lean by only 1 along axis 0" in error.cause and "at least 2" in error.fix
    assert abs(first[0] - second[0]) == 2 and "u[i0 - 2, i1]" in error.cause
    assert "n0" not in error.cause
    schedule = om.Schedule(tile=(5, 16), steps_per_pass=3, skew=(3, 1), parallel=(1,), order=(1, 0))
    testing.assert_backends_agree(
        m, "step", shape=(70, 40), boundary="cyclic", steps=7, rtol=0, schedule=schedule, threads=2
    )


def test_common_kernels_never_import_islpy():
    script = (
        f"import sys, euler, {__name__} as t, orthotope as om\n"
        "solve = t.one_array(lambda u: om.solve_tridiagonal(1, 4, 1, u, axis=0))\n"
        "for boundary in ['cyclic', 'open', om.Dirichlet(0), om.Mirror('cell')]:\n"
        "    for m in [t.red_black(), solve]:\n"
        "        t.copies(m, (8, 9), boundary, False)\n"
        "t.copies(euler.machine(2), (64, 64), 'cyclic', False)\n"
        "assert 'islpy' not in sys.modules"
    )
    path = f"import sys; sys.path[:] = {sys.path}\n"
    subprocess.run([sys.executable, "-c", path + script], check=True)
