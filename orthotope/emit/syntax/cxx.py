"""The loop IR: the little of C++ that both targets need."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import TypeAlias

from ...builder.ir.dtypes import DType, Number


@dataclass(frozen=True)
class Name:
    text: str


@dataclass(frozen=True)
class Symbol:
    """Names something outside the function."""

    text: str


@dataclass(frozen=True)
class Constant:
    value: Number
    dtype: DType


@dataclass(frozen=True)
class Infix:
    operator: str
    left: Expr
    right: Expr


@dataclass(frozen=True)
class Prefix:
    operator: str
    operand: Expr


@dataclass(frozen=True)
class Choice:
    """Evaluates only the branch that it takes."""

    condition: Expr
    then: Expr
    otherwise: Expr


@dataclass(frozen=True)
class Call:
    function: str | Expr  # a string names something outside the generated functions
    args: tuple[Expr, ...]


@dataclass(frozen=True)
class Braces:
    type: str
    items: tuple[Expr, ...]


@dataclass(frozen=True)
class Subscript:
    base: Expr
    index: Expr


@dataclass(frozen=True)
class Member:
    base: Expr
    field: str


@dataclass(frozen=True)
class Lambda:
    parameters: tuple[Name, ...]
    result: Expr
    type: str = "Index"  # of every parameter


Expr: TypeAlias = (
    int
    | Name
    | Symbol
    | Constant
    | Infix
    | Prefix
    | Choice
    | Call
    | Braces
    | Subscript
    | Member
    | Lambda
)


@dataclass(frozen=True)
class Let:
    type: str
    name: Name
    value: Expr


@dataclass(frozen=True)
class Assign:
    target: Expr
    value: Expr


@dataclass(frozen=True)
class Do:
    call: Call


@dataclass(frozen=True)
class For:
    index: Name
    start: Expr
    stop: Expr
    body: Sequence[Statement]
    step: Expr = 1
    pragma: str | None = None
    reverse: bool = False  # from the last index down


@dataclass(frozen=True)
class Each:
    type: str
    item: Name
    items: Expr
    body: Sequence[Statement]


@dataclass(frozen=True)
class Visit:
    """A loop that `function` runs, by calling the body with each `item`, which may vary in type."""

    function: Expr
    item: Name
    items: Expr
    body: Sequence[Statement]


@dataclass(frozen=True)
class If:
    condition: Expr
    body: Sequence[Statement]
    otherwise: Sequence[Statement] = ()


@dataclass(frozen=True)
class Block:
    body: Sequence[Statement]


@dataclass(frozen=True)
class Return:
    value: Expr | None = None


@dataclass(frozen=True)
class Comment:
    text: str


Statement: TypeAlias = Let | Assign | Do | For | Each | Visit | If | Block | Return | Comment


@dataclass(frozen=True)
class Function:
    comment: str
    head: str  # what comes before the name
    name: str
    parameters: Sequence[tuple[str, Name]]
    body: Sequence[Statement]


def call(function: str | Expr, *args: Expr) -> Call:
    return Call(function, args)


def braces(type: str, *items: Expr) -> Braces:
    return Braces(type, items)


def plus(base: Expr, amount: Expr) -> Expr:
    """A sum of indices, with its constants gathered."""
    if not isinstance(amount, int):
        return amount if base == 0 else Infix("+", base, amount)
    match base:
        case int():
            return base + amount
        case Infix("+" | "-" as sign, left, int(right)):
            base, amount = left, amount + (right if sign == "+" else -right)
    return Infix("+" if amount > 0 else "-", base, abs(amount)) if amount else base


def minus(base: Expr, amount: Expr) -> Expr:
    return plus(base, -amount) if isinstance(amount, int) else Infix("-", base, amount)


def times(base: Expr, factor: Expr) -> Expr:
    if isinstance(base, int) and isinstance(factor, int):
        return base * factor
    return base if factor == 1 else factor if base == 1 else Infix("*", base, factor)


def all_of(tests: Iterable[Expr]) -> Expr:
    return reduce(lambda left, right: Infix("&&", left, right), tests)


def guarded(tests: Sequence[Expr], body: Sequence[Statement]) -> list[Statement]:
    return [If(all_of(tests), body)] if tests else list(body)


def names_in(expr: Expr) -> set[Name]:
    """The variables that an expression reads."""
    if isinstance(expr, Name):
        return {expr}
    if isinstance(expr, Lambda):
        return names_in(expr.result).difference(expr.parameters)
    if isinstance(expr, int | Constant):
        return set()
    fields = [part for f in vars(expr).values() for part in (f if isinstance(f, tuple) else [f])]
    return {name for part in fields if not isinstance(part, str) for name in names_in(part)}


def hoisted(body: Sequence[Statement], actions: Sequence[Statement]) -> list[Statement]:
    """`body`, with each action as soon as its variables are known, which frees their registers."""
    known = {each.name: 1 + n for n, each in enumerate(body) if isinstance(each, Let)}
    times = [max((known.get(name, 0) for name in pruned([a])[1]), default=0) for a in actions]
    timed = [*enumerate(body, 1), *zip(times, actions, strict=True)]
    return [statement for _, statement in sorted(timed, key=lambda pair: pair[0])]


def pruned(body: Sequence[Statement]) -> tuple[list[Statement], set[Name]]:
    """`body` without the variables that nothing reads, and the names that it needs from outside."""
    kept: list[Statement] = []
    needed: set[Name] = set()
    for statement in reversed(body):
        reads: list[Expr] = []
        inner: set[Name] = set()
        match statement:
            case Let(_, name, value):
                if name not in needed:
                    continue
                needed.remove(name)
                reads = [value]
            case Assign(target, value):
                reads = [target, value]
            case Return(result) if result is not None:
                reads = [result]
            case Do(action):
                reads = [action]
            case For(index, start, stop, nested, step):
                nested, inner = pruned(nested)
                statement, reads = replace(statement, body=nested), [start, stop, step]
                inner.discard(index)
            case Each(_, item, items, nested) | Visit(_, item, items, nested):
                nested, inner = pruned(nested)
                reads = [items, statement.function] if isinstance(statement, Visit) else [items]
                statement = replace(statement, body=nested)
                inner.discard(item)
            case If(condition, nested, otherwise):
                (nested, inner), (otherwise, other) = pruned(nested), pruned(otherwise)
                statement, reads, inner = (
                    If(condition, nested, otherwise),
                    [condition],
                    inner | other,
                )
            case Block(nested):
                nested, inner = pruned(nested)
                statement = Block(nested)
        needed.update(inner, *map(names_in, reads))
        kept.append(statement)
    return kept[::-1], needed
