"""Random programs give the reference's bits on the compiled back ends."""

import pytest
from effort import SOAK, some
from hypothesis import HealthCheck, given, settings
from soak import GRIDS, check_batch

from orthotope import testing

BATCH = 20


@pytest.mark.parametrize("seed", range(len(GRIDS)), ids=lambda seed: f"{seed}-{GRIDS[seed]}")
def test_cpp_agrees_with_the_reference(seed, request):
    if seed:  # `make soak` optimises them all
        request.getfixturevalue("unoptimised")
    check_batch(seed, BATCH, "cpp", skipped=() if SOAK or not seed else [1])


def test_at_least_500_programs_go_through_cpp():
    assert BATCH * len(GRIDS) >= 500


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
