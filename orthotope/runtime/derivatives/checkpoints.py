"""Griewank and Walther's binomial checkpointing, over blocks of calls that fill the tape."""

from __future__ import annotations

from collections.abc import Iterator
from math import comb
from typing import Literal, NamedTuple


class Action(NamedTuple):
    kind: Literal["save", "restore", "advance", "tape", "reverse"]
    number: int  # of a checkpoint, or of a block


class Budget(NamedTuple):
    block: int  # calls
    checkpoints: int


def actions(blocks: int, checkpoints: int) -> Iterator[Action]:
    """They start with the first state in checkpoint 0, and leave it there."""
    starts, here = [0], 0  # the block before which each checkpoint stands
    for last in reversed(range(blocks)):
        while starts[-1] > last:
            starts.pop()
        if here > last:
            yield Action("restore", len(starts) - 1)
            here = starts[-1]
        while here < last:
            stop = here + _stride(last + 1 - here, checkpoints + 1 - len(starts))
            yield from (Action("advance", block) for block in range(here, stop))
            if (here := stop) < last:
                yield Action("save", len(starts))
                starts.append(here)
        yield from (Action("tape", last), Action("reverse", last))
        here = last + 1


def _repetitions(blocks: int, checkpoints: int) -> int:
    """The most times that any block must be advanced through."""
    low, high = 0, blocks
    while low < high:
        middle = (low + high) // 2
        is_enough = comb(checkpoints + middle, checkpoints) >= blocks
        low, high = (low, middle) if is_enough else (middle + 1, high)
    return low


def _stride(blocks: int, checkpoints: int) -> int:
    """How far to go from the first of these checkpoints to the next."""
    times = _repetitions(blocks, checkpoints)
    before, after = (
        comb(checkpoints + times - 1, checkpoints),
        comb(checkpoints + times - 2, times - 1),
    )
    return min(before, blocks - after)


def advances(blocks: int, checkpoints: int) -> int:
    """The blocks that `actions` runs without taping them."""
    times = _repetitions(blocks, checkpoints)
    return times * blocks - comb(checkpoints + times, checkpoints + 1)


def budget(calls: int, slot: int, checkpoint: int, memory: int) -> Budget:
    """Shares the bytes between the tape and checkpoints, so that the fewest calls are repeated.

    There must be room for one of each.
    """
    options = []
    for count in range(1, (memory - slot) // max(checkpoint, 1) + 1):
        block = (memory - count * checkpoint) // slot
        blocks = -(-calls // block)
        options.append(
            (advances(blocks, count) * calls / blocks, Budget(-(-calls // blocks), count))
        )
        if blocks <= count + 1:  # none is repeated twice, so more would only shorten the tape
            break
    return min(options)[1]
