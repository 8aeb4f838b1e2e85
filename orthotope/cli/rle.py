"""Patterns of Conway's Life in run-length encoded (RLE) form, as Golly documents it."""

from __future__ import annotations

import codecs
import os
import re
from pathlib import Path

import numpy as np

from ..builder.ir.operations import Array
from ..errors import BadFileError, FileError, MissingFileError

# These match lines in lower case, without white space.
_HEADER = re.compile(r"x=(\d{1,20})[,;]?y=(\d{1,20})[,;]?(?:rule=(.+?)[,;]?)?")
_RULE_COMMENT = re.compile(r"#r([bs\d]*/[bs\d]*(:.*)?)")  # where older programs put the rule
# A suffix such as :T64,64 gives a grid, but the simulation has its own.
_CONWAY = re.compile(r"(b3/?s(23|32)|s(23|32)/?b3|(23|32)/3|life|conway.*)(:[ptkcs][\d*+,-]*)?")
_LONGEST_SIDE = 20_000
_FORM = (
    "a pattern such as 'bo$2bo$3o!' is made of counts, b (dead), o (alive), $ (next row) and "
    "! (the end), and a comment starts with #."
)


class _Malformed(Exception):
    def __init__(self, cause: str, fix: str = _FORM) -> None:
        self.cause, self.fix = cause, fix


def read_rle(path: str | os.PathLike[str]) -> Array:
    """Reads a pattern of the Game of Life from an RLE file, as a 2-D NumPy array of bools.

    The file's header, such as `x = 3, y = 3, rule = B3/S23`, is optional.
    """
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
    size, body, rule = None, "", None
    for number, written in enumerate(re.split(r"\r\n?|\n", text), start=1):
        line = "".join(written.split())
        if not rule and (comment := _RULE_COMMENT.fullmatch(line.lower())):
            rule = number, comment[1]
        line, end, _ = line.partition("#")[0].partition("!")
        if not body and (header := _HEADER.fullmatch(line.lower())):
            size, rule = (
                (int(header[2]), int(header[1])),
                (number, header[3]) if header[3] else rule,
            )
            continue
        if line and rule and not _CONWAY.fullmatch(rule[1]):
            break  # the rule is the cause of any other states
        if "=" in line:
            raise _Malformed(
                f"line {number}: expected one header, at the top", "write it as 'x = 3, y = 3'."
            )
        if stray := re.search(r"[^\dbo.a$]", line, re.IGNORECASE):
            raise _Malformed(f"line {number}: unexpected {stray[0]!r}")
        body += line + end
        if end:
            break
    if rule and not _CONWAY.fullmatch(rule[1]):
        raise _Malformed(
            f"line {rule[0]}: the rule is {rule[1].upper()}, but Life is B3/S23",
            "if your machine follows that rule, take it out of the file.",
        )
    return _two_states(body, has_header=size is not None), size


def _two_states(body: str, has_header: bool) -> str:
    """Spells the cells as b and o. Golly also takes . and A, from its rules with more states."""
    if "B" in body and ("A" in body or "O" not in body.upper()):
        raise _Malformed("B is a third state, but Life has two", "write b (dead) or o (alive).")
    if "." in body and not has_header and not re.search(r"[$!]", body):
        raise _Malformed("this is a picture of cells, with no $ between its rows")
    return body.lower().replace(".", "b").replace("a", "o")


def _expand(body: str, size: tuple[int, int] | None) -> Array:
    """Turns runs such as `bo$2bo$3o!` into cells. The header's size can only add dead ones."""
    too_large = _Malformed(
        f"the pattern is more than {_LONGEST_SIDE} cells across", "check its counts."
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
    if not runs and (size is None or (any(size) and not body)):
        raise _Malformed("found no live cells")

    needed = (runs[-1][0] + 1, max(stop for *_, stop in runs)) if runs else (0, 0)
    if max(needed) > _LONGEST_SIDE:
        raise too_large
    if size is None or max(size) > _LONGEST_SIDE:
        size = needed
    pattern = np.zeros(np.maximum(size, needed), bool)
    for row, first, stop in runs:
        pattern[row, first:stop] = True
    return pattern
