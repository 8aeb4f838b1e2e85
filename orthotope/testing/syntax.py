"""The parts of a random program: plain data, each able to spell itself in Python.

A new instruction needs a class here and a production in `expressions.py`.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, TypeAlias

from ..builder.ir.dtypes import Number
from ..builder.ir.operations import COMPARISON_SIGNS

OPERATORS = {
    "add": "+",
    "subtract": "-",
    "multiply": "*",
    "divide": "/",
    "floor_divide": "//",
    "remainder": "%",
    "power": "**",
    "bitwise_and": "&",
    "bitwise_or": "|",
    "bitwise_xor": "^",
    "left_shift": "<<",
    "right_shift": ">>",
    **COMPARISON_SIGNS,
    "negative": "-",
    "invert": "~",
}
_FUNCTIONS = {"absolute": "om.abs", "sign": "np.sign"}


def spell_number(number: Number) -> str:
    return (
        repr(number)
        if math.isfinite(number)
        else repr(number).replace("inf", "np.inf").replace("nan", "np.nan")
    )


@dataclass(frozen=True)
class Variable:
    """A static. With no axes it is a table or a scalar, and a weak one if it has no dtype."""

    name: str
    dtype: str | None
    axes: tuple[int, ...] = ()
    components: int | None = None
    exact: bool = True  # False where it holds a function that back ends round differently
    table: tuple[int, ...] = ()  # a table's shape
    sized_late: bool = False  # whether `build` gives a table's first size
    faces: tuple[int, ...] = ()

    def source(self, ndim: int) -> str:
        if self.table:
            shape = (None, *self.table[1:]) if self.sized_late else self.table
            return f'{self.name} = m.table("{self.name}", {shape}, "{self.dtype}")'
        arguments = [f'"{word}"' for word in (self.name, self.dtype) if word]
        if 0 < len(self.axes) < ndim:
            arguments.append(f"axes={self.axes}")
        if self.faces:
            arguments.append(f"faces={self.faces}")
        if self.components:
            arguments.append(f"components={self.components}")
        return f"{self.name} = m.{'array' if self.axes else 'scalar'}({', '.join(arguments)})"


@dataclass(frozen=True)
class Rule:
    """One of the filled rules, by the name of its class."""

    name: Literal["Clamp", "Fixed", "Mirror", "Dirichlet", "Neumann", "Robin"]
    amount: Number | Variable | None = None
    about: Literal["face", "cell"] = "face"
    sign: int = 1
    factors: tuple[float, ...] = ()  # Robin's a and b
    along: int | None = None  # the axis along which a formula makes the amount vary
    has_fractions: bool = False  # whether it suits only floats

    def source(self) -> str:
        if self.name == "Mirror":
            return f'om.Mirror("{self.about}"{", sign=-1" if self.sign < 0 else ""})'
        if self.amount is None:
            return f"om.{self.name}()"
        given = self.amount
        amount = given.name if isinstance(given, Variable) else spell_number(given)
        if self.along is not None:
            value = f"b.load({amount})" if isinstance(given, Variable) else amount
            amount = f"lambda b: {value} + b.coordinate({self.along})"
        return f"om.{self.name}({', '.join([*map(str, self.factors), amount])})"


AxisRule: TypeAlias = Literal["cyclic", "open"] | tuple[Rule, Rule]
Boundary: TypeAlias = tuple[AxisRule, ...]


def spell_boundary(boundary: Boundary) -> str:
    def spell(rule: AxisRule) -> str:
        if isinstance(rule, str):
            return f'"{rule}"'
        lower, upper = (side.source() for side in rule)
        return lower if lower == upper else f"om.Sides({lower}, {upper})"

    rules = [spell(rule) for rule in boundary]
    return rules[0] if len(set(rules)) == 1 else f"[{', '.join(rules)}]"


@dataclass(frozen=True)
class Part:
    """A static, or one of its components."""

    variable: Variable
    component: int | None = None

    def source(self) -> str:
        name = self.variable.name
        return name if self.component is None else f"({name}, {self.component})"


def spell_rules(rules: Boundary | Part) -> str:
    return rules.source() if isinstance(rules, Part) else spell_boundary(rules)


@dataclass(frozen=True, eq=False)
class Expression:
    """A value or a vector. One object that is used twice is a shared subexpression."""

    operands: tuple[Expression, ...]

    def source(self, *operands: str) -> str:
        """The Python for this instruction, given that of its operands."""
        raise NotImplementedError

    @property
    def is_infix(self) -> bool:
        """Whether the source needs brackets beside an operator."""
        return False

    @property
    def is_number(self) -> bool:
        """Whether the source is a number, on which operators would be Python's or NumPy's."""
        return False


@dataclass(frozen=True, eq=False)
class Constant(Expression):
    number: Number
    dtype: str | None = None  # None for a Python number, which is weak

    def source(self, *operands: str) -> str:
        number = spell_number(self.number)
        return number if self.dtype is None else f"np.{self.dtype}({number})"

    @property
    def is_infix(self) -> bool:
        return self.source().startswith("-")

    @property
    def is_number(self) -> bool:
        return True


@dataclass(frozen=True, eq=False)
class Load(Expression):
    variable: Variable

    def source(self, *operands: str) -> str:
        return f"b.load({self.variable.name})"


@dataclass(frozen=True, eq=False)
class Index(Expression):
    axis: int

    def source(self, *operands: str) -> str:
        return f"b.index({self.axis})"


@dataclass(frozen=True, eq=False)
class Size(Expression):
    axis: int

    def source(self, *operands: str) -> str:
        return f"b.size({self.axis})"


@dataclass(frozen=True, eq=False)
class Phrase(Expression):
    """Several instructions, with {0}, {1} and so on for the operands."""

    text: str

    def source(self, *operands: str) -> str:
        return self.text.format(*map(_bracketed, self.operands, operands))


@dataclass(frozen=True, eq=False)
class Apply(Expression):
    """An elementwise operation. At least one operand of an operator is not a bare number."""

    function: str

    def source(self, *operands: str) -> str:
        if not self.is_infix:
            return f"{_FUNCTIONS.get(self.function, f'om.{self.function}')}({', '.join(operands)})"
        *left, right = map(_bracketed, self.operands, operands)
        symbol = OPERATORS[self.function]
        return f"{left[0]} {symbol} {right}" if left else symbol + right

    @property
    def is_infix(self) -> bool:
        return self.function in OPERATORS


@dataclass(frozen=True, eq=False)
class Cast(Expression):
    dtype: str

    def source(self, *operands: str) -> str:
        return f'om.cast({operands[0]}, "{self.dtype}")'


@dataclass(frozen=True, eq=False)
class Shift(Expression):
    offset: tuple[int, ...]  # as in numpy.roll
    subscript: bool = False  # whether to write v[...]

    def source(self, *operands: str) -> str:
        if self.subscript and not self.operands[0].is_number:
            neighbour = str(tuple(-distance for distance in self.offset))[1:-1]
            return f"{_bracketed(self.operands[0], operands[0])}[{neighbour}]"
        moved = [axis for axis, distance in enumerate(self.offset) if distance]
        if len(moved) == 1:
            return f"om.shift({operands[0]}, {self.offset[moved[0]]}, axis={moved[0]})"
        return f"om.shift({operands[0]}, {self.offset})"


@dataclass(frozen=True, eq=False)
class Fill(Expression):
    rules: Boundary | Part

    def source(self, *operands: str) -> str:
        return f"om.fill({operands[0]}, {spell_rules(self.rules)})"


@dataclass(frozen=True, eq=False)
class Reduce(Expression):
    op: str
    axes: tuple[int, ...] | None = None
    interior: bool = False

    def source(self, *operands: str) -> str:
        arguments = [operands[0], f'"{self.op}"']
        if self.axes is not None:
            arguments.append(f"axis={self.axes if len(self.axes) > 1 else self.axes[0]}")
        return f"om.reduce({', '.join(arguments)}, interior={self.interior})"


@dataclass(frozen=True, eq=False)
class Scan(Expression):
    """The operands are the input and the first carry."""

    body: str  # "running", "delayed" or "topped"
    axis: int
    reverse: bool

    def source(self, *operands: str) -> str:
        x, first = operands
        body, first, pick = {
            "running": ("lambda c, x: c + x", first, ""),
            "delayed": ("lambda c, x: (c[1], x * c[0] + x)", f"({first}, {first})", "[0]"),
            "topped": (
                f"lambda c, x: om.where(b.index({self.axis}) == 1, x, c * x + x)",
                first,
                "",
            ),
        }[self.body]
        return f"om.scan({body}, {x}, {first}, axis={self.axis}, reverse={self.reverse}){pick}"


@dataclass(frozen=True, eq=False)
class Solve(Expression):
    axis: int
    walls: Boundary | Part | None = None

    def source(self, *operands: str) -> str:
        fill = spell_rules(self.walls) if self.walls else False
        return f"om.solve_tridiagonal({', '.join(operands)}, axis={self.axis}, fill={fill})"


@dataclass(frozen=True, eq=False)
class At(Expression):
    level: int
    axis: int

    def source(self, *operands: str) -> str:
        return f"om.at({operands[0]}, {self.level}, axis={self.axis})"


@dataclass(frozen=True, eq=False)
class Take(Expression):
    """The operands are the first indices. It is a value only if at most one dimension is left."""

    table: Variable

    def source(self, *operands: str) -> str:
        loaded = f"b.load({self.table.name})"
        return f"om.take({', '.join([loaded, *operands])})" if operands else loaded


@dataclass(frozen=True, eq=False)
class Interpolate(Expression):
    """The operands are a `Take` of a row, and the place in it."""

    def source(self, *operands: str) -> str:
        return f"om.interpolate({', '.join(operands)})"


@dataclass(frozen=True, eq=False)
class Sample(Expression):
    """The operands are the value, and a `Take` of the points."""

    between: bool

    def source(self, *operands: str) -> str:
        return f"om.sample{'_between' * self.between}({', '.join(operands)})"


@dataclass(frozen=True, eq=False)
class Scatter(Expression):
    """The operands are a `Take` of the points, and the amounts."""

    between: bool

    def source(self, *operands: str) -> str:
        return f"om.scatter{'_between' * self.between}({', '.join(operands)})"


@dataclass(frozen=True, eq=False)
class Random(Expression):
    """The operands are the counter, the stream and the seed."""

    function: str  # "random" or "normal"
    dtype: str

    def source(self, *operands: str) -> str:
        counter, stream, seed = operands
        return f'b.{self.function}({counter}, stream={stream}, seed={seed}, dtype="{self.dtype}")'


@dataclass(frozen=True, eq=False)
class Hint(Expression):
    name: Literal["buffered", "inlined"]

    def source(self, *operands: str) -> str:
        return f"om.{self.name}({operands[0]})"


@dataclass(frozen=True, eq=False)
class Pack(Expression):
    def source(self, *operands: str) -> str:
        return f"om.Vector([{', '.join(operands)}])"


@dataclass(frozen=True, eq=False)
class Pick(Expression):
    component: int

    def source(self, *operands: str) -> str:
        return f"{_bracketed(self.operands[0], operands[0])}[{self.component}]"


def _bracketed(expression: Expression, source: str) -> str:
    return f"({source})" if expression.is_infix and not source.isidentifier() else source


def walk(roots: Iterable[Expression]) -> list[Expression]:
    """Every expression that the roots need, once each, operands first."""
    found: dict[Expression, None] = {}

    def visit(expression: Expression) -> None:
        if expression not in found:
            for operand in expression.operands:
                visit(operand)
            found[expression] = None

    for root in roots:
        visit(root)
    return list(found)


Region: TypeAlias = tuple[int | slice, ...]


@dataclass(frozen=True)
class Store:
    variable: Variable
    value: Expression
    region: Region | None = None
    at: tuple[Expression, ...] = ()

    @property
    def roots(self) -> tuple[Expression, ...]:
        return (self.value, *self.at)

    def source(self, value: str, *at: str) -> str:
        if at:
            return f"b.store({self.variable.name}, {value}, at=[{', '.join(at)}])"
        if self.region is None:
            return f"b.store({self.variable.name}, {value})"
        region = ", ".join(map(_spell_entry, self.region))
        return f"b.store({self.variable.name}, {value}, region=np.s_[{region}])"


def _spell_entry(entry: int | slice) -> str:
    if isinstance(entry, int):
        return str(entry)
    bounds = (entry.start, entry.stop, entry.step)
    return ":".join("" if bound is None else str(bound) for bound in bounds).removesuffix(":")


@dataclass(frozen=True)
class Kernel:
    name: str
    stores: tuple[Store, ...]

    @property
    def expressions(self) -> list[Expression]:
        return walk(root for store in self.stores for root in store.roots)

    def source(self) -> str:
        """The declaration, with a variable for each value that is shared or long."""
        uses = [operand for each in self.expressions for operand in each.operands]
        uses += [root for store in self.stores for root in store.roots]
        spelt: dict[Expression, str] = {}
        lines: list[str] = []
        for each in self.expressions:
            spelt[each] = each.source(*(spelt[operand] for operand in each.operands))
            if (uses.count(each) > 1 and not each.is_number) or len(spelt[each]) > 48:
                name = f"v{len(lines)}"
                lines.append(f"{name} = {spelt[each]}")
                spelt[each] = name
        lines += [store.source(*(spelt[root] for root in store.roots)) for store in self.stores]
        return "\n    ".join([f"@m.kernel\ndef {self.name}(b):", *(lines or ["pass"])])


@dataclass(frozen=True)
class Sequence:
    name: str
    calls: tuple[str, ...]

    def source(self) -> str:
        return f"""{self.name} = m.sequence({", ".join([f'"{self.name}"', *self.calls])})"""


@dataclass(frozen=True)
class Loop(Sequence):
    """It has one call."""

    steps: int
    until: Variable | None

    def source(self) -> str:
        until = f", until={self.until.name}, must_converge=False" if self.until else ""
        return f'{self.name} = m.loop("{self.name}", {self.calls[0]}, {self.steps}{until})'
