"""How many planes of a ring are held, and along which axes the nests of a stage advance."""

import pytest
from helpers.plans import after, machine

import orthotope as om
from orthotope.analysis.ir.windows import Window, ring_reads, ring_windows, stream_axes
from orthotope.analysis.lowering.form_stages import form_stages


def stage_of(update, ndim):
    [stage] = after(form_stages, machine(lambda u: {"u": update(u)}, ndim)).stages
    return stage


def test_a_window_goes_from_its_lead_back_to_the_oldest_plane_that_is_read():
    assert Window.covering(2, [0, -1, 1]) == Window(lead=2, depth=4)
    assert Window.covering(-1, [-1]) == Window(lead=-1, depth=1)


@pytest.mark.parametrize(("offsets", "axes", "lead", "depth"), [
    ([(-1, 0), (0, 0)], (0,), 0, 2),
    ([(-1, 0), (2, 5)], (0,), 2, 4),
    ([(0, -1), (0, 1)], (), 0, 1),  # along the row, which is held whole
    ([(0, -2, 0), (0, 1, 0)], (1,), 1, 4),
    ([(1, 0, 0), (2, 3, 0)], (0, 1), 2, 2),
])  # fmt: skip
def test_a_ring_holds_the_planes_between_its_readers(offsets, axes, lead, depth):
    stage = stage_of(lambda u: om.exp(u)[offsets[0]] + om.exp(u)[offsets[1]], len(offsets[0]))
    assert stream_axes(stage) == axes
    assert [*ring_windows(stage).values()] == [Window(lead, depth)]


def test_a_ring_that_feeds_a_ring_runs_further_ahead_and_is_no_deeper():
    def across(value):
        return value[1, 0] - value[-1, 0]

    stage = stage_of(lambda u: across(om.sin(across(om.exp(u)))), 2)
    reads = {ring.expr.op.name: each for ring, each in ring_reads(stage).items()}
    assert reads == {"exp": {(0, 0), (2, 0)}, "sin": {(-1, 0), (1, 0)}}
    assert [*ring_windows(stage).values()] == [Window(2, 3), Window(1, 3)]
