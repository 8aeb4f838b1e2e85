"""Loads compiled kernels, and checks every launch: a device would fail, or compute rubbish."""

import ctypes
import functools
import math
import subprocess
import tempfile
from pathlib import Path

import numpy as np

from .arrays import address, counts, ndarray, overrun
from .nvrtc import TRAILER
from .streams import get_current_stream

LARGEST_GRID = (2**31 - 1, 65535, 65535)
LARGEST_BLOCK = (1024, 1024, 64)
MOST_THREADS = 1024
MOST_SHARED_BYTES = 48 * 1024


class CUDADriverError(RuntimeError):
    pass


class _Entry(ctypes.Structure):
    """`shim::Entry` of device.hpp."""

    _fields_ = (("call", ctypes.c_void_p), ("signature", ctypes.c_char_p), ("most", ctypes.c_int))


@functools.cache
def _scheduler():
    source = Path(__file__).with_name("scheduler.cpp")
    # A fortified longjmp refuses to change stacks.
    flags = ["-std=c++17", "-O2", "-U_FORTIFY_SOURCE", "-shared", "-fPIC"]
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "scheduler.so")
        subprocess.run(["g++", *flags, source, "-o", path], check=True)
        library = ctypes.PyDLL(str(path), ctypes.RTLD_GLOBAL)  # keeps the GIL: one launch at a time
    library.shim_launch.restype = ctypes.c_char_p
    return library


class RawModule:
    def __init__(self, *, path):
        self._path = path

    @functools.cached_property
    def _library(self):
        path = Path(self._path)
        if not path.is_file():
            raise CUDADriverError("CUDA_ERROR_FILE_NOT_FOUND: file not found")
        if not (cubin := path.read_bytes()).endswith(TRAILER):
            raise CUDADriverError("CUDA_ERROR_INVALID_IMAGE: device kernel image is invalid")
        _scheduler()
        with tempfile.TemporaryDirectory() as folder:  # a copy, as the file may change later
            Path(folder, "kernels.so").write_bytes(cubin)
            return ctypes.CDLL(str(Path(folder, "kernels.so")))

    def get_function(self, name):
        try:
            return Kernel(name, _Entry.in_dll(self._library, f"shim_entry_{name}"))
        except ValueError:
            raise CUDADriverError(f"CUDA_ERROR_NOT_FOUND: no kernel {name!r}") from None


class Kernel:
    def __init__(self, name, entry):
        self.name, self._entry = name, entry
        codes = entry.signature.decode()
        self._parameters = [codes[k : k + 2] for k in range(0, len(codes), 2)]

    def __call__(self, grid, block, args, *, shared_mem=0):
        grid = self._sizes("grid", grid, LARGEST_GRID)
        block = self._sizes("block", block, LARGEST_BLOCK)
        if math.prod(block) > min(MOST_THREADS, self._entry.most):
            self._refuse(f"a block of {block} has too many threads")
        if not 0 <= shared_mem <= MOST_SHARED_BYTES:
            self._refuse(f"{shared_mem} bytes of shared memory are too many")
        if not isinstance(args, tuple):
            raise TypeError(f"{self.name}: the arguments must be a tuple")
        if len(args) != len(self._parameters):
            raise TypeError(f"{self.name} takes {len(self._parameters)} arguments, not {len(args)}")
        slots = b"".join(self._slot(*each) for each in enumerate(args))
        counts["launches"] += 1
        get_current_stream().submit(lambda: self._run(grid, block, args, slots, shared_mem))

    def _run(self, grid, block, args, slots, shared_mem):
        fault = _scheduler().shim_launch(
            ctypes.c_void_p(self._entry.call),
            slots,
            (ctypes.c_uint * 6)(*grid, *block),
            int(shared_mem),
            counts["launches"] + counts["replays"],
        )
        if fault:
            self._refuse(fault.decode())
        for number, arg in enumerate(args):
            if isinstance(arg, ndarray) and overrun(arg):
                self._refuse(f"it wrote outside the allocation of argument {number}")

    def _refuse(self, reason):
        raise CUDADriverError(f"{self.name}: {reason}")

    def _sizes(self, what, sizes, largest):
        if not isinstance(sizes, tuple) or not 1 <= len(sizes) <= 3:
            raise TypeError(f"{self.name}: the {what} must be a tuple of 1 to 3 sizes")
        sizes += (1,) * (3 - len(sizes))
        if not all(1 <= n <= most for n, most in zip(sizes, largest, strict=True)):
            self._refuse(f"a {what} of {sizes} is empty, or larger than {largest}")
        return sizes

    def _slot(self, number, arg):
        """An argument as eight bytes. CuPy checks none of this, and passes what it is given."""
        wanted, who = self._parameters[number], f"argument {number} of {self.name}"
        if isinstance(arg, ndarray):
            if not arg.flags.c_contiguous:
                raise ValueError(f"{who} is not contiguous")
            given, value = "p8", np.uint64(address(arg))
        elif arg is None:
            given, value = "p8", np.uint64(0)
        elif isinstance(arg, int | float | np.number | np.bool_):
            value = np.asarray(arg)  # Python's numbers are int64 and float64, as in CuPy
            given = f"{'f' if value.dtype.kind == 'f' else 'i'}{value.itemsize}"
        else:
            raise TypeError(f"{who} is a {type(arg)}: neither a device array nor a scalar")
        if given != wanted:
            raise TypeError(f"{who} is {_described(given)}, not {_described(wanted)}")
        return value.tobytes().ljust(8, b"\0")


def _described(code):
    return {"p": "a pointer", "i": "an integer", "f": "a float"}[code[0]] + f" of {code[1]} bytes"
