"""The listings in docs/architecture.md are what the compiler prints for the kernel there."""

import re

import pytest
from tools import ROOT

PAGE = (ROOT / "docs/architecture.md").read_text(encoding="utf-8")


def block(heading):
    """The first block of code under a heading."""
    return re.search(rf"^#+ {heading}\n.*?^```\w+\n(.*?)^```", PAGE, re.MULTILINE | re.DOTALL)[1]


@pytest.fixture
def sim(unoptimised):
    names = {}
    exec(compile(block("One kernel, through every form"), "heat.py", "exec"), names)
    return names["sim"]


@pytest.mark.parametrize(("heading", "name"), [
    ("The graph", "graph"),
    ("The lowered kernel", "lower"),
    ("The staged kernel", "form_stages"),
    ("The plan", "assign_storage"),
])  # fmt: skip
def test_a_listing_is_the_printers(sim, heading, name):
    printed = re.sub(r"  # .*", "", sim.explain(after=name)).removeprefix("kernel 'step':\n")
    # Dots stand for indented lines.
    pattern = "(?:  .*\n)+".join(map(re.escape, block(heading).split("  ...\n")))
    assert re.fullmatch(pattern, printed), printed


def test_the_lines_of_code_are_the_emitters_in_their_order(sim):
    listed = [line.strip() for line in block("The code").splitlines() if line != "..."]
    emitted = (line.strip() for line in sim.source.splitlines())
    assert listed and [line for line in listed if line not in emitted] == []
