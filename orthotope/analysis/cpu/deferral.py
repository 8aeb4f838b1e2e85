"""Lets a time tile go on through reductions, by deferring the work on scalars that needs them.

A total is *late*: it is known only once its time tile has ended. So is all that is made from one.
Work on the grid that reads a late value has to wait for it, and that ends the time tile.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from ..ir.barriers import Barrier
from ..ir.buffers import Buffer
from ..ir.effects import Output
from ..ir.plan import KernelPlan
from ..ir.stages import Stage


class _Part(NamedTuple):
    """Work on scalars that could be deferred on its own."""

    output: Output
    home: Buffer
    reads: list[Buffer]


class Deferral:
    def __init__(self, kernels: Iterable[KernelPlan]) -> None:
        stages = [(kernel, stage) for kernel in kernels for stage in kernel.stages]
        totals = (kernel.home(x.buffer) for kernel, stage in stages for x in stage.scalar_totals)
        self.late = dict.fromkeys(totals)
        parts = [
            _Part(x, kernel.home(x.buffer), [*map(kernel.home, _making(stage, [x]).reads)])
            for kernel, stage in (stages if self.late else ())
            if not (stage.axes or stage.is_guard or stage.lists or stage.gathered)
            for x in stage.outputs
        ]
        while found := [x.home for x in parts if x.home not in self.late and self.among(x.reads)]:
            self.late |= dict.fromkeys(found)
        # By identity, since two kernels may have equal outputs with different homes.
        self._deferred = {id(x.output) for x in parts if x.home in self.late}

    def among(self, homes: Iterable[Buffer]) -> list[Buffer]:
        return [home for home in dict.fromkeys(homes) if home in self.late]

    def reads(self, stage: Stage, kernel: KernelPlan) -> list[Buffer]:
        return self.among(map(kernel.home, stage.reads))

    def writes(self, stage: Stage, kernel: KernelPlan) -> list[Buffer]:
        return self.among(map(kernel.home, stage.writes))

    def split(self, stage: Stage) -> tuple[Stage | None, Stage | None]:
        """The part that is deferred, and the rest, which reads nothing that the first writes."""
        later = [output for output in stage.outputs if id(output) in self._deferred]
        now = [output for output in stage.outputs if id(output) not in self._deferred]
        if later and now:
            return _making(stage, later), _making(stage, now)
        return (stage, None) if later else (None, stage)

    def waits(self, stages: Sequence[tuple[KernelPlan, Stage]]) -> Iterator[tuple[Stage, Barrier]]:
        """The stages that wait for a total, when these run again and again."""
        pending: dict[Buffer, Barrier] = {}
        for kernel, stage in [*stages] * 2:
            later, now = self.split(stage)
            if later and (
                causes := [pending[x] for x in self.reads(later, kernel) if x in pending]
            ):
                pending |= dict.fromkeys(self.writes(later, kernel), causes[0])
            if now and (causes := [pending[x] for x in self.reads(now, kernel) if x in pending]):
                yield stage, causes[0]
                pending = {}
            for total in stage.scalar_totals:
                pending[kernel.home(total.buffer)] = Barrier("a reduction", total.origin.at)


def _making(stage: Stage, outputs: Iterable[Output]) -> Stage:
    return replace(stage, nests=(stage.nests[-1].making(outputs),))
