"""rewrite: a lowered kernel, rebuilt by a rule."""

import pytest
from helpers.plans import before, machine, stored
from soak import GRIDS, draw_batch

import orthotope as om
from orthotope.analysis import passes
from orthotope.analysis.ir.printer import show_form
from orthotope.analysis.legality.verify import verify
from orthotope.analysis.lowering.context import Context
from orthotope.analysis.lowering.lower import lower
from orthotope.analysis.lowering.renames import rename_copies
from orthotope.analysis.lowering.rewriting import rewrite
from orthotope.builder.ir.graph import Apply


def rewritten(body, rule):
    return rewrite(*before(rename_copies, machine(body)), rule)


def drop_double_negation(exprs, ref):
    if ref.expr.op == Apply("negative") and ref.operands[0].expr.op == Apply("negative"):
        return ref.operands[0].operands[0]
    return ref


def test_a_replacement_is_read_at_the_offsets_of_what_it_replaces():
    def body(u):
        same = -((-u[1])[2])
        return {"u": same[4] + same, "v": -u}

    found = stored(rewritten(body, drop_double_negation))
    assert found == {"u": "add(u[7], u[3])", "v": "negative(u)"}


def test_what_a_rule_makes_possible_is_folded_and_shared():
    def exp_is_one(exprs, ref):
        is_exp = ref.expr.op == Apply("exp")
        return exprs.constant(1, ref.expr.dtype, ref.expr.origin) if is_exp else ref

    lowered = rewritten(lambda u, v: {"u": om.sin(u * om.exp(v)) + om.sin(u)}, exp_is_one)
    assert stored(lowered) == {"u": "add(sin(u), sin(u))"} and len(lowered.exprs) == 3


def test_a_hint_passes_to_the_replacement():
    lowered = rewritten(lambda u: {"u": om.buffered(-(-om.exp(u)[1])[1])}, drop_double_negation)
    assert [expr.op.name for expr in lowered.exprs if lowered.hints.get(expr)] == ["exp"]


@pytest.mark.parametrize("seed", range(len(GRIDS)), ids=GRIDS)
def test_the_identity_leaves_random_programs_as_they_were(seed):
    for program in draw_batch(seed, 2):
        sim = program.build(backend="numpy")
        context = Context(grid=sim._grid, schedule=program.schedule, math="strict")
        for kernel in sim._program.kernels:
            old = lower(kernel, context)
            new = rewrite(old, context, lambda exprs, ref: ref)
            verify(new, context.grid)
            assert set(new.exprs).isdisjoint(old.exprs)
            assert show_form(new) == show_form(old), program
            passes.run({"lower": new}, context)  # which verifies each later form
