"""From files to checked facts. Each file is parsed once, and its statements are cached."""

from __future__ import annotations

import functools
import hashlib
import json
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

from ..runtime.toolchain import cache
from .checks import Fault, sifted
from .facts import BadKnowledge, Facts
from .folder import File, read
from .hardware import host_outline
from .triples import Module, Node, Verbatim

_HERE = Path(__file__).parent
_KINDS: list[type[Any]] = [Node, Verbatim, str, int, float, bool]


def load(files: Sequence[File]) -> tuple[Facts, list[Fault]]:
    """What is shipped and what the sound files say, and what is wrong with the others."""
    modules, faults = [], []
    for file in files:
        try:
            modules.append(_module(file))
        except BadKnowledge as bad:
            faults.append(Fault.of(file.path, bad.cause, bad.fix))
    facts, more = sifted(core(), modules)
    return facts, faults + more


@functools.cache
def core() -> tuple[Module, ...]:
    shipped = (_module(read(str(_HERE / name))) for name in ("ontology.ttl", "processors.ttl"))
    return (*shipped, Module("the description of this host", list(host_outline())))


def _module(file: File) -> Module:
    if file.trouble:
        raise BadKnowledge(f"nothing can be read: {file.trouble}.", "make it a readable file.")

    def parsed() -> object:
        from .rdf import parse

        return [(s, p, _KINDS.index(type(value)), value) for s, p, value in parse(file.content)]

    rows = cached_json(["statements", sha256(file.content)], parsed)
    return Module(file.path, [(Node(s), Node(p), _KINDS[k](value)) for s, p, k, value in rows])


def cached_json(key: Iterable[str], make: Callable[[], object]) -> Any:
    def build(path: Path) -> None:
        path.write_text(json.dumps(make()), encoding="ascii")

    return json.loads(cache.cached([_own_digest(), *key], ".json", build).read_bytes())


@functools.cache
def _own_digest() -> str:
    """Another version of this package may make something else of the same files."""
    paths = [*_HERE.glob("*.py"), *_HERE.glob("*.ttl"), _HERE.parent / "analysis/hardware.py"]
    return sha256(b"".join(path.read_bytes() for path in sorted(paths)))


def sha256(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
