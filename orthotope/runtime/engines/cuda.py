"""The CUDA back end: the state stays on the device, and the host only launches kernels."""

from __future__ import annotations

import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from itertools import cycle, islice
from typing import Any, NamedTuple

import numpy as np

from ...analysis.gpu.plan import GpuPlan
from ...analysis.ir.buffers import Buffer
from ...analysis.ir.counts import long_routines
from ...analysis.ir.host import Launch, Repeat, Swap
from ...analysis.ir.plan import KernelPlan
from ...analysis.ir.stages import Stage
from ...analysis.report.explain import explain, in_bytes
from ...builder.ir.failures import RECORD
from ...builder.ir.operations import Array
from ...builder.ir.program import Kernel, Routine, failures_in, kernel_calls, loops_in
from ...builder.ir.statics import Static
from ...emit.gpu.kernel import entry_threads
from ...emit.gpu.module import DeviceKernel, emit_cuda
from ...errors import OrthotopeError, OutOfMemoryError
from ..interrupts import interrupts_deferred
from ..toolchain import device
from .base import PendingExchange, call_in_parts
from .compiled import CompiledEngine
from .queue import Queue
from .request import Request

_HEADER = 2 + RECORD  # words of the generated `Scalars`: the calls, a stop, and any failure
_DLPACK_ON_DEVICE = (2, 13)  # plain and managed CUDA memory
_BATCH = 32  # calls or time tiles between two looks at a flag
_BATCH_SECONDS = 0.1  # fewer, if they would take longer than this
_LONG_WORK, _LAUNCH_WORK = 3 * 10**11, 10**7  # operations that take about 0.3 s, and 10 µs
_GRAPH_SIZES = (64, 32, 16, 8, 4)  # repeats


class _Work(NamedTuple):
    """What a run repeats: a call or a time tile, and perhaps the test that follows it."""

    routine: Routine
    fused: bool
    until: Static | None
    may_fail: bool


class CudaEngine(CompiledEngine[GpuPlan]):
    name = "cuda"

    def __init__(self, request: Request[GpuPlan]) -> None:
        plan = request.plan
        super().__init__(request, plan.arrays)
        self._cupy = self.xp = cupy = device.import_cupy()
        self._device = cupy.cuda.Device()
        self._queue = Queue(cupy)
        self._code = emit_cuda(plan)
        self.source = self._code.text
        self._module = device.load(cupy, self.source, plan.math)
        with device.memory_errors(cupy), self._queue.in_order():
            self._arrays = {buffer: self._zeros(buffer) for buffer in plan.arrays}
            self._workspace = cupy.zeros(plan.total_words + plan.column_words, np.int64)
            # Each scalar has a word of its own, whatever its type.
            self._words = cupy.zeros(_HEADER + len(plan.scalars), np.int64)
        self._scalars = {
            buffer: self._words[word : word + 1].view(buffer.type.dtype)[:1].reshape(())
            for word, buffer in enumerate(plan.scalars, start=_HEADER)
        }
        for static in plan.program.all_statics:
            if static.is_scalar:
                self.assign(self.storage(static), np.asarray(static.initial, static.dtype))
        self._index = np.int32 if plan.short_indices else np.int64
        self._pending: PendingExchange | None = None
        self._prepared = {each: self._prepare(each) for each in self._code.kernels.values()}
        self._count = self._module.get_function("om_count_calls")
        self._never = self._words[1:2].view(np.bool_)  # a flag that is false while the run goes on
        self._fallible = set(filter(failures_in, plan.program.routines))
        self.long = long_routines(plan, _LONG_WORK, _LAUNCH_WORK)
        self._recorder = cupy.cuda.Stream(non_blocking=True)  # the default one cannot be captured
        self._graphs: dict[tuple[_Work, int, tuple[int, ...]], tuple[Any, dict[Buffer, Any]]] = {}

    def _prepare(self, device_kernel: DeviceKernel) -> tuple[Any, int, int, list[Any]]:
        """The kernel, its blocks and threads, and the arguments that follow its arrays."""
        extents, config = self.plan.grid.extents, device_kernel.config
        (blocks, threads), sizes = entry_threads(device_kernel.stage), [*extents, 1]
        if config:
            blocks, threads = config.blocks(device_kernel.stage, extents), config.size
            sizes[-1] = config.march
        if device_kernel.has_halves:  # no tile lies in an empty box
            sizes += [0] * (2 * len(extents) + 1)
        arguments = [self._words, self._workspace, *map(self._index, sizes)]
        return self._module.get_function(device_kernel.name), blocks, threads, arguments

    def _memory(self, buffer: Buffer) -> Any:
        return (self._arrays if buffer.rank else self._scalars)[buffer]

    def _give(self, arrays: Mapping[Buffer, Any]) -> None:
        self._arrays |= arrays

    def _zeros(self, buffer: Buffer) -> Any:
        return self._cupy.zeros(buffer.shape(self.plan.grid.extents), buffer.type.dtype)

    def tape(self, static: Static, slots: int) -> Any:
        with self._device, device.memory_errors(self._cupy):
            shape = self._buffer(static).shape(self.plan.grid.extents)
            return self._cupy.empty((slots, *shape), static.dtype)

    def free_memory(self) -> float:
        return int(self._device.mem_info[0] + self._cupy.get_default_memory_pool().free_bytes())

    def _can_use(self, array: Any) -> bool:
        is_ours = isinstance(array, self._cupy.ndarray) and array.device.id == self._device.id
        return bool(is_ours and array.data.ptr % 16 == 0)

    def borrow(self, static: Static, array: Any) -> bool:
        self._graphs.clear()
        with self._on_device():
            return super().borrow(static, array)

    def settle(self) -> None:
        with self._on_device():
            super().settle()

    def run(self, routine: Routine, steps: int, until: Static | None) -> int:
        with self._on_device(), interrupts_deferred():
            return self._run(routine, steps, until)

    def run_during(
        self, pending: PendingExchange, routine: Routine, steps: int, until: Static | None
    ) -> int:
        self._pending = pending
        try:
            return self.run(routine, steps, until)
        finally:
            self._receive()

    def _receive(self) -> None:
        pending, self._pending = self._pending, None
        if pending:
            pending.finish()

    def _run(self, routine: Routine, steps: int, until: Static | None) -> int:
        if not loops_in(routine):
            return self._run_straight(routine, steps, until)
        for done in range(steps):
            call_in_parts(self, routine, self._run_part)
            if until is not None and self.storage(until):
                return done + 1
        return steps

    def _run_part(self, command: Repeat) -> None:
        """The host must hear how many calls were made, to know which array holds what."""
        routine, left, until, *_ = command
        while left:
            left -= self._run(routine, min(left, _BATCH) if until else left, until)
            if until and self.storage(until):
                return

    def _run_straight(self, routine: Routine, steps: int, until: Static | None) -> int:
        done, may_fail = 0, routine in self._fallible
        if until is None and (fused := self.plan.time_tiles.get(routine)):
            # A time tile that would fail does nothing. Single calls then go as far as they can.
            time_tiles, _ = self._attempt(
                _Work(routine, True, None, may_fail), steps // fused.steps
            )
            done = time_tiles * fused.steps
        calls, error = self._attempt(_Work(routine, False, until, may_fail), steps - done)
        if error:
            raise error
        return done + calls

    def _attempt(self, work: _Work, times: int) -> tuple[int, OrthotopeError | None]:
        """Repeats the work until it stops, and tells how often it was done."""
        start, kernels = dict(self._arrays), self._calls(work)
        self._repeat(work, times)
        if not times or (work.until is None and not work.may_fail):
            return times, None
        made, error = self._progress()
        if made < times * len(kernels):  # the launches after the stop must move no arrays
            self._arrays = start
            for swap in (x for kernel in islice(cycle(kernels), made) for x in kernel.swaps):
                self._execute(swap)
        return made // max(len(kernels), 1), error

    def _progress(self) -> tuple[int, OrthotopeError | None]:
        """The calls of kernels since it was last asked, and what stopped them."""
        made, _, *record = self._words[:_HEADER].get().tolist()
        self._words[:_HEADER] = 0
        return made, self.plan.program.error(record) if record[0] else None

    def _calls(self, work: _Work) -> list[KernelPlan]:
        if work.fused:
            return [self.plan.time_tiles[work.routine].kernel]
        return [self.plan.kernels[kernel] for kernel in kernel_calls(work.routine)]

    def _repeat(self, work: _Work, times: int) -> None:
        """Short kernels would wait for Python, so they are replayed from CUDA graphs."""
        if times and self._pending:
            self._launch_all(work, 1)
            self._receive()
            times -= 1
        if times >= _GRAPH_SIZES[-1] and self.plan.is_short(work.routine):
            stream = self._cupy.cuda.get_current_stream()
            for size in () if stream.is_capturing() else _GRAPH_SIZES:
                replays, times = divmod(times, size)
                for _ in range(replays):
                    graph, arrays = self._graph(work, size)
                    graph.launch(stream)
                    self._arrays = dict(arrays)
        self._launch_all(work, times)

    def _graph(self, work: _Work, times: int) -> tuple[Any, dict[Buffer, Any]]:
        """A graph for the arrays as they stand now, and how they stand after it."""
        key = work, times, tuple(map(id, self._arrays.values()))
        if key not in self._graphs:
            start = dict(self._arrays)
            with self._recorder:
                self._recorder.begin_capture()
                try:
                    self._launch_all(work, times)
                finally:
                    end, self._arrays = self._arrays, start
                    graph = self._recorder.end_capture()
            self._graphs[key] = graph, end
        return self._graphs[key]

    def _launch_all(self, work: _Work, times: int) -> None:
        calls, until = self._calls(work), self.storage(work.until) if work.until else self._never
        for _ in range(times):
            for number, kernel in enumerate(calls, start=1):
                for command in kernel.commands:
                    self._execute(command)
                if work.may_fail:
                    self._count_calls(1, until if number == len(calls) else self._never)
            if work.until and not work.may_fail:
                self._count_calls(max(len(calls), 1), until)

    def _count_calls(self, count: int, until: Any) -> None:
        self._count((1,), (1,), (self._words, np.int64(count), until))

    def _execute(self, command: Launch | Swap) -> None:
        if isinstance(command, Swap):
            arrays, (one, other) = self._arrays, command
            arrays[one], arrays[other] = arrays[other], arrays[one]
            return
        device_kernel = self._code.kernels[command.stage]
        function, blocks, threads, arguments = self._prepared[device_kernel]
        if not blocks:
            return
        arguments = [*(self._arrays[buffer] for buffer in device_kernel.arrays), *arguments]
        if self._pending and device_kernel.has_halves:
            box = self._clear_box(device_kernel, self._pending)
            arguments[-len(box) - 1 : -1] = box
            function((blocks,), (threads,), (*arguments[:-1], self._index(1)))
        if self._pending and device_kernel.stage.axes:
            self._receive()
        function((blocks,), (threads,), tuple(arguments))

    def _clear_box(self, device_kernel: DeviceKernel, pending: PendingExchange) -> list[Any]:
        """The ends of the cells that read nothing but what is present."""
        grid, ends = self.plan.grid, []
        for axis, extent, radius in zip(
            grid.numbers, grid.extents, device_kernel.stage.radius, strict=True
        ):
            cells = pending.present[axis]
            radius *= len(cells) < extent
            ends += [cells.start + radius, cells.stop - radius]
        return [*map(self._index, ends)]

    def time_stages(self, kernel: Kernel) -> dict[Stage, float]:
        seconds = {}
        with self._on_device(), interrupts_deferred():
            for command in self.plan.kernels[kernel].commands:
                self.wait()
                start = time.perf_counter()
                self._execute(command)
                self.wait()
                if isinstance(command, Launch):
                    seconds[command.stage] = time.perf_counter() - start
            if error := self._progress()[1]:
                raise error
        return seconds

    def batch(self, routine: Routine) -> int:
        if loops_in(routine):
            return 1
        steps = fused.steps if (fused := self.plan.time_tiles.get(routine)) else 1
        seconds = max(steps * self.plan.seconds[routine], _BATCH_SECONDS / _BATCH)
        return steps * max(round(_BATCH_SECONDS / seconds), 1)

    def to_host(self, stored: Any) -> Array:
        with self._on_device():
            return np.array(self._cupy.asnumpy(self.unfolded(stored)), order="C")

    def adopt(self, data: Any) -> Any:
        if isinstance(data, self._cupy.ndarray):
            return data
        if hasattr(data, "__dlpack_device__") and data.__dlpack_device__()[0] in _DLPACK_ON_DEVICE:
            with self._on_device():
                return self._cupy.from_dlpack(data)  # which makes our stream wait for the owner's
        return np.asarray(data)

    def assign(self, target: Any, data: Any) -> None:
        with self._on_device():
            data = self.unfolded(data)
            on_device = isinstance(data, self._cupy.ndarray) and not isinstance(target, np.ndarray)
            if isinstance(target, np.ndarray):  # the caller's own
                data = self._cupy.asnumpy(data)
            elif not isinstance(data, self._cupy.ndarray):
                # Never as a plain number, with which CuPy would fill, and lose the sign of a zero.
                data = self._cupy.asarray(data.astype(target.dtype))
            super().assign(target, data)
            if on_device:  # its owner could reuse the memory while the copy is still queued
                self._queue.hold(data)

    def keep_pace(self) -> None:
        with self._device:
            self._queue.keep_pace()

    def wait(self) -> None:
        with self._device:
            self._queue.wait()

    def explain(self) -> str:
        size = 8 * self.plan.column_words
        return explain(self.plan, f"columns in progress: {in_bytes(size)}" * bool(size))

    @contextmanager
    def _on_device(self) -> Iterator[None]:
        try:
            with self._device, device.memory_errors(self._cupy), self._queue.in_order():
                yield
        except MemoryError as error:
            raise OutOfMemoryError(
                f"there is no room for a temporary copy: {error}",
                "free some memory, or move the data in slices of sim.view; the state is unchanged.",
            ) from None
