"""The host program: the commands that make up a call."""

import numpy as np
from helpers.plans import after, machine, names

import orthotope as om
from orthotope.analysis.ir.host import Repeat, Swap, repeats
from orthotope.analysis.lowering.storage import assign_storage


def test_a_kernel_swaps_after_its_arrays_and_before_its_regions_and_scalars():
    m = machine(lambda u, s: {"s": s + 1, "v": (s, np.s_[0]), "u": u[1]})
    found = [
        ("swap", *names(each))
        if isinstance(each, Swap)
        else (each.number, *names(each.stage.writes))
        for each in after(assign_storage, m).commands
    ]
    assert found == [(0, "u"), ("swap", "spare0", "u"), (1, "v"), (2, "s")]


def routines():
    m = om.Machine("Calls", 1)
    done = m.scalar("done", "bool")
    step = m.kernel(lambda b: b.store(done, True), name="step")
    return m, step, done


def test_a_sequence_calls_each_of_its_routines_once_and_does_not_look_inside():
    m, step, _ = routines()
    inner = m.loop("inner", step, 5)
    found = repeats(m.sequence("outer", step, inner, step))
    assert [(x.routine, x.steps, x.until) for x in found] == [
        (step, 1, None),
        (inner, 1, None),
        (step, 1, None),
    ]
    assert repeats(m.sequence("empty")) == ()


def test_a_loop_carries_its_flag_and_fails_only_if_it_must_converge():
    m, step, done = routines()
    assert repeats(m.loop("counted", step, 5)) == (Repeat(step, 5, None, None),)
    capped = m.loop("capped", step, 6, until=done, must_converge=False)
    assert repeats(capped) == (Repeat(step, 6, done, None),)
    [solve] = repeats(m.loop("solve", step, 7, until=done))
    assert solve[:3] == (step, 7, done) and isinstance(solve.failure.error(), om.ConvergenceError)
