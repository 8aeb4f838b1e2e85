"""Writes the loop IR as text, for C++ and CUDA alike."""

from __future__ import annotations

import math
import re
import textwrap
from collections.abc import Iterator, Sequence

import numpy as np

from ...builder.ir.dtypes import FLOAT32, DType, is_bool, is_integer
from . import cxx

_WIDTH = 100
_PRECEDENCE = {
    operator: level
    for level, operators in enumerate(["&&", "& | ^", "== != < <= > >=", "+ -", "* /"], start=1)
    for operator in operators.split()
}
_ATOM = 9


def c_type(dtype: DType) -> str:
    names = {"bool": "bool", "float32": "float", "float64": "double"}
    return names.get(dtype.name, f"{dtype.kind}{8 * dtype.itemsize}")


def stored_type(dtype: DType) -> str:
    """In memory a bool is a byte, of which any value may be read."""
    return "u8" if is_bool(dtype) else c_type(dtype)


def harmless(text: object) -> str:
    """Text that cannot end a comment or a string, nor continue one onto the next line."""
    return re.sub(r"[^\w .,:;()\[\]'+=<>-]", "_", str(text))


def quoted(text: str) -> str:
    """String literals, a line each, that hold exactly this text in UTF-8."""

    def literal(line: str) -> str:
        codes = line.encode(errors="replace")
        letters = (chr(n) if 32 <= n < 127 and n not in b'"\\?#' else f"\\{n:03o}" for n in codes)
        return f'"{"".join(letters)}"'

    lines = textwrap.wrap(
        text, 72, drop_whitespace=False, replace_whitespace=False, expand_tabs=False
    )
    return "\n".join(map(literal, lines or [""]))


def constant(value: float, dtype: DType) -> str:
    name = c_type(dtype)
    if is_bool(dtype):
        return "true" if value else "false"
    if is_integer(dtype):
        digits = f"{value + 1} - 1" if value in (-(2**31), -(2**63)) else str(value)
        plain = name == "i32" and value != -(2**31)
        return digits if plain else f"{name}({digits}{'u' * (value >= 2**63)})"
    if not math.isfinite(value):
        sign = "-" * (math.copysign(1, value) < 0)
        return f"{sign}om::{'nan' if math.isnan(value) else 'infinity'}<{name}>()"
    return f"{np.float32(value)!s}f" if dtype == FLOAT32 else repr(float(value))


def expression(expr: cxx.Expr, within: int = 0) -> str:
    """The text of `expr`, bracketed if it binds less tightly than the precedence `within`."""
    text, precedence = _expression(expr)
    return f"({text})" if precedence < within else text


def _expression(expr: cxx.Expr) -> tuple[str, int]:
    match expr:
        case int():
            return str(expr), _ATOM
        case cxx.Name(text) | cxx.Symbol(text):
            return text, _ATOM
        case cxx.Constant(value, dtype):
            text = constant(value, dtype)
            return text, _ATOM - text.startswith("-")
        case cxx.Infix(operator, left, right):
            level = _PRECEDENCE[operator]
            # Compilers warn of bitwise operators and comparisons that rely on precedence.
            sides = {2: (5, 5), 3: (4, 4)}.get(level, (level, level + 1))
            return f"{expression(left, sides[0])} {operator} {expression(right, sides[1])}", level
        case cxx.Prefix(operator, operand):
            return operator + expression(operand, _ATOM), _ATOM - 1
        case cxx.Choice(condition, then, otherwise):
            return f"{expression(condition, 1)} ? {expression(then)} : {expression(otherwise)}", 0
        case cxx.Call(function, args):
            name = function if isinstance(function, str) else expression(function, _ATOM)
            return f"{name}({', '.join(map(expression, args))})", _ATOM
        case cxx.Braces(type, items):
            return f"{type}{{{', '.join(map(expression, items))}}}", _ATOM
        case cxx.Subscript(base, index):
            return f"{expression(base, _ATOM)}[{expression(index)}]", _ATOM
        case cxx.Member(base, field):
            return f"{expression(base, _ATOM)}.{field}", _ATOM
        case cxx.Lambda(names, result, type):
            parameters = ", ".join(f"{type} {name.text}" for name in names)
            return f"[&]({parameters}) {{ return {expression(result)}; }}", _ATOM


def _wrapped(line: str, indent: str) -> list[str]:
    """Breaks a long line at the spaces that lie least deep in brackets."""
    lines, lead = [], indent
    while len(lead + line) > _WIDTH:
        depth, breaks = 0, []
        for position, letter in enumerate(line[: _WIDTH - len(lead) + 1]):
            depth += (letter in "([{") - (letter in ")]}")
            if letter == " " and position > 24 and line[position - 1] in ",=+-*/{:?&":
                breaks.append((depth, -position))
        if not breaks:
            break
        cut = -min(breaks)[1]
        lines.append(lead + line[:cut])
        line, lead = line[cut + 1 :], indent + "    "
    return [*lines, lead + line]


def within_width(text: str) -> str:
    """Breaks the long lines of a filled template, except those where a break might do harm."""
    lines: list[str] = []
    for line in text.split("\n"):
        code = line.lstrip()
        indent = line.removesuffix(code)
        if len(line) > _WIDTH and code.startswith("// "):
            lines += textwrap.wrap(line, _WIDTH, subsequent_indent=f"{indent}// ")
        else:
            lines += [line] if re.search('["#]|//', code) else _wrapped(code, indent)
    return "\n".join(lines)


def _statements(body: Sequence[cxx.Statement], indent: str) -> Iterator[str]:
    def nested(head: str, body: Sequence[cxx.Statement]) -> list[str]:
        opening = _wrapped(f"{head} {{".lstrip(), indent)
        return [*opening, *_statements(body, indent + "  "), indent + "}"]

    for statement in body:
        match statement:
            case cxx.Let(type, name, value):
                yield from _wrapped(f"{type} {name.text} = {expression(value)};", indent)
            case cxx.Assign(target, value):
                yield from _wrapped(f"{expression(target)} = {expression(value)};", indent)
            case cxx.Do(call):
                yield from _wrapped(f"{expression(call)};", indent)
            case cxx.For(cxx.Name(i), start, stop, inner, step, pragma, reverse):
                yield from [f"{indent}#pragma {pragma}"] if pragma else []
                advance = f"++{i}" if step == 1 else f"{i} += {expression(step)}"
                bounds = f"Index {i} = {expression(start)}; {i} < {expression(stop, 4)}"
                if reverse:
                    last, advance = expression(cxx.plus(stop, -1)), f"--{i}"
                    bounds = f"Index {i} = {last}; {i} >= {expression(start, 4)}"
                yield from nested(f"for ({bounds}; {advance})", inner)
            case cxx.Each(type, item, items, inner):
                yield from nested(f"for ({type} {item.text} : {expression(items)})", inner)
            case cxx.Visit(function, item, items, inner):
                body_of = f"[=](auto {item.text}) OM_INLINE_BODY"
                head = f"{expression(function)}({expression(items)}, {body_of}"
                yield from [*nested(head, inner)[:-1], indent + "});"]
            case cxx.If(condition, inner, otherwise):
                lines = nested(f"if ({expression(condition)})", inner)
                yield from lines[:-1] + nested("} else", otherwise) if otherwise else lines
            case cxx.Block(inner):
                yield from nested("", inner)
            case cxx.Return(result):
                text = "" if result is None else f" {expression(result)}"
                yield from _wrapped(f"return{text};", indent)
            case cxx.Comment(text):
                lines = textwrap.wrap(harmless(text), _WIDTH - len(indent) - 3)
                yield from (f"{indent}// {line}" for line in lines)


def function(code: cxx.Function) -> str:
    """Checks that every name is defined, and leaves out those that are never read."""
    body, needed = cxx.pruned(code.body)
    undefined = needed.difference(name for _, name in code.parameters)
    assert not undefined, f"{code.name} reads {undefined}"
    parameters = ", ".join(
        f"{type} {name.text}" if name in needed else type for type, name in code.parameters
    )
    return "\n".join(
        [
            *_statements([cxx.Comment(code.comment)], ""),
            *_wrapped(f"{code.head} {code.name}({parameters}) {{", ""),
            *_statements(body, "  "),
            "}",
        ]
    )
