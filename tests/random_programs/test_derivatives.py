"""⟨Jv, w⟩ = ⟨v, Jᵀw⟩ for random programs, and their tangents agree with finite differences."""

from collections import Counter

import numpy as np
import pytest
from effort import SOAK, some
from helpers.derivatives import check

from orthotope.builder.ir.dtypes import DTYPES

BATCH = 50  # twice through every kind of grid


@pytest.mark.parametrize("batch", some(range(12), 4))
def test_tangents_and_their_transposes(batch):
    counts = sum(map(check, range(batch * BATCH, (batch + 1) * BATCH)), Counter())
    assert counts["transposes"] > BATCH / 3 and counts["differences"] > 20 * BATCH


def test_transposes_in_every_type():
    with np.errstate(all="ignore"):
        counts = sum((check(seed, dtypes=DTYPES) for seed in range(BATCH)), Counter())
    assert counts["transposes"] > 5


@pytest.mark.parametrize("backend", ["cpp", "cuda"], indirect=True)
def test_compiled_derivatives_agree_with_the_reference(backend, unoptimised):
    seeds = range(100 if SOAK else {"cpp": 8, "cuda": 4}[backend])
    assert sum((check(seed, backend) for seed in seeds), Counter())["transposes"]
