"""Runs the user's routines as one rank's own, with exchanges between them."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from mpi4py import MPI

from ...analysis.distributed.halos import Halo
from ...analysis.distributed.messages import messages
from ...analysis.distributed.partition import Local, Partial
from ...analysis.distributed.subdomains import Subdomain
from ...builder.ir.operations import OPERATIONS
from ...builder.ir.program import Loop, Routine, Sequence, failures_in, stored_by
from ...builder.ir.statics import Static
from ...errors import OrthotopeError, ZeroPivotError
from ..engines.base import Engine, check_converged
from ..pacing import Between
from .cancel import voting
from .communicator import Communicator, as_bytes
from .exchange import Exchange

_Run = Callable[[Routine, int, Static | None], int]


class Ranks:
    def __init__(
        self,
        team: Communicator,
        subdomain: Subdomain,
        halos: dict[Routine, list[Halo]],
        local: Local,
        engine: Engine,
    ) -> None:
        self._comm, self.subdomain, self.halos = team.comm, subdomain, halos
        self._phases, self._engine = local.phases, engine
        self._statics = frozenset(local.program.statics)
        self._messages = cache(
            lambda routine, n, statics: messages(
                subdomain.cut, subdomain.place, halos[routine][n - 1], statics
            )
        )
        self._stored = cache(lambda routine: frozenset(stored_by(routine)))
        self._pivots = cache(
            lambda routine: [x for x in failures_in(routine) if x.kind is ZeroPivotError]
        )
        self._changing: frozenset[Static] = frozenset()
        self._exchanged: set[tuple[Routine, int]] = set()
        self._exchange = Exchange(team.comm, subdomain, engine)
        partials = (x for each in local.phases.values() for phase in each for x in phase.partials)
        self._groups = {
            axes: _group(team, subdomain.cut.counts, axes)
            for axes in dict.fromkeys(x.across for x in partials)
        }

    def run(
        self, routine: Routine, steps: int | None, until: Static | None, between: Between | None
    ) -> int:
        # Any array may have been assigned since the last run.
        self._changing, self._exchanged = self._stored(routine), set()
        with voting(self._comm) as self._vote:
            limit = sys.maxsize if steps is None else steps
            return self._repeat(routine, limit, until, between, in_loop=False)

    def _repeat(
        self,
        routine: Routine,
        steps: int,
        until: Static | None,
        between: Between | None,
        in_loop: bool,
    ) -> int:
        done = 0
        while done < steps:
            if done:
                self._vote.take(in_loop)
            done += self._advance(routine, steps - done, until)
            is_met = until is not None and bool(self._engine.storage(until))
            if between:
                between(done, is_met or done == steps)
            if is_met:
                break
        return done

    def _advance(self, routine: Routine, most: int, until: Static | None) -> int:
        if routine in self.halos:
            calls = min(most, len(self.halos[routine]))
            run = self._runner(routine, calls)
            *early, last = self._phases[routine]
            for phase in early:
                self._together(run, phase.routine, 1, None)
                run = self._engine.run
                for each in phase.partials:
                    self._combine(each)
            return self._together(run, last.routine, calls, until)
        if isinstance(routine, Loop):
            self._repeat(routine.calls[0], routine.steps, routine.until, None, in_loop=True)
            check_converged(self._engine, routine)
        elif isinstance(routine, Sequence):
            for call in routine.calls:
                self._advance(call, 1, None)
        return 1

    def _together(self, run: _Run, routine: Routine, calls: int, until: Static | None) -> int:
        """All ranks meet any other failure alike, but a bad pivot lies in one rank's cells."""
        if not (pivots := self._pivots(routine)):
            return run(routine, calls, until)
        failed, own = np.zeros(len(pivots), bool), None
        try:
            calls = run(routine, calls, until)
        except OrthotopeError as error:
            own, failed[:] = error, [(type(error), error.at) == (x.kind, x.at) for x in pivots]
        self._comm.Allreduce(MPI.IN_PLACE, failed, MPI.LOR)
        if first := pivots[failed.argmax()].error() if failed.any() else own:
            raise first
        return calls

    def _runner(self, routine: Routine, calls: int) -> _Run:
        """Starts the exchange that these calls need, and gives the way to run during it."""
        statics = self._changing if (routine, calls) in self._exchanged else self._statics
        self._exchanged.add((routine, calls))
        sent, received = self._messages(routine, calls, statics)
        if not sent and not received:
            return self._engine.run
        self._exchange.start(sent, received)
        return functools.partial(self._engine.run_during, self._exchange)

    def _combine(self, partial: Partial) -> None:
        """Every rank adds the same numbers in the same order."""
        stored, group = self._engine.storage(partial.static), self._groups[partial.across]
        ours = self._engine.to_host(stored)
        parts = np.empty((group.size, *ours.shape), ours.dtype)
        group.Allgather(as_bytes(ours), as_bytes(parts))
        if partial.combine is None:
            whole = np.bitwise_or.reduce(parts.view(f"u{ours.itemsize}")).view(ours.dtype)
        else:
            combine: Any = OPERATIONS[partial.combine].evaluate
            with np.errstate(all="ignore"):
                whole = combine.reduce(parts, dtype=ours.dtype)
        self._engine.assign(stored, np.asarray(whole))

    def explain(self) -> str:
        cut, rank = self.subdomain.cut, self.subdomain.cut.rank(self.subdomain.place)
        sizes = (cut.counts, map(len, self.subdomain.own), map(len, self.subdomain.cells))
        ranks, own, held = ("×".join(map(str, each)) for each in sizes)
        lines = [f"{ranks} ranks; rank {rank} owns {own} cells, and holds {held}"]
        for routine, halos in self.halos.items():
            sent, _ = self._messages(routine, len(halos), self._stored(routine))
            volume = sum(piece.nbytes for pieces in sent.values() for piece in pieces)
            totals = sum(len(phase.partials) for phase in self._phases[routine])
            lines.append(
                f"  {routine.name!r} sends {len(sent)} message(s), {volume} bytes in all, "
                f"for every {len(halos)} call(s)"
                + f", and combines {totals} value(s)"
                * bool(totals)
            )
        return "\n".join(lines)


@cache
def _group(team: Communicator, counts: tuple[int, ...], axes: frozenset[int]) -> Any:
    """The ranks that differ from this one only along these axes."""
    place = np.unravel_index(team.rank, counts)
    first = [0 if axis in axes else k for axis, k in enumerate(place)]
    return team.comm.Split(int(np.ravel_multi_index(first, counts)), team.rank)
