"""Finds the C++ compiler, and turns source into a shared library."""

from __future__ import annotations

import ctypes
import json
import os
import platform
import shlex
import shutil
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

from ...errors import BackendError
from . import affinity, cache, host

INSTALL = (
    "install g++ or clang++ (`apt install g++`, `dnf install gcc-c++`, or on macOS "
    "`xcode-select --install`), or set CXX to a C++17 compiler."
)
INSTALL_OPENMP = (
    "install OpenMP (`apt install libomp-dev` for Clang; on macOS, `brew install gcc` and set CXX "
    "to its g++), or pass threads=1."
)

_UNSAFE = {"-ffast-math", "-Ofast", "-funsafe-math-optimizations", "-ffinite-math-only"}
_COMMON = ["-std=c++17", "-O2", "-fPIC", "-shared", "-fno-math-errno", "-fno-trapping-math"]
_MATH = {
    "strict": ["-ffp-contract=off"],
    "fused": ["-ffp-contract=off"],  # the source says which operations fuse
    "fast": ["-ffp-contract=off", "-freciprocal-math"],
}
_OPENMP = "-fopenmp"
# Of each list, the first flag that the compiler accepts.
_CHOICES = [
    [_OPENMP, "-fopenmp-simd"],
    ["-mcpu=native"] if platform.machine() in ("arm64", "ppc64le") else ["-march=native"],
    ["-mprefer-vector-width=512"],
]
_CLANG_WITH_GLIBC = [["-fveclib=libmvec"]]
_PROBE = """
#ifdef _OPENMP
#include <omp.h>
int threads() { return omp_get_max_threads(); }
#endif
"""


class NoCompilerError(BackendError):
    """There is no C++ compiler."""


@dataclass(frozen=True)
class Compiler:
    program: tuple[str, ...]  # with any launcher before it, such as ccache
    user_flags: tuple[str, ...]
    identity: str

    @classmethod
    def find(cls) -> Compiler:
        """The one that `CXX` names, with the flags that it carries, or else a usual one."""
        setting = os.environ.get("CXX", "").strip()
        try:
            words = [setting] if shutil.which(setting) else shlex.split(setting)
        except ValueError:
            words = [setting]
        words = words or [name for name in ("g++", "clang++", "c++") if shutil.which(name)][:1]
        if not words or not shutil.which(words[0]):
            cause = f"CXX is {setting!r}, which is not a program." if setting else ""
            raise NoCompilerError(cause or "no C++ compiler was found.", INSTALL)
        if unsafe := _UNSAFE.intersection(words):
            raise BackendError(
                f"CXX carries {min(unsafe)}, which drops tests for NaN, and can make the whole "
                "process flush subnormal numbers.",
                'remove it, and pass math="fast" to build.',
            )
        split = next((n for n, word in enumerate(words) if word.startswith("-")), len(words))
        paths = [Path(path).resolve() for word in words[:split] if (path := shutil.which(word))]
        identity = [(str(path), path.stat().st_size, path.stat().st_mtime_ns) for path in paths]
        version = _run([*words[:split], "--version"]).stdout
        return cls(tuple(words[:split]), tuple(words[split:]), f"{identity} {version}")

    def accepted_flags(self) -> list[str]:
        is_clang_with_glibc = "clang" in self.identity and platform.libc_ver()[0] == "glibc"
        choices = _CHOICES + _CLANG_WITH_GLIBC * is_clang_with_glibc

        def probe(path: Path) -> None:
            def accepts(*flags: str) -> bool:
                return not self._compile(_PROBE, [*_COMMON, "-Werror", *flags], path).returncode

            found = [choice[0] for choice in choices]
            if not accepts(*found):
                self._check(self._compile("", _COMMON, path), path, None)
                found = [f for choice in choices for f in [f for f in choice if accepts(f)][:1]]
            path.write_text(json.dumps(found))

        flags: list[str] = json.loads(self._cached([str(choices)], ".json", probe).read_text())
        return flags

    @property
    def has_openmp(self) -> bool:
        return _OPENMP in self.accepted_flags()

    def library(self, source: str, math: str) -> ctypes.CDLL:
        flags = [*_COMMON, *self.accepted_flags(), *_MATH[math]]
        path = self._cached(
            [source, *flags],
            ".so",
            lambda path: self._check(self._compile(source, flags, path), path, source),
        )
        try:
            return affinity.load(path)
        except OSError as error:
            raise BackendError(
                f"what {shlex.join(self.program)} built cannot be loaded: {error}.",
                "CXX must name a C++ compiler for this computer, such as g++, and not gcc; the "
                "cache (ORTHOTOPE_CACHE) must be on a disk that allows programs to run.",
            ) from None

    def _cached(self, ingredients: list[str], suffix: str, build: cache.Build) -> Path:
        toolchain = [self.identity, *self.program, *self.user_flags, host.instruction_set()]
        return cache.cached([*toolchain, *ingredients], suffix, build)

    def _compile(self, source: str, flags: list[str], output: Path) -> Finished:
        file = output.with_name("machine.cpp")
        file.write_text(source, encoding="utf-8")
        return _run([*self.program, *flags, str(file), "-o", str(output), *self.user_flags])

    def _check(self, result: Finished, output: Path, source: str | None) -> None:
        if result.returncode == 0 and output.exists():
            return
        lines = (result.stderr + result.stdout).splitlines()
        view_of = [line for line in lines if "error" in line][:10] or lines[-10:]
        cause = f"{shlex.join(self.program)} built nothing, and left status {result.returncode}:\n"
        fix = "check CXX and its flags; " + INSTALL
        if source is not None:
            with tempfile.NamedTemporaryFile(
                "wb", prefix="orthotope-", suffix=".cpp", delete=False
            ) as kept:
                kept.write(source.encode())
            fix += f" If the compiler is sound, report this with the source, {kept.name}."
        raise BackendError(cause + "\n".join(view_of), fix)


Finished = subprocess.CompletedProcess[str]


def _run(command: list[str]) -> Finished:
    try:
        return subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace"
        )
    except OSError as error:
        raise BackendError(f"{command[0]} cannot be run: {error}.", INSTALL) from None
