"""Tangents and pullbacks of one simulation's runs. What is built for them is used again."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Callable, Hashable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from ...analysis.derivatives.programs import Derived, adjoint_program, tangent_program
from ...arguments import one_or_several
from ...builder.ir.dtypes import is_inexact
from ...builder.ir.program import Program, Routine, stored_by
from ...builder.ir.statics import Static
from ...errors import WrongTypeError, WrongValueError
from .. import intake
from .sweeps import Sweeps
from .transfer import Values, dual_of, give_back, set_duals, take_state

if TYPE_CHECKING:
    from ...analysis.semantics.grid import Grid
    from ...simulation import Simulation

Statics = tuple[Static, ...]


class Derivatives:
    def __init__(self, build: Callable[[Program, Grid], Simulation]) -> None:
        self._build = build
        self._idle: dict[Hashable, Sweeps] = {}  # those that no pullback holds
        self._tangents: dict[Hashable, tuple[Derived, Simulation]] = {}
        self._latest: Callable[[], Sweeps | Simulation | None] = lambda: None

    def vjp(
        self,
        sim: Simulation,
        routine: Routine,
        steps: int,
        wrt: Statics,
        of: Statics | None,
        memory: int | None,
    ) -> Pullback:
        _begin(sim, routine, f"differentiate {steps} step(s) by {[x.name for x in wrt]}")
        program, routine = _as_written(sim, routine)
        key = routine, frozenset(wrt), None if of is None else frozenset(of)
        sweeps = self._idle.pop(key, None)
        for other in [*self._idle.values()]:
            other.release()
        if sim._state.team.most(sweeps is None):  # ranks drop their pullbacks at different times
            adjoint = adjoint_program(program, sim._grid, routine, wrt, of)
            sweeps = Sweeps(adjoint, self._build(*adjoint.derived[:2]))
        assert sweeps
        pullback, self._latest = Pullback(sweeps, sim._program, wrt, of), weakref.ref(sweeps)
        weakref.finalize(pullback, _rest, weakref.ref(self), key, sweeps).atexit = False
        sweeps.forward(sim, routine, steps, memory)
        return pullback

    def jvp(
        self, sim: Simulation, routine: Routine, steps: int, tangents: Values
    ) -> Callable[[Static], Any]:
        """It gives the way to read each last tangent."""
        _begin(sim, routine, f"move the tangents {[x.name for x in tangents]} by {steps} step(s)")
        program, routine = _as_written(sim, routine)
        if (key := (routine, frozenset(tangents))) not in self._tangents:
            found = tangent_program(program, sim._grid, routine, tangents)
            self._tangents[key] = found, self._build(found.program, found.grid)
        (_, _, duals), derived = self._tangents[key]
        self._latest = weakref.ref(derived)
        take_state(derived, sim)
        set_duals(derived, duals, tangents, 1)
        try:
            derived.run(routine.name, steps)
        finally:
            give_back(derived, sim, routine)
        return lambda static: dual_of(static, derived, duals, 1)

    def explain(self) -> str:
        latest = self._latest()
        return f"\n\nThe latest derivative\n\n{latest.explain()}" if latest else ""


def _begin(sim: Simulation, routine: Routine, call: str) -> None:
    sim._state.team.agree(f"{call} through {routine.name!r}")
    for static in stored_by(routine):
        sim._state.check_writable(static)


def _as_written(sim: Simulation, routine: Routine) -> tuple[Program, Routine]:
    """A solver is differentiated as a whole, and not through its iterations."""
    return sim._program.with_solvers or sim._program, sim._program.as_written(routine)


def _rest(owner: weakref.ref[Derivatives], key: Hashable, sweeps: Sweeps) -> None:
    if derivatives := owner():
        derivatives._idle[key] = sweeps


class Pullback:
    """A function that carries derivatives back through a run. `Simulation.vjp` makes one.

    You can call it many times. It does not change the simulation, and later changes to the
    simulation do not affect it.
    """

    def __init__(self, sweeps: Sweeps, program: Program, wrt: Statics, of: Statics | None) -> None:
        self._sweeps, self._program, self._wrt, self._of = sweeps, program, wrt, of
        self._lock = threading.Lock()

    def __call__(self, cotangents: Mapping[Any, Any]) -> dict[str, Any]:
        """Returns a dict with your misfit's derivative with respect to each static in `wrt`.

        Args:
            cotangents: A dict from statics to the misfit's derivative with respect to their final
                values. Those that you leave out count as zero.
        """
        derived = self._sweeps.sim
        values = checked_values(cotangents, "the cotangents", self._program, derived)
        for static in (x for x in values if self._of is not None and x not in self._of):
            raise WrongValueError(
                f"{static.name!r} has a cotangent, but was left out of `of`.", "name it there."
            )
        return on_host(self._pull(values), derived)

    def _pull(self, cotangents: Values) -> dict[Static, Any]:
        """As in JAX, a complex cotangent c and a tangent t pair as the real part of c·t."""
        derived, duals = self._sweeps.sim, self._sweeps.adjoint.derived.duals
        with self._lock:
            set_duals(derived, duals, cotangents, -1)
            self._sweeps.reverse()
            return {static: dual_of(static, derived, duals, -1) for static in self._wrt}

    def __copy__(self) -> Pullback:
        """The tape is free again when this object ends, so no other may hold it."""
        return self

    def __deepcopy__(self, _: object) -> Pullback:
        return self

    def explain(self) -> str:
        """Returns text that says what it keeps in memory, and how its kernels run."""
        return self._sweeps.explain()


def inexact_statics(names: Any, what: str, program: Program) -> Statics:
    statics = tuple(dict.fromkeys(map(program.static, one_or_several(names))))
    for static in (static for static in statics if not is_inexact(static.dtype)):
        raise WrongTypeError(
            f"{static.name!r}, which is in {what}, has no derivative: it was declared "
            f"{static.dtype} at {static.at}.",
            "name only float and complex statics.",
        )
    return statics


def checked_values(given: Any, what: str, program: Program, sim: Simulation) -> dict[Static, Any]:
    if not isinstance(given, Mapping):
        raise WrongTypeError(
            f"{what} cannot be {type(given).__name__}.", 'pass a dict by name, as in {"u": array}.'
        )
    if len(statics := inexact_statics(given, what, program)) < len(given):
        raise WrongValueError(f"{what} name one static twice.", "give each once.")
    pairs = zip(statics, given.values(), strict=True)
    return {x: intake.assignable(data, x, sim._grid, False, sim._engine) for x, data in pairs}


def on_host(values: Values, sim: Simulation) -> dict[str, Any]:
    """NumPy's arrays, and its numbers for scalars."""
    arrays = (x if isinstance(x, np.ndarray) else sim._engine.to_host(x) for x in values.values())
    return {static.name: x if x.ndim else x[()] for static, x in zip(values, arrays, strict=True)}
