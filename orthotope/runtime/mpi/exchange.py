"""Sends halos and receives them, in one message for each other rank."""

from __future__ import annotations

import ctypes
from functools import cache
from typing import Any

import numpy as np
from mpi4py import MPI

from ...analysis.distributed.messages import Messages, Piece
from ...analysis.distributed.subdomains import Subdomain
from ..engines.base import Engine
from .communicator import messages_of
from .libraries import takes_device_memory


class HaloExchange:
    """The `PendingExchange` of one rank. Its buffers serve one exchange after another."""

    def __init__(self, comm: Any, subdomain: Subdomain, engine: Engine) -> None:
        self.comm, self._subdomain, self._engine = comm, subdomain, engine
        spans = (subdomain.local(axis, cells) for axis, cells in enumerate(subdomain.own))
        self.present = tuple(range(span.start, span.stop) for span in spans)
        staged = engine.name == "cuda" and not takes_device_memory(ctypes.CDLL(MPI.__file__))
        self._parcel = cache(lambda rank, is_sent: _Parcel(engine.xp, staged))
        self._requests: list[Any] = []
        self._due: list[tuple[_Parcel, list[tuple[Any, Any]]]] = []

    def start(self, sent: Messages, received: Messages) -> None:
        for rank, pieces in sent.items():
            for cells, packed in self._contents(self._parcel(rank, True), pieces):
                self._engine.assign(packed, cells)
        self._engine.wait()  # MPI knows nothing of a GPU's streams
        self._due, self._requests = [], []
        for rank, pieces in received.items():
            parcel = self._parcel(rank, False)
            self._due.append((parcel, self._contents(parcel, pieces)))
            self._requests += [self.comm.Irecv(each, rank) for each in parcel.on_wire()]
        for rank in sent:
            (parcel := self._parcel(rank, True)).download()
            self._requests += [self.comm.Isend(each, rank) for each in parcel.on_wire()]

    def poll(self) -> bool:
        return bool(MPI.Request.Testall(self._requests))

    def finish(self) -> None:
        MPI.Request.Waitall(self._requests)
        for parcel, contents in self._due:
            parcel.upload()
            for cells, packed in contents:
                self._engine.assign(cells, packed)

    def _contents(self, parcel: _Parcel, pieces: list[Piece]) -> list[tuple[Any, Any]]:
        """Each piece in the storage, and in the parcel. Wide types go first, so all are aligned."""
        memory, start, found = parcel.resized(sum(piece.nbytes for piece in pieces)), 0, []
        for piece in sorted(pieces, key=lambda piece: -piece.static.dtype.itemsize):
            packed = memory[start : (start := start + piece.nbytes)].view(piece.static.dtype)
            cells = self._engine.storage(piece.static)[self._subdomain.index(piece)]
            found.append((cells, packed.reshape(piece.shape)))
        return found


class _Parcel:
    """Bytes where the engine has its arrays. If `staged`, MPI sees a copy in pinned memory."""

    def __init__(self, xp: Any, staged: bool) -> None:
        self._xp, self._staged = xp, staged
        self._memory: Any = ()
        self._size = 0

    def resized(self, size: int) -> Any:
        if size > len(self._memory):
            self._memory = self._wire = self._xp.empty(size, np.uint8)
            if self._staged:
                self._wire = np.frombuffer(self._xp.cuda.alloc_pinned_memory(size), np.uint8, size)
        self._size = size
        return self._memory

    def on_wire(self) -> list[Any]:
        on_host = isinstance(self._wire, np.ndarray)
        return [
            MPI.buffer.fromaddress(each.ctypes.data if on_host else each.data.ptr, each.size)
            for each in messages_of(self._wire[: self._size])
        ]

    def download(self) -> None:
        if self._staged:
            self._memory[: self._size].get(out=self._wire[: self._size])

    def upload(self) -> None:
        if self._staged:
            self._memory[: self._size].set(self._wire[: self._size])
