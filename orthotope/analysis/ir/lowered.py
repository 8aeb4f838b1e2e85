"""The lowered form: a kernel as effects, whose values are expressions."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

from .buffers import Buffer
from .effects import Effect, Output, Turn
from .exprs import Expr, exprs_under


@dataclass(frozen=True)
class LoweredKernel:
    effects: tuple[Effect, ...]  # in the order in which they take place
    hints: Mapping[Expr, bool]  # whether to keep a value, where the cost model is not to decide
    renames: Mapping[Buffer, Buffer] = field(default_factory=dict)  # to take another's memory
    siblings: tuple[tuple[Expr, ...], ...] = ()  # values with the same reads, to be made together

    @classmethod
    def of(cls, effects: Iterable[Effect], hints: Mapping[Expr, bool]) -> LoweredKernel:
        return cls(tuple(sorted(effects, key=lambda each: (each.turn, each.round))), hints)

    def outputs(self, *turns: Turn) -> list[Output]:
        return [effect.output for effect in self.effects if effect.turn in turns]

    def with_exprs(self, new: Mapping[Expr, Expr]) -> LoweredKernel:
        """With what it says of some expressions said of others."""
        hints = {new[expr]: keep for expr, keep in self.hints.items() if expr in new}
        siblings = tuple(tuple(new[x] for x in each if x in new) for each in self.siblings)
        return replace(self, hints=hints, siblings=siblings)

    @cached_property
    def exprs(self) -> tuple[Expr, ...]:
        """Each after its operands."""
        updates = (update.value for each in self.effects for update in each.output.updates)
        return exprs_under([*(ref for each in self.effects for ref in each.roots), *updates])
