"""The public functions that need SymPy. They import it when they are called."""

from __future__ import annotations

import numbers
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from ..builder.ir.graph import Const
from ..builder.ir.program import Routine, kernel_calls, loaded_by, stored_by
from ..builder.ir.statics import Static
from ..errors import UnknownNameError, WrongTypeError, WrongValueError, needs_extra
from .stencils import Stencil


def discretize(
    expression: Any,
    fields: Mapping[Any, Any],
    spacing: Sequence[Any] | Mapping[Any, Any],
    accuracy: int = 2,
    *,
    on: Any = None,
) -> Any:
    """Turns a SymPy expression into a value, with finite differences for its derivatives.

    It needs the extra `sympy`.

    Args:
        expression: The expression. A list or a matrix of them gives a vector.
        fields: A dict from its functions and symbols to values or numbers.
        spacing: Its coordinates, as a list in the order of the axes. Their positions then come from
            the `domain` of `build`. Or a dict from each coordinate to the width of a cell, or to
            `(first, width)`, where `first` is the position of the first cell's centre.
        accuracy: The order of accuracy, which must be even.
        on: A staggered array, on whose faces the result lies. By default it lies in the cells.
    """
    with needs_extra():
        from .equations import Discretization

    return Discretization(fields, spacing, accuracy, on).result(expression)


def stencil_of(kernel: Routine, target: Any = None, source: Any = None) -> Stencil:
    """Returns the `om.Stencil` that a linear kernel applies, away from the boundaries.

    Scalars and other arrays in its weights become SymPy symbols. It needs the extra `sympy`.

    Args:
        kernel: A kernel or a sequence, as the machine returned it.
        target: The array that it stores, or `(array, component)`. It is not needed if there is only
            one.
        source: The array that the stencil acts on, given in the same way. The default is the target
            if the kernel loads it, and otherwise the only array that it loads.
    """
    with needs_extra():
        from .linear import after_call, checked_routine

    kernel = checked_routine(kernel)
    loaded = loaded_by(kernel)
    made = _field(target, stored_by(kernel), "target")
    used = made if source is None and made[0] in loaded else _field(source, loaded, "source")
    if (form := after_call(kernel, [used[0]], is_frozen=False).get(made)) is None:
        raise WrongValueError(
            f"{kernel.name!r} stores {made[0].name!r} only in a thin strip.",
            "ask of a kernel that stores it everywhere, or in a region such as np.s_[1:-1].",
        )
    return Stencil({}, kernel.owner.ndim) + form.stencils.get(used, 0)


def stability_limit(
    kernel: Routine, parameter: Static | str, values: Mapping[Any, float] | None = None
) -> float:
    """Returns the largest value of a scalar, such as the time step, up to which a kernel is stable.

    This is von Neumann's analysis, so the kernel must be linear, and boundaries are ignored. It
    raises an error if it cannot tell. It needs the extra `sympy`.

    Args:
        kernel: A kernel or a sequence, as the machine returned it.
        parameter: The scalar, or its name.
        values: A dict from the other scalars and coefficient arrays to numbers. A scalar that you
            leave out has its `initial` value, if that is not zero.

    Returns:
        The limit. It is 0 if some wave grows at the smallest values, and infinity if none ever
        does.
    """
    with needs_extra():
        from .growth import Growth
        from .linear import after_call, checked_routine
        from .stability import NOISE, limit

    kernel = checked_routine(kernel)
    loaded = loaded_by(kernel)
    known: dict[str, Any] = {x.name: x.initial for x in loaded - stored_by(kernel) if x.initial}
    if not isinstance(values or {}, Mapping) or not all(
        isinstance(each, numbers.Real) for each in (values or {}).values()
    ):
        raise WrongTypeError(
            f"values cannot be {values!r}.", "pass a dict from statics to numbers."
        )
    given = {_name(key): number for key, number in (values or {}).items()}
    forms = after_call(kernel, [each for each in stored_by(kernel) & loaded if each.axes])
    fields = {x: each for x, each in forms.items() if x[0] in loaded}
    nodes = (node for each in kernel_calls(kernel) for node in each.graph.nodes)
    is_float32 = any(isinstance(x.op, Const) and x.dtype == "float32" for x in nodes)
    rounding = 2**-22 if is_float32 else NOISE
    growth = Growth(fields, _name(parameter), known | given, rounding)
    names = {each.label(part) for each in loaded for part in each.parts} | growth.names
    for name in sorted(given.keys() - names):
        raise UnknownNameError.among("coefficient", name, sorted(names))
    return limit(growth, max(rounding, 100 * NOISE))


def _name(key: object) -> str:
    return key.name if isinstance(key, Static) else str(key)


def _field(key: Any, among: Iterable[Static], what: str) -> tuple[Static, int | None]:
    arrays = {each.name: each for each in sorted(among, key=_name) if each.axes}
    if key is None and len(arrays) != 1:
        raise WrongValueError(f"the {what} could be any of {[*arrays]}.", f"pass {what}=.")
    name, *component = (
        key if isinstance(key, tuple) and len(key) == 2 else [key or next(iter(arrays))]
    )
    if (array := arrays.get(_name(name))) is None:
        raise UnknownNameError.among(f"array that can be the {what}, called", _name(name), arrays)
    if array.components and not component:
        raise WrongValueError(
            f"{array.name!r} has components.", f"pass {what}=({array.name!r}, 0)."
        )
    return array, array.part(*component) if component else None
