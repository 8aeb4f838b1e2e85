"""A machine on a grid, from the options that several commands share."""

from __future__ import annotations

import inspect
from pathlib import Path
from typing import Any

from ..builder.ir.program import Routine
from ..errors import WrongValueError
from . import spelling
from .boundaries import parse_boundary
from .domains import parse_domain
from .loading import load_file, machine_among
from .spelling import Part


class Problem:
    def __init__(
        self,
        file: Path,
        machine: str | None,
        shape: str,
        boundary: str,
        overrides: list[str] | None,
        sizes: list[str] | None,
        domain: list[str] | None,
    ) -> None:
        names = load_file(file := file.expanduser())
        self.machine = machine_among(names, machine, file)
        program = self.machine._program()
        self.shape = spelling.grid_shape(shape, owner := program.owner)
        self.domain = parse_domain(domain, owner) if domain else None
        self.statics = {static.name: static for static in program.statics}
        self.arrays = {name: static for name, static in self.statics.items() if static.axes}
        self.routines = program.shown
        amounts = {k: x for k, x in names.items() if inspect.isfunction(x)} | self.statics
        self.boundary = parse_boundary(boundary, owner, amounts)
        pairs = (spelling.pair(text, "--override", "u=clamp") for text in overrides or ())
        self.overrides = {
            Part.parse(name, self.arrays, "array").key: parse_boundary(
                rules, owner, amounts, self.boundary
            )
            for name, rules in pairs
        }
        self._sizes = self._table_sizes(sizes or [])

    @property
    def grid(self) -> dict[str, Any]:
        """As arguments for `build`, `export` and `tune`."""
        return {
            "shape": self.shape,
            "boundary": self.boundary,
            "domain": self.domain,
            "override": self.overrides,
            "sizes": self._sizes,
        }

    def kernels(self, texts: list[str] | None) -> list[str]:
        return spelling.names_among(texts or (), self.routines, "kernel")

    def step(self, texts: list[str] | None) -> Routine:
        """These kernels in turn; by default the only one, or else the one called "step"."""
        names = self.kernels(texts) or [name for name in self.routines if name == "step"]
        if not names and len(self.routines) != 1:
            raise WrongValueError(
                f"the machine has {len(self.routines)} kernels, and none is called 'step'.",
                f"choose with --kernel among {', '.join(self.routines)}."
                if self.routines
                else "declare one with @m.kernel.",
            )
        names = names or list(self.routines)
        if len(names) > 1:
            return self.machine.sequence(", ".join(names), *names)
        return self.routines[names[0]]

    def _table_sizes(self, texts: list[str]) -> dict[str, tuple[int, ...]]:
        tables = {name: static.table for name, static in self.statics.items() if static.table}
        sizes = {
            spelling.name_among(name, tables, "table"): spelling.shape(shape, "--size")
            for name, shape in (spelling.pair(text, "--size", "trace=1000x8") for text in texts)
        }
        for name, declared in tables.items():
            if None in declared and name not in sizes:
                example = "x".join(str(size or "N") for size in declared)
                raise WrongValueError(
                    f"the table {name!r} has the shape {declared}, which is not complete.",
                    f"pass --size {name}={example}, with a number for N.",
                )
        return sizes
