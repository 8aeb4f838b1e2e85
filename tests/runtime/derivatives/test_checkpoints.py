"""The binomial schedule, against a search through all schedules."""

from functools import cache

import pytest

from orthotope.runtime.derivatives.checkpoints import actions, advances, budget


@cache
def fewest(blocks, checkpoints):
    if blocks == 1 or checkpoints == 1:
        return blocks * (blocks - 1) // 2
    ways = range(1, blocks)
    return min(k + fewest(blocks - k, checkpoints - 1) + fewest(k, checkpoints) for k in ways)


@pytest.mark.parametrize("checkpoints", [1, 2, 3, 5, 50])
def test_each_block_is_reversed_in_turn_with_the_fewest_advances(checkpoints):
    for blocks in range(1, 45):
        held, here, taped, order, count = {0: 0}, 0, None, [], 0
        for kind, number in actions(blocks, checkpoints):
            if kind == "save":
                assert 0 < number < checkpoints
                held[number] = here
            elif kind == "restore":
                here = held[number]
            elif kind == "reverse":
                assert taped == number
                order.append(number)
            else:
                assert here == number
                here, count = here + 1, count + (kind == "advance")
                taped = number if kind == "tape" else taped
        assert order == [*reversed(range(blocks))]
        assert count == advances(blocks, checkpoints) == fewest(blocks, checkpoints)


def test_5000_steps_on_512_cubed_fit_in_16_gigabytes_at_under_four_more_runs():
    array = 4 * 512**3
    block, checkpoints = budget(5000, array, 2 * array, 16 * 10**9)
    assert (block + 2 * checkpoints) * array <= 16 * 10**9
    assert advances(-(-5000 // block), checkpoints) * block < 4 * 5000


def test_a_billion_calls_are_planned_at_once():
    block, checkpoints = budget(10**9, 800, 800, 10**9)
    assert -(-(10**9) // block) <= checkpoints + 1
