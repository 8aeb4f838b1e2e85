"""All that a build asks of the knowledge base, in a form that loads without rdflib."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

from ..analysis.hardware import Cpu, Gpu, Target
from .aliasing import aliases_in
from .checks import Fault
from .folder import File
from .hardware import Corrections, corrections, described, names_of, targets_of
from .loading import cached_json, load, sha256
from .triples import OM
from .tunings import Tuning, tunings_in

_KINDS: dict[str, type[Target]] = {"Cpu": Cpu, "Gpu": Gpu}


@dataclass(frozen=True)
class Digest:
    faults: Sequence[Fault] = ()
    targets: Mapping[str, Sequence[Target]] = field(default_factory=dict)  # by each name
    corrections: Corrections = field(default_factory=dict)
    tunings: Sequence[Tuning] = ()
    aliases: Sequence[Sequence[str]] = ()


@lru_cache(maxsize=2)
def digest_of(files: tuple[File, ...]) -> Digest:
    key = (f"{file.path} {file.trouble or sha256(file.content)}" for file in files)
    data = cached_json(["digest", *key], lambda: _summary(files))
    return Digest(
        [Fault(*fault) for fault in data["faults"]],
        {
            name: [_KINDS[kind](**fields) for kind, fields in targets]
            for name, targets in data["targets"].items()
        },
        data["corrections"],
        [Tuning(**fields | {"shape": tuple(fields["shape"])}) for fields in data["tunings"]],
        data["aliases"],
    )


def _summary(files: Sequence[File]) -> dict[str, Any]:
    facts, faults = load(files)
    # The user's names come last, and so hide shipped ones.
    hardware = sorted(described(facts), key=lambda each: min(facts.said[each][OM.name].values()))
    named = {name.casefold(): (name, each) for each in hardware for name in names_of(facts, each)}
    return {
        "faults": faults,
        "targets": {
            name: [(type(target).__name__, vars(target)) for target in targets_of(facts, each)]
            for name, each in named.values()
        },
        "corrections": corrections(facts),
        "tunings": [vars(tuning) for tuning in tunings_in(facts)],
        "aliases": list(aliases_in(facts)),
    }
