"""Sums of values that neither wrap round nor negate a term."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from functools import reduce
from typing import Any

from ..builder.ir.dtypes import kind
from ..builder.values import as_operand, nodes_of


def widened(v: Any, one: float) -> Any:
    """As a product with this number would be, so that cells can be added before it is taken."""
    v, least = as_operand(v), 2 if isinstance(one, float) else 1
    return v * one if any(kind(node.dtype) < least for node in nodes_of(v)) else v


def signed_sum(terms: Sequence[tuple[bool, Any]]) -> tuple[bool, Any]:
    """Terms, and the result, come with whether they are subtracted. Nothing is negated."""
    (is_negative, first), *others = sorted(terms, key=operator.itemgetter(0))
    return is_negative, reduce(
        lambda x, y: x + y[1] if y[0] == is_negative else x - y[1], others, first
    )
