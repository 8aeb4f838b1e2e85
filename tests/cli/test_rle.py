"""Patterns in RLE files."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from orthotope.cli import read_rle

GLIDER = np.array([[0, 1, 0], [0, 0, 1], [1, 1, 1]], bool)
GLIDER_TEXT = "#N Glider\nx = 3, y = 3, rule = B3/S23\nbo$2bo$3o!\n"


@pytest.fixture
def parse_rle(tmp_path):
    def parse(text):
        (tmp_path / "pattern.rle").write_bytes(text.encode())
        return read_rle(tmp_path / "pattern.rle")

    return parse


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
