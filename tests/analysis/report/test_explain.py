"""What explain() says, and the forms that it prints."""

import re

import numpy as np
import pytest
from helpers.plans import cpu_plan, gpu_plan, machine

import orthotope as om
from orthotope.analysis.report.explain import explain, explain_pass


def test_explain_lists_each_dependence_with_its_test(unoptimised):
    m = om.Machine("Several", ndim=1)
    u, v, w = m.array("u"), m.array("v"), m.array("w")
    m.kernel(lambda b: b.store(u, b.load(u)[1]), name="shift")
    m.kernel(lambda b: b.store(v, b.load(v)[1], region=np.s_[::2]), name="even")
    m.kernel(lambda b: b.store(w, b.load(w)[5], region=np.s_[:5]), name="head")
    m.kernel(lambda b: b.store(w, om.scan(np.add, b.load(u), 0, axis=0)), name="sum")
    text = re.sub(r" \(test_explain.py:\d+\)", "", m.build(64, om.Fixed(0)).explain())
    assert "u[1] and its write: anti dependence at distance (1), by elimination" in text
    assert "v[1] and its write: no dependence, by the GCD test" in text
    assert "w[5] and its write: no dependence, by Banerjee's test" in text
    assert re.search(r"\[-1\] and its write: flow dependence at distance \(1\).*\n.* none", text)


def solve(u):
    return {"u": om.solve_tridiagonal(1, 4, 1, u, axis=0)}


def rings(u):
    root = om.exp(u)
    return {"u": root[1, 0] - root[-1, 0]}


def centred(u):
    sums = om.reduce(u, "sum", axis=1)
    return {"u": u - sums}


def turned(u):
    return {"u": u[-2, -2] + u[1, 2]}


def leapfrog(u, v):
    return {"u": u[1, 0] - v, "v": u}


@pytest.mark.parametrize(("plan", "body", "schedule", "phrases"), [
    (cpu_plan, leapfrog, {}, ["24 bytes and 1 operations per cell", "writes 'u' over v", "swaps"]),
    (cpu_plan, lambda u: {"u": u + 1}, {}, ["reads u at [0, 0]", "writes 'u' in place"]),
    (cpu_plan, lambda u: {"u": u + 1}, {"in_place": False}, ["writes 'u' to spare0"]),
    (cpu_plan, rings, {"keep": "all"}, ["keeps root in a ring of 3 plane(s)"]),
    (cpu_plan, centred, {}, ["the sum 'sums', kept between stages", "ends at a reduction"]),
    (cpu_plan, solve, {}, ["sweeps along axis 0: forward, back\n", "tests for a failure"]),
    (cpu_plan, turned, {"order": (1, 0)}, ["outermost: axes 1, 0", "reads u at [-2..1, -2..2]"]),
    (cpu_plan, turned, {"steps_per_pass": 3}, ["3 step(s) per pass", "up to 1 thread(s)"]),
    (gpu_plan, turned, {"steps_per_pass": 3}, ["3 step(s) per pass", "a pass of 3 step(s):"]),
    (gpu_plan, solve, {"solver": "reduction"}, ["solves along axis 0 by cyclic reduction"]),
])  # fmt: skip
def test_each_decision_has_its_words(plan, body, schedule, phrases):
    text = explain(plan(machine(body, ndim=2), None, om.Fixed(0), om.Schedule(**schedule)), "")
    assert [phrase for phrase in phrases if phrase not in text] == [], text


def test_stores_past_the_caches_are_mentioned_only_for_a_grid_beyond_them():
    m = machine(lambda u: {"v": u + 1}, ndim=2)
    texts = [explain(cpu_plan(m, (n, n)), "") for n in (16, 8192)]
    assert ["may store past the caches" in text for text in texts] == [False, True]


def test_the_scratch_memory_of_a_thread_is_listed(unoptimised):
    text = machine(rings, ndim=2).build((8, 8), "cyclic", backend="cpp").explain()
    assert re.search(r"\nrings and other scratch memory: [\d.]+ KiB for each thread\n", text)


# The forms


def plain(text):
    return re.sub(r"  # .*", "", text)


@pytest.mark.parametrize("backend", ["cpp", "cuda"], indirect=True)
def test_after_a_pass_each_kernel_is_shown_as_that_left_it(backend, unoptimised):
    m = machine(lambda u, v: {"u": v, "v": u})
    m.kernel(lambda b: None, name="idle")
    sim = m.build(8, "cyclic", backend=backend, schedule=om.Schedule(steps_per_pass=1))
    assert plain(sim.explain(after="lower")) == (
        "kernel 'step':\n%0: float64 = read v (cyclic)\n%1: float64 = read u (cyclic)\n"
        "arrays on [:]: u' <- %0\narrays on [:]: v' <- %1\n\nkernel 'idle':\n\n"
    )
    renamed = "kernel 'step':\nu takes the cells of v\nv takes the cells of u\n"
    assert sim.explain(after="rename_copies").startswith(renamed)
    assert "= Load(" in sim.explain(after="graph") and "swap" not in sim.explain("fuse_scans")
    assert re.search("^swap (u, v|v, u)$", sim.explain(after="assign_storage"), re.MULTILINE)
    with pytest.raises(KeyError, match="did you mean 'lower'"):
        sim.explain(after="lowr")


def test_a_time_tile_is_shown_from_its_lowered_form_on():
    plan = gpu_plan(machine(lambda u: {"u": u[1]}), schedule=om.Schedule(steps_per_pass=3))
    assert "step(s) of" not in explain_pass(plan, "graph")
    assert (
        plain(explain_pass(plan, "regroup_sums"))
        .split("3 step(s) of 'step':\n")[1]
        .endswith("%0[3]\n")
    )


def test_the_numpy_back_end_has_no_forms_to_show():
    sim = machine(lambda u: {"u": u + 1}).build(8, "cyclic", backend="numpy")
    with pytest.raises(ValueError, match="runs no passes"):
        sim.explain(after="lower")
