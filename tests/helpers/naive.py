"""A second interpreter, written from the description of the language and not from the reference.

It works on a random program's plain data, one cell at a time: a value is a function from a cell's
coordinates to a number. It shares no code with Orthotope's graph, types, analysis or back ends.
"""

import itertools
import math
import operator
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial

import numpy as np

from orthotope.testing import syntax

BOOL, INT8, INT64, UINT64, FLOAT64 = map(np.dtype, ("bool", "int8", "int64", "uint64", "float64"))
FLOAT32 = np.dtype("float32")


# Numbers


def kind(dtype):
    return {"b": 0, "i": 1, "u": 1, "f": 2}[dtype.kind]


def convert(x, dtype):
    """A Python or NumPy number in `dtype`. Integers wrap, and floats saturate."""
    if kind(dtype) != 1:
        return dtype.type(x)
    low, high = limits(dtype)
    if isinstance(x, float | np.floating):
        return dtype.type(0 if math.isnan(x) else int(min(max(float(x), low), high)))
    return dtype.type((int(x) - low) % (high - low + 1) + low)


@cache
def limits(dtype):
    if kind(dtype) == 1:
        return int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)
    return (False, True) if dtype == BOOL else (-math.inf, math.inf)


def meet(fields):
    """The (dtype, weak) in which these fields are combined."""
    top = max(kind(field.dtype) for field in fields)
    typed = [field.dtype for field in fields if not field.weak]
    if any(kind(dtype) == top for dtype in typed):
        return np.result_type(*typed), False
    return (BOOL, INT64, FLOAT64)[top], True


def power(x, n):
    if isinstance(x, np.floating):
        return x.dtype.type(np.float64(x) ** np.float64(n))
    if n < 0:
        return int(x) ** (int(n) % 2) if x in (1, -1) else 0
    return pow(int(x), int(n), 2**64)


def round_away(x):
    if not math.isfinite(x):
        return x
    fraction, whole = math.modf(abs(x))
    return math.copysign(whole + (fraction >= 0.5), x)


def tgamma(x):
    if x == 0:
        return math.copysign(math.inf, x)
    try:
        return math.gamma(x)
    except ValueError:
        return math.nan
    except OverflowError:
        return math.copysign(math.inf, x)


def lgamma(x):
    try:
        return math.lgamma(x)
    except (ValueError, OverflowError):
        return math.inf


COMPARISONS = {
    "less": operator.lt,
    "less_equal": operator.le,
    "greater": operator.gt,
    "greater_equal": operator.ge,
    "equal": operator.eq,
    "not_equal": operator.ne,
}
PREDICATES = {"isnan", "isinf", "isfinite", "signbit"}
CLOSED = {  # functions that give an integer for integers; the others give a float
    *("add", "subtract", "multiply", "negative", "absolute", "sign"),
    *("minimum", "maximum", "fmin", "fmax", "invert", "bitwise_and", "bitwise_or", "bitwise_xor"),
}
NOT_FOR_BOOL = {"floor_divide", "remainder", "fmod", "power", "left_shift", "right_shift"}
NOT_NUMPYS = {
    "power": power,
    "round": round_away,
    "erf": math.erf,
    "erfc": math.erfc,
    "tgamma": tgamma,
    "lgamma": lgamma,
}
FLOAT_POWERS = {
    2: lambda x: x * x,
    3: lambda x: x * x * x,
    4: lambda x: (x * x) * (x * x),
    -1: lambda x: 1 / x,
    0.5: np.sqrt,
}


# Values


@dataclass(frozen=True)
class Field:
    """One number in each cell.

    `lost` maps an open axis to the (lower, upper) numbers of cells of the allocation that are not
    valid. Along an axis that it does not list, the field is valid without end.
    """

    dtype: np.dtype
    weak: bool
    axes: frozenset
    lost: dict
    at: Callable
    is_number: bool = False  # as Python has it
    precise: "Field | None" = None  # a float32 scalar, as other scalars see it


def field(dtype, weak, axes, lost, function):
    """A field that remembers its cells, and ignores the coordinates along other axes."""
    remembered = cache(lambda cell: convert(function(cell), dtype))

    def at(cell):
        return remembered(tuple(x if axis in axes else 0 for axis, x in enumerate(cell)))

    return Field(dtype, weak, frozenset(axes), lost, at)


def moved(cell, axis, x):
    return (*cell[:axis], x, *cell[axis + 1 :])


def clamped(index, size):
    return min(max(int(index), 0), size - 1)


def intersection(fields):
    lost = {}
    for each in fields:
        for axis, sides in each.lost.items():
            lost[axis] = tuple(map(max, sides, lost.get(axis, (0, 0))))
    return lost


def widened(value):
    return replace(value.precise or value, dtype=FLOAT64, weak=False)


def apply(name, fields, exponent=None):
    conditions, numbers = fields[: name == "where"], fields[name == "where" :]
    dtype, _ = meet(numbers)
    is_untyped = (x.weak and kind(x.dtype) == 2 and not x.is_number for x in numbers)
    if dtype == FLOAT64:
        return plainly(name, conditions + [x.precise or x for x in numbers], exponent)
    is_scalar = dtype == FLOAT32 and name != "nextafter" and not any(x.axes for x in fields)
    is_precise = any(x.precise for x in numbers) or (any(is_untyped) and name not in COMPARISONS)
    if not (is_scalar and is_precise):
        return plainly(name, fields, exponent)
    wide = plainly(name, [*conditions, *map(widened, numbers)], exponent)
    rounded = replace(field(FLOAT32, False, (), wide.lost, wide.at), precise=wide)
    return wide if wide.dtype == BOOL else rounded


def plainly(name, fields, exponent):
    def result(dtype, weak, function):
        axes = frozenset().union(*(each.axes for each in fields))
        cell_by_cell = lambda cell: function(*(each.at(cell) for each in fields))  # noqa: E731
        return field(dtype, weak, axes, intersection(fields), cell_by_cell)

    if name == "where":
        return result(*meet(fields[1:]), lambda condition, x, y: x if condition else y)
    dtype, weak = meet(fields)
    all_weak = all(each.weak for each in fields)
    if name in COMPARISONS:
        integers = all(kind(each.dtype) < 2 for each in fields)
        common = int if integers else lambda x: convert(x, dtype)
        return result(BOOL, all_weak, lambda x, y: COMPARISONS[name](common(x), common(y)))
    if name in NOT_FOR_BOOL and dtype == BOOL:
        dtype = INT64 if weak else INT8
    elif name not in CLOSED | NOT_FOR_BOOL and kind(dtype) < 2:
        dtype = FLOAT64
    if name == "power" and kind(dtype) == 2 and exponent in FLOAT_POWERS:
        return result(dtype, weak, lambda x, _: FLOAT_POWERS[exponent](convert(x, dtype)))
    function = NOT_NUMPYS.get(name) or getattr(np, name)
    gives = (BOOL, all_weak) if name in PREDICATES else (dtype, weak)
    return result(*gives, lambda *xs: function(*(convert(x, dtype) for x in xs)))


def combine(op, numbers, dtype):
    if op in ("any", "all"):
        return any(numbers) if op == "any" else all(numbers)
    if op == "sum":
        return sum(map(float if kind(dtype) == 2 else int, numbers))
    if any(x != x for x in numbers):
        return math.nan
    low, high = limits(dtype)
    return min(numbers, default=high) if op == "min" else max(numbers, default=low)


def scanned(scan, rows):
    first = rows[0][1]
    carry, waiting, running = first, first, []
    for level, (x, _) in list(enumerate(rows))[:: -1 if scan.reverse else 1]:
        if scan.body == "delayed":
            carry, waiting = waiting, x * carry + x
        elif scan.body == "topped":
            carry = x if level == 1 else carry * x + x
        else:
            carry = carry + x
        running.append(carry)
    return [first, *running, carry][:: -1 if scan.reverse else 1]


def solved(rows):
    (_, b, c, d), *others = rows
    eliminated = [(c / b, d / b)]
    for a, b, c, d in others:
        upper, rest = eliminated[-1]
        eliminated.append((c / (b - a * upper), (d - a * rest) / (b - a * upper)))
    x = [eliminated.pop()[1]]
    for upper, rest in reversed(eliminated):
        x.insert(0, rest - upper * x[0])
    return [x[0], *x, x[-1]]


# Machines


class Naive:
    """A program's state, as a dict of whole allocations, and the means to run its kernels."""

    def __init__(self, program):
        self.program, self.shape = program, program.shape
        self.axes = range(len(self.shape))
        self.open = [axis for axis in self.axes if program.boundary[axis] == "open"]
        self.cyclic = [axis for axis in self.axes if program.boundary[axis] == "cyclic"]
        self.filled = [axis for axis in self.axes if axis not in self.open + self.cyclic]
        self.routines = {each.name: each for each in (*program.kernels, *program.sequences)}
        self.state = {}
        self.margins = tuple(
            tuple(max([0, *(lost[side] for lost in self.losses(axis))]) for side in (0, 1))
            for axis in self.axes
        )

    def losses(self, axis):
        """What each store, and each input that counts like one, loses along an axis."""
        for kernel in self.program.kernels:
            values = self.values(kernel)
            counted = [store.value for store in kernel.stores if axis in store.variable.axes]
            counted += [
                operand
                for each in kernel.expressions
                if isinstance(each, syntax.Scan | syntax.Solve)
                or (isinstance(each, syntax.Reduce) and each.interior)
                for operand in each.operands
            ]
            picks = (e for e in kernel.expressions if isinstance(e, syntax.At | syntax.Sample))
            counted += [each.operands[0] for each in picks]
            for expression in counted:
                yield from (each.lost.get(axis, (0, 0)) for each in components(values[expression]))

    def valid(self, value, axis):
        """The coordinates in the allocation at which a field is valid."""
        (below, above), (lower, upper) = self.margins[axis], value.lost.get(axis, (0, 0))
        return range(lower - below, self.shape[axis] + above - upper)

    def run(self, name, steps=1):
        routine = self.routines[name]
        for _ in range(steps):
            if isinstance(routine, syntax.Loop):
                for _ in range(routine.steps):
                    self.run(*routine.calls)
                    if routine.until and self.state[routine.until.name]:
                        break
            elif isinstance(routine, syntax.Sequence):
                for call in routine.calls:
                    self.run(call)
            else:
                with np.errstate(all="ignore"):
                    self.call(routine)

    def call(self, kernel):
        values = self.values(kernel)
        after = {name: np.array(data) for name, data in self.state.items()}
        for store in kernel.stores:
            variable, target = store.variable, after[store.variable.name]
            if variable.table:
                self.write(target, values[store.value], [values[each] for each in store.at])
                continue
            for k, part in enumerate(parts(variable)):
                value = stored_as(target.dtype, component(values[store.value], k))
                valid = {axis: self.valid(value, axis) for axis in variable.axes}
                for cell in self.cells(self.covered(store)):
                    inside = all(cell[axis] in valid[axis] for axis in valid)
                    number = convert(value.at(cell) if inside else 0, target.dtype)
                    target[self.position(variable, part, cell)] = number
        self.state = after

    def write(self, table, value, indices):
        at = tuple(int(each.at(self.entry(0))) for each in indices)
        value = stored_as(table.dtype, value)
        for place in np.ndindex(table.shape):
            if place[: len(at)] == at:
                table[place] = convert(value.at(self.entry(place[-1])), table.dtype)

    def entry(self, k):
        """A row never meets the grid, so it can be a field along axis 0. Here is its entry k."""
        return (k,) + (0,) * (len(self.shape) - 1)

    def covered(self, store):
        """The coordinates that a store writes, by axis."""
        spans = {}
        for place, axis in enumerate(store.variable.axes):
            n, (below, above) = self.shape[axis], self.margins[axis]
            span = (
                range(-below, n + above) if store.region is None else range(n)[store.region[place]]
            )
            spans[axis] = [span] if isinstance(span, int) else span
        return spans

    def cells(self, spans, others=None):
        others = others or [0] * len(self.shape)
        return itertools.product(*(spans.get(axis, [others[axis]]) for axis in self.axes))

    def position(self, variable, part, cell):
        place = tuple(cell[axis] + self.margins[axis][0] for axis in variable.axes)
        assert min(place, default=0) >= 0, "a cell before the allocation was used"
        return place if part is None else (part, *place)

    def values(self, kernel):
        """A field for each expression of a kernel, or a list of them for a vector."""
        values = {}
        for each in kernel.expressions:
            values[each] = self.value(each, [values[operand] for operand in each.operands])
        return values

    def value(self, expression, operands):
        match expression:
            case syntax.Load(variable=variable):
                loaded = [self.load(variable, part) for part in parts(variable)]
                return loaded if variable.components else loaded[0]
            case syntax.Pack():
                return operands
            case syntax.Pick(component=k):
                return operands[0][k]
        widths = [len(each) for each in operands if isinstance(each, list)]
        if not widths:
            return self.single(expression, operands, None)
        return [
            self.single(expression, [component(each, k) for each in operands], k)
            for k in range(widths[0])
        ]

    def single(self, expression, operands, k):
        """Component `k` of an instruction's result, or all of it if `k` is None."""
        match expression:
            case syntax.Constant(number=number, dtype=None):
                dtype = {bool: BOOL, int: INT64, float: FLOAT64}[type(number)]
                return replace(field(dtype, True, (), {}, lambda _: number), is_number=True)
            case syntax.Constant(number=number, dtype=dtype):
                return field(np.dtype(dtype), False, (), {}, lambda _: number)
            case syntax.Index(axis=axis):
                return field(INT64, True, [axis], {}, lambda cell: cell[axis])
            case syntax.Size(axis=axis):
                return field(INT64, True, (), {}, lambda _: self.shape[axis])
            case syntax.Apply(function=name, operands=[*_, last]):
                return apply(name, operands, last.number if last.is_number else None)
            case syntax.Cast(dtype=dtype):
                [v] = operands
                return field(np.dtype(dtype), False, v.axes, v.lost, (v.precise or v).at)
            case syntax.Hint():
                return replace(operands[0], is_number=False)
            case syntax.Shift(offset=offset):
                return self.shift(operands[0], offset)
            case syntax.Fill(rules=rules):
                return self.fill(operands[0], self.named_rules(rules, k))
            case syntax.Reduce(op=op, axes=axes, interior=interior):
                return self.reduce(operands[0], op, axes or self.axes, interior)
            case syntax.Scan(axis=axis):
                return self.along(axis, operands, partial(scanned, expression))
            case syntax.Solve(axis=axis, walls=None):
                return self.along(axis, operands, solved)
            case syntax.Solve(axis=axis, walls=walls):
                rules = self.named_rules(walls, k)
                system = self.between(axis, operands, rules) if axis in self.filled else operands
                return self.fill(self.along(axis, system, solved), rules)
            case syntax.At(level=level, axis=axis):
                [v], level = operands, level % self.shape[axis]
                lost = {a: sides for a, sides in v.lost.items() if a != axis}
                at = lambda cell: v.at(moved(cell, axis, level))  # noqa: E731
                return field(v.dtype, v.weak, v.axes - {axis}, lost, at)
            case syntax.Take(table=table):
                return self.take(table, operands)
            case syntax.Sample(between=False):
                return self.sample(*operands)
            case syntax.Scatter(between=False):
                return self.scatter(*operands)
        raise NotImplementedError(expression)

    def take(self, table, indices):
        """With two dimensions left it holds points, and its field gives a list of them."""
        state, left = self.state, len(table.table) - len(indices)

        def at(cell):
            place = (clamped(i.at(cell), n) for i, n in zip(indices, table.table, strict=False))
            found = state[table.name][tuple(place)]
            return found.tolist() if left == 2 else found[cell[0]] if left else found

        axes = frozenset([0] * left).union(*(each.axes for each in indices))
        return Field(np.dtype(table.dtype), False, axes, intersection(indices), at)

    def wrapped(self, point):
        return tuple(x % self.shape[a] if a in self.cyclic else x for a, x in enumerate(point))

    def sample(self, v, points):
        def at(cell):
            return v.at(self.wrapped(points.at(cell)[cell[0]]))

        return field(v.dtype, v.weak, [0], {}, at)

    def scatter(self, points, amounts):
        def at(cell):
            total = amounts.dtype.type(0)
            for k, point in enumerate(points.at(cell)):
                if self.wrapped(point) == cell:
                    total = total + amounts.at(self.entry(k))
            return total

        return field(amounts.dtype, amounts.weak, self.axes, intersection([points, amounts]), at)

    def along(self, axis, operands, solution):
        """`solution` takes a column's rows, and gives its values from level -1 to level n."""
        n, lost = self.shape[axis], intersection(operands)
        lost.pop(axis, None)

        @cache
        def column(foot):
            return solution([[v.at(moved(foot, axis, k)) for v in operands] for k in range(n)])

        def at(cell):
            level = cell[axis] % n if axis in self.cyclic else min(max(cell[axis], -1), n)
            return column(moved(cell, axis, 0))[level + 1]

        axes = frozenset([axis]).union(*(each.axes for each in operands))
        return field(operands[0].dtype, False, axes, lost, at)

    def between(self, axis, system, rules):
        """The end rows, with what each rule says of the unknown past the wall."""
        n, dtype = self.shape[axis], system[0].dtype
        axes = frozenset([axis]).union(*(each.axes for each in system))

        def row(cell):
            a, b, c, d = (each.at(cell) for each in system)
            outwards, inwards = (a, c), [c, a]
            for end, rule in enumerate(rules[axis]):
                if cell[axis] != end * (n - 1):
                    continue
                if rule.name == "Mirror" and rule.about == "cell" and n > 1:
                    inwards[end] = inwards[end] + rule.sign * outwards[end]
                elif rule.name != "Fixed":
                    b = b + {"Dirichlet": -1}.get(rule.name, rule.sign) * outwards[end]
                if rule.amount:
                    amount = convert(self.amount(rule.amount, cell), dtype)
                    d = d - outwards[end] * ((1 + (rule.name == "Dirichlet")) * amount)
            return inwards[1], b, inwards[0], d

        lost = intersection(system)
        return [field(dtype, False, axes, lost, lambda x, k=k: row(x)[k]) for k in range(4)]

    def named_rules(self, rules, k):
        if not isinstance(rules, syntax.Part):
            return rules
        is_each = rules.component is None and rules.variable.components
        return self.rules(rules.variable, k if is_each else rules.component)

    def rules(self, variable, part):
        override = dict(self.program.override)
        whole = override.get(syntax.Part(variable), self.program.boundary)
        return override.get(syntax.Part(variable, part), whole)

    def stored(self, variable, part):
        """A static as it is in memory, without padding."""
        lost = {axis: (0, 0) for axis in self.open if axis in variable.axes}
        dtype, state = np.dtype(variable.dtype or "float64"), self.state

        def at(cell):
            return state[variable.name][self.position(variable, part, cell)]

        return field(dtype, variable.dtype is None, variable.axes, lost, at)

    def load(self, variable, part):
        return self.fill(self.stored(variable, part), self.rules(variable, part))

    def shift(self, v, offset):
        lost = dict(v.lost)
        for axis in self.open:
            if axis in lost:
                lower, upper = lost[axis]
                lost[axis] = max(lower + offset[axis], 0), max(upper - offset[axis], 0)
            elif axis in v.axes or not v.axes:
                lost[axis] = (0, 0)

        def source(cell):
            for axis in self.axes:
                x = cell[axis] - offset[axis]
                yield x % self.shape[axis] if axis in self.cyclic else x

        return field(v.dtype, v.weak, v.axes, lost, lambda cell: v.at(tuple(source(cell))))

    def fill(self, v, boundary):
        for axis in self.filled:
            if axis in v.axes:
                v = self.pad(v, axis, boundary[axis])
        return v

    def pad(self, v, axis, sides):
        n = self.shape[axis]

        def at(cell):
            x = cell[axis]
            if 0 <= x < n:
                return v.at(cell)
            rule, d = (sides[0], -x) if x < 0 else (sides[1], x - n + 1)

            def u(k):
                return padded.at(moved(cell, axis, k if x < 0 else n - 1 - k))

            if rule.name == "Clamp":
                return u(0)
            if rule.name == "Mirror":
                image = u(d - 1) if rule.about == "face" else u(d if n > 1 else 0)
                return image if rule.sign > 0 else -image
            c = convert(self.amount(rule.amount, cell), v.dtype)
            if rule.name == "Fixed":
                return c
            if rule.name == "Dirichlet":
                return convert(2, v.dtype) * c - u(d - 1)
            return u(d - 1) + convert(2 * d - 1, v.dtype) * c

        padded = field(v.dtype, v.weak, v.axes, v.lost, at)
        return padded

    def amount(self, amount, cell):
        if not isinstance(amount, syntax.Variable):
            return amount
        for axis in self.filled:
            cell = moved(cell, axis, min(max(cell[axis], 0), self.shape[axis] - 1))
        return self.state[amount.name][self.position(amount, None, cell)]

    def reduce(self, v, op, axes, interior):
        def at(cell):
            spans = {a: range(self.shape[a]) if interior else self.valid(v, a) for a in axes}
            return combine(op, [v.at(each) for each in self.cells(spans, cell)], v.dtype)

        lost = {axis: sides for axis, sides in v.lost.items() if axis not in axes}
        dtype = v.dtype
        if op in ("any", "all"):
            dtype = BOOL
        elif op == "sum" and kind(dtype) < 2:
            dtype = UINT64 if dtype.kind == "u" else INT64
        return field(dtype, v.weak, v.axes - set(axes), lost, at)


def stored_as(dtype, value):
    return value.precise if value.precise and dtype == FLOAT64 else value


def parts(variable):
    return range(variable.components) if variable.components else [None]


def components(value):
    return value if isinstance(value, list) else [value]


def component(value, k):
    return value[k] if isinstance(value, list) else value
