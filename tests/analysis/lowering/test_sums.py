"""Weighted sums of shifted reads take fewer operations, and keep their meaning."""

import itertools

import numpy as np
import pytest
from helpers.plans import after, before, cpu_plan, machine, stages_of, stored
from numpy.lib.stride_tricks import sliding_window_view

import orthotope as om
from orthotope.analysis.ir.counts import arithmetic
from orthotope.analysis.lowering.form_stages import form_stages
from orthotope.analysis.lowering.sums import regroup_sums

RANDOM = np.random.default_rng(0)
BINOMIAL, GAUSSIAN = np.array([1.0, 4, 6, 4, 1]), np.exp(-(np.linspace(-2, 2, 5) ** 2))
WEIGHTS = {
    "binomial": np.outer(BINOMIAL, BINOMIAL),
    "gaussian": np.outer(GAUSSIAN, GAUSSIAN),
    "whole": np.outer([3.0, 5, -7], [3.0, 7, 11]),
    "sobel": np.outer([1.0, 0, -1], [1.0, 2, 1]),
    "ball": 1 / (1 + np.add.outer(*[np.arange(-2, 3) ** 2] * 2)),
    "uneven": RANDOM.normal(size=(5, 5)),
    "nearly separable": np.outer(GAUSSIAN, GAUSSIAN) * (1 + 1e-12 * RANDOM.normal(size=(5, 5))),
}


def filtering(weights):
    def body(u):
        cells = np.ndenumerate(weights)
        return {"u": sum(w * u[tuple(np.subtract(at, len(weights) // 2))] for at, w in cells if w)}

    return machine(body, weights.ndim)


def regrouped(body, ndim=1):
    return stored(after(regroup_sums, machine(body, ndim), math="fused"))["u"]


@pytest.mark.parametrize("name", WEIGHTS)
def test_a_filter_gives_what_numpy_gives(backend, name):
    sim = filtering(WEIGHTS[name]).build((9, 37), om.Clamp(), backend=backend)
    sim["u"] = data = np.random.default_rng(1).integers(-99, 99, sim.shape).astype(float)
    sim.run("step")
    is_exact = not (WEIGHTS[name] % 1).any()
    padded = np.pad(data, len(WEIGHTS[name]) // 2, "edge")
    expected = np.tensordot(sliding_window_view(padded, WEIGHTS[name].shape), WEIGHTS[name])
    np.testing.assert_allclose(sim["u"], expected, rtol=0, atol=0 if is_exact else 1e-12)


def test_a_separable_box_takes_a_third_of_the_operations():
    m = filtering(np.einsum("i,j,k", *[[0.25, 0.5, 0.25]] * 3))
    (stage,) = stages_of(cpu_plan(m))
    assert arithmetic(stage) <= 53 // 3
    assert stage.rings[-1].reach == ((0, 0), (0, 0), (-1, 1))


def test_equal_weights_are_applied_once_and_opposite_cells_meet_first():
    assert regrouped(lambda u: {"u": 0.1 * u[2] + 3 * u[1] - 3 * u[-1] - 0.1 * u[-2]}) == (
        "add(multiply(0.1, subtract(u[2], u[-2])), multiply(3.0, subtract(u[1], u[-1])))"
    )
    assert regrouped(lambda u, s: {"u": s * u[1] + 2 * u + s * u[-1]}) == (
        "add(multiply(s, add(u[-1], u[1])), multiply(2.0, u))"
    )


def test_a_long_chain_is_broken():
    def depth(ref):
        return 1 + max(map(depth, ref.operands), default=0)

    lowered = after(regroup_sums, filtering(WEIGHTS["uneven"]), math="fused")
    assert depth(lowered.effects[0].output.value) <= 12


@pytest.mark.parametrize("body", [
    lambda u: {"u": 2 * (u[1] - u) + 2 * (u[-1] - u) + u[2] - u[3]},
    lambda u: {"u": (u + 2.0**52) - 2.0**52},
    lambda u, v: {"u": ((u + v) - u) - v},
    lambda u: {"u": 0 * u[1] + 0 * u + 0 * u[-1]},
])  # fmt: skip
def test_what_would_lose_accuracy_or_a_nan_stays_as_written(body):
    assert regrouped(body) == stored(before(regroup_sums, machine(body))[0])["u"]


def test_a_written_difference_stays_whole_among_terms_that_are_regrouped():
    formula = regrouped(lambda u: {"u": sum(0.5 * (u[k + 1] - u[k]) for k in (-4, 0, 4))})
    assert formula.count("multiply") == 1
    assert all(f"subtract(u[{k + 1}], u[{k}])" in formula for k in (-4, 4))


def test_a_small_change_in_brackets_is_not_mixed_with_what_it_changes():
    formula = regrouped(lambda u: {"u": u + (1e-9 * u[1] - 2e-9 * u + 1e-9 * u[-1])})
    assert formula == "add(u, subtract(multiply(1e-09, add(u[-1], u[1])), multiply(2e-09, u)))"


def test_strict_math_regroups_nothing():
    lowered, context = before(regroup_sums, filtering(WEIGHTS["binomial"]), math="strict")
    assert regroup_sums(lowered, context) is lowered


def test_the_grouping_depends_on_no_schedule():
    m, found = filtering(WEIGHTS["ball"]), set()
    for order, keep in itertools.product([(0, 1), (1, 0)], ["all", "none"]):
        schedule = om.Schedule(order=order, keep=keep)
        found.add(stored(after(regroup_sums, m, schedule=schedule, math="fused"))["u"])
    assert len(found) == 1


def test_partial_sums_of_the_same_cells_are_made_in_one_loop():
    m = filtering(1 / (1 + np.add.outer(*[np.arange(-3, 4) ** 2] * 2)))
    (stage,) = after(form_stages, m, math="fused").stages
    assert [(len(nest.rings), len([*nest.accesses()])) for nest in stage.nests] == [(4, 7), (0, 7)]


def test_whole_weights_that_are_nearly_separable_stay_exact():
    weights = np.array([[2100, 2099, 2100], [2099, 2098, 2099], [2100, 2099, 2100]])
    terms = list(np.ndenumerate(weights))
    m = machine(
        lambda single: {"single": sum(int(w) * single[i - 1, j - 1] for (i, j), w in terms)}, 2
    )
    sim = m.build((3, 3), "cyclic")
    sim.view("single")[1, 1] = 1
    sim.run("step")
    assert sim["single"].tolist() == weights.tolist()
