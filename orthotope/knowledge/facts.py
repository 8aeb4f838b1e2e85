"""The statements of several files together, and the classes that follow from them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any

from .triples import OM, RDF, RDFS, Module, Node, Value, spelled


class BadKnowledge(Exception):
    """A cause and a fix. Whoever catches it knows the file, or finds it from `subject`."""

    def __init__(self, cause: str, fix: str, subject: Node | None = None) -> None:
        super().__init__(cause)
        self.cause, self.fix, self.subject = cause, fix, subject


class Facts:
    def __init__(self, modules: Sequence[Module]) -> None:
        self.modules = modules
        # For each subject and property: the values, each with the first module that gives it.
        self.said: dict[Node, dict[Node, dict[Value, int]]] = {}
        for number, module in enumerate(modules):
            for subject, verb, value in module.triples:
                self.said.setdefault(subject, {}).setdefault(verb, {}).setdefault(value, number)

    def all(self, subject: Node, verb: Node) -> list[Any]:
        return list(self.said.get(subject, {}).get(verb, ()))

    def one(self, subject: Node, verb: Node, default: Any = None) -> Any:
        return next(iter(self.all(subject, verb)), default)

    def needed(self, subject: Node, verb: Node) -> Any:
        if (value := self.one(subject, verb)) is None:
            cause = f"{self.label(subject)} lacks {spelled(verb)}."
            raise BadKnowledge(cause, f"give it {spelled(verb)}.", subject)
        return value

    def label(self, subject: Node) -> str:
        """How a message points to it."""
        if (name := self.one(subject, OM.name)) is not None:
            return repr(name)
        if not subject.startswith("_:"):
            return spelled(subject)
        kinds = self.all(subject, RDF.type)
        return f"an unnamed {spelled(kinds[0]) if kinds else 'node'}"

    def instances(self, kind: Node) -> list[Node]:
        return [subject for subject, kinds in self.classes.items() if kind in kinds]

    def is_a(self, subject: Node, kind: Node) -> bool:
        return kind in self.classes.get(subject, ())

    @cached_property
    def classes(self) -> dict[Node, dict[Node, int]]:
        """By declaration, domain, range and subclass; each with the first module to imply it."""
        found: dict[Node, dict[Node, int]] = defaultdict(dict)

        def note(member: Value, kinds: Iterable[Value], number: int) -> None:
            if isinstance(member, Node):
                new = [k for k in kinds if isinstance(k, Node) and k not in found[member]]
                while new:
                    if (kind := new.pop()) not in found[member]:
                        found[member][kind] = number
                        new += (k for k in self.all(kind, RDFS.subClassOf) if isinstance(k, Node))

        for number, module in enumerate(self.modules):
            for subject, verb, value in module.triples:
                note(subject, [value] if verb == RDF.type else self.all(verb, RDFS.domain), number)
                note(value, self.all(verb, RDFS.range), number)
        return dict(found)
