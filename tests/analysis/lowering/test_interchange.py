"""interchange: the axes are renumbered in the order of the loops."""

import numpy as np
from helpers.plans import after, before, machine, stored

import orthotope as om
from orthotope.analysis.boxes import dense, show
from orthotope.analysis.ir.exprs import Coordinate, Read, Recurrence, Reduction
from orthotope.analysis.lowering.interchange import interchange

# The user's axes 0, 1 and 2 become 2, 0 and 1. This order is not its own inverse.
TURNED = om.Schedule(order=(1, 2, 0))


def turned(body, boundary="cyclic"):
    return after(interchange, machine(body, ndim=3), boundary=boundary, schedule=TURNED)


def only(lowered, kind):
    [expr] = [expr for expr in lowered.exprs if isinstance(expr.op, kind)]
    return expr


def test_loops_in_the_users_order_change_nothing():
    lowered, context = before(interchange, machine(lambda u: {"u": u[1, 2, 3]}, ndim=3))
    assert interchange(lowered, context) == lowered


def test_offsets_follow_their_axes():
    lowered = turned(lambda u, v: {"u": u[1, 2, 3] - v[0, 0, -1]})
    assert stored(lowered) == {"u": "subtract(u[2, 3, 1], v[0, -1, 0])"}


def test_rules_follow_their_axes_and_are_still_applied_in_the_users_order():
    rules = [om.Fixed(0), om.Fixed(1), om.Fixed(2)]
    read = only(turned(lambda u: {"u": u[1, 1, 1]}, rules), Read).op
    assert [sides.lower.amount for sides in read.rules] == [1, 2, 0]
    assert read.padding_order == (2, 0, 1)


def test_regions_and_valid_cells_follow_their_axes():
    [effect] = turned(lambda v: {"u": (v, np.s_[0:1, 2:4, 5:11:2])}).effects
    assert show(dense(effect.domain)) == "[2:4, 5:11, 0:1]"
    assert show(effect.strides) == show(effect.output.updates[0].region) == "[2:4, 5:11:2, 0:1]"
    [effect] = turned(lambda u: {"u": u[-1, 0, 2]}, "open").effects
    assert show(dense(effect.output.valid)) == "[:, 0:n-2, 1:n]"


def test_scans_reductions_and_indices_follow_their_axes():
    scan = only(turned(lambda u: {"u": om.scan(np.add, u, 0, axis=0)}, "open"), Recurrence)
    assert scan.op.sweep.axis == 2
    total = only(turned(lambda u: {"u": om.reduce(u, "sum", axis=1)}), Reduction)
    assert show(dense(total.op.counted)) == "[:, _, _]" and total.axes == {1, 2}
    m = om.Machine("Index", 3)
    m.kernel(lambda b: b.store(m.array("n", "int64"), b.index(2)), name="step")
    index = only(after(interchange, m, schedule=TURNED), Coordinate)
    assert index.op.axis == 1 and index.axes == {1}


def test_hints_and_renames_are_kept():
    lowered = turned(lambda u: {"u": om.buffered(om.exp(u))[1, 0, 0], "v": u})
    assert [expr.op.name for expr in lowered.exprs if lowered.hints.get(expr)] == ["exp"]
    [(array, source)] = lowered.renames.items()
    assert array.name == "v" and source == only(lowered, Read).op.buffer
