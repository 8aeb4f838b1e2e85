"""NVRTC's interface, with g++ behind it."""

import re
import subprocess
import tempfile
import zlib
from dataclasses import dataclass
from pathlib import Path

from effort import SOAK

HEADER = Path(__file__).with_name("device.hpp")
TRAILER = b"end of the shim's cubin\0"

_FLAGS = [
    *(
        "-std=c++17",
        "-O1" if SOAK else "-O0",
        "-ffp-contract=off",
        "-nostdinc",
        "-Werror=return-type",
    ),
    *("-shared", "-fPIC", "-fvisibility=hidden", "-fno-gnu-unique", "-D__CUDACC__"),
    *("-fsanitize=alignment", "-fsanitize-undefined-trap-on-error"),  # as a device traps
]
_COMMENT_OR_STRING = re.compile(r'//(?:\\\n|[^\n])*|/\*.*?\*/|("(?:\\.|[^"\\\n])*")', re.DOTALL)
_KERNEL = re.compile(
    r'extern\s+"C"\s+__global__\s+void\s+(?:__launch_bounds__\(([^,)]+)[^)]*\)\s*)?(\w+)\s*\('
)
_DYNAMIC = re.compile(r"extern\s+__shared__\s+(?:__align__\(\d+\)\s+)?([^;]+?)(\w+)\s*\[\s*\]\s*;")
_STATIC = re.compile(r"(?:static\s+)?__shared__\s+(__align__\(\d+\)\s+)?([^;]+);")


class NVRTCError(RuntimeError):
    def __init__(self, status):
        self.status = status
        super().__init__(f"NVRTC error {status}")


@dataclass
class _Program:
    source: str
    name: str
    log: str = ""
    cubin: bytes = b""


def getVersion():
    """No real version, and a new one when the shim changes: caches must not mix them up."""
    return 99, zlib.crc32(HEADER.read_bytes() + Path(__file__).read_bytes())


def getSupportedArchs():
    return 75, 80, 86, 89, 90


def createProgram(source, name, headers, include_names):
    assert not headers and not include_names, "the shim takes no headers"
    return _Program(source, name)


def compileProgram(program, options):
    """Every math mode is compiled as strict, which all of them allow."""
    if not any(re.fullmatch(r"(-arch|--gpu-architecture)=sm_\d+", each) for each in options):
        program.log = "a cubin needs a real architecture, as in -arch=sm_80"
        raise NVRTCError(5)
    defines = [option for option in options if option.startswith("-D")]
    with tempfile.TemporaryDirectory() as folder:
        library = Path(folder, "kernels.so")
        result = subprocess.run(
            ["g++", *_FLAGS, *defines, "-include", HEADER, "-x", "c++", "-", "-o", library],
            input=_as_cpp(program.source),
            capture_output=True,
            encoding="utf-8",
        )
        program.log = result.stderr.replace("<stdin>", program.name)
        if result.returncode:
            raise NVRTCError(6)
        program.cubin = library.read_bytes() + TRAILER


def getCUBIN(program):
    return program.cubin[:-1]  # CuPy takes the last byte for the end of a string


def getProgramLog(program):
    return program.log


def destroyProgram(program):
    program.__dict__.update(source=None, log=None, cubin=None)


def _as_cpp(source):
    """Rewrites what macros cannot: shared memory, and an entry point for each kernel."""
    source = _COMMENT_OR_STRING.sub(lambda m: m[1] or " " + "\n" * m[0].count("\n"), source)
    source = _DYNAMIC.sub(r"\1* const \2 = (\1*)shim_dynamic_memory;", source)
    source = _STATIC.sub(_static_shared, source)
    entries = (f"SHIM_ENTRY({name}, {most or 1024})" for most, name in _KERNEL.findall(source))
    return "\n".join([source, *entries, ""])


def _static_shared(match):
    alignment, declaration = match.groups("")
    names = re.findall(r"(\w+)\s*(?:,|$)", re.sub(r"\[.*?\]|<.*>", "", declaration))
    claims = (f"const bool shim_{name} = shim_claim(&{name}, sizeof {name});" for name in names)
    return f"static {alignment}{declaration}; {' '.join(claims)}"
