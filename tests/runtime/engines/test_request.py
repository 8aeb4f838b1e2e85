"""A large machine that has been built before is not planned again."""

import io
import time

import numpy as np
import pytest

import orthotope as om
from orthotope import backends
from orthotope.runtime import progress


def large(factor=0.5):
    m = om.Machine("Large", 1)
    u = m.array("u")

    @m.kernel
    def step(b):
        x = b.load(u)
        for k in range(100):
            x = x * factor + k
        b.store(u, x[1])

    return m


@pytest.fixture
def plans(monkeypatch, tmp_path, unoptimised):
    """Those made so far."""
    made, plan = [], backends.Cpp.plan
    monkeypatch.setenv("ORTHOTOPE_CACHE", str(tmp_path))
    counting = staticmethod(lambda *args: made.append(plan(*args)) or made[-1])
    monkeypatch.setattr(backends.Cpp, "plan", counting)
    return made


def test_the_second_build_skips_planning_until_the_plan_is_asked_for(plans):
    first, second = (large().build(9, "cyclic") for _ in range(2))
    second["u"] = expected = np.arange(9.0)
    second.run("step")
    for k in range(100):
        expected = expected * 0.5 + k
    np.testing.assert_array_equal(second["u"], np.roll(expected, -1))
    assert (len(plans), second.source) == (1, first.source)
    assert second.explain() == first.explain()
    assert len(plans) == 2


def test_any_change_is_planned_anew(plans):
    large().build(9, "cyclic")
    large(0.25).build(9, "cyclic")
    large().build(10, "cyclic")
    large().build(9, om.Fixed(1))
    large().build(9, om.Fixed(2))
    large().build(9, "cyclic", math="strict")
    large().build(9, "cyclic", threads=7)
    large().build(9, "cyclic", schedule=om.Schedule(in_place=False))
    large().build(9, "cyclic", layout=om.Layout(stride=2))
    assert len(plans) == 9


@pytest.mark.parametrize("is_watched", [True, False])
def test_a_long_wait_shows_on_a_terminal_and_not_in_a_log(monkeypatch, is_watched):
    stream = io.StringIO()
    stream.isatty = lambda: is_watched
    monkeypatch.setattr("sys.stderr", stream)
    monkeypatch.delitem(progress.sys.modules, "ipykernel", raising=False)
    with progress.waiting("Quick"):
        pass
    monkeypatch.setattr(progress, "_PATIENCE", 0)
    with progress.waiting("Slow"):
        deadline = time.monotonic() + (30 if is_watched else 0.3)
        while "Slow" not in stream.getvalue() and time.monotonic() < deadline:
            time.sleep(0.05)
    assert ("Quick" in stream.getvalue(), "Slow" in stream.getvalue()) == (False, is_watched)
