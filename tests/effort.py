"""`make soak` runs the suite with SOAK=1: more cases, and all of them optimised."""

import os

SOAK = os.environ.get("SOAK") == "1"


def some(cases, quick):
    """The first `quick` of them, or in a soak all."""
    return list(cases) if SOAK else list(cases)[:quick]
