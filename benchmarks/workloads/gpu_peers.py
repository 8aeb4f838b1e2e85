"""The peers on a GPU. Each runs any workload's own step, on slices of padded arrays."""

from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any

from . import peers
from .base import Fields, Runner, Workload, shape_of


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


GPU_PEERS = {"cupy": with_cupy, "jax": with_jax, "torch": with_torch}
