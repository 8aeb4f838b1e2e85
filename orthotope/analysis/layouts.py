"""Layouts: where in memory each cell of an array lies."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from ..arguments import axes_as_given, is_sequence, one_of, whole_number
from ..builder.ir.program import Program
from ..builder.ir.statics import Static, find_static
from ..errors import WrongTypeError, WrongValueError

_WIDEST = 1024  # for a tile or a stride; each may pad a row by that many cells


@dataclass(frozen=True)
class Layout:
    """How an array lies in memory. Kernels, results and `sim[name]` are the same with any layout.

    Each argument is also an attribute.

    Args:
        order: `"C"` for row-major, `"F"` for column-major, or the axes from the slowest to the
            fastest.
        components: `"soa"` gives each component an array of its own, and `"aos"` keeps the
            components of a cell together. A number stores that many cells of each component in
            turn.
        stride: Cells this far apart along the fastest axis become neighbours in memory. With 2, a
            row holds its even cells and then its odd ones, which suits a red–black sweep.
    """

    order: str | tuple[int | str, ...] = "C"
    components: str | int = "soa"
    stride: int = 1

    def __post_init__(self) -> None:
        if is_sequence(self.order):
            object.__setattr__(self, "order", axes_as_given(self.order, "an axis"))
        else:
            one_of(self.order, "order", ("C", "F"))
        if isinstance(self.components, str):
            one_of(self.components, "`components` option", ("soa", "aos"))
        else:
            object.__setattr__(self, "components", _width(self.components, "the width of a tile"))
        object.__setattr__(self, "stride", _width(self.stride, "a layout's stride"))


def _width(value: object, what: str) -> int:
    if (number := whole_number(value, what, least=1)) > _WIDEST:
        raise WrongValueError(f"{what} cannot be {number}.", f"pass 1 to {_WIDEST}.")
    return number


class IndexMap(NamedTuple):
    """A layout, for one array. It makes that a plain array of another shape.

    With j the index along the fastest axis, and k = j // stride, a cell of component c lies at

        [c, the other axes in order, j % stride, k]                   if `width` is 0, or else
        [the other axes in order, j % stride, (k // width * components + c) * width + k % width].

    An index that can only be zero, for want of components or of a stride, is left out.
    """

    order: tuple[int, ...] = ()  # the array's axes from the slowest, if they do not ascend
    width: int = 0
    stride: int = 1

    @classmethod
    def of(cls, order: Sequence[int], width: int = 0, stride: int = 1) -> IndexMap:
        return cls(() if list(order) == sorted(order) else tuple(order), width, stride)

    @property
    def is_strided_view(self) -> bool:
        return self.width <= 1 and self.stride == 1

    def offset(self, component: Any, components: int, j: Any) -> Any:
        """The last index, for numbers or NumPy arrays."""
        k, width = j // self.stride, self.width
        return (k // width * components + component) * width + k % width if width else k

    def row_length(self, cells: int, components: int) -> int:
        width = self.width or 1
        return -(-cells // (self.stride * width)) * width * (components if self.width else 1)

    def describe(self, axes: Sequence[int]) -> str:
        order = self.order or tuple(axes)
        name = "F" if order == tuple(reversed(axes)) else str(order)
        words = [f"order {name if self.order else 'C'}"]
        if self.width:
            words.append("aos" if self.width == 1 else f"components in tiles of {self.width}")
        return ", ".join(words + [f"stride {self.stride}"] * (self.stride > 1))


def given_layouts(program: Program, layout: object) -> dict[Static, IndexMap]:
    """What `layout=` says, for each array that it covers."""
    found = _given_layouts(program, layout)
    return found | {plane: each for static, each in found.items() for plane in static.planes}


def _given_layouts(program: Program, layout: object) -> dict[Static, IndexMap]:
    arrays = {static.name: static for static in program.statics if static.axes}
    if layout is None:
        return {}
    if isinstance(layout, Layout):
        every = _axes_in_order(layout, program, tuple(range(program.owner.ndim)), "the machine")
        return {static: _index_map(layout, static, every) for static in arrays.values()}
    if not isinstance(layout, Mapping):
        raise WrongTypeError(
            f"layout cannot be {layout!r}.", "pass om.Layout(...), or a dict from arrays to those."
        )
    statics, found = {static.name: static for static in program.statics}, {}
    for key, each in layout.items():
        static = find_static(key, statics, program.owner)
        if not static.axes:
            raise WrongValueError(f"{static!r} is not on the grid.", "give layouts to arrays only.")
        if not isinstance(each, Layout):
            raise WrongTypeError(
                f"the layout of {static.name!r} cannot be {each!r}.", "pass om.Layout(...)."
            )
        is_own = len(each.order) == len(static.axes)
        axes = static.axes if is_own else tuple(range(program.owner.ndim))
        found[static] = _index_map(
            each, static, _axes_in_order(each, program, axes, repr(static.name))
        )
    return found


def _axes_in_order(
    layout: Layout, program: Program, axes: tuple[int, ...], owner: str
) -> tuple[int, ...]:
    if isinstance(layout.order, str):
        return axes if layout.order == "C" else axes[::-1]
    order: tuple[int, ...] = program.owner.numbered(layout.order)
    if sorted(order) != list(axes):
        raise WrongValueError(
            f"the order {layout.order} is not a permutation of {axes}, the axes of {owner}.",
            "name each axis once, from the slowest to the fastest.",
        )
    return order


def _index_map(layout: Layout, static: Static, order: Sequence[int]) -> IndexMap:
    width = layout.components
    width = int(width == "aos") if isinstance(width, str) else width
    own = [axis for axis in order if axis in static.axes]
    return IndexMap.of(own, width if len(static.parts) > 1 else 0, layout.stride)


def loop_order(layouts: Mapping[Static, IndexMap], ndim: int) -> tuple[int, ...]:
    """The order in which most of the bytes lie, among the arrays that have most axes."""
    rank, votes = max((len(static.axes) for static in layouts), default=0), Counter[Any]()
    for static, layout in layouts.items():
        if len(static.axes) == rank:
            votes[layout.order] += static.dtype.itemsize * len(static.parts)
    winner = max(votes, key=votes.__getitem__, default=())
    places = dict(zip(sorted(winner), winner, strict=True))
    return tuple(places.get(axis, axis) for axis in range(ndim))
