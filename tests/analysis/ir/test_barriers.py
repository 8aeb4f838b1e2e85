"""What ends a time tile."""

import numpy as np
import pytest
from helpers.plans import after, cpu_plan, machine

import orthotope as om
from orthotope.analysis.ir.barriers import barrier
from orthotope.analysis.lowering.fuse_scans import fuse_scans


def found(m, boundary="cyclic", **context):
    return [*filter(None, map(barrier, after(fuse_scans, m, boundary=boundary, **context).stages))]


def far_apart(u):
    return {"u": om.exp(u)[40, 0] + om.exp(u)}


@pytest.mark.parametrize(("body", "boundary", "expected"), [
    (lambda u, s: {"u": u[1, 1], "s": s + 1}, om.Clamp(), []),
    (lambda u: {"v": (u, np.s_[0])}, om.Clamp(), []),
    (lambda u: {"u": om.fill(u + 1, om.Clamp())[1, 0]}, om.Clamp(), []),
    (lambda u: {"s": om.reduce(u, "sum")}, "cyclic", ["a reduction"]),
    (lambda u: {"u": om.scan(np.add, u, 0, axis=1)}, "open", ["a scan or a solve"]),
    (far_apart, "cyclic", []),
    (far_apart, om.Fixed(0), ["a value that is kept past the end of an axis"]),
])  # fmt: skip
def test_a_barrier_has_its_reason(body, boundary, expected):
    assert [x.what for x in found(machine(body, ndim=2), boundary)] == expected


def test_a_solve_by_cyclic_reduction_is_a_barrier_though_it_has_no_sweep():
    m = machine(lambda u: {"u": om.solve_tridiagonal(1, 4, 1, u, axis=0)})
    assert [each.what for each in found(m, "open", reducing=(0,))] == ["a scan or a solve"]


def test_a_store_to_a_profile_is_a_barrier_and_a_sample_is_none():
    m = om.Machine("Profile", 2)
    u, row = m.array("u"), m.array("row", axes=(1,))
    points, heard = m.table("points", (3, 2), "int32"), m.table("heard", 3)

    @m.kernel
    def step(b):
        b.store(row, b.load(row) + 1)
        b.store(heard, om.sample(b.load(u), b.load(points)))

    assert [x.what for x in found(m)] == ["a value that lacks an axis"]


def test_a_barrier_is_listed_once_with_the_line_that_caused_it():
    def body(u):
        total = om.reduce(u, "sum")
        return {"u": u / total}

    plan = cpu_plan(machine(body))
    assert [each.at for each in plan.barriers(plan.program.kernels[0])] == [
        (__file__, body.__code__.co_firstlineno + 1)
    ]
