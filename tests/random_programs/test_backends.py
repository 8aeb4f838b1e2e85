"""Random programs give the reference's bits on the compiled back ends."""

from collections import Counter

import pytest
from effort import SOAK, some
from hypothesis import HealthCheck, given, settings
from soak import GRIDS, RUNS, alone, cases, check_batch
from tools import COMPILERS

from orthotope import testing

BATCH = 20
SEEDS = range(len(GRIDS))


# The compilers take the batches in turn. In the soak, each takes them all.
@pytest.mark.parametrize(
    ("each_compiler", "seed"),
    [(x, n) for n in SEEDS for k, x in enumerate(COMPILERS) if SOAK or n % len(COMPILERS) == k],
    indirect=["each_compiler"],
)
def test_cpp_agrees_with_the_reference(seed, each_compiler):
    check_batch(seed, BATCH, "cpp")


def test_the_batches_hold_500_different_programs_and_call_each_in_every_run():
    calls = Counter(
        tuple(kernel.source() for kernel in alone(call).kernels)
        for seed in SEEDS
        for _, calls in cases(seed, BATCH)
        for call in calls
    )
    assert len(calls) >= 500 and set(calls.values()) == {RUNS}


def test_programs_without_regions_are_optimised_once_for_all_their_grids(tmp_path, monkeypatch):
    log, compiler = tmp_path / "log", tmp_path / "c++"
    compiler.write_text(f'#!/bin/sh\necho "$@" >> "{log}"\nexec g++ "$@"\n')
    compiler.chmod(0o755)
    monkeypatch.setenv("CXX", str(compiler))
    wholes = [whole for whole, _ in cases(3, 2)]
    assert len(wholes) == len({whole.shape for whole in wholes}) == RUNS  # one machine
    check_batch(3, 2, "cpp")
    (command,) = [line.split() for line in log.read_text().splitlines() if ".so" in line]
    assert [word for word in command if word.startswith("-O")] == ["-O2"]


@pytest.mark.parametrize("seed", some([0, 1, 3, 6], 2), ids=lambda seed: f"{seed}-{GRIDS[seed]}")
def test_cuda_agrees_with_the_reference(cuda, seed):
    check_batch(seed, 6, "cuda")


@settings(
    max_examples=8 if SOAK else 4,
    derandomize=True,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
@given(testing.programs())
def test_cpp_agrees_on_programs_that_have_a_machine_to_themselves(program):
    program.check("cpp")
