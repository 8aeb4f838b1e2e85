"""A run as a pure function of arrays, with its derivatives. JAX and PyTorch both wrap this."""

from __future__ import annotations

import copy
import threading
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ...arguments import byte_count, one_or_several, whole_number
from ...builder.ir.dtypes import is_inexact, kind
from ...builder.ir.program import stored_by
from ...builder.ir.statics import Static
from ...errors import WrongTypeError, WrongValueError
from .. import intake
from .calls import Pullback

if TYPE_CHECKING:
    from ...simulation import Simulation

Numbers = tuple[int, ...]  # of the inputs whose derivatives are wanted


class PureRun:
    """Its arrays are NumPy's or CuPy's. Tangents and cotangents leave out the integer outputs."""

    def __init__(
        self, sim: Simulation, kernel: Any, steps: int, inputs: Any, outputs: Any, memory: Any
    ) -> None:
        if not hasattr(sim, "_derivatives"):
            raise WrongTypeError(f"{sim!r} is not a simulation.", "pass what m.build returned.")
        self._routine, self._steps = sim._routine(kernel), whole_number(steps, "steps", least=0)
        self.inputs, self.outputs = (
            tuple(map(sim._static, one_or_several(x))) for x in (inputs, outputs)
        )
        if len(set(self.inputs)) < len(self.inputs) or not self.outputs:
            raise WrongValueError(
                "the function has an input twice, or no output.", "name each static once."
            )
        self.smooth = tuple(static for static in self.outputs if is_inexact(static.dtype))
        self._memory, self._sim, self._lock = byte_count(memory), copy.copy(sim), threading.Lock()
        stored = stored_by(self._routine)
        self._start = {x: self._sim._snapshot(x, True) for x in sim._program.statics if x in stored}
        self._pulled: set[Numbers] = set()
        self._latest: tuple[Numbers, list[Any], Pullback] | None = None

    def shape(self, static: Static) -> tuple[int, ...]:
        return self._sim._grid.shape_of(static, margins=False)

    def results(self, method: str, wrt: Sequence[int]) -> Sequence[Static]:
        """Those for which "run", "push" or "pull" returns an array."""
        pulled = [self.inputs[k] for k in wrt]
        return self.outputs if method == "run" else self.smooth if method == "push" else pulled

    def check_count(self, count: int) -> None:
        if count != len(self.inputs):
            names = ", ".join(static.name for static in self.inputs)
            raise WrongTypeError(
                f"the function got {count} array(s), and has {len(self.inputs)} input(s).",
                f"pass one for each of: {names}.",
            )

    def check_input(self, static: Static, shape: Sequence[int], letter: str) -> None:
        """`letter` is the kind of its type, as NumPy writes that."""
        if "bifc".index(letter.replace("u", "i")) > kind(static.dtype):
            raise WrongTypeError(
                f"the input for the {static.dtype} {static.name!r} would lose data.",
                "convert it first, if you mean it.",
            )
        if not intake.broadcasts(tuple(shape), self.shape(static)):
            raise WrongValueError(
                f"the input for {static.name!r} has the shape {tuple(shape)}.",
                f"pass {self.shape(static)}, or one that broadcasts to it.",
            )

    def run(self, wrt: Numbers, inputs: Sequence[Any]) -> list[Any]:
        """If cotangents came back for `wrt` before, they probably will again, so it tapes."""
        with self._lock:
            if wrt in self._pulled:
                self._tape(wrt, inputs)
            else:
                self._restart(inputs)
                self._sim.run(self._routine, self._steps)
            return [self._sim._snapshot(static) for static in self.outputs]

    def push(self, wrt: Numbers, arrays: Sequence[Any]) -> list[Any]:
        """From the inputs and the tangents of some, to those of the outputs."""
        sim, count = self._sim, len(self.inputs)
        tangents = {self.inputs[k]: self._own(x) for k, x in zip(wrt, arrays[count:], strict=True)}
        with self._lock:
            self._restart(arrays[:count])
            return [
                *map(sim._derivatives.jvp(sim, self._routine, self._steps, tangents), self.smooth)
            ]

    def pull(self, wrt: Numbers, arrays: Sequence[Any]) -> list[Any]:
        """From the inputs and the cotangents of the outputs, to those of some inputs."""
        inputs, cotangents = arrays[: len(self.inputs)], dict[Static, Any]()
        for static, array in zip(self.smooth, arrays[len(inputs) :], strict=True):
            cotangents[static] = self._own(array) + cotangents.get(static, 0)
        with self._lock:
            self._pulled.add(wrt)
            if not self._is_taped(wrt, inputs):
                self._tape(wrt, inputs)
            assert self._latest
            return [*self._latest[2]._pull(cotangents).values()]

    def _is_taped(self, wrt: Numbers, inputs: Sequence[Any]) -> bool:
        if not self._latest or self._latest[0] != wrt:
            return False
        pairs = zip(self._latest[1], map(self._own, inputs), strict=True)
        return all(bool(self._sim._home.array_equal(taped, given)) for taped, given in pairs)

    def _tape(self, wrt: Numbers, inputs: Sequence[Any]) -> None:
        self._latest, sim = None, self._sim  # which frees the tape for this run
        self._restart(inputs)
        statics = tuple(self.inputs[k] for k in wrt)
        pullback = sim._derivatives.vjp(
            sim, self._routine, self._steps, statics, self.smooth, self._memory
        )
        self._latest = wrt, [self._own(x).copy() for x in inputs], pullback

    def _restart(self, inputs: Sequence[Any]) -> None:
        for static, data in self._start.items():
            self._sim._assign(static, data, margins=True)
        for static, data in zip(self.inputs, inputs, strict=True):
            self._sim[static] = self._own(data)

    def _own(self, array: Any) -> Any:
        return moved(array, self._sim._home)


def moved(array: Any, xp: Any) -> Any:
    """As one of NumPy's or CuPy's, copied only if it is the other's."""
    return xp.asarray(array.get() if xp is np and hasattr(array, "get") else array)
