"""The forms as text. docs/test_architecture.py follows one more kernel through them all."""

import re

import numpy as np
from helpers.plans import after, machine

import orthotope as om
from orthotope.analysis.ir.printer import show_form
from orthotope.analysis.lowering.form_stages import form_stages
from orthotope.analysis.lowering.fuse_scans import fuse_scans
from orthotope.analysis.lowering.lower import lower
from orthotope.analysis.lowering.renames import rename_copies
from orthotope.analysis.lowering.storage import assign_storage


def lines(one_pass, m, **options):
    """Without the comments."""
    return re.sub(r"  # .*", "", show_form(after(one_pass, m, **options))).splitlines()


def test_a_comment_gives_the_users_variable_line_and_hint():
    def body(u):
        root = om.buffered(om.sqrt(u))
        return {"u": root[1]}

    line = body.__code__.co_firstlineno + 1
    found = show_form(after(lower, machine(body))).splitlines()[1]
    assert found == f"%1: float64 = sqrt %0  # root test_printer.py:{line}, kept"


def test_valid_cells_regions_scalars_and_renames():
    m = machine(lambda u, s: {"u": u[-1], "v": u, "w": (2.5, np.s_[1:6:2]), "s": -s})
    assert lines(rename_copies, m, boundary="open") == [
        "%0: float64 = read u (open)",
        "%1: float64 = 2.5",
        "%2: float64 = read s",
        "%3: float64 = negative %2",
        "arrays on [:]: u' <- %0[-1], valid on [1:n]",
        "regions on [2:7:2]: w <- %1",  # counted from the margin
        "scalars once: s <- %3",
        "v takes the cells of u",
    ]


def test_a_reduction_as_an_expression_and_then_as_stages():
    def body(u):
        top = om.reduce(u, "max")
        return {"s": -top}

    assert lines(lower, machine(body))[1] == "%1: float64 = reduce maximum over [:] %0"
    assert lines(form_stages, machine(body)) == [
        "stage 0 on [:]",
        "  nest at [0]",
        "    %0: float64 = read u (cyclic)",
        "    top#0 <- maximum %0",
        "the arrays change",
        "stage 1 once",
        "  nest at [0]",
        "    %1: float64 = read top#0",
        "    %2: float64 = negative %1",
        "    s <- %2",
    ]


def test_a_sweep_shows_its_axis_and_its_way():
    m = machine(lambda u: {"u": om.scan(np.add, u, 0, axis=0, reverse=True)}, ndim=2)
    assert any("= recurrence along axis 0 backwards %" in each for each in lines(lower, m))
    found = lines(fuse_scans, m)
    assert found[:2] == ["stage 0 on [:, :], sweeping axis 0", "  nest at [0, 0], backwards"]


def test_a_plan_shows_homes_and_swaps():
    found = lines(assign_storage, machine(lambda u, v: {"u": u[1] - v, "v": u}))
    assert found[0] == "u' lies in v" and found[-1] == "v takes the cells of u"
    assert found[-2] in ("swap u, v", "swap v, u")


def test_components_tables_and_points():
    m = om.Machine("Parts", 1)
    q, line, twice = m.array("q", components=2), m.table("line", 3), m.table("twice", 3)

    @m.kernel
    def step(b):
        b.store(q, om.Vector([b.load(q)[1], 0]))
        b.store(twice, 2 * b.load(line))

    text = "\n".join(lines(lower, m))
    assert "%0: float64 = read q.1 (cyclic)\n" in text and "arrays on [:]: q'.0 <- %0\n" in text
    assert "= gather line %" in text and re.search(r"records at 3 points: twice\(%\d\) <- %", text)
