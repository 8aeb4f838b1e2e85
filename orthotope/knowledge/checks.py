"""Finds what is malformed or contradictory, and the file that is to blame."""

from __future__ import annotations

import difflib
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, TypeAlias

from ..errors import WrongValueError
from .aliasing import aliases_in
from .facts import BadKnowledge, Facts
from .hardware import HOST, described, names_of, targets_of
from .triples import FORMAT, OM, OURS, OWL, PREFIXES, RDF, RDFS, XSD, Module, Node, Value, spelled
from .tunings import tunings_in

_Finding: TypeAlias = tuple[int, str, str]  # the number of a module, the cause and the fix

_DATATYPES: dict[Node, tuple[str, Callable[[Value], bool]]] = {
    XSD.string: ("a plain string in quotes", lambda v: type(v) is str),
    XSD.boolean: ("true or false", lambda v: type(v) is bool),
    XSD.positiveInteger: ("a positive whole number", lambda v: type(v) is int and 0 < v < 2**63),
    XSD.nonNegativeInteger: ("a whole number from 0", lambda v: type(v) is int and v >= 0),
    OM.positiveNumber: ("a positive number", lambda v: type(v) in (int, float) and _positive(v)),
}


def _positive(number: Value) -> bool:
    return not isinstance(number, str) and 0 < number < 1e300


class Fault(NamedTuple):
    cause: str
    fix: str

    @classmethod
    def of(cls, source: str, cause: str, fix: str) -> Fault:
        return cls(f"in {source}, {cause}", fix)

    def error(self) -> WrongValueError:
        return WrongValueError(self.cause, self.fix)


def sifted(core: Sequence[Module], others: Sequence[Module]) -> tuple[Facts, list[Fault]]:
    """The facts of the sound modules. Of two that disagree, the later is left out."""
    modules, faults = [*core, *others], []
    while finding := next(_findings(facts := Facts(modules), len(core)), None):
        number, cause, fix = finding
        # A file can also spoil what is shipped from afar, by declaring classes disjoint.
        number = number if number >= len(core) else len(modules) - 1
        faults.append(Fault.of(modules.pop(number).source, cause, fix))
    return facts, faults


def _findings(facts: Facts, first: int) -> Iterator[_Finding]:
    """Each check relies on those before it."""
    known = {subject for module in facts.modules[:first] for subject, _, _ in module.triples}
    for number, module in list(enumerate(facts.modules))[first:]:
        for problems in (_version(module), _terms(module, known), _values(module, facts)):
            yield from ((number, *problem) for problem in problems)
    yield from _two_values(facts)
    yield from _disjoint_classes(facts)
    yield from _incomplete(facts)
    yield from _same_names(facts, first)


def _version(module: Module) -> Iterator[tuple[str, str]]:
    for _, verb, value in module.triples:
        if verb == OM.formatVersion and isinstance(value, int) and value > FORMAT:
            yield f"the format is {value}, which is newer than {FORMAT}.", "upgrade Orthotope."


def _terms(module: Module, known: set[Node]) -> Iterator[tuple[str, str]]:
    terms = (term for triple in module.triples for term in triple if isinstance(term, Node))
    for term in dict.fromkeys(terms):
        if term.startswith(OURS) and term not in known and not term.startswith(f"{OURS}data:"):
            ours = {spelled(each).lower(): spelled(each) for each in known if OURS in each}
            close = difflib.get_close_matches(spelled(term).lower(), ours, n=1)
            guess = f"did you mean {ours[close[0]]}? " if close else ""
            fix = f"{guess}Your own terms need a namespace of your own."
            yield f"{spelled(term)} is not in Orthotope's vocabulary.", fix
    for subject, verb, _ in module.triples:
        if subject.startswith(PREFIXES["om"]):
            yield f"{spelled(subject)} is redefined.", "declare a subclass of your own."
        if subject in HOST and verb == OM.hasPart:
            parts = ", ".join(map(spelled, HOST))
            yield f"{spelled(subject)} is given a part.", f"correct those that it has: {parts}."


def _values(module: Module, facts: Facts) -> Iterator[tuple[str, str]]:
    for subject, verb, value in module.triples:
        wanted = facts.one(verb, RDFS.range)
        if verb.startswith(OURS) and wanted is None:
            yield (
                f"{spelled(verb)} is not a property.",
                f"to give a class, write `a {spelled(verb)}`.",
            )
        if verb == RDF.type:
            is_ours = str(value).startswith(OURS)
            what = "a class"
            fits = isinstance(value, Node) and (not is_ours or facts.is_a(value, OWL.Class))
        elif wanted in _DATATYPES:
            what, fits = _DATATYPES[wanted][0], _DATATYPES[wanted][1](value)
        else:
            what = "an individual"
            fits = isinstance(value, Node) or not facts.is_a(verb, OWL.ObjectProperty)
        if not fits:
            cause = f"the {spelled(verb)} of {facts.label(subject)} is {spelled(value)}."
            yield cause, f"make it {what}."


def _two_values(facts: Facts) -> Iterator[_Finding]:
    for subject, properties in facts.said.items():
        for verb, values in properties.items():
            if len(values) > 1 and facts.is_a(verb, OWL.FunctionalProperty):
                (one, earlier), (other, later), *_ = values.items()
                cause = (
                    f"{facts.label(subject)} has two values of {spelled(verb)}: "
                    f"{spelled(other)} and {spelled(one)}{_elsewhere(facts, earlier, later)}."
                )
                yield later, cause, "keep one of them."


def _disjoint_classes(facts: Facts) -> Iterator[_Finding]:
    groups = [{a, b} for a in facts.said for b in facts.all(a, OWL.disjointWith)]
    for declaration in facts.instances(OWL.AllDisjointClasses):
        cells, cell = set(), facts.one(declaration, OWL.members)
        while cell in facts.said and cell not in cells:
            cells.add(cell)
            cell = facts.one(cell, RDF.rest)
        groups.append({facts.one(cell, RDF.first) for cell in cells})
    for subject, kinds in facts.classes.items():
        for group in groups:
            if len(both := [kind for kind in kinds if kind in group]) > 1:
                earlier, later = kinds[both[0]], kinds[both[1]]
                cause = (
                    f"{facts.label(subject)} is both {spelled(both[1])} and {spelled(both[0])}"
                    f"{_elsewhere(facts, earlier, later)}, which are disjoint."
                )
                yield later, cause, "give it one class, and only the properties of that class."


def _incomplete(facts: Facts) -> Iterator[_Finding]:
    try:
        for hardware in described(facts):
            names_of(facts, hardware)
            targets_of(facts, hardware)
        tunings_in(facts)
        list(aliases_in(facts))
    except BadKnowledge as bad:
        mentions = (
            number
            for number, module in enumerate(facts.modules)
            if any(bad.subject in (subject, value) for subject, _, value in module.triples)
        )
        yield max(mentions), bad.cause, bad.fix


def _same_names(facts: Facts, first: int) -> Iterator[_Finding]:
    """A shipped name may be taken, so that shipping more hardware breaks no file."""
    taken: dict[str, tuple[Node, int]] = {}
    for hardware in described(facts):
        said = facts.said[hardware]
        for name, number in (said[OM.name] | said.get(OM.shortName, {})).items():
            if number >= first:
                owner, other = taken.setdefault(str(name).casefold(), (hardware, number))
                if owner != hardware:
                    earlier, later = sorted([number, other])
                    cause = (
                        f"the name {name!r} is already taken{_elsewhere(facts, earlier, later)}."
                    )
                    yield later, cause, "give each computer and processor a name of its own."


def _elsewhere(facts: Facts, earlier: int, later: int) -> str:
    return f" (in {facts.modules[earlier].source})" * (earlier != later)
