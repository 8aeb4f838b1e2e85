"""Random data. conftest.py starts the generator afresh for each test."""

import numpy as np

RANDOM = np.random.default_rng(0)
