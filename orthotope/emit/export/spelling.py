"""The names that a library's user types. docs/reference/export.md states the rule."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Sequence

from ...builder.ir.operations import OPERATIONS
from ..syntax.names import identifier

_KEYWORDS = """
alignas alignof and and_eq asm auto bitand bitor bool break case catch char char8_t char16_t
char32_t class co_await co_return co_yield compl concept const const_cast consteval constexpr
constinit continue decltype default delete do double dynamic_cast else enum explicit export extern
false float for friend goto if inline int long mutable namespace new noexcept not not_eq nullptr
operator or or_eq private protected public register reinterpret_cast requires restrict return short
signed sizeof static static_assert static_cast struct switch template this thread_local throw true
try typedef typeid typename typeof union unsigned using virtual void volatile wchar_t while xor
xor_eq
"""
_MACROS = """
BIG_ENDIAN BUFSIZ BYTE_ORDER CUstream_st DOMAIN E2BIG EACCES EADV EAGAIN EBUSY EDOM EEXIST EFAULT
EINTR EINVAL EIO ELOOP ENOENT ENOMEM EOF EOVERFLOW EPERM EPIPE ERANGE ETIME HUGE HUGE_VAL INFINITY
LITTLE_ENDIAN MAXFLOAT NAN NDEBUG NULL OVERFLOW SNAN UNDERFLOW WEOF alloca assert errno i386 linux
math_errhandling offsetof std stderr stdin stdout unix
"""
_RESERVED = frozenset((_KEYWORDS + _MACROS).split())
_FAMILIES = re.compile(
    r"(om|OM|CLOCK|EXIT|FP|LC|SEEK)_.*|M_([12]_)?(E|PI|LN|LOG|SQRT)[0-9_EPI]*"
    r"|(U?INT\w*|U?L?LONG|CHAR|SIZE|RAND|FLT|DBL|PATH|NAME)_(MAX|MIN|WIDTH)"
)
# A class cannot have the name of a standard header, or of a function or a type that one declares.
_GLOBALS = """
FILE abort abs clock dim3 div exit free gamma index j0 j1 jn link main max min pow rand random read
remove rename select signal sleep sync system threadIdx blockIdx blockDim gridDim time tm wait write
y0 y1 yn complex features limits math omp stddef stdint stdio stdlib string
"""


def class_name(text: str) -> str:
    name = _spelled(text)
    is_taken = name in OPERATIONS or name in _GLOBALS.split() or name.endswith("_t")
    return f"{name}_" if is_taken else name


def member_names(texts: Sequence[str], owner: str) -> list[str]:
    """For C++ and C. Names that need no change are served first."""
    spelled = [f"{name.rstrip('_')}_" if name == owner else name for name in map(_spelled, texts)]
    verbs = "view", "device", "bind", "get", "set", "layout"
    taken = [owner, *(f"om_{verb}_{name}" for verb in verbs for name in spelled)]
    order = sorted(range(len(texts)), key=lambda k: spelled[k] != texts[k])
    names = dict(zip(order, _distinct((spelled[k] for k in order), str, taken), strict=True))
    return [names[k] for k in range(len(texts))]


def fortran_names(names: Sequence[str]) -> list[str]:
    return _distinct(names, str.lower, [])


def _spelled(text: str) -> str:
    name = text if re.fullmatch(r"[A-Za-z](_?[A-Za-z0-9])*_?", text) else identifier(text)
    is_taken = name in _RESERVED or (_FAMILIES.fullmatch(name) and not name.endswith("_"))
    return f"{name}_" if is_taken else name


def _distinct(names: Iterable[str], key: Callable[[str], str], taken: list[str]) -> list[str]:
    """Where two would be the same, the later gets _2, then _3, and so on."""
    wanted = list(names)
    asked, given, found = set(map(key, wanted)), set(map(key, taken)), []
    for first in wanted:
        name, number = first, 1
        while key(name) in given or (number > 1 and key(name) in asked):
            number += 1
            name = _spelled(f"{first.rstrip('_')}_{number}")
        given.add(key(name))
        found.append(name)
    return found
