"""Device arrays: NumPy's memory, behind the wall that CuPy keeps between host and device."""

import math
from collections import Counter
from types import SimpleNamespace

import numpy as np

DEVICE_BYTES = 2**32  # the most that one allocation can have
_MOAT = b"\xff" * 1024  # on each side of an allocation: reads find NaN, and writes are noticed

counts = Counter()


class OutOfMemoryError(MemoryError):
    pass


class ndarray(np.lib.mixins.NDArrayOperatorsMixin):
    def __init__(self, cells, allocation):
        self._cells, self._allocation = cells, allocation

    def __getattr__(self, name):
        if name in ("shape", "dtype", "ndim", "size", "nbytes", "itemsize", "strides", "flags"):
            return getattr(self._cells, name)
        raise AttributeError(f"the shim's ndarray has no {name!r}")

    def view(self, dtype=None):
        return ndarray(self._cells.view(self.dtype if dtype is None else dtype), self._allocation)

    def reshape(self, *shape):
        return ndarray(self._cells.reshape(*shape), self._allocation)

    def transpose(self, axes):
        return ndarray(self._cells.transpose(axes), self._allocation)

    def astype(self, dtype):
        return _on_device(self._cells.astype(dtype))

    @property
    def real(self):
        return ndarray(self._cells.real, self._allocation)

    @property
    def imag(self):
        return ndarray(self._cells.imag, self._allocation)

    @property
    def data(self):
        return SimpleNamespace(ptr=address(self))

    device = SimpleNamespace(id=0)

    def copy(self):
        return _on_device(self._cells)

    def sum(self):
        return _on_device(np.asarray(self._cells.sum()))

    def min(self):
        return _on_device(np.asarray(self._cells.min()))

    def max(self):
        return _on_device(np.asarray(self._cells.max()))

    def __len__(self):
        return len(self._cells)

    def __getitem__(self, key):
        key = key if isinstance(key, tuple) else (key,)
        if Ellipsis not in key:
            key += (Ellipsis,)  # one cell is a 0-d array, and stays on the device
        return ndarray(self._cells[key], self._allocation)

    def __setitem__(self, key, value):
        if not isinstance(value, ndarray) and np.ndim(value):
            raise ValueError("non-scalar numpy.ndarray cannot be used for fill")
        if not isinstance(value, ndarray) and value == 0:
            value = 0  # CuPy fills with memset, so a zero loses its sign
        self._cells[key] = value._cells if isinstance(value, ndarray) else value

    def __array_ufunc__(self, ufunc, method, *operands, out=None):
        for each in operands:
            if not isinstance(each, ndarray) and not np.isscalar(each):
                raise TypeError(f"Unsupported type {type(each)}")
        cells = [each._cells if isinstance(each, ndarray) else each for each in operands]
        if out is None:
            return _on_device(np.asarray(getattr(ufunc, method)(*cells)))
        getattr(ufunc, method)(*cells, out=out[0]._cells)
        return out[0]

    def __array__(self, *_, **__):
        raise TypeError(
            "Implicit conversion to a NumPy array is not allowed. "
            "Please use `.get()` to construct a NumPy array explicitly."
        )

    @property
    def __cuda_array_interface__(self):
        return {**self._cells.__array_interface__, "stream": 1, "allocation": self._allocation}

    def __dlpack_device__(self):
        return 2, 0

    def __dlpack__(self, **_):
        return self

    def set(self, source):
        assert (source.shape, source.dtype) == (self.shape, self.dtype) and self.flags.c_contiguous
        counts["uploads"] += 1
        self._cells[...] = source

    def get(self, order="C", out=None):
        counts.update(["downloads", "synchronisations"])
        if out is not None:
            assert (out.shape, out.dtype) == (self.shape, self.dtype)
            out[...] = self._cells
            return out
        return self._cells.copy(order)

    def tolist(self):
        return self.get().tolist()

    def __bool__(self):
        return bool(self.get())

    def __int__(self):
        return int(self.get())

    def __float__(self):
        return float(self.get())

    def __repr__(self):
        return f"<device {self._cells!r}>"


def address(array):
    return array._cells.ctypes.data


def overrun(array):
    """Whether something has written just outside the allocation that `array` lies in."""
    memory, width = array._allocation, len(_MOAT)
    return memory[:width].tobytes() != _MOAT or memory[-width:].tobytes() != _MOAT


def zeros(shape, dtype=float):
    dtype, width = np.dtype(dtype), len(_MOAT)
    if dtype.kind not in "biufc":
        raise ValueError(f"Unsupported dtype {dtype}")
    size = math.prod(shape if np.iterable(shape) else [shape]) * dtype.itemsize
    if size > DEVICE_BYTES:
        raise OutOfMemoryError(f"Out of memory allocating {size:,} bytes.")
    counts["allocations"] += 1
    memory = np.zeros(size + 2 * width, np.uint8)
    memory[:width] = memory[-width:] = _MOAT[0]
    return ndarray(memory[width:-width].view(dtype).reshape(shape), memory)


def empty(shape, dtype=float):
    array = zeros(shape, dtype)
    array._cells.reshape(-1).view(np.uint8)[...] = _MOAT[0]
    return array


def alloc_pinned_memory(size):
    """Like CuPy's pool, it rounds the size up."""
    counts["pinned"] += 1
    return bytearray(-(-size // 512) * 512)


def broadcast_to(array, shape):
    return ndarray(np.broadcast_to(array._cells, shape), array._allocation)


def on_cells(function):
    return lambda *arrays, **options: function(*(each._cells for each in arrays), **options)


def _on_device(cells):
    array = zeros(cells.shape, cells.dtype.newbyteorder("="))
    array._cells[...] = cells
    return array


def asarray(data, dtype=None):
    if not isinstance(data, ndarray) and hasattr(data, "__cuda_array_interface__"):
        interface = data.__cuda_array_interface__  # whose owner CuPy keeps alive
        owner = SimpleNamespace(__array_interface__=interface, owner=data)
        data = ndarray(np.asarray(owner), interface["allocation"])
    if not isinstance(data, ndarray):
        counts["uploads"] += 1
        return _on_device(np.asarray(data, dtype))
    if dtype is None or data.dtype == dtype:
        return data
    return _on_device(data._cells.astype(dtype))


def from_dlpack(data):
    return data.__dlpack__(stream=1)


def asnumpy(data, order="C"):
    return data.get(order) if isinstance(data, ndarray) else np.asarray(data, order=order)
