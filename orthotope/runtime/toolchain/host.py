"""What this computer has: cores, caches and instruction sets."""

from __future__ import annotations

import math
import os
import platform
import re
import subprocess
import sys
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import NamedTuple

from ...analysis.hardware import Cpu
from ...errors import WrongValueError

_ROOT = Path("/")
_VECTOR_BYTES = {"avx512f": 64, "avx": 32, "sse2": 16, "asimd": 16}
_MOST_THREADS = 256  # unless the computer has more


class Cache(NamedTuple):
    size: int
    shared_by: int  # hardware threads


class Probe(NamedTuple):
    """What the system tells of the processor. A number that it does not tell is 0."""

    model: str
    cores: int
    vector_bytes: int
    memory: int
    caches: dict[int, Cache]  # for data, by level

    @property
    def name(self) -> str:
        """Clouds give one model name to many processors, and rent parts of each."""
        sizes = (f"L{n} {c.size // 1024} KiB" for n, c in sorted(self.caches.items()) if n > 1)
        return ", ".join([self.model, f"{os.cpu_count() or 1} threads", *sizes])


def this_cpu(threads: int | None) -> Cpu:
    """The processor, as the system describes it."""
    threads = capped(threads or requested_threads() or usable_threads())
    return Cpu.with_caches(probe().name, threads, _cache_shares(), probe().vector_bytes)


def capped(threads: int) -> int:
    """More would gain nothing, and OpenMP ends the process if it cannot start them all."""
    return min(threads, max(os.cpu_count() or 1, _MOST_THREADS))


def _cache_shares() -> dict[int, int]:
    return {level: max(size // users, 1) for level, (size, users) in probe().caches.items()}


def requested_threads() -> int | None:
    """`OMP_NUM_THREADS`, if it is set."""
    if not (setting := os.environ.get("OMP_NUM_THREADS", "").strip()):
        return None
    first = setting.split(",")[0].strip()
    if not first.isdecimal() or int(first) < 1:
        raise WrongValueError(
            f"OMP_NUM_THREADS is {setting!r}.", "set it to a positive number, or unset it."
        )
    return capped(int(first))


def usable_threads() -> int:
    """The hardware threads that this process may run on, and that its container has time for."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min([allowed or 1, *_quotas()])


@cache
def _quotas() -> list[int]:
    """In whole threads, rounded up: those of this process's control groups and their parents."""
    quotas = []
    for folder in _control_groups("cpu"):
        version_1 = (_read(f"{folder}/cpu.cfs_{name}_us") for name in ("quota", "period"))
        match [_number(word) for word in _read(f"{folder}/cpu.max").split() or version_1]:
            case [quota, period] if quota and period:  # "max" and -1 mean no limit
                quotas.append(math.ceil(quota / period))
    return quotas


def available_memory() -> float:
    """The bytes that this process can still get, from the system and from its control groups."""
    told = dict(re.findall(r"^(\w+):\s*(\d+) kB", _read("proc/meminfo"), re.M))
    free = 1024 * (int(told.get("MemAvailable", 0)) + int(told.get("SwapFree", 0)))
    rooms = [free or probe().memory or math.inf]
    for folder in _control_groups("memory"):
        for limit, usage in (("max", "current"), ("limit_in_bytes", "usage_in_bytes")):
            if most := _number(_read(folder / f"memory.{limit}")):
                files = re.findall(
                    r"^(?:total_)?(?:in)?active_file (\d+)", _read(folder / "memory.stat"), re.M
                )
                cached = sum(map(int, files[-2:]))  # which gives way
                rooms.append(max(most - _number(_read(folder / f"memory.{usage}")) + cached, 0))
    return min(rooms)


def _control_groups(controller: str) -> Iterator[Path]:
    # A container may see its own group as the root, while it is told the path from the host's.
    for controllers, path in re.findall(r"^\d+:(.*?):/(.*)$", _read("proc/self/cgroup"), re.M):
        if not controllers or controller in controllers.split(","):
            for mount in {controllers, controllers and controller}:
                for group in (Path(path), *Path(path).parents):
                    yield "sys/fs/cgroup" / Path(mount) / group


@cache
def probe() -> Probe:
    return _probe_macos() if sys.platform == "darwin" else _probe_linux()


def _probe_linux() -> Probe:
    text = _read("proc/cpuinfo")
    told = dict(re.findall(r"^(.+?)[ \t]*: *(.*)$", text.split("\n\n")[0], re.M))
    codes = (told[key] for key in ("CPU implementer", "CPU part", "cpu") if key in told)
    model = told.get("model name") or " ".join([platform.machine(), *codes])
    flags = (told.get("flags") or told.get("Features", "")).split()
    cores = set(re.findall(r"^physical id\s*: (\d+)\n(?:.+\n)*?core id\s*: (\d+)", text, re.M))
    memory = re.search(r"MemTotal:\s*(\d+)", _read("proc/meminfo"))
    caches = {}
    for folder in (_ROOT / "sys/devices/system/cpu/cpu0/cache").glob("index*"):
        level, size, users, kind = (
            _read(folder / name) for name in ("level", "size", "shared_cpu_map", "type")
        )
        kibibytes = _number(size.removesuffix("K"))
        if kibibytes and _number(level) and kind != "Instruction":
            count = sum(int(digit, 16).bit_count() for digit in re.findall("[0-9a-f]", users))
            caches[int(level)] = Cache(kibibytes * 1024, count or 1)
    return Probe(
        " ".join(model.split()),
        len(cores) or len(re.findall(r"^processor\s*:", text, re.M)),
        max((_VECTOR_BYTES.get(flag, 0) for flag in flags), default=0),
        int(memory[1]) * 1024 if memory else 0,
        caches,
    )


def _probe_macos() -> Probe:
    try:
        command = ["/usr/sbin/sysctl", "hw", "machdep.cpu"]
        text = subprocess.run(command, capture_output=True, text=True, errors="replace").stdout
    except OSError:
        text = ""
    told = dict(re.findall(r"^(\S+): (.*)$", text, re.M))

    def number(key: str) -> int:
        """With two kinds of core, the plain keys describe the slow ones."""
        return _number(told.get(f"hw.perflevel0.{key}") or told.get(f"hw.{key}", ""))

    sharing = dict(enumerate(map(_number, told.get("hw.cacheconfig", "").split())))
    caches = {
        level: Cache(size, number(f"cpusperl{level}") or sharing.get(level) or 1)
        for level, key in enumerate(["l1d", "l2", "l3"], 1)
        if (size := number(f"{key}cachesize"))
    }
    widths = {"avx512f": 64, "avx1_0": 32}
    return Probe(
        told.get("machdep.cpu.brand_string") or platform.machine(),
        _number(told.get("hw.physicalcpu", "")),
        max((width for key, width in widths.items() if number(f"optional.{key}")), default=16),
        number("memsize"),
        caches,
    )


def _read(path: str | Path) -> str:
    try:
        return (_ROOT / path).read_text(errors="replace").strip()
    except OSError:
        return ""


def _number(text: str) -> int:
    return int(text) if text.isdecimal() else 0


@cache
def instruction_set() -> str:
    """Text that differs between processors for which `-march=native` gives different code."""
    try:
        first = Path("/proc/cpuinfo").read_text().split("\n\n")[0]
    except OSError:
        first = platform.processor()
    wanted = ("model name", "flags", "Features", "CPU part", "isa", "cpu\t")
    return " ".join([platform.machine(), *(x for x in first.splitlines() if x.startswith(wanted))])
