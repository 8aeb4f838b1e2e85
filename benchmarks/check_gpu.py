"""Verifies a release on a GPU, in under nine minutes, and writes one report.

It runs the GPU's tests, compute-sanitizer, the benchmark beside the peers that are installed, and
a survey of schedules for `make fit-gpu`. A part that cannot run, or runs out of time, fails.
"""

import argparse
import json
import os
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

ROOT = Path(__file__).resolve().parent.parent
WORKLOADS = ["heat3d", "wave3d", "euler2d", "hdiff"]
# CuPy probes the device with calls that may fail.
SANITIZE = ["compute-sanitizer", "--error-exitcode=1", "--report-api-errors=no"]
# The folders of tests that need a package, which a machine that is set up for GPUs may lack.
NEEDS = {
    "netCDF4": ["cli", "docs", "runtime/files", "runtime/intake"],
    "h5netcdf": ["cli", "docs", "runtime/files", "runtime/intake"],
    "rdflib": ["docs", "knowledge"],
}
DATA = "{data}"  # stands for a file, whose JSON goes into the report


class Part(NamedTuple):
    name: str
    seconds: float
    command: list[str]


def rounds(small: bool) -> list[list[Part]]:
    """The parts of a round run side by side. Those that time something have the device alone."""
    python, size = sys.executable, ["--small"] * small
    pytest = [python, "-m", "pytest", "-q", "--tb=short", "-p", "no:cacheprovider", "-m", "gpu"]
    workers = ["-n", str(min(max((os.cpu_count() or 1) - 2, 1), 12)), "--dist", "worksteal"]
    left_out = {f"--ignore=tests/{x}" for name in NEEDS if not find_spec(name) for x in NEEDS[name]}
    schedules = [*pytest, "tests/emit/gpu/test_schedules.py"]
    benchmark = ["benchmarks/run.py", "--gpu", *WORKLOADS, "--seconds", "230", "--json", DATA]
    return [
        [
            Part("tests", 170, [*pytest, *workers, *sorted(left_out)]),
            Part("memcheck", 170, [*SANITIZE, "--tool=memcheck", *schedules]),
            Part("racecheck", 170, [*SANITIZE, "--tool=racecheck", *schedules]),
        ],
        [Part("benchmark", 250, [python, *benchmark, *size])],
        [Part("survey", 105, [python, "benchmarks/survey.py", DATA, "--seconds", "90", *size])],
    ]


def run(part: Part) -> dict[str, Any]:
    if not shutil.which(part.command[0]):
        return {"outcome": f"could not run, as {part.command[0]} is not on PATH", "output": ""}
    began, paths = time.monotonic(), [str(ROOT), *filter(None, [os.environ.get("PYTHONPATH")])]
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile() as output:
        data = Path(folder, "data.json")
        process = subprocess.Popen(
            [str(data) if word == DATA else word for word in part.command],
            cwd=ROOT,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(paths), "PYTHONUNBUFFERED": "1"},
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=subprocess.STDOUT,
            start_new_session=True,  # so that all its children can be ended with it
        )
        _running.add(process.pid)
        try:
            outcome = "failed" if process.wait(part.seconds) else "passed"
        except subprocess.TimeoutExpired:
            outcome = f"did not end in {part.seconds} s"
        _end(process.pid)
        process.wait()
        output.seek(0)
        return {
            "outcome": outcome,
            "command": shlex.join(part.command),
            "seconds": round(time.monotonic() - began),
            "output": output.read().decode(errors="replace"),
            "data": json.loads(data.read_bytes()) if data.exists() else None,
        }


_running: set[int] = set()


def _end(group: int) -> None:
    _running.discard(group)
    with suppress(ProcessLookupError):
        os.killpg(group, signal.SIGKILL)


def check(plan: list[list[Part]], path: Path, about: str) -> bool:
    """The report is written after each round, so that an interruption loses little."""
    report: dict[str, Any] = {part.name: {"outcome": "not run"} for each in plan for part in each}
    with ThreadPoolExecutor(max(map(len, plan))) as pool:
        try:
            for parts in plan:
                print(f"Running: {', '.join(part.name for part in parts)}", flush=True)
                for part, found in zip(parts, pool.map(run, parts), strict=True):
                    report[part.name] = found
                    print(*found["output"].splitlines()[-25:], sep="\n", flush=True)
                path.write_text(json.dumps({"device": about, **report}, indent=1) + "\n")
        finally:
            for group in list(_running):
                _end(group)
    print(*(f"{name}: {found['outcome']}" for name, found in report.items()), sep="\n")
    print(f"The report is in {path}.")
    return all(found["outcome"] == "passed" for found in report.values())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("report", type=Path, metavar="FILE.json")
    parser.add_argument("--small", action="store_true", help="small grids, for a small device")
    args = parser.parse_args()
    if args.report.is_dir() or not args.report.parent.is_dir():
        parser.error(f"{args.report} is not a file in a folder that exists")
    # Without a device the tests would pass on the stand-in.
    probe = "from orthotope.cli.probes import PROBES; print(PROBES['GPU']())"
    if (device := run(Part("device", 60, [sys.executable, "-c", probe])))["outcome"] != "passed":
        sys.exit("\n".join(["No kernel runs on a GPU here.", *device["output"].splitlines()[-2:]]))
    sys.exit(not check(rounds(args.small), args.report, about=device["output"].strip()))


if __name__ == "__main__":
    main()
