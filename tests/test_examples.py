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
GLIDER_TEXT = "#N Glider\nx = 3, y = 3, rule = B3/S23\nbo$2bo$3o!\n"


@pytest.mark.parametrize(
    ("boundary", "first", "last", "total"),
    [("cyclic", 80102, 70801, 363636), ("open", 102, 70809, 283644)],
)
def test_table_maker(backend, boundary, first, last, total):
    sim = table_maker.simulate(boundary, backend)
    assert sim["table"].tolist() == [first, 10203, 20304, 30405, 40506, 50607, 60708, last]
    assert sim["total"] == total


@pytest.fixture
def parse_rle(tmp_path):
    def parse(text):
        (tmp_path / "pattern.rle").write_bytes(text.encode())
        return read_rle(tmp_path / "pattern.rle")

    return parse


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


@pytest.mark.parametrize(
    "text",
    [
        GLIDER_TEXT,
        GLIDER_TEXT.replace("\n", "\r\n"),
        GLIDER_TEXT.replace("\n", "\r"),
        GLIDER_TEXT.upper(),
        GLIDER_TEXT.lower(),
        GLIDER_TEXT + "Anything may follow the end, even x = 1.",
        "bo$2bo$3o",
        "b o b $ 2b o $ 3o ! a glider",
        "\n  #C Look! x = 5\n\nx=3,y=3\n\tbo$2\nb\n#C between\no$3o$\n!",
        "x = 3, y = 3  # no rule\nbo$  # the first row\n2bo$3o",
        "x = 3 y = 3 rule = 23/3\nbo$2bo$3o!",
        "x = 3, y = 3, rule = S23/B3\nbo$2bo$3o!",
        "x = 3, y = 3, rule = Life\nbo$2bo$3o!",
        "#R -1 -1\n#r 23/3\nbo$2bo$3o!",
    ],
)
def test_rle_is_read_as_people_type_it(parse_rle, text):
    assert_array_equal(parse_rle(text), GLIDER)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_rle_is_read_as_editors_save_it(tmp_path, encoding):
    path = tmp_path / "glider.rle"
    path.write_text("#O Zoë\n" + GLIDER_TEXT, encoding)
    assert_array_equal(read_rle(path), GLIDER)


def test_rle_counts_span_lines_and_the_header_keeps_empty_cells(parse_rle):
    expected = np.zeros((5, 14), bool)
    expected[0, :12] = expected[3, 1] = True
    assert_array_equal(parse_rle("x = 14, y = 5\n1\n2o3$bo!"), expected)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no live cells"),
        ("!Name: Glider\n.O.\n..O\nOOO", "no live cells"),
        ("#C\nx = 3, y = 3, rule = B36/S23\n3o!", "line 2: the rule is B36/S23"),
        ("#r 23/36\n3o!", "line 1: the rule is 23/36"),
        ("x = 3\n3o!", "line 1: expected one header"),
        ("3o$\nx = 3, y = 3\n3o!", "line 2: expected one header"),
        ("bo$\n2b0$3q!", "line 2: unexpected 'q'"),
        ("bo$2bo$3!", "ends with a count"),
        ("bo$2b0$3o!", "count of zero"),
        ("99999999999o!", "cells across"),
    ],
)
def test_bad_rle_is_refused(parse_rle, text, message):
    with pytest.raises(ValueError, match=message):
        parse_rle(text)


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
