"""Pictures carry the names, coordinates and units."""

import numpy as np
import pytest

import orthotope as om


@pytest.fixture
def sim():
    m = om.Machine("Sea", axes={"z": "m", "y": None, "x": "km"})
    m.array("u", faces="x", units="m s-1")
    psi = m.array("psi", "complex128", axes="x")
    m.kernel(lambda b: b.store(psi, 1j * b.load(psi)), name="step")
    sim = m.build((3, 2, 4), om.Clamp(), domain={"z": [0, 1, 3, 7], "x": (0, 8)}, backend="numpy")
    sim["u"], sim["psi"] = np.arange(30).reshape(3, 2, 5), np.arange(4) + 2j
    return sim


def test_an_image_of_faces_is_centred_on_them(sim, tmp_path):
    panel, bar = sim.plot("u", tmp_path / "u.png", at={"z": 1}).axes
    assert [*panel.images[0].get_extent()] == [-1, 9, 0, 2] and panel.get_title() == "u at z = 2 m"
    assert (panel.get_xlabel(), panel.get_ylabel(), bar.get_ylabel()) == ("x [km]", "y", "m s-1")


def test_stretched_cells_have_their_sizes(sim, tmp_path):
    (mesh,) = sim.plot("u", tmp_path / "u.png", at={"y": 0}).axes[0].collections
    assert mesh.get_coordinates()[:, 0, 1].tolist() == [0, 1, 3, 7]
    np.testing.assert_array_equal(mesh.get_array(), sim["u"][:, 0])
    sim.animate("step", "u", tmp_path / "u.gif", at={"y": 0}, frames=2)


def test_a_complex_array_shows_both_parts(sim, tmp_path):
    real, imag = sim.plot("psi", tmp_path / "psi.png").axes[0].lines
    assert (real.get_label(), imag.get_label()) == ("psi.real", "psi.imag")
    assert real.get_xydata().tolist() == [[1, 0], [3, 1], [5, 2], [7, 3]]
    assert imag.get_ydata().tolist() == [2] * 4


def test_a_notebook_shows_the_grid_as_given(sim):
    page = sim._repr_html_()
    assert "on 3 × 2 × 4 cells" in page and "0 to 8" in page and "3 × 2 × 5" in page
