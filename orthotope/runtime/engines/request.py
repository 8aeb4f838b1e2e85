"""What a back end is asked to build. It is planned only when something needs the plan."""

from __future__ import annotations

import hashlib
import io
import pickle
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, cached_property
from pathlib import Path
from typing import Any, Generic, TypeVar
from uuid import UUID

from ...analysis.hardware import Target
from ...analysis.ir.plan import Plan
from ...analysis.legality.user_schedule import check_schedule
from ...analysis.schedule import Schedule
from ...analysis.semantics.grid import Grid
from ...builder.ir.program import Program
from ..toolchain.cache import cached

AnyPlan = TypeVar("AnyPlan", bound=Plan)
T = TypeVar("T")

_FEW_NODES = 300  # these are planned sooner than their plan is found


@dataclass(frozen=True)
class Request(Generic[AnyPlan]):
    planner: Callable[[Program, Grid, Any, Schedule, str], AnyPlan]
    program: Program
    grid: Grid
    target: Target
    schedule: Schedule
    math: str
    may_alias: frozenset[frozenset[str]]

    @cached_property
    def plan(self) -> AnyPlan:
        plan = self.planner(self.program, self.grid, self.target, self.schedule, self.math)
        check_schedule(plan)
        return replace(plan, may_alias=self.may_alias)

    def remembered(self, make: Callable[[AnyPlan], T]) -> T:
        """What `make` gives for the plan: from the cache, if this was asked for before."""
        if sum(len(kernel.graph.nodes) for kernel in self.program.kernels) < _FEW_NODES:
            return make(self.plan)

        def write(path: Path) -> None:
            path.write_bytes(pickle.dumps(make(self.plan)))

        path = cached([_version(), make.__qualname__, self._digest()], ".plan", write)
        found: T = pickle.loads(path.read_bytes())
        return found

    def _digest(self) -> str:
        """Pickling leaves nothing out. At worst, two equal requests get different digests."""
        chosen, aliases = (
            sorted(x.name for x in self.grid.chosen),
            sorted(map(sorted, self.may_alias)),
        )
        pickler = pickle.Pickler(file := io.BytesIO())
        pickler.dispatch_table = {UUID: lambda _: (str, ())}  # which is new in each process
        grid = replace(self.grid, chosen=frozenset())
        pickler.dump((self.program, grid, chosen, self.target, self.schedule, self.math, aliases))
        return hashlib.sha256(file.getvalue()).hexdigest()


@cache
def _version() -> str:
    """It changes with any file of the package."""
    files = (path for path in Path(__file__).parents[2].rglob("*.*") if path.suffix != ".pyc")
    return repr(sorted((str(x), x.stat().st_size, x.stat().st_mtime_ns) for x in files))
