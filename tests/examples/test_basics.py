"""TableMaker, Life, and the heat and wave equations."""

import heat_equation
import life
import numpy as np
import pytest
import table_maker
import wave_equation
from numpy.testing import assert_allclose, assert_array_equal

from orthotope.cli import read_rle

GLIDER = np.array([[0, 1, 0], [0, 0, 1], [1, 1, 1]], bool)


@pytest.mark.parametrize(
    ("boundary", "first", "last", "total"),
    [("cyclic", 80102, 70801, 363636), ("open", 102, 70809, 283644)],
)
def test_table_maker(backend, boundary, first, last, total):
    sim = table_maker.simulate(boundary, backend)
    assert sim["table"].tolist() == [first, 10203, 20304, 30405, 40506, 50607, 60708, last]
    assert sim["total"] == total


def test_a_glider_is_first_home_after_140_steps():
    sim = life.start(read_rle(life.GLIDER), (5, 7), "cpp")
    home, returns = sim["cells"], []
    for generation in range(1, 141):
        sim.run("step")
        if generation % 4 == 0:
            assert_array_equal(sim["cells"], np.roll(home, generation // 4, axis=(0, 1)))
        if np.array_equal(sim["cells"], home):
            returns.append(generation)
    assert returns == [140]
    assert sim["population"] == 5


def test_life_follows_conways_rule(backend):
    cells = np.random.default_rng(0).random((9, 13)) < 0.4
    sim = life.start(cells, cells.shape, backend)
    sim.run("step", 3)
    for _ in range(3):
        block = sum(np.roll(cells, (i, j), (0, 1)) for i in (-1, 0, 1) for j in (-1, 0, 1))
        cells = (block == 3) | (cells & (block == 4))
    assert_array_equal(sim["cells"], cells)
    assert sim["population"] == cells.sum()


def test_life_prints_the_grid(capsys):
    life.main(["--shape", "5", "7", "--steps", "140", "--backend", "numpy"])
    *rows, summary = capsys.readouterr().out.splitlines()
    assert_array_equal(np.array([row.split() for row in rows])[1:4, 2:5] == "O", GLIDER)
    assert summary == "generation 140, population 5"


@pytest.mark.parametrize(
    ("argv", "message"),
    [
        (["missing.rle"], "missing.rle: No such file"),
        (["--shape", "2", "9"], "at least 3 rows"),
        (["--steps", "-1"], "cannot be negative"),
    ],
)
def test_life_explains_bad_arguments(capsys, argv, message):
    with pytest.raises(SystemExit):
        life.main(argv)
    assert message in capsys.readouterr().err


def test_heat_converges_at_second_order():
    def error(size):
        u = heat_equation.simulate(size, 0.02, "cpp")["temperature"]
        return abs(u - heat_equation.exact(size, 0.02)).max()

    coarse, fine = error(32), error(64)
    assert np.log2(coarse / fine) == pytest.approx(2, abs=0.05)
    assert fine < 3e-4


def test_waves_converge_at_second_order():
    def error(size):
        u = wave_equation.simulate(size, 1, "cpp")["current"]
        return abs(u - wave_equation.exact(size, 1)).max()

    coarse, fine = error(64), error(128)
    assert np.log2(coarse / fine) == pytest.approx(2, abs=0.05)
    assert fine < 4e-3


def test_waves_keep_their_energy():
    sim = wave_equation.simulate(64, 0.1, "cpp")
    before = sim["energy"]
    assert before == pytest.approx(10 * np.pi**2, rel=0.01)  # |k|² / 2
    sim.run("step", 1000)
    sim.run("measure")
    assert sim["energy"] == pytest.approx(before, rel=1e-12)


@pytest.mark.parametrize(
    ("example", "name"), [(heat_equation, "temperature"), (wave_equation, "current")]
)
def test_heat_and_waves_agree_on_every_back_end(backend, example, name):
    found, expected = (example.simulate(9, 0.02, each)[name] for each in (backend, "numpy"))
    assert_allclose(found, expected, atol=1e-13)
