"""The benchmark's machines compute what their NumPy versions do, and its check can fail."""

import sys
from pathlib import Path

import numpy as np
import pytest

sys.path.append(str(Path(__file__).parent.parent / "benchmarks"))

from workloads import WORKLOADS
from workloads.base import WrongResultError, check, tiled

each_workload = pytest.mark.parametrize("work", WORKLOADS.values(), ids=WORKLOADS)


def tiny(work):
    return work.fields((9, 10, 11)[: len(work.shape)])


@each_workload
def test_the_machine_agrees_with_numpy(work):
    fields = tiny(work)
    sim = work.simulation(fields, backend="numpy")
    sim.run("step", 3)
    check(work.read(sim, list(fields)), work.reference(fields, 3))


@each_workload
def test_the_check_notices_a_missing_step(work):
    with pytest.raises(WrongResultError):
        check(work.reference(tiny(work), 23), work.reference(tiny(work), 24))


@each_workload
def test_the_small_grid_tiles_the_full_one(work):
    assert not np.remainder(work.shape, work.small).any()


def test_copies_of_a_grid_evolve_as_it_does():
    work, shape = WORKLOADS["life"], (18, 30)
    expected = tiled(work.reference(tiny(work), 5), shape)
    check(work.reference(tiled(tiny(work), shape), 5), expected)


@pytest.mark.parametrize("wrong", [1.001, np.nan])
def test_the_check_notices_one_wrong_cell(wrong):
    with pytest.raises(WrongResultError):
        check({"u": np.float32([1, wrong, 1])}, {"u": np.ones(3, "float32")})
