"""form_stages: what is computed again, what in a ring, and what in an earlier stage."""

import numpy as np
import pytest
from helpers.plans import after, formula, machine, names

import orthotope as om
from orthotope.analysis.lowering.form_stages import form_stages
from orthotope.builder.ir.graph import Apply


def staged(body, ndim=1, **options):
    return after(form_stages, machine(body, ndim), **options)


def times_computed(stage, operation):
    """In each of its nests."""
    return [
        sum(expr.op == Apply(operation) and expr not in nest.inputs for expr, _ in nest.steps)
        for nest in stage.nests
    ]


def difference(value, low=-1, high=1):
    return {"u": value[high] - value[low]}


def test_a_cheap_value_is_computed_again_for_each_reader():
    [stage] = staged(lambda u: difference(u * 3)).stages
    assert not stage.rings and times_computed(stage, "multiply") == [2]


def test_a_costly_value_that_is_read_at_one_offset_needs_no_ring():
    [stage] = staged(lambda u: {"u": om.exp(u)[1] * om.exp(u)[1]}).stages
    assert not stage.rings and times_computed(stage, "exp") == [1]


def test_a_costly_value_goes_into_a_ring_that_covers_its_readers():
    [stage] = staged(lambda u: difference(om.exp(u), -1, 2)).stages
    assert [ring.reach for ring in stage.rings] == [((-1, 2),)]
    assert times_computed(stage, "exp") == [1, 0] and stage.radius == (2,)


def test_rings_that_feed_rings_are_filled_first_and_are_wider():
    def body(u):
        return difference(om.sin(difference(om.exp(u))["u"]))

    [stage] = staged(body).stages
    assert [nest.reach for nest in stage.nests] == [((-2, 2),), ((-1, 1),), ((0, 0),)]
    assert [ring.expr.op.name for ring in stage.rings] == ["exp", "sin"]


@pytest.mark.parametrize(("keep", "function", "rings"), [("all", abs, 1), ("none", om.exp, 0)])
def test_the_schedule_overrules_the_costs(keep, function, rings):
    [stage] = staged(lambda u: difference(function(u)), schedule=om.Schedule(keep=keep)).stages
    assert len(stage.rings) == rings


@pytest.mark.parametrize(("far", "schedule"), [(40, None), (1, om.Schedule(split=0))])
def test_a_value_whose_ring_would_be_too_wide_or_too_deep_gets_a_stage(far, schedule):
    first, second = staged(lambda u: difference(om.exp(u), 0, far), schedule=schedule).stages
    [kept] = first.writes
    assert kept.role == "kept" and second.reads == {kept: ((0, far),)}
    assert (times_computed(first, "exp"), times_computed(second, "exp")) == ([1], [0])


def test_stores_that_need_nothing_of_each_other_share_a_stage():
    [stage] = staged(lambda u, v: {"u": v[1] + 1, "v": u[-2] + 1}).stages
    assert names(stage.writes) == ["u", "v"]
    assert {b.name: reach for b, reach in stage.reads.items()} == {"v": ((1, 1),), "u": ((-2, -2),)}


def test_a_reduction_ends_before_its_reader_starts():
    first, second = staged(lambda u: {"u": u / om.reduce(u, "max")}).stages
    [total] = first.outputs
    assert (total.combine, formula(total.value), total.buffer.axes) == ("maximum", "u", ())
    assert total.buffer in second.reads and names(second.writes) == ["u"]


def test_an_array_of_totals_starts_from_the_reduction_of_nothing():
    clear, reduce, _ = staged(lambda u: {"u": u - om.reduce(u, "min", axis=0)}, ndim=2).stages
    assert [formula(each.value) for each in clear.outputs] == ["inf"]
    assert clear.writes == reduce.writes and (clear.axes, reduce.reduced) == ((1,), {0})


def test_regions_and_scalars_are_written_once_the_arrays_have_changed():
    kernel = staged(lambda u, s: {"s": s + 1, "v": (s, np.s_[0]), "u": u * s})
    assert [names(stage.writes) for stage in kernel.before] == [["u"]]
    assert [names(stage.writes) for stage in kernel.after] == [["v"], ["s"]]
