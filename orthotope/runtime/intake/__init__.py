"""The one way by which outside data enters a simulation. docs/data.md gives the rules."""

from .labels import Labelled, labelled
from .memory import bindable
from .names import arranged, is_named
from .values import assignable, broadcasts

__all__ = ["Labelled", "arranged", "assignable", "bindable", "broadcasts", "is_named", "labelled"]
