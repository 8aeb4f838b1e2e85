"""The passes that take a kernel from its graph to its plan, on every back end.

Each is a function of a form and a `Context`, and returns a new form.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeAlias

from ..builder.ir.program import Kernel
from .ir.plan import Trace
from .legality.verify import BrokenForm, verify
from .lowering.context import Context
from .lowering.contraction import contract
from .lowering.form_stages import form_stages
from .lowering.fuse_scans import fuse_scans
from .lowering.interchange import interchange
from .lowering.lower import lower
from .lowering.renames import rename_copies
from .lowering.storage import assign_storage
from .lowering.sums import regroup_sums

Pass: TypeAlias = Callable[[Any, Context], Any]

PASSES: tuple[Pass, ...] = (
    lower,  # Graph -> LoweredKernel
    regroup_sums,  # before any choice of a schedule can show in it
    rename_copies,
    interchange,  # from here on, axis 0 is the outermost loop
    contract,
    form_stages,  # -> StagedKernel
    fuse_scans,
    assign_storage,  # -> KernelPlan
)


def names() -> list[str]:
    """Those under which a trace holds its forms."""
    found = ["graph", *(each.__name__ for each in PASSES)]
    assert len(set(found)) == len(found), "to run a pass twice, give it a second name"
    assert (found[1], found[-1]) == ("lower", "assign_storage"), "passes go between these two"
    return found


def start(kernel: Kernel) -> Trace:
    return {"graph": kernel}


def run(trace: Trace, context: Context, before: Pass | None = None) -> Trace:
    """Goes on from the last pass of a trace to the end, or stops `before` one."""
    first = names().index([*trace][-1])
    for each in PASSES[first : PASSES.index(before) if before else None]:
        name = each.__name__
        trace = {**trace, name: verified(each(result(trace), context), context, after=name)}
    return trace


def verified(form: Any, context: Context, after: str) -> Any:
    try:
        verify(form, context.grid.in_loop_order)
    except BrokenForm as error:
        raise BrokenForm(f"after the pass {after}, {error}. Please report this bug.") from error
    return form


def result(trace: Trace) -> Any:
    return [*trace.values()][-1]
