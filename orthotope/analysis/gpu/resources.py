"""What a kernel takes of a GPU's processor: shared memory, and registers, which are estimated.

tests/ptxas.py checks both against ptxas, to whose reports the weights are fitted.
"""

from __future__ import annotations

from collections.abc import Sequence

from ...builder.ir.boundaries import Sides
from ...builder.ir.dtypes import DType
from ..ir.counts import most_alive
from ..ir.exprs import Solved
from .launch_config import LaunchConfig
from .streaming import DeviceLoad, StreamStep

_BOOKKEEPING = 25  # for indices and pointers
_TEAM_BYTES = 32 * 8
_HELD, _ALIVE = 0.82, 0.67
_LOADED, _LOADED_IN_A_MARCH = 0.31, 1.0  # the compiler starts loads early


def words(dtype: DType) -> int:
    return -(-dtype.itemsize // 4)


def walls(load: DeviceLoad) -> int:
    return sum(isinstance(rule, Sides) for rule in load.read.rules)


def shared_bytes(config: LaunchConfig, paths: Sequence[StreamStep]) -> int:
    """For exchanges, totals and cyclic reduction."""
    stage = paths[0].stage
    steps = (expr for nest in stage.nests for expr, _ in nest.steps if expr not in nest.inputs)
    solved = {expr.dtype for expr in steps if isinstance(expr.op, Solved)}
    rows = 3 * config.size * sum(dtype.itemsize for dtype in solved)
    return 2 * config.exchanged_bytes(paths) + _TEAM_BYTES * bool(stage.totals) + rows


def registers(stream_step: StreamStep) -> int:
    held = sum(words(column.dtype) * window.depth for column, window in stream_step.windows.items())
    batches = [stream_step.loads(nest) for nest in (None, *stream_step.nests)]
    alive = len({load.offset[:-1] for loads in batches for load in loads})
    alive += max(most_alive(nest, words) for nest in stream_step.nests)
    if not stream_step.inside:
        # All loads come before their rules, and each offset has its own index.
        ruled = [[load for load in loads if walls(load)] for loads in batches]
        indices = {each for loads in ruled for load in loads for each in enumerate(load.offset)}
        alive += 2 * len(indices) + max(map(_loaded, ruled))
    weight = _LOADED if stream_step.thread_tile.stream is None else _LOADED_IN_A_MARCH
    return round(_BOOKKEEPING + _HELD * held + _ALIVE * alive + weight * max(map(_loaded, batches)))


def _loaded(loads: list[DeviceLoad]) -> int:
    return sum(-(-load.width * load.read.buffer.type.dtype.itemsize // 4) for load in loads)
