"""A program for one rank: its commands, and its own stores. No test here needs MPI."""

import numpy as np
import pytest
from helpers.plans import machine

import orthotope as om
from orthotope.analysis.distributed.decomposition import decompose
from orthotope.analysis.distributed.halos import halos
from orthotope.analysis.distributed.partition import for_subdomain
from orthotope.analysis.distributed.subdomains import Subdomain
from orthotope.analysis.ir.host import Combine, Exchange
from orthotope.builder.ir.program import kernel_calls


def local(m, counts, place=None, calls=1):
    """On a cyclic grid, of which each rank has 10 cells along each axis."""
    program, grid = m._on_grid([10 * n for n in counts], "cyclic", None, None)
    cut = decompose(program, grid, int(np.prod(counts)), counts)
    deep = halos(program, cut, om.Schedule(steps_per_pass=calls))
    every = [halo for each in deep.values() for halo in each]
    return for_subdomain(program, deep, Subdomain.of(program, cut, place or (0,) * m.ndim, every))


def commands(m, *arguments, **options):
    """By routine: exchanges, combinations, and for each call the statics that it stores."""

    def described(command):
        if isinstance(command, Exchange):
            return "exchange", command.calls
        if isinstance(command, Combine):
            return "combine", command.combine, set(command.across)
        stores = (store for each in kernel_calls(command.routine) for store in each.graph.stores)
        return "call", *(store.static.name.partition("_")[0] for store in stores)

    found = local(m, *arguments, **options).commands
    return {routine.name: [*map(described, each)] for routine, each in found.items()}


def test_a_stencil_makes_several_calls_for_one_exchange():
    m = machine(lambda u: {"u": u[1]})
    m.sequence("twice", "step", "step")
    assert commands(m, (2,), calls=3) == {
        "step": [("exchange", 3), ("call", "u")],
        "twice": [("exchange", 3), ("call", "u", "u")],
    }


def test_a_total_is_stored_combined_and_then_read_and_no_sequence_skips_that():
    m = machine(lambda u: {"u": u / om.reduce(u, "max")}, ndim=2)
    m.sequence("twice", "step", "step")
    assert commands(m, (2, 3), calls=3) == {
        "step": [("exchange", 1), ("call", "total"), ("combine", "maximum", {0, 1}), ("call", "u")]
    }


@pytest.mark.parametrize(("counts", "across"), [((2, 3), [{1}]), ((2, 1), [])])
def test_a_total_along_one_axis_combines_only_the_ranks_along_it(counts, across):
    m = machine(lambda u: {"u": u - om.reduce(u, "sum", axis=1)}, ndim=2)
    assert [each[2] for each in commands(m, counts)["step"] if each[0] == "combine"] == across


def test_totals_share_a_call_unless_one_needs_the_other():
    def body(u):
        low, high = om.reduce(u, "min"), om.reduce(u, "max")
        return {"s": om.reduce(u - low, "sum") / high}

    assert commands(machine(body), (2,))["step"] == [
        ("exchange", 1),
        ("call", "total", "total"),
        ("combine", "minimum", {0}),
        ("combine", "maximum", {0}),
        ("call", "total"),
        ("combine", "add", {0}),
        ("call", "s"),
    ]


def test_a_sample_comes_from_the_one_rank_that_owns_its_cell():
    m = om.Machine("Listening", 1)
    u, points, heard = m.array("u"), m.table("points", (3, 1), "int32"), m.table("heard", 3)
    m.kernel(lambda b: b.store(heard, om.sample(b.load(u), b.load(points))), name="step")
    assert commands(m, (2,))["step"][1:] == [
        ("call", "samples"),
        ("combine", None, {0}),
        ("call", "heard"),
    ]


# The three ranks hold the cells -1 to 10, 9 to 20, and 19 to 30, which is 0 again.
@pytest.mark.parametrize(("region", "expected"), [
    (np.s_[0], [[1], [], [11]]),
    (np.s_[8:12], [[9, 10, 11], [0, 1, 2], []]),
    (np.s_[1::7], [[0, 2, 9], [6], [3, 10]]),
])  # fmt: skip
def test_a_region_becomes_the_cells_of_it_that_a_rank_holds(region, expected):
    m = machine(lambda u: {"u": u[1] + u[-1], "v": (1, region)})
    for rank, cells in enumerate(expected):
        found = local(m, (3,), (rank,))
        _, *stores = found.program.kernels[0].graph.stores
        assert found.grid.shape == (12,)
        assert sorted(k for store in stores for k in range(12)[store.region[0]]) == cells
