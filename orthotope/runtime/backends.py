"""Chooses a back end and starts it."""

from __future__ import annotations

from typing import NamedTuple

from ..analysis.grid import Grid
from ..analysis.schedule import Schedule
from ..builder.kernels import Program
from .engine import Engine
from .reference import Reference


class Options(NamedTuple):
    backend: str
    math: str
    schedule: Schedule
    threads: int | None


def start(program: Program, grid: Grid, options: Options) -> Engine:
    return Reference(program, grid)
