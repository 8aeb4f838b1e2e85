"""A simulation whose arrays are spread over ranks, and are read and assigned whole."""

from __future__ import annotations

import itertools
import zlib
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from mpi4py import MPI

from .analysis.boxes import WHOLE
from .analysis.distributed.decomposition import Coordinates, decompose
from .analysis.distributed.halos import halos
from .analysis.distributed.messages import Piece
from .analysis.distributed.partition import for_subdomain
from .analysis.distributed.subdomains import Subdomain
from .analysis.schedule import Schedule, Schedules
from .analysis.semantics.grid import Grid
from .analysis.solvers.generate import without_solvers
from .build import Options, simulate, state_bytes
from .builder.ir.fingerprint import fingerprint
from .builder.ir.program import Program, Routine
from .builder.ir.statics import Static
from .runtime.binding import Bindings
from .runtime.engines.allocation import check_room
from .runtime.engines.layout_views import IndirectView
from .runtime.mpi import job
from .runtime.mpi.communicator import Communicator
from .runtime.mpi.driver import Ranks
from .runtime.mpi.state import SharedState
from .simulation import Simulation


class Distributed(Simulation):
    def __init__(
        self, program: Program, grid: Grid, options: Options, comm: Any, check: bool = False
    ) -> None:
        communicator = Communicator.of(comm)
        again = partial(Distributed, program, grid, options, comm, check)
        kernels = f"with kernels of checksum {fingerprint(program.routines)[:8]}"
        communicator.agree(
            f"build {program.owner.name!r} on {grid.shape} cells, {kernels}" + ", checked" * check
        )
        program, grid = without_solvers(program, grid)
        if check:
            communicator.lead(partial(check_room, grid, state_bytes(program, grid)))
        counts = tuple(comm.dims) if isinstance(comm, MPI.Cartcomm) else None
        cut = decompose(program, grid, comm.size, counts)
        deep = halos(program, cut, options.schedule or Schedule())
        depths = [len(deep.get(routine, ())) for routine in program.routines]
        sides = "; ".join(map(str, grid.as_given.boundary))
        sides += f", in a domain of checksum {zlib.crc32(repr(grid.domain).encode())}" * any(
            grid.domain
        )
        communicator.agree(f"cut {cut.counts}, with {depths} calls for each exchange, and {sides}")
        place = cut.place(comm.rank if cut.axes else 0)
        subdomain = Subdomain.of(program, cut, place, itertools.chain(*deep.values()))
        local = for_subdomain(program, deep, subdomain)
        if isinstance(given := options.schedule, Schedules):
            own = {part: given.of_routine(each) for each in deep for part in local.parts(each)}
            options = options._replace(schedule=replace(given, own=own))
        threads = job.share_node(communicator.comm, uses_gpu=options.backend == "cuda")
        options = options._replace(threads=options.threads or threads)
        self._local = simulate(local.program, local.grid, options)
        derived = options.for_derivatives(self._local._grid, self._local._engine)
        derive = partial(Distributed, options=derived, comm=comm)
        super().__init__(program, grid, self._local._engine, again, derive, check)
        self._communicator, self._subdomain = communicator, subdomain
        held = partial(self._own, margins=True)
        self._bindings = Bindings(program, self._local._grid, self._engine, held)
        self._local._bindings = self._bindings
        self._state = SharedState(
            program, self._engine, self._bindings, self._lock, communicator, subdomain
        )
        self._ranks = Ranks(communicator, subdomain, deep, local, self._engine)
        self._drive, self._batch = self._ranks.run, self._ranks.batch

    @property
    def part(self) -> tuple[slice, ...]:
        spans = self._within(self._subdomain.place, None, margins=False)
        return tuple(self._global(axis, cells, margins=False) for axis, cells in enumerate(spans))

    def explain(self, after: str | None = None) -> str:
        return f"{self._ranks.explain()}\n\n{super().explain(after)}"

    def _call(self, routine: Routine) -> int:
        self._agree(routine, 1, None)
        return self._run_in_batches(routine, 1, None, None)

    def read(self, name: str | Static, margins: bool = False) -> Any:
        if not (static := self._static(name)).axes:
            return super().read(static)
        self._communicator.agree(f"read {static.name!r}" + " with margins" * bool(margins))
        cut, team = self._subdomain.cut, self._communicator
        whole = np.empty(self._grid.shape_of(static, margins), static.dtype)
        counts = (cut.busy(axis) if axis in static.axes else 1 for axis in range(self._grid.ndim))
        for place in np.ndindex(*counts):
            piece, owner = Piece(static, self._within(place, static, margins)), cut.rank(place)
            data = (
                self._engine.to_host(self._cells(static, margins)) if owner == team.rank else None
            )
            whole[self._index(piece, margins)] = team.broadcast(data, owner)
        whole.flags.writeable = False
        return whole

    @property
    def _home(self) -> Any:
        return np

    def _snapshot(self, static: Static, margins: bool = False) -> Any:
        return np.array(self.read(static, margins))

    def _copy(self, static: Static, source: Simulation) -> None:
        """The two may be cut in different ways."""
        self._assign(static, source._snapshot(static, margins=True), margins=True)

    def _assign(self, static: Static, data: Any, margins: bool) -> None:
        self._communicator.agree(f"assign {self._told(static, data)}to {static.name!r}")
        if static.axes:
            xp = np if isinstance(data, np.ndarray) else self._engine.xp
            piece = Piece(static, self._within(self._subdomain.place, static, margins))
            data = xp.broadcast_to(data, self._grid.shape_of(static, margins))[
                self._index(piece, margins)
            ]
        super()._assign(static, data, margins)

    def _told(self, static: Static, data: Any) -> str:
        """Every rank holds all of a scalar or a table, so they must be given the same."""
        if static.axes:
            return ""
        data = data if isinstance(data, np.ndarray) else self._engine.to_host(data)
        return f"{data} " if not data.ndim else f"data of checksum {zlib.crc32(data.tobytes())} "

    def _unfold(self, static: Static, stored: IndirectView) -> None:
        self._local._unfold(static, stored)

    def _within_storage(self, storage: Any, static: Static, margins: bool) -> Any:
        return storage[self._own(static, margins)] if static.axes else storage

    def _own(self, static: Static, margins: bool) -> tuple[Any, ...]:
        """Where the storage has this rank's own entries."""
        own = self._within(self._subdomain.place, static, margins)
        return self._subdomain.index(Piece(static, own))

    def _within(
        self, place: Coordinates, static: Static | None, margins: bool
    ) -> tuple[range, ...]:
        """A rank's own entries of a static, or else its own cells."""
        grid, found = self._grid, []
        for axis, own in enumerate(self._subdomain.cut.own(place)):
            seen = (WHOLE if margins else grid.interior(axis)).at(grid.extents[axis])
            stop = seen.stop - (axis in grid.widened.difference(static.faces if static else ()))
            found.append(range(min(max(own.start, seen.start), stop), min(own.stop, stop)))
        return tuple(found)

    def _global(self, axis: int, cells: range, margins: bool) -> slice:
        first = 0 if margins else self._grid.margins[axis][0]
        return slice(cells.start - first, cells.stop - first)

    def _index(self, piece: Piece, margins: bool) -> tuple[Any, ...]:
        return (..., *(self._global(a, piece.cells[a], margins) for a in piece.static.axes))
