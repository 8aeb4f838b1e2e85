"""rename_copies: which copies become exchanges of pointers."""

import pytest
from helpers.plans import after, machine, stored

from orthotope.analysis.lowering.renames import rename_copies

CASES = {
    "an exchange": (lambda u, v: {"u": v, "v": u}, {"u": "v", "v": "u"}, []),
    "a rotation": (lambda u, v, w: {"u": v, "v": w, "w": u}, {"u": "v", "v": "w", "w": "u"}, []),
    "a leapfrog": (lambda u, v: {"u": u[1] - v, "v": u}, {"v": "u"}, ["u"]),
    "itself": (lambda u: {"u": u}, {}, []),
    "a source that stays": (lambda u: {"v": u}, {}, ["v"]),
    "a source that is stored to itself": (lambda u: {"u": u, "v": u}, {}, ["v"]),
    "a source that two want": (lambda u: {"u": u + 1, "v": u, "w": u}, {"v": "u"}, ["u", "w"]),
    "a shifted copy": (lambda u: {"u": u + 1, "v": u[1]}, {}, ["u", "v"]),
    "another type": (lambda single: {"single": single + 1, "u": single}, {}, ["single", "u"]),
    "a scalar beside": (lambda u, v, s: {"u": v, "v": u, "s": s + 1}, {"u": "v", "v": "u"}, ["s"]),
}


@pytest.mark.parametrize(("body", "renames", "computed"), CASES.values(), ids=CASES)
def test_an_array_takes_the_memory_of_one_that_is_replaced(body, renames, computed):
    lowered = after(rename_copies, machine(body))
    assert {array.name: source.name for array, source in lowered.renames.items()} == renames
    assert sorted(stored(lowered)) == computed


def test_a_copy_that_must_zero_its_margin_is_computed():
    lowered = after(rename_copies, machine(lambda u: {"u": u + 1, "v": u[1][-1]}), boundary="open")
    assert not lowered.renames and stored(lowered)["v"] == "u"
