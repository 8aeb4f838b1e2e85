"""All that goes around the class: C, Fortran, CMake, a README and a sample driver."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Iterable

from ...builder.ir.dtypes import kind
from ...errors import Location, WrongValueError
from ..syntax.printer import within_width
from ..syntax.templates import render
from .interface import Interface, Variable

# Each one's place is its number, which programs rely on.
_STATUSES = {
    "OK": "success",
    "NULL_ARGUMENT": "a required pointer is null, or the machine has not been created",
    "BAD_SIZE": "a size is too small or too large",
    "BAD_ARGUMENT": "a count, a flag or an option is out of range, or memory is unfit",
    "OUT_OF_MEMORY": "the host or the device has no room",
    "DEVICE_ERROR": "CUDA reported a failure",
    "UNKNOWN_ERROR": "anything else",
    "KERNEL_FAILED": "a bad index, point or pivot, or a loop that did not converge",
}
_BEFORE_A_VERB = re.compile(r"_(?=(view|read|bind|get|set|run|repeat|until)(_|$))")
_LONGEST_IN_FORTRAN = 63


def binding_files(library: Interface) -> dict[str, str]:
    name, prefix = library.name, _prefix(library.name)
    _check_lengths(library, prefix)

    def text(skeleton: str) -> str:
        return render(
            f"export/{skeleton}.j2",
            library=library,
            M=name,
            P=prefix,
            D=library.ndim,
            cuda=library.language == "cuda",
            statuses=_STATUSES,
            fortran_type=_fortran_type,
            fortran_indices=_fortran_indices,
            fortran_starts=_fortran_starts,
            fortran_ends=_fortran_ends,
            longest=_LONGEST_IN_FORTRAN,
            subscript=_subscript,
        )

    return {
        f"{name}.h": within_width(text("binding.h")),
        f"{name}_c.cpp": within_width(text("binding.cpp")),
        f"{name}.f90": "".join(map(_folded, text("binding.f90").splitlines())),
        f"{name}_sample.cpp": text("sample.cpp"),
        "CMakeLists.txt": text("CMakeLists.txt"),
        "README.md": text("README.md"),
    }


def _prefix(name: str) -> str:
    """C's names are prefix_verb_member. With no verb in a prefix, two machines share none."""
    return f"om_{_BEFORE_A_VERB.sub('', name).rstrip('_')}"


def _check_lengths(library: Interface, prefix: str) -> None:
    def check(written: str, longest: str, at: Location | None = None) -> None:
        if (excess := len(longest) - _LONGEST_IN_FORTRAN) > 0:
            raise WrongValueError(
                f"the name {written!r} is too long for Fortran, where it becomes {longest}.",
                f"shorten it by {excess} character(s).",
                at,
            )

    check(library.name, f"{prefix}_lower_margins")
    for member in (*library.arrays, *library.scalars, *library.routines):
        check(member.written, f"{member.fortran}_repeat_c", member.at)
    for flag in library.flags:
        check(flag.written, f"{prefix}_until_{flag.fortran}", flag.at)


def _fortran_type(variable: Variable) -> str:
    """Fortran has no unsigned integers: the signed type of that width holds the same bits."""
    integer = f"integer(c_int{8 * variable.dtype.itemsize}_t)"
    return ("logical(c_bool)", integer, f"real(c_{variable.c_type})")[kind(variable.dtype)]


def _fortran_indices(array: Variable) -> str:
    """A pointer cannot transpose, so its indices are those of memory, from the fastest."""
    return ", ".join(array.indices[k] for k in reversed(array.order))


def _fortran_starts(array: Variable) -> str:
    starts = [1] * len(array.fixed) + [1 - lower for lower, _ in array.margins]
    return ", ".join(f"{starts[k]}:" for k in reversed(array.order))


def _fortran_ends(array: Variable) -> str:
    """Leaves out its spare cells."""
    spare = [0] * len(array.fixed) + [*array.spare]
    ends = (f":extents({k + 1}) - 1" if spare[k] else ":" for k in reversed(array.order))
    return f"({', '.join(ends)})" if any(spare) else ""


def _subscript(places: Iterable[int]) -> str:
    """Picks these entries of a list that is in C's order."""
    numbers = [place + 1 for place in places]
    return f"{len(numbers)}:1:-1" if numbers == sorted(numbers, reverse=True) else str(numbers)


def _folded(line: str) -> str:
    """Continues a long line of Fortran at its spaces, so no string in one may have any."""
    if line.lstrip().startswith("!"):
        return f"{line}\n"
    indent = line[: len(line) - len(line.lstrip())] + "    "
    parts = textwrap.wrap(
        line, 100, subsequent_indent=indent, break_long_words=False, break_on_hyphens=False
    )
    return " &\n".join(parts) + "\n"
