"""fuse_calls: several calls as one lowered kernel. Its numbers are checked with plain NumPy."""

import numpy as np
import pytest
from helpers.plans import before, machine, stored
from numpy.testing import assert_array_equal

import orthotope as om
from orthotope.analysis.gpu.time_fusion import Unfusable, fuse_calls
from orthotope.analysis.ir.exprs import Coordinate, Extent, Read
from orthotope.analysis.legality.verify import verify
from orthotope.analysis.lowering.lower import lower
from orthotope.builder.ir.graph import Apply, Const


def fused(m, steps, boundary="cyclic", shape=None):
    kernel, context = before(lower, m, shape, boundary, regions="merged")
    lowered, least = fuse_calls([lower(kernel, context)] * steps, context)
    verify(lowered, context.grid)
    return lowered, least


def test_each_call_reads_what_the_one_before_has_stored():
    lowered, least = fused(machine(lambda u, v: {"u": u[1] - v, "v": u}), 2)
    assert stored(lowered) == {
        "u": "subtract(subtract(u[2], v[1]), u)",
        "v": "subtract(u[1], v)",
    }
    assert least == (1,)


def test_scalars_advance_between_the_calls():
    lowered, _ = fused(machine(lambda u, s: {"u": u * s, "s": s + 1}), 2)
    assert stored(lowered) == {
        "u": "multiply(multiply(u, s), add(s, 1.0))",
        "s": "add(add(s, 1.0), 1.0)",
    }


def test_the_states_between_the_calls_are_to_be_kept():
    lowered, _ = fused(machine(lambda u: {"u": u[1] + u[-1]}), 3)
    sums = [expr for expr in lowered.exprs if expr.op == Apply("add")]
    assert [lowered.hints.get(expr) for expr in sums] == [True, True, None]


PAD = 8


def evaluated(ref, padded):
    """In each cell of a line, where a read finds `padded`, which has PAD more at each end."""
    size = len(padded) - 2 * PAD
    cells = np.arange(size) + ref.offset[0]
    match ref.expr.op:
        case Const(value):
            return value
        case Read():
            return padded[cells + PAD]
        case Coordinate():
            return cells
        case Extent():
            return size
        case Apply(name):
            return getattr(np, name)(*(evaluated(each, padded) for each in ref.operands))


def mirrored(u, sign=1, base=0, slope=0, mode="symmetric"):
    padded, outside = np.pad(u, PAD, mode), base + slope * np.arange(1, PAD + 1)
    return np.r_[sign * padded[:PAD] + outside[::-1], u, sign * padded[-PAD:] + outside]


WALLS = {
    om.Fixed(7): lambda u: np.pad(u, PAD, constant_values=7),
    om.Clamp(): lambda u: np.pad(u, PAD, "edge"),
    om.Mirror("face"): mirrored,
    om.Mirror("cell", -1): lambda u: mirrored(u, -1, mode="reflect"),
    om.Dirichlet(3): lambda u: mirrored(u, -1, 6),
    om.Neumann(5): lambda u: mirrored(u, 1, -5, 10),
}


@pytest.mark.parametrize("rule", WALLS, ids=repr)
def test_a_wall_applies_between_the_calls(rule):
    lowered, least = fused(machine(lambda u: {"u": 3 * u[-2] + u[1]}), 3, rule, 9)
    start = u = np.arange(9.0) ** 2 + 1
    for _ in range(3):
        padded = WALLS[rule](u)
        u = 3 * padded[PAD - 2 : -PAD - 2] + padded[PAD + 1 : -PAD + 1]
    [effect] = lowered.effects
    is_copied = rule in (om.Clamp(), om.Mirror("face"))  # the other rules need no ghost in memory
    memory = WALLS[rule](start) if is_copied else np.pad(start, PAD, constant_values=np.nan)
    assert_array_equal(evaluated(effect.output.value, memory), u)
    assert least == (3,)  # the cell and the two that it reads past the wall


def test_on_an_open_axis_the_invalid_cells_are_zero_between_the_calls():
    lowered, _ = fused(machine(lambda u: {"u": u[1] + 1}), 2, "open", 3)
    [effect] = lowered.effects
    found = evaluated(effect.output.value, np.pad([10.0, 20, 30, 40], PAD, constant_values=np.nan))
    assert found[:3].tolist() == [32, 42, 1]


def with_history():
    m = om.Machine("History", 1)
    log = m.table("log", 4)
    m.kernel(lambda b: b.store(log, om.take(b.load(log), 0) + 1, at=0), name="step")
    return m, "cyclic"


@pytest.mark.parametrize(("case", "reason"), [
    (lambda: (machine(lambda u: {"u": u / om.reduce(u, "max")}), "cyclic"), "a reduction"),
    (lambda: (machine(lambda u: {"u": om.scan(np.add, u, 0, axis=0)}), "open"), "a scan"),
    (lambda: (machine(lambda u: {"u": u[9]}), om.Clamp()), "far past a wall"),
    (with_history, "a table that is written, and used again"),
], ids=["reduction", "scan", "far", "table"])  # fmt: skip
def test_what_keeps_calls_apart_is_named(case, reason):
    m, boundary = case()
    with pytest.raises(Unfusable, match=reason):
        fused(m, 2, boundary)
