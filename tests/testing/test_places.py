"""The checks know of faces, stretched cells and complex numbers."""

import numpy as np
import pytest
from hypothesis import given

import orthotope as om
from orthotope import testing

FACES = np.arange(9) ** 1.5


def diffusion(dtype="float64", faces=(), leak=0):
    m = om.Machine("Diffusion", axes="x")
    u = m.array("u", dtype, faces=faces)

    @m.kernel
    def step(b):
        t, dx = b.load(u), b.spacing("x")
        width, gap = ((dx[-1] + dx) / 2, dx) if faces else (dx, (dx + dx[1]) / 2)
        flux = (t[1] - t) / gap
        b.store(u, t + 0.1 * (flux - flux[-1]) / width + leak)

    return m


@pytest.mark.parametrize("boundary", ["cyclic", om.Mirror("face")], ids=str)
@pytest.mark.parametrize("faces", [(), "x"])
@pytest.mark.parametrize("dtype", ["float64", "complex128"])
def test_sums_weigh_each_entry_by_its_share(dtype, faces, boundary):
    grid = {"domain": FACES, "backend": "numpy"}
    testing.assert_conserved(diffusion(dtype, faces), "step", 8, boundary, sum_of="u", **grid)
    testing.assert_mirror_symmetric(diffusion(dtype, faces), "step", 8, boundary, axis="x", **grid)
    leaky = diffusion(dtype, faces, 1e-9j if dtype == "complex128" else 1e-9)
    with pytest.raises(AssertionError, match="the sum of u went from"):
        testing.assert_conserved(leaky, "step", 8, boundary, sum_of="u", **grid)


def test_a_difference_in_the_imaginary_part_alone_is_found():
    m = om.Machine("Marked", 1)
    u = m.array("u", "complex64")
    m.kernel(lambda b: b.store(u, b.load(u) + 1j * b.index(0)), name="step")
    for rtol in (0, None):
        with pytest.raises(AssertionError, match="moved by one cell"):
            testing.assert_translation_invariant(m, "step", 5, rtol=rtol, backend="numpy")


@given(testing.states(diffusion("complex64", "x"), {"x": 4}, om.Clamp()))
def test_states_have_an_entry_for_each_face(state):
    assert state["u"].shape == (5,) and state["u"].dtype == "complex64"
    assert abs(state["u"]).max() <= 100.001
