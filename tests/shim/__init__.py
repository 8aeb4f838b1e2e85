"""A stand-in for CuPy that runs CUDA kernels on the CPU, and refuses what a device would.

    arrays.py      device arrays, which do not mix with NumPy's
    nvrtc.py       compiles CUDA with g++ and device.hpp; the "cubin" is a shared library
    kernels.py     loads such a library, and checks each launch
    streams.py     keeps the time that a queue would take, and records launches in graphs
    scheduler.cpp  runs blocks and threads in a shuffled order, with barriers and shuffles

cuda_runtime.h puts CUDA's runtime on that scheduler, so that g++ can build an exported `.cu` file.

`counts` tallies "launches", "replays", "synchronisations", "uploads", "downloads", "pinned"
and "allocations".
"""

import sys
from contextlib import contextmanager
from types import ModuleType, SimpleNamespace

import numpy as np

from . import arrays, kernels, nvrtc
from .arrays import counts
from .streams import Event, Stream, get_current_stream

__all__ = ["counts", "cupy", "installed"]


class CUDARuntimeError(RuntimeError):
    def __init__(self, status):
        self.status = status
        super().__init__(f"CUDA runtime error {status}")


class Device:
    """A small device, so that kernels which fill it stay cheap."""

    id = 0
    compute_capability = "80"
    mem_info = 2**34, 2**34

    def __init__(self, device=None):
        self.attributes = {
            "MultiProcessorCount": 2,
            "MaxThreadsPerMultiProcessor": 2048,
            "MaxThreadsPerBlock": kernels.MOST_THREADS,
            "MaxSharedMemoryPerBlock": kernels.MOST_SHARED_BYTES,
            "MaxRegistersPerMultiprocessor": 2**16,
            "MaxSharedMemoryPerMultiprocessor": 100 * 1024,
            "L2CacheSize": 2**16,
            "MemoryClockRate": 10**6,
            "GlobalMemoryBusWidth": 256,
            "WarpSize": 32,
            **{f"MaxBlockDim{a}": n for a, n in zip("XYZ", kernels.LARGEST_BLOCK, strict=True)},
            **{f"MaxGridDim{a}": n for a, n in zip("XYZ", kernels.LARGEST_GRID, strict=True)},
        }

    def __enter__(self):
        return self

    def __exit__(self, *_):
        pass

    def synchronize(self):
        get_current_stream().synchronize()


_MODULES = {"cupy.cuda.nvrtc": nvrtc}


def _module(name, **contents):
    module = _MODULES[name] = ModuleType(name)
    vars(module).update(contents)
    return module


cupy = _module(
    "cupy",
    get_default_memory_pool=lambda: SimpleNamespace(free_bytes=lambda: 0),
    __version__="0+shim",
    ndarray=arrays.ndarray,
    zeros=arrays.zeros,
    allclose=arrays.on_cells(np.allclose),
    array_equal=arrays.on_cells(np.array_equal),
    empty=arrays.empty,
    broadcast_to=arrays.broadcast_to,
    asarray=arrays.asarray,
    from_dlpack=arrays.from_dlpack,
    asnumpy=arrays.asnumpy,
    RawModule=kernels.RawModule,
    cuda=_module(
        "cupy.cuda",
        Device=Device,
        alloc_pinned_memory=arrays.alloc_pinned_memory,
        get_current_stream=get_current_stream,
        Event=Event,
        Stream=Stream,
        nvrtc=nvrtc,
        driver=_module("cupy.cuda.driver", CUDADriverError=kernels.CUDADriverError),
        memory=_module("cupy.cuda.memory", OutOfMemoryError=arrays.OutOfMemoryError),
        runtime=_module(
            "cupy.cuda.runtime", getDeviceCount=lambda: 1, CUDARuntimeError=CUDARuntimeError
        ),
    ),
)


@contextmanager
def installed():
    """Makes `import cupy` give the shim. Each use sees the same orders of threads."""
    hidden = {name: sys.modules.pop(name) for name in _MODULES if name in sys.modules}
    sys.modules.update(_MODULES)
    counts.clear()
    try:
        yield cupy
    finally:
        for name in _MODULES:
            sys.modules.pop(name, None)
        sys.modules.update(hidden)
