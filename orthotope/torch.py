"""Runs of a simulation as PyTorch functions."""

from __future__ import annotations

import uuid
import weakref
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import numpy as np

from .builder.ir.dtypes import is_inexact
from .builder.ir.statics import Static
from .errors import WrongValueError, needs_extra
from .runtime.derivatives.pure import PureRun, moved
from .runtime.toolchain.device import foreign_stream, import_cupy
from .simulation import Simulation

with needs_extra():
    import torch

__all__ = ["function"]

# An operator takes only plain arguments, so it finds its run by a key.
_RUNS: weakref.WeakValueDictionary[str, PureRun] = weakref.WeakValueDictionary()


def function(
    sim: Simulation,
    kernel: Any,
    steps: int = 1,
    *,
    inputs: Any,
    outputs: Any,
    memory: float | None = None,
) -> Callable[..., tuple[Any, ...]]:
    """Turns a run of a kernel into a pure function of PyTorch tensors. It needs the extra `torch`.

    The function works under autograd, `torch.compile`, and the `grad`, `jvp` and `vmap` of
    `torch.func`.

    Args:
        sim, kernel, steps, inputs, outputs, memory: As for `orthotope.jax.function`.

    Returns:
        A function that takes a tensor for each input, and returns a tuple with one for each output.
    """
    pure, key = PureRun(sim, kernel, steps, inputs, outputs, memory), uuid.uuid4().hex
    if not pure.inputs:
        raise WrongValueError("the function has no input.", "name one, whose device it will use.")

    def run(*arrays: Any) -> tuple[Any, ...]:
        return tuple(_apply(key, *arrays))

    _RUNS[key] = run.pure = pure  # type: ignore[attr-defined]
    return run


@torch.compiler.allow_in_graph
def _apply(key: str, *arrays: Any) -> Any:
    pure, tensors = _RUNS[key], []
    pure.check_count(len(arrays))
    device = next((x.device for x in arrays if isinstance(x, torch.Tensor) and x.ndim), None)
    for static, array in zip(pure.inputs, arrays, strict=True):
        x = array if isinstance(array, torch.Tensor) else torch.tensor(np.array(array))
        letters = {"c": x.is_complex(), "f": x.is_floating_point(), "b": x.dtype == torch.bool}
        pure.check_input(static, x.shape, next(filter(letters.get, letters), "i"))
        # Integers keep their type, so that one which does not fit is refused, and does not wrap.
        dtype = _dtype(static) if is_inexact(static.dtype) else x.dtype
        tensors.append(x.to(device, dtype).expand(pure.shape(static)))
    wrt = [k for k, x in enumerate(tensors) if x.requires_grad and torch.is_grad_enabled()]
    return _Run.apply(key, _Wrt(wrt), *tensors)


def _dtype(static: Static) -> Any:
    return getattr(torch, static.dtype.name)


@torch.library.custom_op("orthotope::call", mutates_args=())
def _call(
    key: str, method: str, wrt: list[int], operands: list[torch.Tensor]
) -> list[torch.Tensor]:
    """On the tensors' own memory, and on a GPU in PyTorch's stream."""
    device, results = operands[0].device, _empty(key, method, wrt, operands)
    xp = import_cupy() if device.type == "cuda" else np
    stream = torch.cuda.current_stream(device).cuda_stream if device.type == "cuda" else None
    with nullcontext() if stream is None else foreign_stream(stream):
        given = [xp.from_dlpack(x.detach().resolve_conj().resolve_neg()) for x in operands]
        for tensor, array in zip(
            results, getattr(_RUNS[key], method)(tuple(wrt), given), strict=True
        ):
            xp.from_dlpack(tensor)[...] = moved(array, xp)
    return results


def _empty(key: str, method: str, wrt: list[int], operands: list[Any]) -> list[Any]:
    pure, device = _RUNS[key], operands[0].device
    statics = pure.results(method, wrt)
    return [torch.empty(pure.shape(x), dtype=_dtype(x), device=device) for x in statics]


def _batched(info: Any, axes: Any, key: str, method: str, wrt: list[int], operands: Any) -> Any:
    """One run after another."""
    pairs = [*zip(operands, axes[-1], strict=True)]
    rows = ([x if a is None else x.select(a, k) for x, a in pairs] for k in range(info.batch_size))
    results = [*map(torch.stack, zip(*(_call(key, method, wrt, x) for x in rows), strict=True))]
    results = results or [x[None][:0] for x in _empty(key, method, wrt, operands)]
    return results, [0] * len(results)


_call.register_fake(_empty)
_call.register_vmap(_batched)


def _is_smooth(tensor: Any) -> bool:
    return bool(tensor.is_floating_point() or tensor.is_complex())


class _Wrt(list[int]):
    """The inputs to differentiate by. PyTorch's transforms would take a plain list apart."""


class _Run(torch.autograd.Function):
    generate_vmap_rule = True

    @staticmethod
    def forward(key: str, wrt: _Wrt, *tensors: Any) -> Any:
        return tuple(_call(key, "run", [*wrt], [*tensors]))

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
        ctx.key, ctx.smooth = inputs[0], [*map(_is_smooth, output)]
        ctx.pure = _RUNS[ctx.key]  # which must last until the backward pass
        ctx.save_for_backward(*inputs[2:])
        ctx.save_for_forward(*inputs[2:])

    @staticmethod
    def backward(ctx: Any, *gradients: Any) -> Any:
        """PyTorch's gradients are the conjugates of JAX's."""
        inputs = ctx.saved_tensors
        wrt = _Wrt(k for k, is_needed in enumerate(ctx.needs_input_grad[2:]) if is_needed)
        given = [x.conj() for x, is_smooth in zip(gradients, ctx.smooth, strict=True) if is_smooth]
        found = dict(zip(wrt, _First.apply(ctx.key, "pull", wrt, *inputs, *given), strict=True))
        return (
            None,
            None,
            *(found[k].conj_physical() if k in found else None for k in range(len(inputs))),
        )

    @staticmethod
    def jvp(ctx: Any, *tangents: Any) -> Any:
        inputs, tangents = ctx.saved_tensors, tangents[2:]
        wrt = _Wrt(k for k, x in enumerate(tangents) if x is not None and _is_smooth(inputs[k]))
        found = iter(_First.apply(ctx.key, "push", wrt, *inputs, *(tangents[k] for k in wrt)))
        return tuple(next(found) if is_smooth else None for is_smooth in ctx.smooth)


class _First(torch.autograd.Function):
    """A derivative, which has none of its own."""

    generate_vmap_rule = True

    @staticmethod
    def forward(key: str, method: str, wrt: _Wrt, *tensors: Any) -> Any:
        return tuple(_call(key, method, [*wrt], [*tensors]))

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
        pass

    @staticmethod
    def backward(ctx: Any, *gradients: Any) -> Any:
        raise WrongValueError(
            "a run has only first derivatives.",
            "for a Gauss-Newton product, apply torch.func.vjp to the result of torch.func.jvp.",
        )

    jvp = backward
