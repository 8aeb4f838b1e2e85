"""A random program: plain data that prints as a script, and runs by executing that script."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..analysis.layouts import Layout
from ..analysis.schedule import Schedule
from ..machine import Machine
from ..simulation import Simulation
from .data import bind_copies, randomize
from .settings import suits
from .syntax import Boundary, Kernel, Part, Sequence, Variable, spell_boundary

_IMPORTS = "import numpy as np\nimport orthotope as om\nfrom orthotope import testing\n"
_TOLERANCES = {"float32": 1e-5, "float64": 1e-11}  # for functions such as exp and lgamma


@dataclass(frozen=True, kw_only=True, repr=False)
class Program:
    """A random machine, with a grid, a starting state and a run. `programs` draws one.

    Its methods and these attributes are public. The other attributes may change.

    Attributes:
        kernel: The name of the kernel to run.
        steps: The number of calls.
        shape: The shape of the grid.
    """

    shape: tuple[int, ...]
    kernel: str  # the kernel, sequence or loop to run
    steps: int

    variables: tuple[Variable, ...]
    kernels: tuple[Kernel, ...]
    sequences: tuple[Sequence, ...]
    boundary: Boundary
    override: tuple[tuple[Part, Boundary], ...]
    seed: int
    extreme: bool
    schedule: Schedule
    threads: int
    counters: tuple[tuple[Variable, int], ...]  # and their starts: random ones would miss any table
    bound: tuple[tuple[Variable, str], ...]  # each with its order, "C" or "F"
    layouts: tuple[tuple[Variable, Layout], ...]
    domain: tuple[str, ...] = ()  # the Python for each axis, with {} for its size

    def build(self, **options: Any) -> Simulation:
        """Returns a simulation in the starting state. `options` are passed to `Machine.build`."""
        names = _execute(f"{self._declarations()}\noptions = dict({', '.join(self._options())})")
        machine: Machine = names["m"]
        sim = machine.build(**{**names["options"], "math": "strict", **options})
        randomize(sim, self.seed, extreme=self.extreme)
        for counter, start in self.counters:
            sim[counter.name] = start
        bind_copies(sim, self._orders())
        return sim

    def check(self, backend: str = "cpp") -> None:
        """Asserts that a back end gives the same results as the NumPy one.

        They must have the same bits, except after functions such as `exp`. The error of a failure
        includes the `script`.
        """
        script = self.script(backend)
        try:
            _execute(script)
        except Exception as error:
            error.add_note(f"\nThis script reproduces it:\n\n{script}")
            raise

    def script(self, backend: str = "cpp") -> str:
        """Returns Python source that declares the machine and does what `check` does."""
        run = f"steps={self.steps}, rtol={self._rtol() or 0}"
        start = f"testing.randomize(sim, {self.seed}, extreme={self.extreme})"
        if writes := [f'sim.write("{counter.name}", {n})' for counter, n in self.counters]:
            start = f"({', '.join([start, *writes])})"
        arguments = [
            f'm, "{self.kernel}", backends=["{backend}"], {run}',
            f"state=lambda sim: {start}",
            *([f"bind={self._orders()}"] if self.bound else []),
            *self._options(),
        ]
        lines = "".join(f"    {argument},\n" for argument in arguments)
        return f"{self._declarations()}\n\ntesting.assert_backends_agree(\n{lines})\n"

    def _rtol(self) -> dict[str, float]:
        return {v.name: _TOLERANCES[str(v.dtype)] for v in self.variables if not v.exact}

    def _orders(self) -> dict[str, str]:
        return {variable.name: order for variable, order in self.bound}

    def _declarations(self) -> str:
        statics = [each.source(len(self.shape)) for each in self.variables]
        head = "\n".join([_IMPORTS, f'm = om.Machine("Random", ndim={len(self.shape)})', *statics])
        kernels = [each.source() for each in self.kernels]
        return "\n\n".join([head, *kernels, *(each.source() for each in self.sequences)])

    def _options(self) -> list[str]:
        options = [f"shape={self.shape}, threads={self.threads}"]
        options.append(f"boundary={spell_boundary(self.boundary)}")
        if self.domain:
            options.append(f"domain=[{', '.join(map(str.format, self.domain, self.shape))}]")
        # An array that no kernel changes must be told that the walls are meant for it too.
        has_walls = any(isinstance(rule, tuple) for rule in self.boundary)
        arrays = (each for each in self.variables if each.axes and has_walls)
        suited = (x for x in arrays if suits(self.boundary, np.dtype(x.dtype), x.axes))
        if override := dict.fromkeys(map(Part, suited), self.boundary) | dict(self.override):
            entries = (f"{part.source()}: {spell_boundary(x)}" for part, x in override.items())
            options.append(f"override={{{', '.join(entries)}}}")
        if sizes := {each.name: each.table for each in self.variables if each.sized_late}:
            options.append(f"sizes={sizes}")
        chosen = dataclasses.asdict(self.schedule).items()
        if fields := [f"{k}={v!r}" for k, v in chosen if v != getattr(Schedule(), k)]:
            options.append(f"schedule=om.Schedule({', '.join(fields)})")
        if layouts := [f'"{array.name}": om.{layout}' for array, layout in self.layouts]:
            options.append(f"layout={{{', '.join(layouts)}}}")
        return options

    def __repr__(self) -> str:
        return f"\n{self.script()}"

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        """Hypothesis would otherwise print the fields."""
        printer.text(repr(self))


def _execute(source: str) -> dict[str, Any]:
    names: dict[str, Any] = {}
    exec(compile(source, "random_program.py", "exec"), names)
    return names
