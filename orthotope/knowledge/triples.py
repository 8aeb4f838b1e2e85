"""Statements as plain Python values, so that only reading Turtle and querying need rdflib."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple, TypeAlias
from urllib.parse import quote

FORMAT = 1
OURS = "urn:orthotope:"
PREFIXES = {
    "om": f"{OURS}vocabulary#",
    "hw": f"{OURS}hardware#",
    "rdf": "http://www.w3.org/1999/02/22-rdf-syntax-ns#",
    "rdfs": "http://www.w3.org/2000/01/rdf-schema#",
    "owl": "http://www.w3.org/2002/07/owl#",
    "xsd": "http://www.w3.org/2001/XMLSchema#",
}
HEADER = "".join(f"@prefix {prefix}: <{iri}> .\n" for prefix, iri in PREFIXES.items())


class Node(str):
    """An IRI, or the label of a blank node, which starts with `_:`."""


class Verbatim(str):
    """The Turtle of a literal that is not a plain string, a finite number or a truth value."""


Value: TypeAlias = str | int | float | bool
Triple: TypeAlias = tuple[Node, Node, Value]


class Module(NamedTuple):
    """The statements of one file."""

    source: str
    triples: list[Triple]


class Namespace:
    def __init__(self, prefix: str) -> None:
        self._iri = PREFIXES[prefix]

    def __getattr__(self, name: str) -> Node:
        self.__dict__[name] = node = Node(self._iri + name)
        return node


OM, HW, RDF, RDFS, OWL, XSD = map(Namespace, PREFIXES)


def individual(*path: object) -> Node:
    """The IRI of something that Orthotope describes by itself."""
    return Node(f"{OURS}data:" + "/".join(quote(str(step), safe="") for step in path))


def about(subject: Node, kind: Node, /, **properties: Value | None) -> Iterator[Triple]:
    yield subject, RDF.type, kind
    for name, value in properties.items():
        if value is not None:
            yield subject, getattr(OM, name), value


def spelled(value: Value) -> str:
    """In Turtle, with our prefixes."""
    if isinstance(value, Node):
        for prefix, iri in PREFIXES.items():
            if value.startswith(iri) and re.fullmatch(r"\w+", name := value[len(iri) :], re.A):
                return f"{prefix}:{name}"
        return value if value.startswith("_:") else "<" + _escaped(value, r' <>"{}|^`') + ">"
    if isinstance(value, Verbatim):
        return value
    if isinstance(value, str):
        return '"' + _escaped(value, "").replace('"', r"\"") + '"'
    if isinstance(value, float):
        return repr(value) + "e0" * ("e" not in repr(value))
    return str(value).lower()


def _escaped(text: str, also: str) -> str:
    return re.sub(rf"[\x00-\x1f\ud800-\udfff\\{also}]", lambda c: f"\\u{ord(c[0]):04X}", text)


def turtle(triples: Iterable[Triple]) -> str:
    """A whole file. rdflib's own writer would round numbers to seven digits."""
    said: dict[Node, list[str]] = defaultdict(list)
    for subject, verb, value in dict.fromkeys(triples):
        said[subject].append(f"{'a' if verb == RDF.type else spelled(verb)} {spelled(value)}")
    blocks = (f"\n{spelled(s)} " + " ;\n    ".join(rest) + " .\n" for s, rest in said.items())
    return f"{HEADER}\n[] om:formatVersion {FORMAT} .\n" + "".join(blocks)
