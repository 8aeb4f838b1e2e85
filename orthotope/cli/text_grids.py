"""Reads a grid from text, as NumPy, pandas and spreadsheets save it.

Each line is a row, along the first axis. Titles, and labels above or before the numbers, are left
out. What could be read in two ways is refused.
"""

from __future__ import annotations

import csv
import itertools
import re
import statistics
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ..builder.ir.operations import Array
from ..errors import BadFileError, FileError

_MISSING = {"", "na", "n/a", "#n/a", "null", "none", "-", "--"}
_TRUTHS = {"true": 1, "false": 0}
_SPELLING = str.maketrans({"−": "-", ",": ".", "d": "e", "D": "e"})  # Fortran writes 1.0D+00
_GROUPED = r"[-+]?[1-9]\d{0,2}([%s]\d{3})+"  # as with a mark between thousands
_COMMENT = re.compile(r"(^| )#(?!N/A|[A-Z/0]+[!?]).*")  # but not a spreadsheet's #DIV/0!


class _Row(NamedTuple):
    line: int
    fields: list[str]


def read_text(path: Path, shape: tuple[int | None, ...]) -> Any:
    """A masked array, in which empty cells are missing. None in `shape` stands for any size."""
    if len(shape) > 2:
        raise BadFileError(
            f"{path} can hold two dimensions, and the array has {len(shape)}.",
            "set each component from a file of its own, or use .npy.",
        )
    rows, delimiter = _rows(path)
    body = _without_titles(rows, path)
    cells, lines = _table(body, path)
    header = next((row.fields for row in rows[::-1] if row.line < body[0].line), [])
    if header[:1] == [""] and len(header) == cells.shape[1] and all(header[1:]):
        cells = cells[:, 1:]  # pandas and R leave the column of row labels unnamed
    cells, lines = _without_labels(cells, lines, shape)
    numbers = _numbers(cells, lines, delimiter, path)
    if len(shape) == 1 and 1 in numbers.shape:
        return numbers.ravel()
    return numbers


def _rows(path: Path) -> tuple[list[_Row], str]:
    """Those that are not blank, and the mark between their fields."""
    try:
        text = path.read_text(encoding="utf-8-sig", errors="replace")
    except OSError as error:
        raise FileError(f"{path} cannot be read: {error.strerror}.", "check the path.") from None
    if "\0" in text:
        raise BadFileError(f"{path} is not text in UTF-8.", "save it as CSV, in UTF-8.")
    lines = [_COMMENT.sub("", line) if "#" in line else line for line in text.split("\n")]
    delimiter = _delimiter(lines)
    if delimiter == " ":
        lines = [" ".join(line.split()) for line in lines]
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    try:
        rows = [_Row(reader.line_num, [x.strip() for x in fields]) for fields in reader]
    except csv.Error as error:
        raise BadFileError(f"{path}, line {reader.line_num}: {error}.", "mend it.") from None
    return [row for row in rows if row.fields not in ([], [""])], delimiter


def _delimiter(lines: list[str]) -> str:
    """That of most lines with digits, since a title may have another. More digits win a tie."""
    digits = {line: sum(map(line.count, "0123456789")) for line in lines}
    voters = sorted(filter(digits.get, lines), key=digits.__getitem__, reverse=True) or lines[:1]
    return statistics.mode(next((x for x in "\t;,|" if x in line), " ") for line in voters)


def _without_titles(rows: list[_Row], path: Path) -> list[_Row]:
    """Those above the numbers, and below. One may hold a date, but is then of another length."""
    numeric = [k for k, row in enumerate(rows) if any(map(_is_number, row.fields))]
    widths = {len(rows[k].fields) for k in numeric if not _is_word(rows[k].fields[0])}
    numeric = [k for k in numeric if not widths or len(rows[k].fields) in widths]
    if not numeric:
        raise BadFileError(f"{path} holds no numbers.", "write one row of the grid on each line.")
    titles = [
        k
        for k in (*range(numeric[0]), *range(numeric[-1] + 1, len(rows)))
        if any(map(_is_word, rows[k].fields))
    ]
    first = max((k + 1 for k in titles if k < numeric[0]), default=0)
    return rows[first : min((k for k in titles if k > numeric[-1]), default=None)]


def _table(rows: list[_Row], path: Path) -> tuple[Array, Array]:
    """The fields, and the line of each row. A row may have empty fields past the others' end."""
    width = min(len(row.fields) for row in rows if any(row.fields))
    shortest = next(row for row in rows if len(row.fields) == width)
    for row in rows:
        if any(row.fields[width:]):
            raise BadFileError(
                f"{path} has {width} field(s) on line {shortest.line}, and {len(row.fields)} on "
                f"line {row.line}.",
                "give every row the same length, and start a title with #.",
            )
    cells = np.array([(row.fields + [""] * width)[:width] for row in rows], object)
    return cells, np.array([row.line for row in rows])


def _without_labels(
    cells: Array, lines: Array, shape: tuple[int | None, ...]
) -> tuple[Array, Array]:
    """Empty rows, and numbers that may be labels, go only if there are too many for the shape."""
    if all(_is_word(x) or not x for x in cells[:, 0]) and any(map(_is_word, cells[:, 0])):
        cells = cells[:, 1:]
    for axis in (0, 1):
        if cells.shape[axis] not in (shape[axis : axis + 1] if len(shape) == 2 else shape):
            is_kept = (cells != "").any(axis=1 - axis)
            cells, lines = cells.compress(is_kept, axis), lines if axis else lines[is_kept]
    has_corner = cells.size and not _is_number(cells[0, 0])
    if has_corner and tuple(n - 1 for n in cells.shape) in (shape, (*shape, 1)):
        return cells[1:, 1:], lines[1:]
    is_numbered = cells[:1].tolist() == [[*map(str, range(cells.shape[1]))]]  # as by pandas
    if is_numbered and cells[1:].shape in (shape, (*shape, 1)) and "." in "".join(cells.flat):
        return cells[1:], lines[1:]
    return cells, lines


def _numbers(cells: Array, lines: Array, delimiter: str, path: Path) -> Any:
    def refusal(field: str, cause: str, fix: str) -> BadFileError:
        row, column = np.argwhere(cells == field)[0]
        return BadFileError(
            f"{path}, line {lines[row]}, field {column + 1}: {field!r} {cause}.", fix
        )

    fields = cells.ravel().tolist()
    commas, points = ([x for x in fields if mark in x] for mark in ",.")
    for mark, marked in ((",", commas), (".", points * (delimiter == ";"))):
        is_mixed = mark == "," and points
        if marked and (is_mixed or all(re.fullmatch(_GROUPED % mark, x) for x in marked)):
            fix = "save the numbers with decimal points and no marks between thousands, as CSV."
            raise refusal(marked[0], f"may have its {mark!r} before decimals or thousands", fix)
    numbers = list(map(_number, fields))
    holes = np.array([x is None for x in numbers])
    for field in itertools.compress(fields, holes):
        if _is_word(field):
            raise refusal(field, "is not a number", "correct it, or leave the cell empty.")
    data = np.array([0 if x is None else x for x in numbers])
    data = data.astype(float) if data.dtype == object else data
    return np.ma.array(data, mask=holes).reshape(cells.shape)


def _number(field: str) -> int | float | complex | None:
    """Integers stay exact."""
    if "_" in field:  # which Python would skip
        return None
    try:
        return int(field) if field.lstrip("+-").isdigit() else float(field)
    except ValueError:
        pass
    with suppress(ValueError):
        spelled = field.translate(_SPELLING)
        return complex(spelled) if re.search(r"(\d|nan|inf)j", spelled) else float(spelled)
    return _TRUTHS.get(field.lower())


def _is_number(field: str) -> bool:
    return _number(field) is not None or bool(re.fullmatch(r"[-+]?\d[\d.,]*", field))


def _is_word(field: str) -> bool:
    return field.lower() not in _MISSING and _number(field) is None
