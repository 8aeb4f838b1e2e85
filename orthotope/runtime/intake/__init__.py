"""The one way by which outside data enters a simulation. docs/reference/data.md gives the rules."""

from .labels import Labelled, labelled
from .memory import Bound, bindable
from .names import arranged, is_named
from .values import assignable, broadcasts

__all__ = [
    "Bound",
    "Labelled",
    "arranged",
    "assignable",
    "bindable",
    "broadcasts",
    "is_named",
    "labelled",
]
