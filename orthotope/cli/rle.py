"""Patterns of Conway's Life in run-length encoded (RLE) form."""

from __future__ import annotations

import codecs
import os
import re
from pathlib import Path

import numpy as np

from ..builder.errors import BadFileError, FileError, MissingFileError
from ..builder.operations import Array

# These match lines in lower case, without white space.
_HEADER = re.compile(r"x=(\d{1,20})[,;]?y=(\d{1,20})[,;]?(?:rule=(.+?)[,;]?)?")
_RULE_COMMENT = re.compile(r"#r([bs\d]*/[bs\d]*)")  # where older programs put the rule
_CONWAY = re.compile(r"b3/?s23|s23/?b3|23/3|life|conway.*")
_LONGEST_SIDE = 20_000
_FORM = (
    "a pattern such as 'bo$2bo$3o!' is made of counts, b (dead), o (alive), $ (next row) and "
    "! (the end), and a comment starts with #."
)


class _Malformed(Exception):
    def __init__(self, cause: str, fix: str = _FORM) -> None:
        self.cause, self.fix = cause, fix


def read_rle(path: str | os.PathLike[str]) -> Array:
    """The pattern as an array of bools. Its header, `x = 3, y = 3, rule = B3/S23`, is optional."""
    try:
        data = Path(path).read_bytes()
    except OSError as error:
        kind = MissingFileError if isinstance(error, FileNotFoundError) else FileError
        raise kind(f"{path}: {error.strerror}.", "check the path.") from None
    wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    # The pattern is ASCII, so only a comment can be in some other encoding.
    text = data.decode("utf-16" if wide else "utf-8-sig", errors="replace")
    try:
        return _expand(*_parse(text))
    except _Malformed as error:
        raise BadFileError(f"{path}: {error.cause}.", error.fix) from None


def _parse(text: str) -> tuple[str, tuple[int, int] | None]:
    size, body = None, ""
    for number, written in enumerate(re.split(r"\r\n?|\n", text), start=1):
        line, rule = "".join(written.lower().split()), None
        if comment := _RULE_COMMENT.fullmatch(line):
            rule = comment[1]
        line, end, _ = line.partition("#")[0].partition("!")
        if not body and (header := _HEADER.fullmatch(line)):
            size, rule = (int(header[2]), int(header[1])), header[3]
        elif "=" in line:
            raise _Malformed(
                f"line {number}: expected one header, at the top", "write it as 'x = 3, y = 3'."
            )
        elif stray := re.search(r"[^\dbo$]", line):
            raise _Malformed(f"line {number}: unexpected {stray[0]!r}")
        else:
            body += line + end
        if rule and not _CONWAY.fullmatch(rule):
            raise _Malformed(
                f"line {number}: the rule is {rule.upper()}, but Life is B3/S23",
                "if your machine follows that rule, take it out of the file.",
            )
        if end:
            break
    return body, size


def _expand(body: str, size: tuple[int, int] | None) -> Array:
    """Turns runs such as `bo$2bo$3o!` into cells, and checks them against the header's size."""
    too_large = _Malformed(
        f"the pattern is more than {_LONGEST_SIDE} cells across", "check its counts and its header."
    )
    if re.search(r"\d{20}", body):
        raise too_large
    if re.search(r"\d!?$", body):
        raise _Malformed("the pattern ends with a count", "b, o or $ must follow it.")
    runs, row, column = [], 0, 0
    for digits, tag in re.findall(r"(\d*)([bo$])", body):
        count = int(digits or 1)
        if count == 0:
            raise _Malformed(f"'{digits}{tag}' has a count of zero", "a live cell is the letter o.")
        if tag == "o":
            runs.append((row, column, column + count))
        row, column = (row + count, 0) if tag == "$" else (row, column + count)
    if not runs:
        raise _Malformed("found no live cells")

    height, width = runs[-1][0] + 1, max(stop for *_, stop in runs)
    rows, columns = size or (height, width)
    if height > rows or width > columns:
        raise _Malformed(
            f"the pattern needs x = {width}, y = {height}, more than its header says",
            "correct the header, or remove it.",
        )
    if height < rows and not body.endswith("!"):
        raise _Malformed(
            f"the pattern stops after {height} of {rows} rows, with no closing !",
            "copy the whole of it.",
        )
    if max(rows, columns) > _LONGEST_SIDE:
        raise too_large
    pattern = np.zeros((rows, columns), bool)
    for row, first, stop in runs:
        pattern[row, first:stop] = True
    return pattern
