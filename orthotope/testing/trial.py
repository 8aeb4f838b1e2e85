"""What all checks share: building a machine, starting it from one state, and running it."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from ..builder.ir.program import Routine
from ..builder.ir.statics import Static
from ..errors import WrongTypeError
from ..machine import Machine
from ..simulation import Simulation
from .comparison import State, Tolerance, differences, restore, snapshot
from .data import randomize
from .errors import CheckError

Start: TypeAlias = Mapping[Any, Any] | Callable[[Simulation], object] | None
PartName: TypeAlias = str | Static | tuple[str | Static, int | str]


@dataclass(frozen=True)
class Trial:
    machine: Machine
    kernel: str | Routine
    steps: int
    state: Start
    rtol: Tolerance
    options: Mapping[str, Any]  # for Machine.build

    def __post_init__(self) -> None:
        if not isinstance(self.machine, Machine):
            raise WrongTypeError(
                f"{self.machine!r} is not a machine.", "pass the om.Machine; the check builds it."
            )

    def build(self, **changes: Any) -> Simulation:
        return self.machine.build(**{"math": "strict", **self.options, **changes})

    def baseline(self, sim: Simulation) -> tuple[State, State]:
        """Starts `sim` as the user asked, and returns its states before and after the run."""
        for name in self.rtol if isinstance(self.rtol, Mapping) else ():
            sim._static(name)
        if callable(self.state):
            self.state(sim)
        elif isinstance(self.state, Mapping | None):
            randomize(sim)
            for name, data in (self.state or {}).items():
                sim[name] = data
        else:
            raise WrongTypeError(
                f"{self.state!r} is not a state.",
                'pass a dict by static, or a function such as lambda sim: sim.run("init").',
            )
        before = snapshot(sim)
        after = self.run(sim, before)
        for name in sim if self.state is None else ():
            if np.isnan(sim[name]).all():
                raise CheckError(
                    f"after {self} from a random state, {name!r} is NaN throughout, "
                    "so the check would prove nothing.",
                    "pass state=... with numbers that the kernel can take.",
                )
        return before, after

    def run(self, sim: Simulation, start: State) -> State:
        restore(sim, start)
        sim.run(self.kernel, self.steps)
        return snapshot(sim)

    def expect(self, sim: Simulation, found: State, expected: State, fault: str, fix: str) -> None:
        if lines := differences(sim, found, expected, self.rtol):
            raise CheckError("\n  ".join([f"{fault}, after {self}:", *lines]), fix)

    def __str__(self) -> str:
        return f"{self.steps} step(s) of {getattr(self.kernel, 'name', self.kernel)!r}"


def parts(sim: Simulation, name: PartName) -> list[tuple[Static, int | None]]:
    """The components that a name such as "q" or ("q", 1) stands for."""
    if isinstance(name, tuple) and len(name) == 2:
        static = sim._static(name[0])
        return [(static, static.part(name[1]))]
    static = sim._static(name)
    return [(static, part) for part in static.parts]
