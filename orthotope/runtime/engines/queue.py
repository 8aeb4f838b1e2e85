"""The work that one simulation has queued on a GPU, on whichever streams its caller chose."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


class Queue:
    """A stream that is being captured runs nothing, so it is neither ordered nor waited for."""

    def __init__(self, cupy: Any) -> None:
        self._stream = cupy.cuda.get_current_stream
        self._end = cupy.cuda.Event(disable_timing=True)  # of the latest work
        self._latest: int | None = None  # the stream that has it
        self._batches: list[Any] = []  # events
        self._held: list[tuple[Any, Any]] = []  # arrays, and the events that release them

    @contextmanager
    def in_order(self) -> Iterator[None]:
        """What the block queues follows all that came before."""
        stream = self._stream()
        if stream.is_capturing():
            yield
            return
        if stream.ptr != self._latest:
            stream.wait_event(self._end)
        self._held = [each for each in self._held if not each[1].done]
        try:
            yield
        finally:
            self._latest = stream.ptr
            stream.record(self._end)

    def hold(self, array: Any) -> None:
        """Keeps it alive until the work so far is done."""
        self._held.append((array, self._stream().record()))

    def keep_pace(self) -> None:
        """One batch stays queued, so that the device is never idle, nor far behind."""
        if not (stream := self._stream()).is_capturing():
            earlier, self._batches = self._batches, [stream.record()]
            for event in earlier:
                if not event.done:
                    event.synchronize()

    def wait(self) -> None:
        if not (stream := self._stream()).is_capturing():
            with self.in_order():
                stream.synchronize()
