"""Property-based testing of kernels: one-line checks, and Hypothesis strategies.

Only the strategies need Hypothesis.
"""

from .checks import (
    assert_backends_agree,
    assert_conserved,
    assert_mirror_symmetric,
    assert_schedule_independent,
    assert_translation_invariant,
)
from .data import randomize
from .gradients import assert_gradient_correct
from .program import Program
from .strategies import boundaries, programs, schedules, shapes, states

__all__ = [
    "Program",
    "assert_backends_agree",
    "assert_conserved",
    "assert_gradient_correct",
    "assert_mirror_symmetric",
    "assert_schedule_independent",
    "assert_translation_invariant",
    "boundaries",
    "programs",
    "randomize",
    "schedules",
    "shapes",
    "states",
]
