"""How a CPU loop goes along a row: cell by cell, or over every so many, with numbers of its own."""

from __future__ import annotations

from typing import NamedTuple

from ...analysis.boxes import Span
from ...analysis.ir.stages import Stage
from ..common.addressing import bound, cells
from ..syntax import cxx

EVERY, _PHASE = cxx.Name("every"), cxx.Name("phase")


class LoopStride(NamedTuple):
    axis: int
    step: int = 1
    origin: cxx.Expr = 0  # the cell that has the number 0

    @classmethod
    def of(cls, stage: Stage, step: int) -> LoopStride:
        """Without a region to follow, it goes over a row in phases."""
        inner = stage.axes[-1]
        stride = stage.strides[inner] if stage.strides else None
        return cls(inner, step, bound(stride.anchor, inner) if stride else _PHASE)

    @property
    def has_phases(self) -> bool:
        return self.step > 1 and self.origin == _PHASE

    @property
    def numbering(self) -> cxx.Statement:
        return cxx.Let(f"const om::Every<{self.step}>", EVERY, cxx.braces("", self.origin))

    def around(self, body: list[cxx.Statement]) -> list[cxx.Statement]:
        """The work on a row."""
        return [cxx.For(_PHASE, 0, self.step, [self.numbering, *body])] if self.has_phases else body

    def cell(self, number: cxx.Expr, offset: int = 0) -> cxx.Expr:
        return cxx.plus(number if self.step == 1 else cxx.call(EVERY, number), offset)

    def numbers(self, range_: cxx.Expr, offset: int = 0) -> cxx.Expr:
        """Those whose cells, moved by `offset`, lie in a range."""
        if self.step == 1:
            return range_
        return cxx.call(cxx.Member(EVERY, "within"), range_, *[offset] * bool(offset))

    def within(self, span: Span, offset: int = 0) -> cxx.Expr:
        return self.numbers(cells(span, self.axis), offset)
