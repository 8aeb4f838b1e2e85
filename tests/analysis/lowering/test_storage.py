"""assign_storage: where results lie, and the swaps that end a call."""

import pytest
from helpers.plans import after, machine, names

import orthotope as om
from orthotope.analysis.lowering.storage import assign_storage


def planned(body, **options):
    return after(assign_storage, machine(body), **options)


def homes(kernel):
    return {b.name: home.name for b, home in kernel.homes.items() if b.role == "next"}


def pointers(kernel):
    """For each name whose pointer changes, the name that had it before the swaps."""
    holds = {}
    for one, other in (names(swap) for swap in kernel.swaps):
        holds[one], holds[other] = holds.get(other, other), holds.get(one, one)
    return holds


CASES = {
    "in place": (lambda u: {"u": u + 1}, {"u": "u"}, {}),
    "a neighbour of another": (lambda u, v: {"u": u + v[1]}, {"u": "u"}, {}),
    "a neighbour": (lambda u: {"u": u[1]}, {"u": "spare0"}, {"u": "spare0", "spare0": "u"}),
    "a leapfrog": (lambda u, v: {"u": u[1] - v, "v": u}, {"u": "v"}, {"u": "v", "v": "u"}),
    "a leapfrog that reads both": (
        lambda u, v: {"u": u - v[1], "v": u},
        {"u": "spare0"},
        {"u": "spare0", "v": "u", "spare0": "v"},
    ),
    "a rotation": (lambda u, v, w: {"u": v, "v": w, "w": u}, {}, {"u": "v", "v": "w", "w": "u"}),
    "a dying array of another type": (
        lambda u: {"u": u[1], "single": 0},
        {"u": "spare0", "single": "single"},
        {"u": "spare0", "spare0": "u"},
    ),
}


@pytest.mark.parametrize(("body", "expected", "swapped"), CASES.values(), ids=CASES)
def test_a_result_overwrites_only_what_no_other_cell_reads(body, expected, swapped):
    kernel = planned(body)
    assert (homes(kernel), pointers(kernel)) == (expected, swapped)
    assert names(kernel.spares) == [name for name in swapped if name.startswith("spare")]


def test_the_schedule_can_forbid_work_in_place():
    kernel = planned(lambda u: {"u": u + 1}, schedule=om.Schedule(in_place=False))
    assert homes(kernel) == {"u": "spare0"}


def test_an_array_that_a_later_stage_reads_is_not_overwritten():
    m = om.Machine("Later", 2)
    u, row = m.array("u"), m.array("row", axes=(1,))

    @m.kernel
    def step(b):
        b.store(row, b.load(row) + 1)
        b.store(u, b.load(row))

    kernel = after(assign_storage, m)
    assert [names(stage.writes) for stage in kernel.stages] == [["row"], ["u"]]
    assert homes(kernel) == {"row": "spare0", "u": "u"}


def test_a_chain_of_kept_values_takes_turns_in_two_spares():
    def body(u):
        for _ in range(4):
            u = om.fill(u + 1, om.Fixed(0))[1]
        return {"u": u}

    kernel = planned(body, boundary=om.Clamp())
    found = [kernel.home(buffer).name for stage in kernel.stages for buffer in stage.writes]
    assert found == ["spare0", "spare1", "spare0", "spare1", "u"]


def test_kernels_share_the_spares_of_one_type():
    spares = planned(lambda u: {"u": u[1]}).spares
    assert planned(lambda v: {"v": v[1]}, spares=spares).spares == spares
    narrow = planned(lambda single: {"single": single[1]}, spares=spares)
    assert [spare.type.dtype.name for spare in narrow.spares] == ["float64", "float32"]
    assert homes(narrow) == {"single": "spare1"}
