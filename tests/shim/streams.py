"""Streams, and the graphs that capture their launches."""

from types import SimpleNamespace

from .arrays import counts


class Graph:
    def __init__(self, launches):
        self._launches = launches

    def launch(self, stream=None):
        if (stream or get_current_stream()).is_capturing():
            raise RuntimeError("a graph cannot be launched on a stream that is being captured")
        counts["replays"] += 1
        for launch in self._launches:
            launch()


class Stream:
    def __init__(self, non_blocking=False):
        self._captured = None

    def __enter__(self):
        _current.append(self)
        return self

    def __exit__(self, *_):
        _current.pop()

    def submit(self, launch):
        if self.is_capturing():
            self._captured.append(launch)
        else:
            launch()

    def begin_capture(self):
        if self is _current[0]:
            raise RuntimeError("cannot capture on the default (legacy) stream")
        self._captured = []

    def end_capture(self):
        graph, self._captured = Graph(self._captured), None
        return graph

    def record(self):
        return SimpleNamespace(done=True)

    def is_capturing(self):
        return self._captured is not None

    def synchronize(self):
        counts["synchronisations"] += 1


_current = [Stream()]


def get_current_stream():
    return _current[-1]
