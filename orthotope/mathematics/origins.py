"""Finds the coordinates of which an expression does not say where they start.

One that is always written x + h / 2, with h its width, is measured from the wall.
"""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from typing import Any

import sympy as sp
from sympy.core.function import AppliedUndef

from ..builder.ir.graph import Const, Load
from ..builder.ir.statics import Static
from ..builder.values import nodes_of


def bare_coordinates(
    expression: Any, widths: Mapping[Any, Any], fields: Mapping[Any, Any]
) -> set[Any]:
    meanings = _meanings(fields)
    bare, seen, pending = set(), set(), [expression]
    while pending:
        if (e := pending.pop()) in seen or isinstance(e, AppliedUndef):
            continue
        seen.add(e)
        if e in widths:
            bare.add(e)
        elif isinstance(e, sp.Derivative):
            pending.append(e.expr)
        else:
            pending += set(e.args) - (_from_the_wall(e, widths, meanings) if e.is_Add else set())
    return bare


def _meanings(fields: Mapping[Any, Any]) -> dict[Any, Any]:
    """What each symbol holds, so that a width is known under any of its names."""
    meanings: dict[Any, Any] = {}
    scalars: dict[Static, Any] = {}
    for symbol, value in fields.items():
        match nodes_of(value)[0].op:
            case Const(number) if symbol.is_Symbol is True:
                meanings[symbol] = sp.S(number + 0)
            case Load(static) if symbol.is_Symbol is True and not static.axes:
                meanings[symbol] = scalars.setdefault(static, symbol)
    return meanings


def _from_the_wall(total: Any, widths: Mapping[Any, Any], meanings: Mapping[Any, Any]) -> set[Any]:
    """The terms c x of a sum that also has c h / 2 for each, as SymPy multiplies brackets out."""
    halves = {}
    for term in total.args:
        factor, x = term.as_independent(*widths, as_Add=False)
        if x in widths:
            halves[term] = factor * widths[x] / 2
    # A whole number is as likely to be what it seems: 2 x + 1 says nothing of half a cell.
    others = [x for x in total.args if not x.has(*widths) and not (x.is_Number and x % 1 == 0)]
    wanted = sp.Add(*halves.values()).xreplace(meanings)
    for count in range(1, len(halves) + 1):
        for terms in itertools.combinations(others, count):
            ratio = (sp.Add(*terms).xreplace(meanings) / wanted).cancel()
            if ratio.is_number and ratio.is_real and abs(ratio - 1) < 1e-12:
                return set(halves)
    return set()
