"""Runs of a simulation as JAX functions."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from .builder.ir.dtypes import Type, is_inexact
from .builder.ir.statics import Static
from .errors import WrongValueError, needs_extra
from .runtime.derivatives.pure import Numbers, PureRun, moved
from .runtime.intake.ranges import check_range
from .runtime.toolchain.device import foreign_stream, import_cupy
from .simulation import Simulation

with needs_extra():
    import jax
    from jax import numpy as jnp
    from jax.experimental.buffer_callback import buffer_callback
    from jax.extend.core import Primitive
    from jax.interpreters import ad, batching, mlir

__all__ = ["function"]


def function(
    sim: Simulation,
    kernel: Any,
    steps: int = 1,
    *,
    inputs: Any,
    outputs: Any,
    memory: float | None = None,
) -> Callable[..., tuple[Any, ...]]:
    """Turns a run of a kernel into a pure JAX function. It needs the extra `jax`.

    The function works under `jit`, `grad`, `vjp`, `jvp` and `vmap`.

    Args:
        sim: The simulation. It is not changed. The statics that are not inputs start each call as
            they are now.
        inputs: The statics whose initial values are the function's arguments, in order.
        outputs: The statics whose final values it returns.
        kernel, steps, memory: As for `Simulation.gradient`.

    Returns:
        A function that takes an array for each input, and returns a tuple with one for each output.
    """
    pure = PureRun(sim, kernel, steps, inputs, outputs, memory)

    def fitted(static: Static, given: Any) -> Any:
        array, like = jnp.asarray(given), _like(pure, static)
        letter = "f" if jnp.issubdtype(array.dtype, jnp.floating) else array.dtype.kind
        pure.check_input(static, array.shape, letter)
        # Integers keep their type, so that one which does not fit is refused, and does not wrap.
        return jnp.broadcast_to(
            array.astype(like.dtype) if is_inexact(static.dtype) else array, like.shape
        )

    def run(*arrays: Any) -> tuple[Any, ...]:
        pure.check_count(len(arrays))
        return tuple(
            _primitive.bind(*map(fitted, pure.inputs, arrays), call=_Call(pure, "run", ()))
        )

    return run


class _Call(NamedTuple):
    pure: PureRun
    method: str  # "run", "push" or "pull"
    wrt: Numbers

    @property
    def results(self) -> list[Any]:
        return [_like(self.pure, static) for static in self.pure.results(self.method, self.wrt)]

    def __call__(self, context: Any, results: Sequence[Any], *operands: Any) -> None:
        """On XLA's own buffers, and on a GPU in its stream."""
        is_on_host = results[0].__dlpack_device__()[0] == 1
        xp = np if is_on_host else import_cupy()
        with nullcontext() if is_on_host else foreign_stream(context.stream):
            found = getattr(self.pure, self.method)(self.wrt, [*map(xp.asarray, operands)])
            statics = self.pure.results(self.method, self.wrt)
            for buffer, array, static in zip(results, found, statics, strict=True):
                check_range(array, replace(static, type=Type(buffer.dtype)))  # without x64
                xp.asarray(buffer)[...] = moved(array, xp)


def _like(pure: PureRun, static: Static) -> Any:
    return jax.core.ShapedArray(pure.shape(static), jax.dtypes.canonicalize_dtype(static.dtype))


def _evaluate(*operands: Any, call: _Call) -> Any:
    return buffer_callback(call, call.results)(*operands)


def _batched(operands: Sequence[Any], axes: Sequence[int | None], *, call: _Call) -> Any:
    """One run after another."""
    rows = [
        None if a is None else jnp.moveaxis(x, a, 0) for x, a in zip(operands, axes, strict=True)
    ]

    def one(row: Sequence[Any]) -> Any:
        pairs = zip(operands, row, strict=True)
        return _primitive.bind(*(x if y is None else y for x, y in pairs), call=call)

    return jax.lax.map(one, rows), [0] * len(call.results)


def _jvp(primals: Sequence[Any], tangents: Sequence[Any], *, call: _Call) -> Any:
    if call.method != "run":
        raise WrongValueError(
            "a run has only first derivatives.",
            "for a Gauss-Newton product, apply jax.vjp to the result of jax.jvp.",
        )
    pure, is_moved = call.pure, (not isinstance(x, ad.Zero) for x in tangents)
    wrt = tuple(
        k for k, moves in enumerate(is_moved) if moves and pure.inputs[k].dtype.kind in "fc"
    )
    results = _primitive.bind(*primals, call=_Call(pure, "run", wrt))
    operands = [*primals, *(tangents[k] for k in wrt)]
    found = _primitive.bind(*operands, call=_Call(pure, "push", wrt)) if wrt and pure.smooth else []
    pushed = dict(zip(pure.smooth, found, strict=False))
    zeros = (ad.Zero(each.to_tangent_aval()) for each in call.results)
    return results, [pushed.get(x, zero) for x, zero in zip(pure.outputs, zeros, strict=True)]


def _transpose(cotangents: Sequence[Any], *operands: Any, call: _Call) -> Any:
    """Each of "push" and "pull" is the other's."""
    count, method = len(call.pure.inputs), "pull" if call.method == "push" else "push"
    given = [*operands[:count], *map(ad.instantiate_zeros, cotangents)]
    found = zip(
        _primitive.bind(*given, call=call._replace(method=method)), operands[count:], strict=True
    )
    return [None] * count + [x if ad.is_undefined_primal(y) else None for x, y in found]


_primitive = Primitive("orthotope")
_primitive.multiple_results = True
_primitive.def_impl(_evaluate)
_primitive.def_abstract_eval(lambda *_, call: call.results)
mlir.register_lowering(_primitive, mlir.lower_fun(_evaluate))
batching.primitive_batchers[_primitive] = _batched
ad.primitive_jvps[_primitive] = _jvp
ad.primitive_transposes[_primitive] = _transpose
