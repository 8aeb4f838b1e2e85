"""The gallery shows every example."""

import re

from tools import ROOT


def illustrated(text):
    """The scripts that are linked from a section with a picture."""
    sections = re.split(r"^#+ ", text, flags=re.MULTILINE)
    pictured = [section for section in sections if re.search(r"!\[.+\]\(.+\.png\)", section)]
    return set(re.findall(r"\]\(\.\./examples/(\w+\.py)\)", "".join(pictured)))


def test_a_picture_counts_only_for_its_own_section():
    page = "## A\n![a](a.png)\n[a](../examples/a.py)\n### B\n[b](../examples/b.py)\n"
    assert illustrated(page) == {"a.py"}


def test_every_example_is_linked_beside_a_picture():
    page = (ROOT / "docs/gallery.md").read_text(encoding="utf-8")
    assert illustrated(page) == {script.name for script in ROOT.glob("examples/*.py")}
