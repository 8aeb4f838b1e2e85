"""`om.Knowledge`: the whole graph, for people to ask and to add to."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

from ..errors import BackendError, FileError, WrongTypeError
from ..runtime.toolchain import device
from ..simulation import Simulation
from . import folder
from .aliasing import aliases_in
from .checks import Fault, sifted
from .facts import BadKnowledge, Facts
from .hardware import HOST, corrections, describe_host, described, names_of
from .loading import core, load
from .programs import Build
from .triples import HEADER, OM, RDF, Module, Triple
from .tunings import Tuning, tunings_in


class Knowledge:
    """What Orthotope knows about hardware, programs and tuned schedules, as an RDF graph.

    It holds the hardware descriptions that come with Orthotope, this computer's, and the files in
    the knowledge folder (`ORTHOTOPE_KNOWLEDGE`).

    Args:
        *files: The paths of more files to read, in RDF's Turtle format.
    """

    def __init__(self, *files: str | os.PathLike[str]) -> None:
        from . import rdf

        given = [
            folder.read(os.path.abspath(_checked(f, str | os.PathLike, "a path"))) for f in files
        ]
        for file in (file for file in given if file.trouble):
            raise FileError(f"{file.path} cannot be read: {file.trouble}.", "name a Turtle file.")
        self._rdf, self._facts = rdf, _sound(*load([*folder.files(), *given]))
        self._unsaved: list[Module] = []
        self._graph: Any = None

    def insert(self, turtle: str) -> None:
        """Adds statements that are written in Turtle. If any is bad, it raises and adds none.

        The prefixes `om`, `hw`, `rdf`, `rdfs`, `owl` and `xsd` need no declaration.
        """
        source, text = "the inserted text", _checked(turtle, str, "Turtle text")
        try:
            triples = self._rdf.parse(text.encode(errors="surrogatepass"), HEADER)
        except BadKnowledge as bad:
            raise Fault.of(source, bad.cause, bad.fix).error() from None
        self._include(Module(source, triples))

    def add(self, sim: Simulation) -> None:
        """Adds a description of a simulation's statics and kernels, so that you can query them."""
        build = Build(_checked(sim, Simulation, "what Machine.build returns"))
        self._include(Module(f"the machine {build.name!r}", list(build.describe())))

    def save(self) -> Path | None:
        """Writes what was added since the last `save` to a new file in the knowledge folder.

        It returns the path, or `None` if there was nothing to write. Builds see only what is saved.
        """
        if not self._unsaved:
            return None
        # The folder may have changed, and later readers will lack this object's further files.
        _joined(load(folder.files())[0], self._unsaved)
        path = folder.save(triple for module in self._unsaved for triple in module.triples)
        self._unsaved = []
        return path

    def query(self, sparql: str) -> list[dict[str, Any]]:
        """Returns the rows of a SPARQL `SELECT`, each as a dict from variables to Python values."""
        if self._graph is None:
            self._graph = self._rdf.graph_of(self._statements())
        return self._rdf.select(self._graph, _checked(sparql, str, "a SPARQL query"))

    def writers(self, machine: str, static: str) -> list[str]:
        """Returns the names of the kernels that store to a static.

        Give the machine and the static by name. A simulation of that machine must have been added.
        """
        facts = self._facts
        routines = (
            routine
            for each in facts.instances(OM.Machine)
            if facts.one(each, OM.name) == machine
            for routine in facts.all(each, OM.hasRoutine)
            if facts.is_a(routine, OM.Kernel)
            and static in (facts.one(written, OM.name) for written in facts.all(routine, OM.writes))
        )
        return sorted({name for routine in routines for name in facts.all(routine, OM.name)})

    def fastest(self, machine: str) -> list[dict[str, Any]]:
        """Returns the best results of `Machine.tune` for the machine of this name, fastest first.

        There is a dict for each problem on each kind of hardware. Its keys are `kernel`, `shape`,
        `backend`, `math`, `hardware`, `threads`, `schedule` (as JSON) and `seconds` (for one step).
        """
        best: dict[object, Tuning] = {}
        for t in sorted(tunings_in(self._facts), key=lambda tuning: tuning.seconds):
            if t.machine == machine and t.confirmed:
                problem = t.fingerprint, t.kernel, t.shape, t.backend, t.math
                best.setdefault((problem, t.hardware, t.threads), t)
        return [{key: asdict(t)[key] for key in _RESULT} for t in best.values()]

    def hardware(self) -> list[str]:
        """Returns the names that `target=` takes: the shortest for each computer and processor."""
        return sorted(
            {min(names_of(self._facts, each), key=len) for each in described(self._facts)}
        )

    def _include(self, module: Module) -> None:
        self._facts, self._graph = _joined(self._facts, [module]), None
        self._unsaved.append(module)

    def _statements(self) -> Iterator[Triple]:
        """With what follows from them, so that queries need no reasoner."""
        facts, gpu = self._facts, None
        with suppress(BackendError):
            gpu = device.this_gpu()
        present = list(describe_host(corrections(facts), gpu))
        absent = set(HOST) - {subject for subject, _, _ in present}
        inferred = ((s, RDF.type, kind) for s, kinds in facts.classes.items() for kind in kinds)
        for triples in (present, inferred, *(module.triples for module in facts.modules)):
            yield from (triple for triple in triples if triple[0] not in absent)
        # A fact about names holds for every build of the machine, and in both directions.
        for machine, *pair in aliases_in(facts):
            for each in facts.instances(OM.Machine):
                statics = {facts.one(s, OM.name): s for s in facts.all(each, OM.hasStatic)}
                if facts.one(each, OM.name) == machine and statics.keys() >= set(pair):
                    one, other = (statics[name] for name in pair)
                    yield from [(one, OM.mayAlias, other), (other, OM.mayAlias, one)]


_RESULT = ("kernel", "shape", "backend", "math", "hardware", "threads", "schedule", "seconds")


def _joined(facts: Facts, more: Sequence[Module]) -> Facts:
    return _sound(*sifted(core(), [*facts.modules[len(core()) :], *more]))


def _sound(facts: Facts, faults: Sequence[Fault]) -> Facts:
    if faults:
        raise faults[0].error()
    return facts


def _checked(argument: Any, kind: Any, wanted: str) -> Any:
    if not isinstance(argument, kind):
        raise WrongTypeError(f"{argument!r} is not {wanted}.", f"give {wanted}.")
    return argument
