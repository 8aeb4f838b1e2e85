"""The lowered, staged and planned forms as text. `%3[0, 1]` is an expression at an offset."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from ...builder.ir.graph import Apply, Const
from ...builder.ir.program import Kernel
from ..boxes import WHOLE, Box, Region, dense, show, show_reach
from .buffers import Batched, Buffer, Part
from .effects import Output, PointDomain
from .exprs import Expr, Gather, Pad, Read, Recurrence, Reduction, Ref
from .host import Swap
from .lowered import LoweredKernel
from .plan import KernelPlan
from .stages import Ring, Stage, StagedKernel


def show_form(form: Kernel | LoweredKernel | StagedKernel | KernelPlan) -> str:
    return str(form.graph) if isinstance(form, Kernel) else "\n".join(_Printer().lines(form))


class _Printer:
    def __init__(self) -> None:
        self._numbers: dict[Expr, int] = {}

    def lines(self, form: LoweredKernel | StagedKernel | KernelPlan) -> Iterator[str]:
        if isinstance(form, LoweredKernel):
            for expr in form.exprs:
                hint = {True: ", kept", False: ", inlined", None: ""}[form.hints.get(expr)]
                yield self._definition(Ref(expr, ()), _op(expr), expr.args, hint)
            for effect in form.effects:
                where = _domain(effect.domain, effect.strides, effect.entries)
                yield f"{effect.turn.name.lower()} {where}: {self._output(effect.output)}"
        elif isinstance(form, StagedKernel):
            for number, stage in enumerate(form.stages):
                yield from ["the arrays change"] * (number == len(form.before))
                yield from self._stage(stage, number)
        else:
            yield from (f"{_name(b)} lies in {_name(home)}" for b, home in form.homes.items())
            for command in form.commands:
                if isinstance(command, Swap):
                    yield f"swap {command.one.name}, {command.other.name}"
                else:
                    yield from self._stage(*command)
        yield from (f"{a.name} takes the cells of {b.name}" for a, b in form.renames.items())

    def _stage(self, stage: Stage, number: int) -> Iterator[str]:
        sweep = f", sweeping axis {stage.sweep}" * (stage.sweep is not None)
        batches = f", in {stage.batches} batches" * (stage.batches > 1)
        domain = _domain(stage.domain, stage.strides, stage.entries)
        yield f"stage {number} {domain}{sweep}{batches}"
        for nest in stage.nests:
            yield f"  nest at {show_reach(nest.reach)}" + ", backwards" * nest.reverse
            for ref in nest.steps:
                source = nest.inputs.get(ref.expr)
                op = "from its ring" if isinstance(source, Ring) else _op(ref.expr, source)
                yield f"    {self._definition(ref, op, nest.operands(ref))}"
            yield from (f"    ring <- {self._ref(Ref(ring.expr, ()))}" for ring in nest.rings)
            yield from (f"    {self._output(output)}" for output in nest.outputs)

    def _ref(self, ref: Ref) -> str:
        number = self._numbers.setdefault(ref.expr, len(self._numbers))
        return f"%{number}{list(ref.offset) if any(ref.offset) else ''}"

    def _definition(self, ref: Ref, op: str, args: Iterable[Ref], note: str = "") -> str:
        expr, operands = ref.expr, ", ".join(map(self._ref, args))
        text = f"{self._ref(ref)}: {expr.dtype} = {op} {operands}".rstrip()
        return f"{text}  # {' '.join(filter(None, [expr.origin.name, str(expr.origin.at)]))}{note}"

    def _output(self, output: Output) -> str:
        target = _name(output.buffer, output.part)
        target += f"({', '.join(map(self._ref, output.index))})" * bool(output.index)
        text = f"{target} <- {output.combine + ' ' if output.combine else ''}"
        text += self._ref(output.value) + (f" if {self._ref(output.mask)}" if output.mask else "")
        if any(span not in (None, WHOLE) for span in output.valid):
            text += f", valid on {show(dense(output.valid))}"
        return f"{text}  # {output.origin.at}"


def _domain(box: Box, strides: Region, entries: PointDomain | None) -> str:
    if entries:
        return f"at {entries.length} points"
    return f"on {show(strides or dense(box))}" if any(box) else "once"


def _name(buffer: Buffer, part: Part = None) -> str:
    suffix = {"next": "'", "kept": f"#{buffer.number}"}.get(buffer.role, "")
    component = f"{part.first}+{part.step}k" if isinstance(part, Batched) else part
    return buffer.name + suffix + f".{component}" * (part is not None)


def _op(expr: Expr, source: Read | None = None) -> str:
    match source or expr.op:
        case Const(value):
            return repr(value)
        case Apply(name):
            return name
        case Read(buffer, part, rules):
            padding = ", ".join(str(rules[axis]) for axis in buffer.axes)
            return f"read {_name(buffer, part)}" + f" ({padding})" * bool(padding)
        case Pad(rules):
            return f"pad ({', '.join(map(str, rules))})"
        case Gather(table):
            return f"gather {table.name}"
        case Reduction(combine, counted):
            return f"reduce {combine} over {show(dense(counted))}"
        case Recurrence(sweep):
            return f"recurrence along axis {sweep.axis}" + " backwards" * sweep.reverse
        case op:
            numbers = (each for each in vars(op).values() if type(each) is int)
            return " ".join([type(op).__name__.lower(), *map(str, numbers)])
