"""Plans and forms, made with no compiler, and plain ways to look at them."""

import inspect

import orthotope as om
from orthotope.analysis import passes
from orthotope.analysis.cpu.plan import plan_for_cpu
from orthotope.analysis.gpu.plan import plan_for_gpu
from orthotope.analysis.hardware import Cpu, Gpu
from orthotope.analysis.ir.exprs import Read
from orthotope.analysis.lowering.choose_layouts import with_layouts
from orthotope.analysis.lowering.context import Context
from orthotope.builder.ir.graph import Apply, Const


def machine(body, ndim=1):
    """It has the arrays u, v and w, the float32 array `single`, and the scalar s.

    `body` gets the loaded statics that its parameters name. It gives the stores of the kernel
    "step": for each name a value, or a value and a region.
    """
    m = om.Machine("Small", ndim)
    statics = {name: m.array(name) for name in "uvw"}
    statics |= {"single": m.array("single", "float32"), "s": m.scalar("s")}

    @m.kernel
    def step(b):
        names = inspect.signature(body).parameters
        for name, stored in body(*(b.load(statics[name]) for name in names)).items():
            b.store(statics[name], *(stored if isinstance(stored, tuple) else [stored]))

    return m


def on_grid(m, shape=None, boundary="cyclic", schedule=None):
    """The program and its grid, which has 16 cells along each axis unless `shape` says."""
    program, grid = m._on_grid(shape or (16,) * m.ndim, boundary, None, None)
    return program, with_layouts(program, grid, None, schedule or om.Schedule(), ())


def cpu_plan(m, shape=None, boundary="cyclic", schedule=None, cpu=None):
    program, grid = on_grid(m, shape, boundary, schedule)
    return plan_for_cpu(program, grid, cpu or Cpu(), schedule or om.Schedule(), "fused")


def gpu_plan(m, shape=None, boundary="cyclic", schedule=None, gpu=None):
    program, grid = on_grid(m, shape, boundary, schedule)
    return plan_for_gpu(program, grid, gpu or Gpu(), schedule or om.Schedule(), "fused")


def before(one_pass, m, shape=None, boundary="cyclic", schedule=None, math="strict", **context):
    """The arguments of a pass, for the machine's first kernel."""
    program, grid = on_grid(m, shape, boundary, schedule)
    context = Context(grid=grid, schedule=schedule or om.Schedule(), math=math, **context)
    trace = passes.run(passes.start(program.kernels[0]), context, before=one_pass)
    return passes.result(trace), context


def after(one_pass, m, *arguments, **options):
    """What a pass returns for that kernel."""
    return one_pass(*before(one_pass, m, *arguments, **options))


def plan_of(sim):
    return sim._engine.plan


def stages_of(plan):
    return [stage for kernel in plan.kernels.values() for stage in kernel.stages]


def spares_of(plan):
    return [buffer for buffer in plan.buffers if buffer.role == "spare"]


def row_loops(plan):
    return [loop for stage in plan.loops.values() for row in stage.rows.values() for loop in row]


def packs(plan):
    """The types of a CPU's explicit vectors, and None if a loop has none."""
    return {loop.vector if loop.is_packed else None for loop in row_loops(plan)}


def sweeps(stages):
    """For each stage that sweeps, its axis and the ways of its nests."""
    return [
        (stage.sweep, ["back" if nest.reverse else "forward" for nest in stage.nests])
        for stage in stages
        if stage.sweep is not None
    ]


def names(buffers):
    return sorted(buffer.name for buffer in buffers)


def formula(ref):
    """As a tree, with every offset moved to the leaves: "add(u[1], 2.0)"."""
    match ref.expr.op:
        case Const(value):
            return repr(value)
        case Read(buffer, part):
            name = buffer.name + f".{part}" * (part is not None)
            return name + str(list(ref.offset)) * any(ref.offset)
        case op:
            name = op.name if isinstance(op, Apply) else type(op).__name__
            return f"{name}({', '.join(map(formula, ref.operands))})"


def stored(lowered):
    """The formula of each static that a lowered kernel writes."""
    return {each.output.buffer.name: formula(each.output.value) for each in lowered.effects}
