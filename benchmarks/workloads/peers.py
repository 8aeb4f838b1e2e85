"""What the peers' versions have in common. Each library is imported only when it is used.

Peers get padded arrays and never refresh the padding, so only their first step is the cyclic one.
"""

import operator
import os
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import count
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np

from .base import NUMPY, Fields, Runner, Shape, Workload, interior, shape_of

Arrays = dict[str, Any]  # fields, in some library's own type

_allocations = count()


def staggered(array: np.ndarray) -> np.ndarray:
    """An aligned copy. Each starts elsewhere in a page, so arrays do not fight for cache sets."""
    memory = np.empty(array.nbytes + 4096, np.uint8)
    start = (5 * 64 * next(_allocations) - memory.ctypes.data) % 4096
    copy = memory[start : start + array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


def padded(field: np.ndarray, halo: Shape) -> np.ndarray:
    return staggered(np.pad(field, [(h, h) for h in halo], mode="wrap"))


def repeated(step: Callable[[], object]) -> Callable[[int], None]:
    def advance(steps: int) -> None:
        for _ in range(steps):
            step()

    return advance


def computed(work: Workload, xp: Any, inputs: dict[str, Any]) -> dict[str, Any]:
    """A step's results, less those that only rename an input: a peer would swap two pointers."""
    results = work.step(xp, **inputs)
    return {k: v for k, v in results.items() if all(v is not old for old in inputs.values())}


def written(work: Workload) -> list[str]:
    """The fields that a step has to write."""
    return list(computed(work, NUMPY, work.fields((1,) * len(work.shape))))


# Numba


def jit(function: Callable[..., None]) -> Callable[..., None]:
    import numba

    return numba.njit(parallel=True, fastmath=True, error_model="numpy")(function)


def swapping(
    work: Workload, name: str, field: np.ndarray, kernel: Callable[..., None], label: str = ""
) -> Runner:
    """Runs `kernel(old, new)` back and forth between two arrays."""
    arrays = [padded(field, work.halo), padded(field, work.halo)]

    def step() -> None:
        kernel(*arrays)
        arrays.reverse()

    return Runner(repeated(step), lambda: {name: interior(arrays[0], work.halo)}, label)


# Array libraries


def _on_patches(function: Callable[..., Any], reflected: bool = False) -> Callable[..., "Patch"]:
    """Makes an array function act on the cells that all its operands have."""

    def apply(*operands: Any) -> "Patch":
        patches = [each for each in operands if isinstance(each, Patch)]
        start = np.max([patch.start for patch in patches], axis=0)
        stop = np.min([patch.start + patch.array.shape for patch in patches], axis=0)
        arrays = [each.crop(start, stop) if isinstance(each, Patch) else each for each in operands]
        return Patch(function(*(arrays[::-1] if reflected else arrays)), start)

    return apply


@dataclass(eq=False)
class Patch:
    """An array that knows where it lies. Shifts become slices, which XLA fuses, and not rolls."""

    array: Any
    start: np.ndarray

    def crop(self, start: np.ndarray, stop: np.ndarray) -> Any:
        first, last = (start - self.start).tolist(), (stop - self.start).tolist()
        return self.array[tuple(map(slice, first, last))]

    def shift(self, distance: int, axis: int) -> "Patch":
        start = self.start.copy()
        start[axis] += distance
        return Patch(self.array, start)

    __add__, __radd__ = _on_patches(operator.add), _on_patches(operator.add, reflected=True)
    __sub__, __rsub__ = _on_patches(operator.sub), _on_patches(operator.sub, reflected=True)
    __mul__, __rmul__ = _on_patches(operator.mul), _on_patches(operator.mul, reflected=True)
    __truediv__ = _on_patches(operator.truediv)
    __rtruediv__ = _on_patches(operator.truediv, reflected=True)
    __eq__, __gt__ = _on_patches(operator.eq), _on_patches(operator.gt)
    __le__, __ge__ = _on_patches(operator.le), _on_patches(operator.ge)
    __and__, __or__ = _on_patches(operator.and_), _on_patches(operator.or_)


def array_step(work: Workload, library: Any, shape: Shape) -> Callable[[Arrays], Arrays]:
    """A step from padded arrays to unpadded ones, in a library that has NumPy's functions."""
    functions = ("where", "minimum", "maximum", "sqrt", "exp", "astype")
    xp = SimpleNamespace(**{name: _on_patches(getattr(library, name)) for name in functions})
    xp.shift, xp.cast, xp.keep = Patch.shift, xp.astype, NUMPY.keep  # each keeps what it likes
    stop, halo = np.array(shape), np.array(work.halo)

    def step(arrays: Arrays) -> Arrays:
        results = computed(work, xp, {name: Patch(a, -halo) for name, a in arrays.items()})
        return {name: patch.crop(0 * stop, stop) for name, patch in results.items()}

    return step


def with_jax(work: Workload, fields: Fields) -> Iterator[Runner]:
    """The whole step under one `jit`, writing into donated buffers so that nothing is allocated."""
    import jax
    import jax.numpy as jnp

    jax.config.update("jax_enable_x64", any(f.dtype == np.float64 for f in fields.values()))
    step = array_step(work, jnp, shape_of(fields))

    @partial(jax.jit, donate_argnames="spare", keep_unused=True)
    def update(arrays: Arrays, spare: Arrays) -> Arrays:
        return step(arrays)

    inputs = {name: jnp.asarray(padded(field, work.halo)) for name, field in fields.items()}
    outputs = {
        name: jnp.zeros(s.shape, s.dtype) for name, s in update.eval_shape(inputs, {}).items()
    }
    yield Runner(
        repeated(lambda: outputs.update(update(inputs, outputs))),
        lambda: {name: np.array(a) for name, a in outputs.items()},
        wait=lambda: jax.block_until_ready(outputs),
    )


# Halide


class HalideNamespace:
    """Builds a pipeline. Values are inlined, except for those that pass through `keep`."""

    def __init__(self, ndim: int) -> None:
        import halide as hl

        self.hl = hl
        self.where, self.minimum, self.maximum = hl.select, hl.min, hl.max
        self.sqrt, self.exp = hl.sqrt, hl.exp
        self.point = [hl.Var(name) for name in "xyz"[:ndim]]  # NumPy's axes, in reverse
        self.kept: list[tuple[Any, int]] = []

    def load(self, array: np.ndarray, halo: Shape) -> Any:
        buffer = self.hl.Buffer(array)
        buffer.set_min([-h for h in reversed(halo)])
        # A sliding window warms up on rows that it never uses. The clamps stay out of the x loop.
        x, *outer = self.point
        limits = [(buffer.dim(d).min(), buffer.dim(d).max()) for d in range(1, array.ndim)]
        return buffer[x, *(self.hl.clamp(v, *ends) for v, ends in zip(outer, limits, strict=True))]

    def func(self, values: Sequence[Any]) -> Any:
        func = self.hl.Func()
        func[self.point] = tuple(values) if len(values) > 1 else values[0]
        return func

    def shift(self, value: Any, distance: int, axis: int) -> Any:
        point = list(self.point)
        point[-1 - axis] -= distance
        return self.hl.Expr(self.func([value])[point])

    def cast(self, value: Any, dtype: str) -> Any:
        return self.hl.cast({"uint8": self.hl.UInt(8)}[dtype], value)

    def keep(self, values: Sequence[Any], window: int) -> list[Any]:
        """`window` is how many rows or planes are needed at once, rounded up to a power of two."""
        func = self.func(values)
        self.kept.append((func, window))
        cell = func[self.point]
        return [cell[n] for n in range(len(values))] if len(values) > 1 else [self.hl.Expr(cell)]


def with_halide(
    work: Workload, fields: Fields, heights: Sequence[int] = (16, 32, 80), slide: bool = True
) -> Iterator[Runner]:
    warnings.filterwarnings("ignore", "The floating-point value")  # float32 constants are meant
    inputs = {name: padded(field, work.halo) for name, field in fields.items()}
    for height in sorted({min(height, shape_of(fields)[-2]) for height in heights}):
        yield halide_runner(work, inputs, height, slide)


def halide_runner(work: Workload, inputs: Fields, height: int, slide: bool) -> Runner:
    """Strips of rows in parallel, vectors along each row, and sliding windows for kept values."""
    import halide as hl

    xp, target = HalideNamespace(len(work.halo)), hl.get_host_target()
    results = computed(work, xp, {name: xp.load(a, work.halo) for name, a in inputs.items()})
    outputs = {name: staggered(interior(inputs[name], work.halo)) for name in results}
    output = xp.func(list(results.values()))

    for variable, extent in zip(xp.point, reversed(shape_of(outputs)), strict=True):
        output.bound(variable, 0, extent)
    x, y, *z = xp.point
    strip, row = hl.Var("strip"), hl.Var("row")
    lanes = target.natural_vector_size(output.types()[0])
    output.split(y, strip, row, height).reorder(x, row, *z, strip)
    output.parallel(strip).vectorize(x, lanes)
    # Windows slide along the outermost axis that the stencil reaches along.
    if not z:
        store, compute, along = strip, row, y
    elif work.halo[0]:
        store, compute, along = strip, z[0], z[0]
    else:
        store, compute, along = z[0], row, y
    for func, window in xp.kept if slide else []:
        func.store_at(output, store).compute_at(output, compute).vectorize(x, lanes)
        func.fold_storage(along, window)  # left to itself, Halide misses some of these

    compiled = hl.Pipeline(output).compile_to_callable([], target)
    buffers = [hl.Buffer(array) for array in outputs.values()]

    def step(inputs: Fields = inputs) -> None:  # keeps alive the arrays that the pipeline reads
        compiled(*buffers)

    label = f"strips of {height} rows" + (", sliding windows" if slide and xp.kept else "")
    return Runner(repeated(step), lambda: outputs, label)


# Devito


def devito_grid(fields: Fields) -> Any:
    """A grid of unit spacing."""
    import devito

    devito.configuration["language"] = "openmp"
    devito.configuration["log-level"] = "ERROR"
    shape, dtype = shape_of(fields), next(iter(fields.values())).dtype
    return devito.Grid(shape, extent=tuple(n - 1.0 for n in shape), dtype=dtype.type)


def with_devito(
    grid: Any, equations: list[Any], reset: Callable[[], None], read: Callable[[], Fields]
) -> Iterator[Runner]:
    """An operator at each of a few block sizes. `read` gives the result of the first step."""
    import devito

    op = devito.Operator(equations, subs=grid.spacing_map)
    names = [p.name for p in op.parameters if p.name.endswith("_size") and "_blk" in p.name]
    for x, y in [(8, 8), (32, 16), (80, 16), (160, 32)]:
        sizes = {name: min(x if name[0] == "x" else y, grid.shape[0]) for name in names}

        def advance(steps: int, sizes: dict[str, int] = sizes) -> None:
            op.apply(time_m=0, time_M=steps - 1, **sizes)

        reset()
        yield Runner(advance, read, f"blocks of {x}×{y}", batch=12)  # `apply` is slow to start


# GT4Py


def gt4py(backend: str) -> tuple[Any, Any, dict[str, Any]]:
    """Its modules `gtscript` and `storage`, and the options for a stencil."""
    if "GT_CACHE_ROOT" not in os.environ:  # or it would be the current folder
        (cache := Path.home() / ".cache").mkdir(exist_ok=True)
        os.environ["GT_CACHE_ROOT"] = str(cache)
    from gt4py import storage
    from gt4py.cartesian import gtscript

    # Left alone, it would wait for the GPU after each call, and not use this processor's vectors.
    options = (
        {"device_sync": False} if backend == "gt:gpu" else {"extra_opt_flags": "-march=native"}
    )
    return gtscript, storage, {"backend": backend, **options}
