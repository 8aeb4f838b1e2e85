"""Fills in the skeleton of a file, with those parts of the support code that it uses."""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import cache
from importlib.resources import files
from typing import Any, NamedTuple

import jinja2
import networkx as nx

from ...builder.ir.boundaries import WITH_AMOUNTS, ghost_of
from ...builder.ir.failures import PER_DECADE, SIZE
from .printer import harmless, quoted

_WORD = re.compile(r"\w+")
_COMMENT = re.compile(r"//.*")
_DEFINES = re.compile(r"^(?:struct|class|enum class|using) (\w+)|^\w.*? (\w+)\(", re.MULTILINE)


class Definition(NamedTuple):
    name: str
    text: str
    uses: frozenset[str]


def _read(name: str) -> str:
    """`cpu/rows.hpp` lies in `emit/cpu/templates`."""
    package, file = name.split("/")
    return (files(f"orthotope.emit.{package}") / "templates" / file).read_text(encoding="utf-8")


@cache
def _definitions(header: str) -> list[Definition]:
    """The paragraphs of a header. Each defines one name, and follows those that it uses."""
    found, whole = [], _read(header)
    if header.endswith(".j2"):
        ghosts = {rule.__name__: ghost_of(rule(0)) for rule in WITH_AMOUNTS}
        whole = _environment().get_template(header).render(ghosts=ghosts)
    for text in re.split(r"\n\n(?=\S)", whole.strip())[1:]:
        code = _COMMENT.sub("", text)
        defined = _DEFINES.search(code)
        assert defined, text
        found.append(Definition(defined[1] or defined[2], text, frozenset(_WORD.findall(code))))
    return found


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FunctionLoader(_read),
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.filters |= {"harmless": harmless, "quoted": quoted}
    environment.filters["format_with"] = lambda item, pattern: pattern.format(item)
    environment.globals |= {"SIZE": SIZE, "PER_DECADE": PER_DECADE}
    return environment


def render(skeleton: str, headers: Sequence[str] = (), **context: Any) -> str:
    marker = "@support@"
    text = _environment().get_template(skeleton).render(support=marker, **context)
    if not headers:
        return text
    definitions = [each for header in headers for each in _definitions(header)]
    uses: nx.DiGraph[str] = nx.DiGraph()
    uses.add_edges_from((each.name, word) for each in definitions for word in each.uses)
    uses.add_edges_from((marker, name) for name in re.findall(r"om::(\w+)", text))
    wanted = nx.descendants(uses, marker)
    return text.replace(marker, "\n\n".join(d.text for d in definitions if d.name in wanted), 1)
