"""Which statics may share memory. Files know statics by their names and their machine's."""

from __future__ import annotations

from collections.abc import Iterator

from .facts import BadKnowledge, Facts
from .triples import OM


def aliases_in(facts: Facts) -> Iterator[tuple[str, str, str]]:
    """The names of a machine and of two of its statics."""
    machines = {s: m for m in facts.instances(OM.Machine) for s in facts.all(m, OM.hasStatic)}
    for one in facts.instances(OM.Static):
        for other in facts.all(one, OM.mayAlias):
            names = facts.needed(one, OM.name), facts.needed(other, OM.name)
            owners = {s in machines and facts.needed(machines[s], OM.name) for s in (one, other)}
            if len(owners) > 1 or False in owners:
                cause = f"{names[0]!r} may alias {names[1]!r}, but no one machine has both."
                raise BadKnowledge(cause, "list both after a machine's om:hasStatic.", one)
            if names[0] != names[1]:
                yield str(owners.pop()), *names
