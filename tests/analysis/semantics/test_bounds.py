"""Valid regions, required regions and margins, worked by hand."""

import numpy as np
import pytest
from helpers.plans import machine

import orthotope as om
from orthotope.analysis.semantics.bounds import margins, propagate, required_regions, valid_regions
from orthotope.builder.ir.graph import Load

NONE, FIRST, BOTH = frozenset(), frozenset([0]), frozenset([0, 1])


def graph_of(body, ndim=1):
    return machine(body, ndim)._program().kernels[0].graph


@pytest.mark.parametrize(("update", "lost"), [
    (lambda u, s: u, (0, 0)),
    (lambda u, s: u[2], (0, 2)),
    (lambda u, s: u[-1] + u[2] + u[1], (1, 2)),
    (lambda u, s: (u[1] + u)[1], (0, 2)),
    (lambda u, s: u[2][-3], (3, 0)),  # what was lost at one end does not come back
    (lambda u, s: u[2][-1], (1, 1)),
    (lambda u, s: s + 1, None),
    (lambda u, s: om.reduce(u[1], "sum"), None),
    (lambda u, s: om.scan(np.add, u[1], 0, axis=0), None),
    (lambda u, s: om.shift(s, 5), (0, 0)),
])  # fmt: skip
def test_a_value_loses_the_cells_that_it_would_read_from_outside(update, lost):
    graph = graph_of(lambda u, s: {"u": update(u, s)})
    assert valid_regions(graph, FIRST)[graph.stores[0].values[0]] == (lost,)


def test_only_open_axes_lose_cells_and_have_margins():
    graph = graph_of(lambda u: {"u": u[-1, 3]}, ndim=2)
    assert valid_regions(graph, FIRST)[graph.stores[0].values[0]] == ((1, 0), None)
    assert margins([graph], FIRST, 2) == ((1, 0), (0, 0))
    assert margins([graph], BOTH, 2) == ((1, 0), (0, 3))


@pytest.mark.parametrize(("bodies", "expected"), [
    ([lambda u: {"u": u[1]}, lambda u: {"v": u[-2], "w": u[-1]}], (2, 1)),
    ([lambda u: {"s": om.reduce(u[3], "sum", interior=True)}], (0, 3)),
    ([lambda u: {"s": om.reduce(u[3], "sum", interior=False)}], (0, 0)),
    ([lambda u: {"u": om.scan(np.add, u[-4], 0, axis=0)}], (4, 0)),
    ([], (0, 0)),
])  # fmt: skip
def test_the_margins_let_every_kernel_cover_the_interior(bodies, expected):
    assert margins([*map(graph_of, bodies)], FIRST, 1) == (expected,)


def needed(body, filled, open_axes=NONE):
    regions = required_regions(graph_of(body, ndim=2), filled, open_axes).items()
    return {node.op.static.name: reach for node, reach in regions if isinstance(node.op, Load)}


def test_a_load_is_needed_on_the_hull_of_its_readers_offsets():
    def body(u, v, s):
        flux = u[1, 0] - u[0, -2]
        return {"u": flux[1, 1] + flux + (v * s)[3, 0]}

    zero = (0, 0)
    assert needed(body, BOTH) == {"u": ((0, 2), (-2, 1)), "v": ((3, 3), zero), "s": (zero, zero)}
    assert needed(body, FIRST)["u"] == ((0, 2), zero)  # the other axis is cyclic


def test_a_reduction_needs_its_operand_only_on_the_grid_along_its_own_axis():
    found = needed(lambda u: {"u": om.reduce(u[1, 0], "sum", axis=0)[5, 2]}, BOTH)
    assert found == {"u": ((1, 1), (2, 2))}


def test_a_fill_answers_for_filled_axes_and_passes_open_ones_on():
    found = needed(lambda u: {"u": om.fill(u, om.Clamp())[2, 3]}, FIRST, frozenset([1]))
    assert found == {"u": ((0, 0), (3, 3))}


def test_propagate_merges_all_readers_before_it_goes_on_and_skips_what_is_unread():
    reads = {"top": {"left": -1, "right": 2}, "left": {"base": -3}, "right": {"base": 0}}

    def transfer(name, reach):
        [(low, high)] = reach
        return [(each, ((low + n, high + n),)) for each, n in reads.get(name, {}).items()]

    order, roots = ["unread", "top", "left", "right", "base"], [("top", ((0, 1),))]
    found = propagate(order, roots, transfer)
    assert "unread" not in found and found["base"] == [((-4, 3),)]
    assert propagate(order, roots, transfer, merge=list)["base"] == [((-4, -3),), ((2, 3),)]
