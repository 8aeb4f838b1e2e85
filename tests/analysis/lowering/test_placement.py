"""Values that are kept in rings or in arrays give the right results."""

import pytest
from helpers.plans import plan_of, stages_of

import orthotope as om


@pytest.mark.parametrize(("hint", "keep", "kept"), [
    (om.buffered, "none", True),
    (om.inlined, "all", False),
    (lambda v: v, "all", True),
    (lambda v: v, "none", False),
])  # fmt: skip
def test_a_hint_beats_the_schedules_choice(hint, keep, kept):
    m = om.Machine("Hinted", 1)
    u = m.array("u")

    @m.kernel
    def step(b):
        square = hint(b.load(u) ** 2)
        b.store(u, square[1] - square[-1])

    sim = m.build(4, "cyclic", schedule=om.Schedule(keep=keep))
    sim["u"] = [1, 2, 3, 4]
    sim.run("step")
    assert sim["u"].tolist() == [-12, 8, 12, -8]
    [stage] = stages_of(plan_of(sim))
    assert [ring.expr.origin.name for ring in stage.rings] == ["square"] * kept


@pytest.mark.parametrize("dtype", ["float32", "uint8"])
def test_a_kept_profile_serves_a_ring_of_a_narrower_type(dtype):
    m = om.Machine("Profile", 2)
    u = m.array("u", dtype)

    @m.kernel
    def step(b):
        k = om.buffered(b.index(0) ** 2)
        f = om.buffered(om.cast(k[1, 0] + k[-1, 0], dtype) * b.load(u))
        b.store(u, f[0, 1] + f[0, -1])

    sim = m.build((4, 100), "cyclic")
    sim["u"] = 1
    sim.run("step")
    assert (sim["u"].T == [20, 8, 20, 8]).all()


def test_a_value_that_is_needed_far_along_many_axes_gets_an_array_and_no_ring():
    m = om.Machine("Six", 6)
    u = m.array("u")

    @m.kernel
    def step(b):
        costly = om.exp(b.load(u))
        b.store(u, sum(om.shift(costly, n, axis) for axis in range(6) for n in (-4, 4)))

    sim = m.build((4,) * 6, "cyclic")
    sim.run("step")
    assert (sim["u"] == 12).all()
    first, second = stages_of(plan_of(sim))
    assert [(x.value.expr.op.name, x.buffer.role) for x in first.outputs] == [("exp", "kept")]
    assert not first.rings and not second.rings and sim._engine._scratch < 2**20
