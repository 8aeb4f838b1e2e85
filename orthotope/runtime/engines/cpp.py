"""The C++ back end: owns the storage, and hands it to the compiled kernels."""

from __future__ import annotations

import ctypes
import os
import time
import weakref
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from ...analysis.cpu.plan import CpuPlan
from ...analysis.cpu.time_tiling import Tiling
from ...analysis.hardware import Cpu
from ...analysis.ir.buffers import Buffer
from ...analysis.ir.stages import Stage
from ...analysis.report.explain import explain, in_bytes
from ...builder.ir.failures import RECORD
from ...builder.ir.operations import Array
from ...builder.ir.program import Kernel, Routine
from ...builder.ir.statics import Static
from ...errors import OrthotopeError, OutOfMemoryError
from ..interrupts import interrupts_deferred
from ..toolchain.compiler import Compiler
from .allocation import check_room, padded_zeros
from .base import PendingExchange
from .compiled import CompiledEngine
from .cpp_module import Entry, module_of
from .request import Request

_SOFT_PAUSE = 1
_PAUSED_RUNTIMES: set[int | None] = set()
_Lap = ctypes.CFUNCTYPE(None)
_Receive = ctypes.CFUNCTYPE(ctypes.c_bool, ctypes.c_int64)


class _Loaded(NamedTuple):
    entry: Entry
    function: Callable[[ctypes.c_void_p, int, int | None], int]
    run: Array  # the generated `Run`
    address: ctypes.c_void_p


class CppEngine(CompiledEngine[CpuPlan]):
    name, steps_at_once = "cpp", True

    def __init__(self, request: Request[CpuPlan], compiler: Compiler) -> None:
        module, cpu = request.remembered(module_of), request.target
        assert isinstance(cpu, Cpu)
        super().__init__(request, module.arrays)
        check_room(request.grid, module.state_bytes)
        self.source, self._scratch = module.source, module.scratch_bytes
        self._fields = {buffer: f"f{n}" for n, buffer in enumerate(module.arrays + module.scalars)}
        arrays = {
            buffer: padded_zeros(buffer.shape(self._grid.extents), buffer.type.dtype, number)
            for number, buffer in enumerate(module.arrays)
        }
        # Kernels exchange pointers, so an address tells which array a static has now.
        self._arrays = {array.ctypes.data: array for array in arrays.values()}
        self._record = (ctypes.c_int64 * RECORD)()
        self._state = self._initial_state(arrays, module.scalars)

        library = compiler.library(module.source, request.math)
        is_kept = _survive_forks(library)
        footprint = _typed(library.om_touch, None, ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64)
        for buffer, array in arrays.items():
            for part in array if buffer.has_planes and buffer.axes else [array]:
                if cpu.threads > 1 and part.nbytes > cpu.private_cache:
                    footprint(part.ctypes.data, len(part) * part.strides[0], cpu.threads)
        create = _typed(library.om_create, ctypes.c_void_p, ctypes.c_int64, ctypes.c_void_p)
        self._pipeline = create(cpu.threads, self._state.ctypes.data)
        if self._pipeline is None:
            raise OutOfMemoryError("the threads' tiles do not fit in memory.", "use fewer threads.")
        destroy = _typed(library.om_destroy, None, ctypes.c_void_p)
        unloaded = None if is_kept else library
        weakref.finalize(self, _release, destroy, self._pipeline, unloaded).atexit = False
        entries = {request.program.named[name]: each for name, each in module.entries.items()}
        self._entries = {routine: self._load(each, library) for routine, each in entries.items()}
        self._expect = _typed(library.om_expect, None, ctypes.c_void_p, ctypes.c_void_p)
        self._set_lap = _typed(library.om_set_lap, None, ctypes.c_void_p, ctypes.c_void_p)
        self.long = frozenset(routine for routine, each in entries.items() if each.is_long)

    def _initial_state(self, arrays: dict[Buffer, Array], scalars: list[Buffer]) -> Array:
        """The generated `State`."""
        fields, grid = self._fields, self._grid
        layout: list[Any] = [("extent", np.int64, (grid.ndim,)), ("calls", np.int64)]
        layout += [("failure", np.int64)]
        layout += [(fields[buffer], np.int64, (1 + buffer.rank,)) for buffer in arrays]
        layout += [(fields[buffer], buffer.type.dtype) for buffer in scalars]
        layout += [(f"{fields[x]}_winding", np.int64) for x in arrays if x.type.tape]
        state = np.zeros((), np.dtype(layout, align=True))
        state["extent"], state["failure"] = grid.extents, ctypes.addressof(self._record)
        for buffer, array in arrays.items():
            state[fields[buffer]] = _described(array)
        for static in self._request.program.all_statics:
            if static.is_scalar:
                state[fields[Buffer.scalar(static)]] = static.initial
        return state

    def _load(self, entry: Entry, library: ctypes.CDLL) -> _Loaded:
        run, pointer, number = (
            self._run_record(entry.single, entry.many),
            ctypes.c_void_p,
            ctypes.c_int64,
        )
        function = _typed(library[entry.symbol], number, pointer, number, pointer)
        return _Loaded(entry, function, run, pointer(run.ctypes.data))

    def _run_record(self, single: Tiling, many: Tiling) -> Array:
        tilings = [n for *numbers, tile in (single, many) for n in (*numbers, *tile)]
        return np.array([self._state.ctypes.data, self._pipeline, *tilings], np.int64)

    def _memory(self, buffer: Buffer) -> Any:
        field: Array = self._state[self._fields[buffer]]
        return self._arrays[int(field[0])] if buffer.rank else field

    def _give(self, arrays: Mapping[Buffer, Any]) -> None:
        for buffer in arrays:
            del self._arrays[self._memory(buffer).ctypes.data]
        for buffer, array in arrays.items():
            self._arrays[array.ctypes.data] = array
            self._state[self._fields[buffer]] = _described(array)

    def _zeros(self, buffer: Buffer) -> Any:
        return padded_zeros(buffer.shape(self._grid.extents), buffer.type.dtype, 0)

    def _can_use(self, array: Any) -> bool:
        return bool(array.flags.aligned)

    def run(self, routine: Routine, steps: int, until: Static | None) -> int:
        loaded = self._entries[routine]
        flag = None if until is None else self.storage(until).ctypes.data
        calls = loaded.function(loaded.address, steps, flag)
        if self._record[0]:
            raise self._failure()
        return calls

    def tape(self, static: Static, slots: int) -> Array:
        buffer = self._buffer(static)
        shape = slots, *buffer.shape(self._grid.extents)
        return padded_zeros(shape, static.dtype, [*self._fields].index(buffer))

    def _wind(
        self, tape: Mapping[Static, Any], slots: range, run: Callable[[int], object], at_once: bool
    ) -> None:
        """The generated code moves each pointer on after each call."""
        if not at_once:
            return super()._wind(tape, slots, run, at_once)
        fields = {self._fields[self._buffer(static)]: array for static, array in tape.items()}
        try:
            for field, array in fields.items():
                self._state[f"{field}_winding"] = slots.step * array.strides[0] // array.itemsize
            run(len(slots))
        finally:
            for field, array in fields.items():
                self._state[field], self._state[f"{field}_winding"] = _described(array[slots[0]]), 0
        return None

    def _failure(self) -> OrthotopeError:
        error = self._request.program.error(self._record)
        self._record[0] = 0
        return error

    def run_during(
        self, pending: PendingExchange, routine: Routine, steps: int, until: Static | None
    ) -> int:
        errors = []  # none can pass through the native code

        def receive(wait: int) -> bool:
            try:
                if not wait:
                    return pending.poll()
                pending.finish()
            except BaseException as error:
                errors.append(error)
            return True

        callback, present = _Receive(receive), (pending.present[a] for a in self._grid.numbers)
        ends = [n for cells in present for n in (cells.start, cells.stop)]
        stages = steps * self._entries[routine].entry.stages
        due = np.array([ctypes.cast(callback, ctypes.c_void_p).value, stages, *ends], np.int64)
        with interrupts_deferred():
            self._expect(self._pipeline, due.ctypes.data)
            calls = self.run(routine, steps, until)
        if errors:
            raise errors[0]
        return calls

    def batch(self, routine: Routine) -> int:
        return self._entries[routine].entry.batch

    def time_stages(self, kernel: Kernel) -> dict[Stage, float]:
        loaded, times = self._entries[kernel], []
        run = self._run_record(*[loaded.entry.single._replace(steps=1, depth=1)] * 2)
        lap = _Lap(lambda: times.append(time.perf_counter()))
        with interrupts_deferred():
            self._set_lap(self._pipeline, lap)
            lap()
            loaded.function(ctypes.c_void_p(run.ctypes.data), 1, None)
            self._set_lap(self._pipeline, None)
        if self._record[0]:
            raise self._failure()
        stages = (stage for stage in self.plan.kernels[kernel].stages if stage.axes)
        return dict(zip(stages, np.diff(times).tolist(), strict=True))

    def explain(self) -> str:
        note = f"rings and other scratch memory: {in_bytes(self._scratch)} for each thread"
        return explain(self.plan, note * bool(self._scratch))


def _described(array: Array) -> list[int]:
    """The generated `Array`."""
    return [array.ctypes.data, *(stride // array.itemsize for stride in array.strides)]


def _typed(function: Any, result: Any, *arguments: Any) -> Any:
    function.restype, function.argtypes = result, arguments
    return function


def _release(destroy: Callable[[int], None], pipeline: int, library: ctypes.CDLL | None) -> None:
    destroy(pipeline)
    if library:
        _typed(ctypes.CDLL(None).dlclose, ctypes.c_int, ctypes.c_void_p)(library._handle)


def _survive_forks(library: ctypes.CDLL) -> bool:
    """A forked child would wait for OpenMP's threads, which it lacks. So they end before a fork.

    Tells whether this library must stay loaded, being the one that keeps its OpenMP alive.
    """
    pause = getattr(library, "omp_pause_resource_all", None)
    if not pause:
        return hasattr(library, "omp_get_max_threads")
    if (address := ctypes.cast(pause, ctypes.c_void_p).value) in _PAUSED_RUNTIMES:
        return False
    _PAUSED_RUNTIMES.add(address)
    os.register_at_fork(before=lambda: pause(_SOFT_PAUSE))
    return True
