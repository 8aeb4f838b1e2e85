"""Orthotope: write a grid kernel once in Python, and run it as fused C++ or CUDA."""

from importlib import import_module
from types import ModuleType

from .analysis.layouts import Layout
from .analysis.schedule import Schedule
from .builder.box import Box
from .builder.functions import (
    abs,
    acos,
    acosh,
    asin,
    asinh,
    atan,
    atan2,
    atanh,
    buffered,
    cast,
    cbrt,
    ceil,
    conj,
    copysign,
    cos,
    cosh,
    erf,
    erfc,
    exp,
    exp2,
    expm1,
    fabs,
    fill,
    floor,
    fmax,
    fmin,
    fmod,
    hypot,
    inlined,
    isfinite,
    isinf,
    isnan,
    lgamma,
    log,
    log1p,
    log2,
    log10,
    maximum,
    minimum,
    nextafter,
    pow,
    reduce,
    rint,
    round,
    shift,
    signbit,
    sin,
    sinh,
    sqrt,
    tan,
    tanh,
    tgamma,
    trunc,
    where,
)
from .builder.gathering import gather
from .builder.ir.boundaries import Clamp, Dirichlet, Fixed, Mirror, Neumann, Robin, Sides
from .builder.points import sample, sample_between, scatter, scatter_between
from .builder.scans import scan, solve_tridiagonal
from .builder.tables import at, interpolate, take
from .builder.tracing import Builder
from .builder.values import Value, Vector
from .errors import ConvergenceError, OrthotopeError, OrthotopeWarning
from .knowledge.base import Knowledge
from .machine import Machine
from .mathematics.functions import discretize, stability_limit, stencil_of
from .mathematics.integrators import Tableau, advance
from .mathematics.stencils import Shift, Stencil
from .runtime.derivatives.calls import Pullback
from .runtime.files.writing import Series
from .simulation import Simulation

__all__ = [
    "Box",
    "Builder",
    "Clamp",
    "ConvergenceError",
    "Dirichlet",
    "Fixed",
    "Knowledge",
    "Layout",
    "Machine",
    "Mirror",
    "Neumann",
    "OrthotopeError",
    "OrthotopeWarning",
    "Pullback",
    "Robin",
    "Schedule",
    "Series",
    "Shift",
    "Sides",
    "Simulation",
    "Stencil",
    "Tableau",
    "Value",
    "Vector",
    "abs",
    "acos",
    "acosh",
    "advance",
    "asin",
    "asinh",
    "at",
    "atan",
    "atan2",
    "atanh",
    "buffered",
    "cast",
    "cbrt",
    "ceil",
    "conj",
    "copysign",
    "cos",
    "cosh",
    "discretize",
    "erf",
    "erfc",
    "exp",
    "exp2",
    "expm1",
    "fabs",
    "fill",
    "floor",
    "fmax",
    "fmin",
    "fmod",
    "gather",
    "hypot",
    "inlined",
    "interpolate",
    "isfinite",
    "isinf",
    "isnan",
    "lgamma",
    "log",
    "log1p",
    "log2",
    "log10",
    "maximum",
    "minimum",
    "nextafter",
    "pow",
    "reduce",
    "rint",
    "round",
    "sample",
    "sample_between",
    "scan",
    "scatter",
    "scatter_between",
    "shift",
    "signbit",
    "sin",
    "sinh",
    "solve_tridiagonal",
    "sqrt",
    "stability_limit",
    "stencil_of",
    "take",
    "tan",
    "tanh",
    "tgamma",
    "trunc",
    "where",
]


def __getattr__(name: str) -> ModuleType:
    """These need an extra, and take seconds to import."""
    if name in ("jax", "torch"):
        return import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
