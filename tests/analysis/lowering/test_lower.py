"""lower: from a graph to expressions and effects."""

import numpy as np
import pytest
from helpers.plans import after, formula, machine, stored

import orthotope as om
from orthotope.analysis.boxes import dense, show
from orthotope.analysis.ir.buffers import Batched
from orthotope.analysis.ir.effects import Turn
from orthotope.analysis.ir.exprs import Read, Recurrence, Saved
from orthotope.analysis.lowering.lower import lower
from orthotope.builder.ir.graph import Apply


def ops(lowered, kind):
    return [expr.op for expr in lowered.exprs if isinstance(expr.op, kind)]


@pytest.mark.parametrize(("update", "expected"), [
    (lambda u: u[1] - u[-1], "subtract(u[1], u[-1])"),
    (lambda u: om.shift(u, 2), "u[-2]"),
    (lambda u: (u[1] * u)[-3], "multiply(u[-2], u[-3])"),
    (lambda u: u[5][-5], "u"),
])  # fmt: skip
def test_shifts_become_offsets(update, expected):
    assert stored(after(lower, machine(lambda u: {"u": update(u)}))) == {"u": expected}


@pytest.mark.parametrize(("update", "math", "expected"), [
    (lambda u: 1 * u / 1, "strict", "u"),
    (lambda u: u / 4, "strict", "multiply(u, 0.25)"),
    (lambda u: u / 5, "fused", "divide(u, 5.0)"),
    (lambda u: u / 5, "fast", "multiply(u, 0.2)"),
    (lambda u: u * om.sqrt(9.0), "strict", "multiply(u, 3.0)"),
    (lambda u: u + 0, "fast", "add(u, 0.0)"),  # -0 + 0 is not -0
    (lambda u: u * 0, "fast", "multiply(u, 0.0)"),
    (lambda u: u - u, "fast", "subtract(u, u)"),
])  # fmt: skip
def test_constants_fold_only_where_the_mode_allows(update, math, expected):
    assert stored(after(lower, machine(lambda u: {"u": update(u)}), math=math)) == {"u": expected}


def test_an_expression_is_shared_with_its_translations_but_not_with_its_mirror_image():
    lowered = after(lower, machine(lambda u: {"u": (u[1] - u) * (u - u[-1]) * (u[-1] - u)}))
    assert ops(lowered, Apply).count(Apply("subtract")) == 2


def test_a_read_has_only_the_rules_that_it_reaches():
    m = machine(lambda u, v: {"u": u[1, 0, 0] + v}, ndim=3)
    lowered = after(lower, m, boundary=[om.Clamp(), om.Clamp(), "cyclic"])
    assert {read.buffer.name: read.rules for read in ops(lowered, Read)} == {
        "u": (om.Sides(om.Clamp(), om.Clamp()), "open", "cyclic"),
        "v": ("open", "open", "cyclic"),
    }


def test_on_an_open_axis_each_store_is_valid_as_far_as_its_own_reads_allow():
    lowered = after(lower, machine(lambda u: {"u": u[-1] + u[2], "v": u[1]}), boundary="open")
    valid = {each.buffer.name: show(dense(each.valid)) for each in lowered.outputs(Turn.ARRAYS)}
    assert valid == {"u": "[1:n-2]", "v": "[0:n-1]"}


def doubled(components):
    m = om.Machine("Vector", 1)
    q = m.array("q", components=components)
    m.kernel(lambda b: b.store(q, b.load(q) * 2), name="step")
    return after(lower, m).outputs(Turn.ARRAYS)


def test_a_short_vector_is_unrolled():
    assert [(each.part, formula(each.value)) for each in doubled(2)] == [
        (0, "multiply(q.0, 2.0)"),
        (1, "multiply(q.1, 2.0)"),
    ]


def test_a_long_vector_goes_in_batches_that_hold_each_component_once():
    parts = [each.part for each in doubled(1000)]
    assert len(parts) < 20 and all(isinstance(part, Batched) for part in parts)
    assert sorted(k for part in parts for k in range(part.first, 1000, part.step)) == [*range(1000)]


@pytest.mark.parametrize(("cells", "turn", "domain", "role"), [
    (8, Turn.REGIONS, "[0:8]", "state"),
    (9, Turn.ARRAYS, "[:]", "next"),
])  # fmt: skip
def test_a_store_to_at_most_half_of_an_array_is_made_in_place(cells, turn, domain, role):
    [effect] = after(lower, machine(lambda v: {"u": (v, np.s_[:cells])}), shape=16).effects
    found = effect.turn, show(dense(effect.domain)), effect.output.buffer.role
    assert found == (turn, domain, role)


@pytest.mark.parametrize(("offset", "is_saved"), [(0, False), (1, True), (3, True), (4, False)])
def test_a_regions_value_is_saved_first_if_it_reads_other_cells_of_the_region(offset, is_saved):
    lowered = after(lower, machine(lambda u: {"u": (2 * u[offset], np.s_[:4])}))
    assert bool(ops(lowered, Saved)) == is_saved


def test_effects_take_their_turns_in_whatever_order_the_stores_were_written():
    m = om.Machine("Turns", 1)
    u, v, n, log = m.array("u"), m.array("v"), m.scalar("n", "int64"), m.table("log", 4)

    @m.kernel
    def step(b):
        b.store(n, b.load(n) + 1)
        b.store(v, 1, region=np.s_[0])
        b.store(log, 1, at=b.load(n))
        b.store(u, 1)

    order = [effect.output.buffer.name for effect in after(lower, m).effects]
    assert order == ["failure", "u", "log", "v", "n"]


def test_a_scan_is_one_recurrence_and_a_solve_is_one_each_way():
    def sweeps(update):
        lowered = after(lower, machine(lambda u: {"u": update(u)}, ndim=2), boundary="open")
        return [(op.sweep.axis, op.sweep.reverse) for op in ops(lowered, Recurrence)]

    assert sweeps(lambda u: om.scan(np.add, u, 0, axis=1, reverse=True)) == [(1, True)]
    assert sweeps(lambda u: om.solve_tridiagonal(1, 4, 1, u, axis=0)) == [(0, False), (0, True)]


def test_a_hint_marks_its_operand():
    m = machine(lambda u: {"u": om.buffered(om.exp(u))[1] + om.inlined(om.sin(u))[1]})
    hints = after(lower, m).hints
    assert {expr.op.name: keep for expr, keep in hints.items()} == {"exp": True, "sin": False}


@pytest.mark.parametrize("region", [None, np.s_[0]])
def test_a_region_sees_the_wall_of_a_fill_as_it_was_before_the_kernel(backend, region, unoptimised):
    m = om.Machine("Wall", 2)
    u, wall = m.array("u"), m.array("wall", axes=(0,))

    @m.kernel
    def step(b):
        b.store(wall, b.load(wall) + 10, region)
        b.store(u, om.fill(b.load(u) + 1, ["cyclic", om.Fixed(wall)])[0, -1], np.s_[:, 0])

    sim = m.build((3, 4), ["cyclic", om.Clamp()], backend=backend)
    sim["wall"] = [1, 2, 3]
    sim.run("step")
    assert sim["u"][:, 0].tolist() == [1, 2, 3]
