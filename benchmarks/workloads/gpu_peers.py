"""The peers on a GPU. Each runs any workload's own step, on padded arrays."""

import importlib
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from types import SimpleNamespace
from typing import Any

from . import peers
from .base import NUMPY, Fields, Runner, Workload, interior, shape_of


def with_cupy(work: Workload, fields: Fields) -> Iterator[Runner]:
    """Array expressions: a kernel and a temporary for each operation."""
    import cupy

    library = SimpleNamespace(
        **{name: getattr(cupy, name) for name in ("where", "minimum", "maximum", "sqrt", "exp")},
        astype=cupy.ndarray.astype,
    )
    step = peers.array_step(work, library, shape_of(fields))
    inputs = {name: cupy.asarray(peers.padded(field, work.halo)) for name, field in fields.items()}
    outputs: peers.Arrays = {}
    yield Runner(
        peers.repeated(lambda: outputs.update(step(inputs))),
        lambda: {name: cupy.asnumpy(array) for name, array in outputs.items()},
        wait=cupy.cuda.Device().synchronize,
    )


def with_jax(work: Workload, fields: Fields) -> Iterator[Runner]:
    import jax

    if jax.default_backend() != "gpu":  # it would quietly run on the CPU
        raise SystemExit("JAX sees no GPU. Install jax[cuda13], or leave jax out of --peers.")
    return peers.with_jax(work, fields)


def with_torch(work: Workload, fields: Fields) -> Iterator[Runner]:
    """The whole step under one `torch.compile`."""
    import torch
    from torch.fx.experimental.proxy_tensor import make_fx

    if not torch.cuda.is_available():
        raise SystemExit(
            "PyTorch sees no GPU. Install a CUDA build, or leave torch out of --peers."
        )
    library = SimpleNamespace(
        where=torch.where,
        minimum=lambda a, b: torch.clamp(a, max=b),  # torch.minimum refuses a plain number
        maximum=lambda a, b: torch.clamp(a, min=b),
        sqrt=torch.sqrt,
        exp=torch.exp,
        astype=lambda a, dtype: a.to(getattr(torch, dtype)),
    )
    step = peers.array_step(work, library, shape_of(fields))
    inputs = [torch.from_numpy(peers.padded(field, work.halo)).cuda() for field in fields.values()]
    names = peers.written(work)
    outputs: peers.Arrays = {}

    def on_lists(*tensors: Any) -> list[Any]:
        results = step(dict(zip(fields, tensors, strict=True)))
        return [results[name] for name in names]

    # Tracing first leaves only tensor operations, so the patches' NumPy cannot break the graph.
    compiled = torch.compile(make_fx(on_lists)(*inputs), fullgraph=True, dynamic=False)
    torch.cuda.empty_cache()  # the other contenders need the room that the trace took
    yield Runner(
        peers.repeated(lambda: outputs.update(zip(names, compiled(*inputs), strict=True))),
        lambda: {name: tensor.cpu().numpy() for name, tensor in outputs.items()},
        wait=torch.cuda.synchronize,
    )


def with_pystencils(work: Workload, fields: Fields, on_gpu: bool = True) -> Iterator[Runner]:
    """One kernel, in which SymPy shares what it can. It suits light stencils."""
    import pystencils as ps
    import sympy

    library = importlib.import_module("cupy" if on_gpu else "numpy")
    arrays = {name: library.asarray(peers.padded(x, work.halo)) for name, x in fields.items()}
    arrays |= {f"new_{name}": arrays[name].copy() for name in peers.written(work)}
    symbols = {name: ps.Field.create_from_numpy_array(name, x) for name, x in arrays.items()}

    def shift(value: Any, distance: int, axis: int) -> Any:
        return value.xreplace(
            {x: x.neighbor(axis, -distance) for x in value.atoms(ps.Field.Access)}
        )

    xp = SimpleNamespace(shift=shift, keep=NUMPY.keep)
    xp.where = lambda test, a, b: sympy.Piecewise((a, test), (b, True))
    results = peers.computed(work, xp, {name: symbols[name].center for name in fields})
    updates = [ps.Assignment(symbols[f"new_{name}"].center, x) for name, x in results.items()]

    def read() -> Fields:
        new = {name: interior(arrays[f"new_{name}"], work.halo) for name in results}
        return {name: x.get() if on_gpu else x for name, x in new.items()}

    for block in [(128, 2, 1), (64, 4, 1), (32, 4, 2)]:
        config = ps.CreateKernelConfig(
            default_dtype=next(iter(fields.values())).dtype.name,
            ghost_layers=[(h, h) for h in work.halo],
        )
        if on_gpu:
            config.target, config.gpu.default_block_size = ps.Target.CUDA, block
        kernel = ps.create_kernel(updates, config).compile()
        runner = Runner(peers.repeated(partial(kernel, **arrays)), read, f"blocks of {block}")
        yield replace(runner, wait=library.cuda.Device().synchronize) if on_gpu else runner


FOR_ALL = {"cupy": with_cupy, "jax": with_jax, "torch": with_torch}
