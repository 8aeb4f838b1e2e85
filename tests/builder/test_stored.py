"""Digests spell instructions as release 641d566 did, so that stored tunings are still recalled."""

import orthotope as om
from orthotope.builder.ir.stored import as_stored


def test_renamed_instructions_keep_their_stored_spelling():
    m = om.Machine("Stored", 2)
    u, row = m.array("u"), m.array("row", axes=(1,))

    @m.kernel
    def step(b):
        padded = om.fill(b.load(u) + 1, om.Clamp())[0, 1]
        b.store(row, om.at(padded, -1, axis=0) + om.reduce(b.load(u), "sum", axis=0))

    assert {repr(as_stored(node.op)) for node in step.graph.nodes} >= {
        "Fill(rules=Sides(lower=Clamp(), upper=Clamp()), part=None)",
        "Reduce(combine='maximum', axes=(0,), interior=True, level=-1)",
        "Reduce(combine='add', axes=(0,), interior=False, level=None)",
    }
