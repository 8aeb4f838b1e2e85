"""Finds the GPU, and turns CUDA source into a module on it."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from ...analysis.hardware import COPY_SHARE, Gpu
from ...errors import BackendError
from . import cache

_NO_MEMORY = 2  # cudaErrorMemoryAllocation
_EXACT = ["--ftz=false", "--prec-div=true", "--prec-sqrt=true"]
MATH_OPTIONS = {
    "strict": ["--fmad=false", *_EXACT],
    "fused": ["--fmad=true", *_EXACT],
    "fast": ["--fmad=true", "--ftz=true", "--prec-div=false", "--prec-sqrt=false"],
}


def import_cupy() -> Any:
    try:
        import cupy
    except ImportError as error:
        raise BackendError(
            f"the cuda back end needs CuPy, which cannot be imported: {error}.",
            "run `pip install cupy-cuda12x[ctk]` or `pip install cupy-cuda13x[ctk]`, to match the "
            "CUDA version that nvidia-smi shows; they are this package's extras cuda12 and cuda13.",
        ) from None
    try:
        problem = "" if cupy.cuda.runtime.getDeviceCount() else "CUDA sees no device"
    except RuntimeError as error:
        problem = str(error)
    if problem:
        raise BackendError(
            f"no GPU can be used: {problem}.",
            "install the NVIDIA driver, and check nvidia-smi and CUDA_VISIBLE_DEVICES; "
            'or use backend="cpp".',
        )
    return cupy


def foreign_stream(address: int) -> Any:
    """Another library's, as one of CuPy's."""
    return import_cupy().cuda.Stream.from_external(
        SimpleNamespace(__cuda_stream__=lambda: (0, address))
    )


def this_gpu() -> Gpu:
    """The present device, as CUDA describes it."""
    cuda, usual = import_cupy().cuda, Gpu()
    device = cuda.Device()
    has = device.attributes
    peak = 2e3 * has.get("MemoryClockRate", 0) * has.get("GlobalMemoryBusWidth", 0) / 8
    return Gpu(
        processors=has["MultiProcessorCount"],
        clock=1e3 * has.get("ClockRate", 0) or usual.clock,
        bandwidth=COPY_SHARE * peak or usual.bandwidth,
        cache=has["L2CacheSize"],
        float64_cost=has.get("SingleToDoublePrecisionPerfRatio", usual.float64_cost),
        threads=has["MaxThreadsPerMultiProcessor"],
        registers=has["MaxRegistersPerMultiprocessor"],
        shared_memory=has["MaxSharedMemoryPerMultiprocessor"],
        name=f"{_model(cuda.runtime, device.id)}, {has['MultiProcessorCount']} processors",
    )


@lru_cache
def _model(runtime: Any, device: int) -> str:
    try:
        return str(runtime.getDeviceProperties(device)["name"].decode(errors="replace"))
    except (AttributeError, RuntimeError):  # only the name is lost
        return "unknown GPU"


def load(cupy: Any, source: str, math: str) -> Any:
    """Compiles for the present device. CuPy's own route would always flush subnormals."""
    nvrtc, architecture = cupy.cuda.nvrtc, cupy.cuda.Device().compute_capability
    try:
        version = str(nvrtc.getVersion())
    except (OSError, RuntimeError) as error:
        raise BackendError(
            f"NVRTC, the CUDA compiler, cannot be loaded: {error}",
            "install the CUDA toolkit, or `pip install nvidia-cuda-nvrtc` (for CUDA 12, "
            "`nvidia-cuda-nvrtc-cu12`).",
        ) from None

    def build(path: Path) -> None:
        path.write_bytes(compile_cubin(nvrtc, source, architecture, math))

    path = cache.cached([source, version, architecture, *MATH_OPTIONS[math]], ".cubin", build)
    return cupy.RawModule(path=str(path))


def compile_cubin(nvrtc: Any, source: str, architecture: str, math: str) -> bytes:
    options = ["--std=c++17", f"-arch=sm_{architecture}", *MATH_OPTIONS[math]]
    if nvrtc.getVersion() >= (12, 9):  # its own cache would give one math mode another's code
        options.append("--no-cache")
    program = nvrtc.createProgram(source, "machine.cu", [], [])
    try:
        nvrtc.compileProgram(program, options)
        return bytes(nvrtc.getCUBIN(program)) + b"\0"  # CuPy drops the last byte, as of a string
    except nvrtc.NVRTCError:
        raise BackendError(
            f"NVRTC failed:\n{nvrtc.getProgramLog(program)[:2000]}",
            f"install a CUDA version that supports sm_{architecture}; if it does, report this.",
        ) from None
    finally:
        nvrtc.destroyProgram(program)


@contextmanager
def memory_errors(cupy: Any) -> Iterator[None]:
    """Only CuPy's memory pool raises MemoryError. Without it, CUDA's own error comes through."""
    try:
        yield
    except cupy.cuda.runtime.CUDARuntimeError as error:
        if error.status == _NO_MEMORY:
            raise MemoryError(str(error)) from None
        raise
