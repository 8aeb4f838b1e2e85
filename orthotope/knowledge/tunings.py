"""The results of tuning, to and from their statements."""

from __future__ import annotations

import math
import re
import uuid
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from ..errors import WrongValueError
from .facts import BadKnowledge, Facts
from .triples import OM, Node, Triple, about, individual


@dataclass(frozen=True)
class Tuning:
    """One schedule, timed."""

    machine: str
    fingerprint: str  # of the program and the boundary
    kernel: str
    shape: tuple[int, ...]
    backend: str
    math: str
    hardware: str  # the name of the Cpu or the Gpu
    threads: int
    steps: int
    schedule: str  # JSON
    seconds: float  # for each step
    default_seconds: float
    confirmed: bool  # a run's verdict, and not a candidate timed on the way
    when: str  # ISO 8601, in UTC


_STORED = {  # the property and the type of each field that is stored as it is
    "machine": ("machineName", str),
    "fingerprint": ("fingerprint", str),
    "kernel": ("kernelName", str),
    "backend": ("backend", str),
    "math": ("math", str),
    "threads": ("threadsUsed", int),
    "steps": ("steps", int),
    "schedule": ("schedule", str),
    "seconds": ("seconds", float),
    "default_seconds": ("defaultSeconds", float),
    "confirmed": ("confirmed", bool),
    "when": ("when", str),
}


def describe_tunings(results: Sequence[Tuning]) -> Iterator[Triple]:
    run = uuid.uuid4().hex
    for number, result in enumerate(results):
        times, counts = (result.seconds, result.default_seconds), (result.threads, result.steps)
        if not all(0 < time < math.inf for time in times) or min(counts) < 0:
            raise WrongValueError(
                f"{result} cannot be stored.", "give positive, finite times, and no negative count."
            )
        hardware = individual("hardware", result.hardware)
        yield from about(hardware, OM.Hardware, name=result.hardware)
        yield from about(
            individual("tuning", run, f"{number:06}"),
            OM.Tuning,
            ranOn=hardware,
            shape=" ".join(map(str, result.shape)),
            **{verb: kind(getattr(result, field)) for field, (verb, kind) in _STORED.items()},
        )


def tuning_of(facts: Facts, node: Node) -> Tuning:
    if not re.fullmatch(r"\d{1,18}( \d{1,18})*", shape := facts.needed(node, OM.shape)):
        raise BadKnowledge(f"{shape!r} is not an om:shape.", 'write it like "512 512".', node)
    return Tuning(
        hardware=facts.needed(facts.needed(node, OM.ranOn), OM.name),
        shape=tuple(map(int, shape.split())),
        **{field: facts.needed(node, getattr(OM, verb)) for field, (verb, _) in _STORED.items()},
    )


def tunings_in(facts: Facts) -> list[Tuning]:
    """Oldest first. Those of one moment keep the order in which they were given."""
    found = (tuning_of(facts, node) for node in sorted(facts.instances(OM.Tuning)))
    return sorted(found, key=lambda tuning: tuning.when)
