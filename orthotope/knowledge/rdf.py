"""All use of rdflib: reading Turtle, and answering SPARQL. Neither fetches anything."""

from __future__ import annotations

import hashlib
import math
from collections.abc import Iterable
from decimal import Decimal
from typing import Any

from ..errors import BackendError, WrongValueError
from .facts import BadKnowledge
from .triples import PREFIXES, Node, Triple, Value, Verbatim

try:
    import rdflib
    from rdflib.plugins.parsers.notation3 import BadSyntax
    from rdflib.util import from_n3
except ImportError as error:
    raise BackendError(
        f"knowledge files are read with rdflib, which cannot be imported: {error}.",
        "run `pip install rdflib`.",
    ) from None

_SYNTAX = "correct the Turtle. Each statement ends with a full stop, and each prefix is declared."


def parse(content: bytes, preamble: str = "") -> list[Triple]:
    """Blank nodes and relative IRIs belong to this content, so a copy of a file adds nothing."""
    try:
        text = content.decode("utf-8-sig").replace("\r\n", "\n").replace("\r", "\n")
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise BadKnowledge(f"line {line} is not UTF-8.", "save the file as UTF-8.") from None
    text, key = preamble.replace("\n", " ") + text, hashlib.sha256(content).hexdigest()[:16]
    graph = rdflib.Graph(store="SimpleMemory", bind_namespaces="none")
    try:
        graph.parse(data=text + "\n", format="turtle", publicID=f"file:///{key}/")
    except BadSyntax as error:
        # Its own count of lines runs ahead whenever it backtracks.
        start = len(text) - len(text[error._i :].lstrip()) if error._i >= 0 else len(text)
        line = text.rstrip().count("\n", 0, start) + 1
        raise BadKnowledge(f"line {line} is not Turtle: {error._why}.", _SYNTAX) from None
    except Exception as error:  # the parser also fails by assertion, and by running off the end
        raise BadKnowledge(f"it is not Turtle, or it is cut short: {error}.", _SYNTAX) from None
    blanks: dict[object, Node] = {}

    def plain(term: Any) -> Any:
        if isinstance(term, rdflib.BNode):
            return blanks.setdefault(term, Node(f"_:b{key}n{len(blanks)}"))
        return _literal(term) if isinstance(term, rdflib.Literal) else Node(term)

    triples = [(plain(subject), plain(verb), plain(value)) for subject, verb, value in graph]
    for term in (term for triple in triples for term in triple[:2] if not isinstance(term, Node)):
        raise BadKnowledge(f"the literal {term!r} is used as a subject or a property.", _SYNTAX)
    return triples


def _literal(literal: rdflib.Literal) -> Value:
    value = literal.value
    if literal.datatype in (None, rdflib.XSD.string) and not literal.language:
        return str(literal)
    if isinstance(value, int) and not literal.ill_typed:
        return value
    if isinstance(value, float | Decimal) and math.isfinite(value):
        return float(value)
    return Verbatim(literal.n3())


def graph_of(triples: Iterable[Triple]) -> rdflib.Graph:
    def term(value: Value) -> Any:
        if isinstance(value, Node):
            return rdflib.BNode(value[2:]) if value.startswith("_:") else rdflib.URIRef(value)
        return from_n3(value) if isinstance(value, Verbatim) else rdflib.Literal(value)

    graph = rdflib.Graph()
    for subject, verb, value in triples:
        graph.add((term(subject), term(verb), term(value)))
    return graph


def select(graph: rdflib.Graph, sparql: str) -> list[dict[str, Any]]:
    from rdflib.plugins.sparql import algebra, parser

    fix = "write a SPARQL SELECT over the knowledge itself; om.Knowledge(file) adds a file to it."
    try:
        tree = parser.parseQuery(sparql)
        if tree[1].name != "SelectQuery":
            raise ValueError("it is not a SELECT")
        if _reaches_out(tree):
            raise ValueError("SERVICE and FROM would fetch data")
        result = graph.query(algebra.translateQuery(tree, initNs=PREFIXES))
        rows = result.bindings
    except Exception as error:  # rdflib raises the base class too
        raise WrongValueError(f"the query cannot be run: {error}.", fix) from None
    return [{str(name): _python(row.get(name)) for name in result.vars or ()} for row in rows]


def _reaches_out(tree: Any) -> bool:
    if isinstance(tree, dict):
        outside = getattr(tree, "name", "") in ("ServiceGraphPattern", "DatasetClause")
        return outside or _reaches_out(list(tree.values()))
    return isinstance(tree, Iterable) and not isinstance(tree, str) and any(map(_reaches_out, tree))


def _python(term: Any) -> Any:
    return None if term is None else term.toPython()
