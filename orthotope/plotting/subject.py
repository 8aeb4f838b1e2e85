"""What plotting needs to know of a simulation."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from ..analysis.ir.plan import Plan
from ..analysis.semantics.grid import Grid
from ..builder.ir.program import Program, Routine
from ..builder.ir.statics import Static


class Subject(NamedTuple):
    program: Program
    grid: Grid
    backend: str
    plan: Plan | None
    read: Callable[[Static], Any]
    run: Callable[[Routine, int], object]
    lead: Callable[[Callable[[], object]], object]  # does what only one rank should
