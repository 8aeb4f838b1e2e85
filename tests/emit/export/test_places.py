"""Names, faces, domains and complex numbers in exports, from C++, C and Fortran."""

import numpy as np
import pytest
from helpers import cmake
from helpers.drivers import build, language_of, program
from tools import needs

import orthotope as om

GRID = {"boundary": om.Robin(1, 2, 3), "domain": {"y": [0, 1, 3, 7], "x": (0, 10)}}


def basin():
    m = om.Machine("Basin", axes=("y", "x"))
    h, u = m.array("h"), m.array("u", faces="x")
    q, psi = m.array("q", components=("heat", "salt")), m.array("psi", "complex128")

    @m.kernel
    def step(b):
        depth, flow, y, x = b.load(h), b.load(u), b.coordinate("y"), b.coordinate("x")
        b.store(u, flow + (depth - depth[0, -1]) / b.spacing("x"))
        b.store(h, depth[-1, 0] + flow[0, 1] - flow + x * y)
        b.store(q, om.Vector([x + 0 * y, om.gather(om.fill(depth, om.Clamp()), {"x": x / 3})]))
        b.store(psi, b.load(psi) * 1j + y)

    return m


def expected(columns):
    sim = basin().build((3, columns), **GRID, backend="numpy")
    sim.run("step", 3)
    return np.concatenate([sim["h"], sim["u"], sim["q"][1], sim["psi"].imag], axis=None)


@pytest.mark.parametrize("toolchain", ["gcc-openmp-sanitized", "shim"])
def test_the_class(toolchain, tmp_path):
    basin().export(tmp_path, (3, 4), **GRID, language=language_of(toolchain))
    lines = ["Basin m(3, std::atoi(words[1])); m.step(3);"]
    lines += ["static_assert(Basin::om_axis_x == 1);"]
    for cell, more in [("h(", 0), ("u(", 1), ("q(m.om_component_q_salt, ", 0), ("psi_imag(", 0)]:
        lines += ["for (int j = 0; j < m.om_size_y(); ++j)"]
        lines += [f"for (int i = 0; i < m.om_size_x() + {more}; ++i)"]
        lines += [f'std::printf("%.17g ", m.{cell}j, i));']
    lines += ["if (m.om_view_h().shape[1] + 1 != m.om_view_u().shape[1]) return 1;"]
    lines += ["try { Basin other(2, 4); return 2; } catch (const std::invalid_argument&) {}"]
    driver = build(toolchain, tmp_path, program(["Basin"], lines))
    for columns in (4, 9):  # the walls stay where they are
        np.testing.assert_allclose(
            np.array(driver(columns).split(), float), expected(columns), 1e-13
        )


FORTRAN = """
program driver
  use om_Basin
  implicit none
  type(om_Basin_type) :: sim
  double precision, pointer :: h(:, :), u(:, :), q(:, :, :), psi(:, :)
  integer :: sizes(2)
  sizes([om_Basin_axis_x, om_Basin_axis_y]) = [6, 3]
  call sim%create(sizes)
  call sim%run_step(3)
  call sim%read_h(h)
  call sim%read_u(u)
  call sim%read_q(q)
  call sim%read_psi_imag(psi)
  print *, h, u, q(:, :, om_Basin_component_q_salt), psi
end program
"""


def test_fortran(tmp_path):
    needs("cmake", "gfortran")
    basin().export(tmp_path / "Basin", (3, 4), **GRID)
    (tmp_path / "driver.f90").write_text(FORTRAN)
    targets = {"Basin": "Basin_fortran"}
    cmake.write_project(
        tmp_path, "Fortran", "add_subdirectory({})", tmp_path / "driver.f90", targets
    )
    printed = cmake.run(cmake.build(tmp_path) / "driver")
    np.testing.assert_allclose(np.array(printed.split(), float), expected(6), 1e-13)
