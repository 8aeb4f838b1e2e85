"""The normal form of each boundary rule, against numpy.pad and against numbers worked by hand."""

import numpy as np
import pytest

import orthotope as om
from orthotope.builder.ir.boundaries import ghost_of

U = [1, 2, 4, 8]  # from the edge inwards


def outside(rule):
    """Three cells, from the edge outwards, by the formula in docs/architecture.md."""
    ghost = ghost_of(rule)
    return [
        ghost.sign * U[ghost.image(d)] + ghost.weight(d) * (ghost.amount or 0) for d in (1, 2, 3)
    ]


@pytest.mark.parametrize(("rule", "options"), [
    (om.Fixed(7), {"mode": "constant", "constant_values": 7}),
    (om.Clamp(), {"mode": "edge"}),
    (om.Mirror("face"), {"mode": "symmetric"}),
    (om.Mirror("cell"), {"mode": "reflect"}),
    (om.Neumann(0), {"mode": "symmetric"}),
], ids=str)  # fmt: skip
def test_a_ghost_is_numpys_padding(rule, options):
    assert outside(rule) == np.pad(U, (3, 0), **options)[2::-1].tolist()


@pytest.mark.parametrize(("rule", "expected"), [
    (om.Mirror("face", -1), [-1, -2, -4]),
    (om.Mirror("cell", -1), [-2, -4, -8]),
    (om.Dirichlet(10), [19, 18, 16]),  # each has the mean 10 with its image
    (om.Neumann(10), [11, 32, 54]),  # its image lies 1, 3 or 5 cells away
], ids=str)  # fmt: skip
def test_a_ghost_is_what_its_rule_means(rule, expected):
    assert outside(rule) == expected


def test_only_clamps_and_plain_mirrors_are_copies():
    copies = [om.Clamp(), om.Mirror("face"), om.Mirror("cell")]
    others = [om.Mirror("face", -1), om.Fixed(0), om.Dirichlet(0), om.Neumann(1)]
    assert [rule for rule in copies + others if ghost_of(rule).is_copy] == copies


@pytest.mark.parametrize("rule", [om.Fixed, om.Dirichlet, om.Neumann])
def test_an_amount_may_be_a_static(rule):
    wall = om.Machine("Walls", 1).scalar("wall")
    assert ghost_of(rule(wall)).amount is wall
