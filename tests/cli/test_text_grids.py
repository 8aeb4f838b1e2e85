"""Grids as NumPy, pandas and spreadsheets save them, and as people type them."""

import numpy as np
import pandas
import pytest

import orthotope as om
from orthotope.cli.text_grids import read_text

GRID = np.array([[1.5, -2, 30], [0.25, 5000, 6]])


@pytest.fixture
def path(tmp_path):
    return tmp_path / "grid.csv"


def read(path, text, shape=(2, 3)):
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return read_text(path, shape).tolist()


@pytest.mark.parametrize(
    "text",
    [
        "1.5,-2,30\n.25,5000,6",
        "\ufeff1.5,-2,30\r\n0.25,5000,6\r\n\r\n",
        "1.5,-2,30\r0.25,5e3,+6\r",
        "1,5;-2;30\n0,25;5000;6\n",
        "sep=;\n1,5;−2;30;\n0,25;5,0E+03;6;\n;;;\n",
        "1,5\t-2\t30\n0,25\t5000\t6\n",
        '"1,5","-2","30"\n"0,25", "5000", "6"\n',
        "  1.5  -2.0D+00\xa030\n\n  0.25 5000 6  # the second\n",
        "1.5 \t-2\t30\n0.25\t5000\t6\t\n",
        "Depth in 2024,,\n,,\na,b,c\n1.5,-2,30\n0.25,5000,6\nSource: a survey,,\n",
        "Depth on 12 May 2024\n1.5 -2 30\n0.25 5000 6\n",
        "Tiefe über Grund\n1,5;-2;30\n0,25;5000;6\n".encode("cp1252"),
        ",,,\n,1.5,-2,30\n,0.25,5000,6\n",
        '"","V1","V2","V3"\n"1",1.5,-2,30\n"2",0.25,5000,6\n',
        "Survey 2024-03-01, site 12\n1.5 -2 30\n.25 5e3 6\n",
        "place,a,b,c\nnorth,1.5,-2,30\nsouth,0.25,5000,6\n",
        "y\\x,0.1,0.2,0.3\n10,1.5,-2,30\n20,0.25,5000,6\n",
    ],
)
def test_each_spelling_gives_the_grid(path, text):
    assert read(path, text) == GRID.tolist()


@pytest.mark.parametrize(
    "save",
    [
        lambda path, x: np.savetxt(path, x),
        lambda path, x: np.savetxt(path, x, delimiter=",", header="run 1, 2, 3", footer="end"),
        lambda path, x: pandas.DataFrame(x).to_csv(path),
        lambda path, x: pandas.DataFrame(x).to_csv(path, sep=";", decimal=","),
        lambda path, x: pandas.DataFrame(x).add_prefix("x").to_csv(path, index=False),
        lambda path, x: pandas.DataFrame(x).add_prefix("x").to_csv(path),
        lambda path, x: pandas.DataFrame(x).to_csv(path, index=False),
    ],
)
@pytest.mark.parametrize("shape", [(4, 3), (4,)])
def test_what_libraries_save_comes_back_exactly(path, save, shape):
    save(path, grid := np.random.default_rng(0).normal(size=shape))
    assert read_text(path, shape).tolist() == grid.tolist()


def test_other_types_and_empty_cells(path):
    np.savetxt(path, GRID * (1 - 2j))
    assert read_text(path, (2, 3)).tolist() == (GRID * (1 - 2j)).tolist()
    assert read(path, f"{2**62 + 1},1", (2,)) == [2**62 + 1, 1]
    assert np.isnan(read(path, "(nan+nanj)", (1,))[0].imag)
    assert read(path, "TRUE;FALSE\n", (None,)) == [1, 0]
    assert read(path, ",,\n1,NA,#N/A\n") == [[None] * 3, [1, None, None]]
    assert read(path, "inf\n-inf\n", (2,)) == [np.inf, -np.inf]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1,2,3\n4,5\n", "2 field.* on line 2, and 3 on line 1"),
        ("1,2,3\n\n4,five,6\n", "line 3, field 2: 'five' is not a number"),
        ("1,2,3\n4,#DIV/0!,6\n", "'#DIV/0!' is not a number"),
        ("1,2,3\n4,5%,1_0\n", "'5%' is not a number"),
        ('1,2,3\n4,"5,000",6\n', "line 2, field 2: '5,000' may have its ',' before decimals or"),
        ("1;2;3\n4;5.000;6\n", "'5.000' may have"),
        ("1,5;2;3\n4;5.000,5;6\n", "may have"),
        ("1\t2\t3\n4\t5\t6\n".encode("utf-16"), "not text in UTF-8"),
        ("", "holds no numbers"),
    ],
)
def test_what_is_unclear_is_refused_by_its_line(path, text, message):
    with pytest.raises(om.OrthotopeError, match=message):
        read(path, text)
