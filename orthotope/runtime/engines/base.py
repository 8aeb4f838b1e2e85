"""What `Simulation` needs from a back end."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any, Protocol

import numpy as np

from ...analysis.ir.host import Repeat, repeats
from ...analysis.ir.plan import Plan
from ...analysis.ir.stages import Stage
from ...builder.ir.operations import Array
from ...builder.ir.program import Kernel, Routine
from ...builder.ir.statics import Static
from ..toolchain import host
from .layout_views import ComplexView, IndirectView


class PendingExchange(Protocol):
    """Cells that are on their way into the storage, as it stood before a run."""

    present: tuple[range, ...]  # the cells that are not among them

    def poll(self) -> bool:
        """Keeps them moving, and tells whether all have come."""

    def finish(self) -> None:
        """Waits for them, and puts them in place."""


class Engine(ABC):
    name: str
    source: str
    long: frozenset[Routine] = frozenset()  # a call of these could keep Ctrl-C waiting
    steps_at_once = False  # whether Python sees only whole steps, even from a signal handler
    xp: Any = np  # the library that its arrays belong to

    @property
    def plan(self) -> Plan | None:
        """That of one that compiles."""
        return None

    def storage(self, static: Static) -> Any:
        """The static's whole allocation, not copied: an array, or an `IndirectView`."""
        planes = tuple(map(self.plane, static.planes))
        return ComplexView(planes) if len(planes) > 1 else planes[0]

    @abstractmethod
    def plane(self, static: Static) -> Any:
        """That of one that is not complex."""

    @abstractmethod
    def run(self, routine: Routine, steps: int, until: Static | None) -> int:
        """Makes `steps` calls, or fewer if one leaves `until` true, and returns how many."""

    def run_during(
        self, pending: PendingExchange, routine: Routine, steps: int, until: Static | None
    ) -> int:
        """Like `run`. It may start on the cells that are present, and it finishes the exchange."""
        pending.finish()
        return self.run(routine, steps, until)

    def tape(self, static: Static, slots: int) -> Any:
        """Memory for so many copies of a taped static, along its first dimension."""
        raise NotImplementedError

    def _exchange(self, slots: Mapping[Static, Any]) -> dict[Static, Any]:
        """Makes these the memory of taped statics, and returns what they had."""
        raise NotImplementedError

    def run_on_tape(
        self, tape: Mapping[Static, Any], slots: range, run: Callable[[int], object], at_once: bool
    ) -> None:
        """Has `run` make a call for each slot. With `at_once`, it may be asked for several."""
        own = self._exchange({static: array[slots[0]] for static, array in tape.items()})
        try:
            self._wind(tape, slots, run, at_once)
        finally:
            self._exchange(own)

    def _wind(
        self, tape: Mapping[Static, Any], slots: range, run: Callable[[int], object], at_once: bool
    ) -> None:
        for slot in slots:
            self._exchange({static: array[slot] for static, array in tape.items()})
            run(1)

    def free_memory(self) -> float:
        """The bytes that are left where its arrays lie."""
        return host.available_memory()

    @abstractmethod
    def explain(self) -> str: ...

    def batch(self, routine: Routine) -> int:
        """A number of calls that ends soon, and that loses no speed by running on its own."""
        return 1

    def time_stages(self, kernel: Kernel) -> dict[Stage, float]:
        """Makes one call, in which each stage on the grid runs alone, and gives their seconds."""
        raise NotImplementedError

    def to_host(self, stored: Any) -> Array:
        """A NumPy copy of some storage."""
        return (
            stored.unfolded(np) if isinstance(stored, IndirectView) else np.array(stored, order="C")
        )

    def unfolded(self, stored: Any) -> Any:
        """Some storage as an array, which it may be already."""
        return stored.unfolded(self.xp) if isinstance(stored, IndirectView) else stored

    def adopt(self, data: Any) -> Any:
        """The caller's data, as an array that `assign` takes."""
        return np.asarray(data)

    def assign(self, target: Any, data: Any) -> None:
        """Copies adopted data into some storage."""
        if isinstance(target, IndirectView):
            target.assign(data, self.xp)
        else:
            target[...] = self.unfolded(data)

    def borrow(self, static: Static, array: Any) -> bool:
        """Lets the kernels work in the caller's array itself, if they can. None takes it back."""
        return False

    def pin(self, static: Static, is_pinned: bool) -> None:  # noqa: B027
        """Makes `settle` bring the static back to the memory that it has now, or no longer."""

    def spares(self) -> list[Any]:
        """The arrays that hold no static just now."""
        return []

    def settle(self) -> None:  # noqa: B027
        """Moves the state back into any lent or pinned array that the kernels have swapped away."""

    def keep_pace(self) -> None:  # noqa: B027
        """Comes between batches. Where calls are queued, it waits for all but the latest batch."""

    def wait(self) -> None:  # noqa: B027
        """Returns when all calls so far have finished."""


def call_in_parts(engine: Engine, routine: Routine, repeat: Callable[[Repeat], object]) -> None:
    """Makes one call of a sequence or a loop from Python."""
    for command in repeats(routine):
        if not (command.tests_first and command.until and engine.storage(command.until)):
            repeat(command)
        if command.failure and command.until and not engine.storage(command.until):
            raise command.failure.error()
