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
from ...analysis.distributed.partition import Local
from ...analysis.distributed.subdomains import Subdomain
from ...analysis.ir.host import Clear, Combine, Exchange, Repeat
from ...builder.ir.operations import OPERATIONS
from ...builder.ir.program import Routine, failures_in, stored_by
from ...builder.ir.statics import Static
from ...errors import OrthotopeError, ZeroPivotError
from ..engines.base import Engine, call_in_parts
from ..pacing import Before, Between
from .cancel import voting
from .communicator import Communicator, messages_of
from .exchange import HaloExchange

_Run = Callable[[Routine, int, Static | None], int]


class Ranks:
    def __init__(
        self,
        communicator: Communicator,
        subdomain: Subdomain,
        halos: dict[Routine, list[Halo]],
        local: Local,
        engine: Engine,
    ) -> None:
        self._comm, self.subdomain, self.halos = communicator.comm, subdomain, halos
        self._commands, self._engine = local.commands, engine
        self._statics = frozenset(local.program.all_statics)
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
        self._exchange = HaloExchange(communicator.comm, subdomain, engine)
        combines = (x for each in local.commands.values() for x in each if isinstance(x, Combine))
        self._groups = {
            axes: _group(communicator, subdomain.cut.counts, axes)
            for axes in dict.fromkeys(x.across for x in combines)
        }

    def run(
        self,
        engine: Engine,
        routine: Routine,
        steps: int | None,
        until: Static | None,
        between: Between | None = None,
        before: Before | None = None,
    ) -> int:
        """As `run_in_batches`. The engine is this rank's own, or stands in for it."""
        # Any array may have been assigned since the last run.
        self._engine, self._changing, self._exchanged = engine, self._stored(routine), set()
        with voting(self._comm) as self._vote:
            limit = sys.maxsize if steps is None else steps
            return self._repeat(routine, limit, until, between, before, in_loop=False)

    def batch(self, routine: Routine) -> int:
        """The calls that share an exchange."""
        return len(self.halos.get(routine, ())) or 1

    def _repeat(
        self,
        routine: Routine,
        steps: int,
        until: Static | None,
        between: Between | None,
        before: Before | None,
        in_loop: bool,
    ) -> int:
        done = 0
        while done < steps:
            if done:
                self._vote.take(in_loop)
            if before:
                before()
            done += self._advance(routine, 1 if before else steps - done, until)
            is_met = until is not None and bool(self._engine.storage(until))
            if between:
                between(done, is_met or done == steps)
            if is_met:
                break
        return done

    def _advance(self, routine: Routine, most: int, until: Static | None) -> int:
        if routine not in self._commands:
            call_in_parts(self._engine, routine, self._run_part)
            return 1
        commands, calls = self._commands[routine], 1
        run: _Run = self._engine.run
        for command in commands:
            match command:
                case Exchange():
                    calls = min(most, command.calls)
                    run = self._runner(routine, calls)
                case Repeat(part):
                    flag = until if command is commands[-1] else None
                    calls, run = self._together(run, part, calls, flag), self._engine.run
                case Clear(table, count):
                    self._engine.assign(self._entries(table, count), np.zeros((), table.dtype))
                case Combine():
                    self._combine(command)
        return calls

    def _run_part(self, command: Repeat) -> None:
        self._repeat(command.routine, command.steps, command.until, None, None, in_loop=True)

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

    def _entries(self, static: Static, count: Static | None) -> Any:
        stored = self._engine.storage(static)
        return stored[: int(self._engine.storage(count))] if count else stored

    def _combine(self, command: Combine) -> None:
        """Every rank adds the same numbers in the same order."""
        stored, group = self._entries(command.static, command.length), self._groups[command.across]
        ours = self._engine.to_host(stored)
        for message in messages_of(ours):
            if command.combine is None:
                group.Allreduce(MPI.IN_PLACE, message, MPI.BOR)
                continue
            group.Allgather(message, parts := np.empty((group.size, message.size), np.uint8))
            combine: Any = OPERATIONS[command.combine].evaluate
            with np.errstate(all="ignore"):
                message.view(ours.dtype)[:] = combine.reduce(
                    parts.view(ours.dtype), dtype=ours.dtype
                )
        self._engine.assign(stored, ours)

    def explain(self) -> str:
        cut, rank = self.subdomain.cut, self.subdomain.cut.rank(self.subdomain.place)
        sizes = (cut.counts, map(len, self.subdomain.own), map(len, self.subdomain.cells))
        ranks, own, held = ("×".join(map(str, each)) for each in sizes)
        lines = [f"{ranks} ranks; rank {rank} owns {own} cells, and holds {held}"]
        for routine, halos in self.halos.items():
            sent, _ = self._messages(routine, len(halos), self._stored(routine))
            volume = sum(piece.nbytes for pieces in sent.values() for piece in pieces)
            totals = sum(isinstance(each, Combine) for each in self._commands[routine])
            lines.append(
                f"  {routine.name!r} sends {len(sent)} message(s), {volume} bytes in all, "
                f"for every {len(halos)} call(s)"
                + f", and combines {totals} value(s)"
                * bool(totals)
            )
        return "\n".join(lines)


@cache
def _group(communicator: Communicator, counts: tuple[int, ...], axes: frozenset[int]) -> Any:
    """The ranks that differ from this one only along these axes."""
    place = np.unravel_index(communicator.rank, counts)
    first = [0 if axis in axes else k for axis, k in enumerate(place)]
    return communicator.comm.Split(int(np.ravel_multi_index(first, counts)), communicator.rank)
