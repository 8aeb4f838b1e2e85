"""Names for the values that a schedule may keep or recompute."""

from __future__ import annotations

from ..builder.ir.graph import Component, Hint, Load, Node, Pad, Shift
from ..builder.ir.program import Kernel, Program
from .schedule import Schedule


def shifted_values(kernel: Kernel) -> dict[str, Node]:
    """The computed values that are shifted, as `kernel:number`."""
    shifted = {node.args[0] for node in kernel.graph.nodes if isinstance(node.op, Shift)}
    return {
        f"{kernel.name}:{number}": node
        for number, node in enumerate(kernel.graph.nodes)
        if node in shifted and not _is_load(node) and not isinstance(node.op, Hint | Shift)
    }


def _is_load(node: Node) -> bool:
    while isinstance(node.op, Component | Pad):
        node = node.args[0]
    return isinstance(node.op, Load)


def names_of(kernel: Kernel) -> dict[str, list[Node]]:
    """A value goes by its number, and by the variable in which it was first seen."""
    names: dict[str, list[Node]] = {}
    for number, node in enumerate(kernel.graph.nodes):
        for name in filter(None, [f"{kernel.name}:{number}", node.origin.name]):
            names.setdefault(name, []).append(node)
    return names


def scheduled_hints(kernel: Kernel, schedule: Schedule) -> dict[Node, bool]:
    wishes = dict.fromkeys(schedule.inlined, False) | dict.fromkeys(schedule.buffered, True)
    names = names_of(kernel) if wishes else {}
    return {node: keep for name, keep in wishes.items() for node in names.get(name, ())}


def unknown_values(program: Program, schedule: Schedule) -> list[str]:
    wanted = [*schedule.buffered, *schedule.inlined]
    known = {name for kernel in program.kernels for name in names_of(kernel)} if wanted else set()
    return [name for name in wanted if name not in known]
