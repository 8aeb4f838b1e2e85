"""Scans and solves for the NumPy back end. Arrays here have their levels first."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence

import numpy as np

from ....builder.ir.graph import Node, Scan
from ....builder.ir.operations import Array

Elementwise = Callable[[Node, list[Array]], Array]
# Gets a level, its pivots, and the size of its rows.
PivotCheck = Callable[[int, Array, Array], None]


def scan(node: Node, operands: Sequence[Array], levels: int, evaluate: Elementwise) -> Array:
    """The running value at each level, with `init` before its start."""
    op = node.op
    assert isinstance(op, Scan)
    body, order = op.body, slice(None, None, -1 if op.reverse else 1)

    def in_full(values: Iterable[Array]) -> list[Array]:
        pairs = zip(body.carries, values, strict=False)
        return [np.broadcast_to(x, (carry.width or 1, *x.shape[1:])) for carry, x in pairs]

    carried = in_full(first[0] for first in operands)
    running = [carried[op.number]]
    for level in range(levels)[order]:
        values = {arg: x[level] for arg, x in zip(node.args, operands, strict=True)}
        values |= zip(body.carries, carried, strict=True)
        for step in body.steps:
            values[step] = evaluate(step, [values[arg] for arg in step.args])
        carried = in_full(values[result] for result in body.results)
        running.append(carried[op.number])
    shape = np.broadcast_shapes(*(x.shape[2:] for x in operands))
    return np.array([np.broadcast_to(x, (node.width or 1, *shape)) for x in running[order]])


def thomas(a: Array, b: Array, c: Array, d: Array, check: PivotCheck) -> Array:
    uppers: list[Array] = []
    x = np.empty(np.broadcast_shapes(a.shape, b.shape, c.shape, d.shape), d.dtype)
    for k in range(len(x)):
        pivot = b[k] - a[k] * uppers[-1] if k else b[k]
        check(k, pivot, abs(a[k]) + abs(b[k]) if k else abs(b[k]))
        uppers.append(c[k] / pivot)
        x[k] = (d[k] - a[k] * x[k - 1] if k else d[k]) / pivot
    for k in reversed(range(len(x) - 1)):
        x[k] -= uppers[k] * x[k + 1]
    return x


def periodic(a: Array, b: Array, c: Array, d: Array, check: PivotCheck) -> Array:
    """The other unknowns are y + z·w, where z is the last. Its own row then gives z."""
    a, b, c, d = np.broadcast_arrays(a, b, c, d)
    coupling = np.zeros_like(d[:-1])
    coupling[:1] -= a[:-1][:1]
    coupling[-1:] -= c[:-1][-1:]
    y, w = (thomas(a[:-1], b[:-1], c[:-1], rhs, check) for rhs in (d[:-1], coupling))
    y, w = np.concatenate([y, np.zeros_like(d[:1])]), np.concatenate([w, np.ones_like(d[:1])])
    pivot = b[-1] + a[-1] * w[len(w) - 2] + c[-1] * w[0]
    check(len(d) - 1, pivot, abs(a[-1]) + abs(b[-1]) + abs(c[-1]))
    x: Array = y + w * ((d[-1] - a[-1] * y[len(y) - 2] - c[-1] * y[0]) / pivot)
    return x
