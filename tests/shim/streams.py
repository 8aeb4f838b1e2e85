"""Streams, their events, and the graphs that capture their launches.

A launch has its effects at once. But a stream may pretend that each takes `launch_seconds`, and
is then busy for that long.
"""

import time

from .arrays import counts

launch_seconds = 0.0


class Event:
    def __init__(self, disable_timing=False):
        self.due = 0.0

    @property
    def done(self):
        return time.monotonic() >= self.due

    def synchronize(self):
        counts["synchronisations"] += 1
        time.sleep(max(self.due - time.monotonic(), 0))


class Graph:
    def __init__(self, launches):
        self._launches = launches

    def launch(self, stream=None):
        stream = stream or get_current_stream()
        if stream.is_capturing():
            raise RuntimeError("a graph cannot be launched on a stream that is being captured")
        counts["replays"] += 1
        for launch in self._launches:
            stream.submit(launch)


class Stream:
    def __init__(self, non_blocking=False):
        self._captured, self.ptr = None, id(self)
        self.due = 0.0  # when its queue will be empty

    def __enter__(self):
        _current.append(self)
        return self

    def __exit__(self, *_):
        _current.pop()

    def submit(self, launch):
        if self.is_capturing():
            self._captured.append(launch)
        else:
            self.due = max(self.due, time.monotonic()) + launch_seconds
            launch()

    def begin_capture(self):
        if self is _current[0]:
            raise RuntimeError("cannot capture on the default (legacy) stream")
        self._captured = []

    def end_capture(self):
        graph, self._captured = Graph(self._captured), None
        return graph

    def record(self, event=None):
        event = event or Event()
        event.due = self.due
        return event

    def wait_event(self, event):
        assert not self.is_capturing(), "a capture cannot depend on work outside it"
        self.due = max(self.due, event.due)

    def is_capturing(self):
        return self._captured is not None

    def synchronize(self):
        assert not self.is_capturing(), "the host cannot wait for a capture"
        self.record().synchronize()


_current = [Stream()]


def get_current_stream():
    return _current[-1]
