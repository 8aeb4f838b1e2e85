"""The CUDA back end: the state stays on the device, and the host only launches kernels."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..analysis.explain import explain
from ..analysis.launches import MOST_PARTIALS, launch_shape
from ..analysis.plan import Plan
from ..analysis.terms import Buffer
from ..builder.kernels import Kernel, Routine, kernel_calls
from ..builder.operations import Array
from ..builder.statics import Static
from ..emit.cuda import Launch, emit_cuda
from . import device
from .engine import Engine

_CALLS, _STOPPED = 0, 1  # the first two words of the generated `Scalars`


class Cuda(Engine):
    name = "cuda"

    def __init__(self, plan: Plan) -> None:
        self._cupy = cupy = device.import_cupy()
        self._device = cupy.cuda.Device()
        self._plan, self._code = plan, emit_cuda(plan)
        self.source = self._code.text
        self._module = device.load(cupy, self.source, plan.math)
        extents, code = plan.grid.extents, self._code
        self._arrays = {b: cupy.zeros(b.shape(extents), b.form.dtype) for b in code.arrays}
        # Each scalar has a word of its own, whatever its type.
        self._words = cupy.zeros(2 + len(code.scalars), np.int64)
        self._scalars = {
            buffer: self._words[word : word + 1].view(buffer.form.dtype)[:1].reshape(())
            for word, buffer in enumerate(code.scalars, start=2)
        }
        self._partials = cupy.zeros(max(1, code.most_totals * MOST_PARTIALS), np.int64)
        for static in plan.program.statics:
            if not static.axes:
                self.storage(static)[...] = static.dtype.type(static.initial)
        launches = [each for kernel in code.launches.values() for part in kernel for each in part]
        self._prepared = {launch: self._prepare(launch) for launch in launches}
        self._count = self._module.get_function("om_count_call")

    def _prepare(self, launch: Launch) -> tuple[Any, tuple[int, ...], tuple[int, ...], list[Any]]:
        """The kernel, its grid and block, and the arguments that follow its arrays."""
        extents = self._plan.grid.extents
        grid, block = launch_shape(launch.stage, extents)
        sizes: tuple[int, ...] = extents
        if launch.finishes:
            grid, block, sizes = (1,), (256,), (int(np.prod(grid)),)
        arguments = [self._words, self._partials, *map(np.int64, sizes)]
        return self._module.get_function(launch.name), grid, block, arguments

    def storage(self, static: Static) -> Any:
        return (self._arrays if static.axes else self._scalars)[Buffer.of(static)]

    def run(self, routine: Routine, steps: int, until: Static | None) -> int:
        calls, start = kernel_calls(routine), dict(self._arrays)
        with self._device, device.interrupts_deferred():
            for _ in range(steps):
                for kernel in calls:
                    self._call(kernel)
                if until is not None:
                    self._count((1,), (1,), (self._words, self.storage(until)))
            if until is None:
                return steps
            # Kernels launched after the last call did nothing, so their exchanges are undone.
            made = int(self._words[_CALLS])
            self._words[: _STOPPED + 1] = 0
            self._arrays = start
            for kernel in calls * made:
                self._swap(kernel)
        return made

    def _call(self, kernel: Kernel) -> None:
        before, after = self._code.launches[kernel]
        self._launch(before)
        self._swap(kernel)
        self._launch(after)

    def _launch(self, launches: list[Launch]) -> None:
        for launch in launches:
            function, grid, block, arguments = self._prepared[launch]
            if all(grid):
                function(grid, block, (*(self._arrays[b] for b in launch.arrays), *arguments))

    def _swap(self, kernel: Kernel) -> None:
        arrays = self._arrays
        for one, other in self._plan.kernels[kernel].swaps:
            arrays[one], arrays[other] = arrays[other], arrays[one]

    def batch(self, routine: Routine) -> int:
        return 32

    def to_host(self, stored: Any) -> Array:
        return np.array(self._cupy.asnumpy(stored))

    def adopt(self, data: Any) -> Any:
        return data if isinstance(data, self._cupy.ndarray) else np.asarray(data)

    def assign(self, target: Any, data: Any) -> None:
        with self._device:
            target[...] = self._cupy.asarray(data.astype(target.dtype))

    def wait(self) -> None:
        with self._device:
            self._cupy.cuda.get_current_stream().synchronize()

    def explain(self) -> str:
        return explain(self._plan, lambda _: "one launch for each stage, one cell for each thread")
