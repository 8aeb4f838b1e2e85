"""Keeps a bench running in another process, so that a crash or a hang costs only one candidate."""

from __future__ import annotations

import contextlib
import os
import signal
import subprocess
import sys
import time
from multiprocessing import Pipe
from typing import Any

from ..analysis.schedule import Schedule
from .measure import Task, Trial


class Dropped(Exception):
    """The bench gave no result, for this reason."""


class OutOfTime(Dropped):
    """The bench took too long."""


class Worker:
    def __init__(self, task: Task) -> None:
        self._task = task
        self._process: subprocess.Popen[bytes] | None = None

    def start(self, deadline: float) -> list[str]:
        """Returns the bench's doubts."""
        self._pipe, theirs = Pipe()
        with theirs:
            self._process = subprocess.Popen(
                [
                    sys.executable,
                    "-c",
                    f"from {__package__}.measure import serve; serve()",
                    str(theirs.fileno()),
                ],
                stdin=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "PYTHONHASHSEED": "0"},
                start_new_session=True,  # Ctrl-C is ours to hear, and its compilers end with it
            )
        return list(self._ask(self._task, deadline))

    def trial(
        self,
        schedule: Schedule,
        seen: set[int],
        rounds: int,
        cutoff: float,
        patience: float,
        deadline: float,
    ) -> Trial:
        if self._process is None:
            self.start(deadline)
        until = min(deadline, time.monotonic() + patience)
        trial: Trial = self._ask((schedule, seen, rounds, cutoff), until)
        return trial

    def _ask(self, request: object, deadline: float) -> Any:
        assert self._process
        began = time.monotonic()
        try:
            self._pipe.send(request)
            if not self._pipe.poll(max(deadline - began, 0)):
                self.stop()
                raise OutOfTime(f"it had not ended after {time.monotonic() - began:.0f} s")
            answer = self._pipe.recv()
        except (EOFError, OSError):
            code = self._process.wait()
            self.stop()
            end = signal.strsignal(-code) if code < 0 else f"status {code}"
            raise Dropped(f"its process ended: {end}") from None
        if isinstance(answer, str):
            if self._task.options.backend == "cuda" and "CUDA" in answer.upper():
                self.stop()  # an error on a device outlasts the kernel that made it
            raise Dropped(answer)
        return answer

    def stop(self) -> None:
        if self._process:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()
            self._pipe.close()
            self._process = None
