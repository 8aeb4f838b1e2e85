"""fuse_scans: which stages go through a tile of columns together."""

import numpy as np
import pytest
from helpers.plans import before, cpu_plan, machine, names, spares_of, stages_of, sweeps

import orthotope as om
from orthotope.analysis.lowering.fuse_scans import fuse_scans


def fused(body):
    """The stages before the pass, and after it."""
    kernel, context = before(fuse_scans, machine(body, ndim=2), boundary=om.Clamp())
    return kernel.stages, fuse_scans(kernel, context).stages


def running(u, axis=0, **options):
    return om.scan(np.add, u, 0, axis=axis, **options)


def test_stages_without_a_sweep_stay_as_they_are():
    apart, joined = fused(lambda u: {"u": om.fill(u + 1, om.Fixed(0))[1, 0]})
    assert len(apart) == 2 and [s.nests for s in joined] == [s.nests for s in apart]


def test_sweeps_each_way_and_their_reader_become_one_stage():
    apart, [stage] = fused(lambda u: {"u": 2 * running(running(u), reverse=True)})
    assert len(apart) == 3 and sweeps([stage]) == [(0, ["forward", "back"])]
    assert names(stage.reads) == names(stage.writes) == ["u"]
    assert stage.local == {*apart[0].writes, *apart[1].writes}
    assert stage.handed_on == [*apart[0].writes]  # the second is used as it is made


@pytest.mark.parametrize(("axis", "offset", "nests"), [
    (0, (0, 0), 1),
    (0, (1, 0), 2),  # that level is yet to come
    (1, (0, 0), 2),  # a sweep along rows stores no results
])  # fmt: skip
def test_a_reader_shares_the_loop_of_a_sweep_only_if_it_can_follow_it(axis, offset, nests):
    _, [stage] = fused(lambda u: {"u": 2 * running(u, axis)[offset]})
    assert (stage.sweep, len(stage.nests)) == (axis, nests)


def test_a_reader_of_another_column_stays_apart():
    _, (sweep, reader) = fused(lambda u: {"u": 2 * running(u)[0, 1]})
    assert (sweep.sweep, reader.sweep) == (0, None)
    assert not sweep.local and [*reader.reads] == [*sweep.writes]


def test_sweeps_along_different_axes_stay_apart():
    _, joined = fused(lambda u: {"u": running(running(u, 0), 1)})
    assert [stage.sweep for stage in joined] == [0, 1]


def test_a_reader_that_waits_for_a_total_of_the_sweep_stays_apart():
    _, (sweep, reader) = fused(lambda u: {"u": running(u) / om.reduce(running(u), "max")})
    assert sweep.scalar_totals and names(reader.writes) == ["u"]


def test_other_stores_do_not_come_between_a_solves_sweeps():
    m = om.Machine("Crowded", 2)
    arrays = m.array("u"), m.array("q", components=100), m.array("v", "float32")
    profile = m.array("profile", axes=(0,))

    @m.kernel
    def step(b):
        b.store(profile, b.load(profile) + 1)
        for array in arrays:
            b.store(array, om.solve_tridiagonal(1, 4, 1, b.load(array), axis=0))

    plan = cpu_plan(m, (8, 8), "open")
    assert sweeps(stages_of(plan)).count((0, ["forward", "back"])) == 2 and not spares_of(plan)
