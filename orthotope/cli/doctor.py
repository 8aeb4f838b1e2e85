"""`orthotope doctor`."""

import contextlib
import json
import os
import platform
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from importlib import metadata
from typing import IO

from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from ..runtime.toolchain import cache
from . import probes

_PATIENCE_SECONDS = 30


def version() -> str:
    try:
        return f"orthotope {metadata.version('orthotope-machine')}"
    except metadata.PackageNotFoundError:
        return "orthotope (not installed)"


def doctor() -> None:
    """Report the compiler, OpenMP, GPU and MPI, and what to install."""
    print(f"{version()}, Python {platform.python_version()}, {platform.platform()}")
    print(f"Compiled code is kept in {cache.directory()}.\n", flush=True)
    columns = Column(no_wrap=True), Column(no_wrap=True), Column(overflow="fold")
    table = Table.grid(*columns, padding=(0, 2))
    deadline = time.monotonic() + _PATIENCE_SECONDS
    with contextlib.ExitStack() as stack:
        started = {name: stack.enter_context(_probing(name)) for name in probes.PROBES}
        for name, (process, output) in started.items():
            found, fix = _finding(process, output, deadline)
            verdict = Text("no", "yellow") if fix else Text("yes", "green")
            table.add_row(name, verdict, Text(found + (f"\nFix: {fix}" if fix else "")))
    Console().print(table)


@contextlib.contextmanager
def _probing(name: str) -> Iterator[tuple[subprocess.Popen[bytes], IO[bytes]]]:
    """A broken driver or compiler may crash or hang whatever touches it."""
    with tempfile.TemporaryFile() as output:
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", probes.__name__, name],
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=subprocess.STDOUT,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
            start_new_session=True,  # so that its compiler ends with it
        )
        try:
            yield process, output
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
                with contextlib.suppress(subprocess.TimeoutExpired):
                    process.wait(1)


def _finding(
    process: subprocess.Popen[bytes], output: IO[bytes], deadline: float
) -> tuple[str, str | None]:
    broken = "its installation seems broken; repair or remove it."
    try:
        status = process.wait(max(deadline - time.monotonic(), 0))
    except subprocess.TimeoutExpired:
        return f"there was no answer in {_PATIENCE_SECONDS} s.", broken
    output.seek(0)
    lines = output.read().decode(errors="replace").strip().splitlines()
    for line in lines:
        if line.startswith(probes.MARK):
            found, fix = json.loads(line.removeprefix(probes.MARK))
            return found, fix
    return f"the test crashed with status {status}. {''.join(lines[-1:])}", broken
