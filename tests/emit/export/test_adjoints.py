"""Exported adjoints, in programs that keep their own states and make their own reverse sweep."""

import numpy as np
import pytest
from helpers.drivers import build, language_of, program, run
from tools import needs

import orthotope as om

STEPS, SIZE = 3, 7  # which is not the size that is exported
FIRST = np.sin(np.arange(1, SIZE + 1))


def burgers():
    m = om.Machine("Burgers", 1)
    u, nu, gain = m.array("u"), m.scalar("nu", initial=0.1), m.table("gain", 1)

    @m.kernel
    def flow(b):
        v = b.load(u)
        b.store(u, v + b.load(nu) * (v[1] - 2 * v + v[-1]) - 0.1 * v * (v[1] - v[-1]))

    @m.kernel
    def squash(b):
        b.store(u, om.sin(b.load(u) + om.take(b.load(gain), 0)))
        b.store(gain, b.load(gain) + 0.25)

    m.loop("many", m.sequence("step", flow, squash), 2)
    return m


def expected(squashes):
    """The derivatives of the last sum by the first cells and by nu, from complex steps."""

    def total(change):
        u, nu = FIRST + change[:-1], 0.1 + change[-1]
        for step in range(STEPS):
            v = np.r_[2 - u[0], u, 2 - u[-1]]
            u = u + nu * (v[2:] - 2 * u + v[:-2]) - 0.1 * u * (v[2:] - v[:-2])
            u = np.sin(u + 0.25 * step) if squashes else u
        return u.sum().imag * 1e30

    return [total(1e-30j * unit) for unit in np.eye(SIZE + 1)]


@pytest.mark.parametrize("toolchain", ["clang", "shim"])
def test_a_sequence_from_cpp(toolchain, tmp_path):
    options = {"adjoint": "step", "wrt": ("u", "nu"), "language": language_of(toolchain)}
    header = (
        burgers().export(tmp_path, 20, om.Dirichlet(1), **options) / "Burgers.hpp"
    ).read_text()
    assert "step_adjoint" in header and "taped" not in header and "taping" not in header
    lines = f"""
        Burgers sim({SIZE});
        for (int i = 0; i < {SIZE}; ++i) sim.u(i) = __builtin_sin(i + 1.0), sim.u_adjoint(i) = 1;
        std::vector<Burgers> states;
        for (int k = 0; k < {STEPS}; ++k) states.push_back(sim), sim.step();
        for (int k = {STEPS}; k-- > 0;) {{
          sim.u() = states[k].u(), sim.gain() = states[k].gain();
          sim.step_adjoint();
          if (sim.u() != states[k].u() || sim.gain() != states[k].gain()) return 1;
        }}
        for (int i = 0; i < {SIZE}; ++i) std::printf("%.17g ", sim.u_adjoint(i));
        std::printf("%.17g", sim.nu_adjoint());"""
    found = build(toolchain, tmp_path, program(["Burgers"], [lines]))().split()
    np.testing.assert_allclose([*map(float, found)], expected(squashes=True), 1e-12)


def test_a_kernel_from_fortran(tmp_path):
    needs("g++", "gfortran")
    burgers().export(tmp_path, 20, om.Dirichlet(1), adjoint="flow", wrt=("u", "nu"))
    (tmp_path / "main.f90").write_text(f"""
        program main
          use om_Burgers
          type(om_Burgers_type) :: sim
          real(8), pointer :: u(:), back(:)
          real(8) :: states({SIZE}, {STEPS}), by_nu
          call sim%create([{SIZE}])
          call sim%view_u(u)
          u = [(sin(dble(i)), i = 1, {SIZE})]
          do k = 1, {STEPS}
            call sim%read_u(u)
            states(:, k) = u
            call sim%run_flow()
          end do
          call sim%view_u_adjoint(back)
          back = 1
          do k = {STEPS}, 1, -1
            call sim%view_u(u)
            u = states(:, k)
            call sim%run_flow_adjoint()
          end do
          call sim%read_u_adjoint(back)
          by_nu = sim%get_nu_adjoint()
          print *, back, by_nu
        end program
    """)
    run("g++", "-std=c++17", "-c", "Burgers.cpp", "Burgers_c.cpp", cwd=tmp_path)
    files = ["Burgers.f90", "main.f90", "Burgers_c.o"]
    (tmp_path / "Burgers.o").rename(tmp_path / "kernels.o")
    run("gfortran", *files, "kernels.o", "-lstdc++", "-o", "main", cwd=tmp_path)
    found = run(tmp_path / "main").split()
    np.testing.assert_allclose([*map(float, found)], expected(squashes=False), 1e-12)


@pytest.mark.parametrize(
    ("options", "words"),
    [({"adjoint": "many", "wrt": "u"}, "has a loop"), ({"adjoint": "flow"}, "go together")],
)
def test_what_cannot_be_exported_is_refused(options, words, tmp_path):
    with pytest.raises(om.OrthotopeError, match=words):
        burgers().export(tmp_path, 20, om.Dirichlet(1), **options)
    assert not list(tmp_path.iterdir())
