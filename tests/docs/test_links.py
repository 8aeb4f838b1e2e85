"""Every link in the manual leads somewhere."""

import re
from collections import Counter
from urllib.parse import unquote

import pytest
from tools import ROOT

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/**/*.md"))]


def prose(text):
    return re.sub(r"^ *```.*?^ *```", "", text, flags=re.MULTILINE | re.DOTALL)


def links(text):
    """The relative targets of links and images, in Markdown or in HTML."""
    text = re.sub(r"`[^`]*`", "", prose(text))
    found = re.findall(r'(?:\]\(|^\[[^\]]+\]: +|\b(?:src|href)=")([^\s)"]+)', text, re.MULTILINE)
    return [unquote(link) for link in found if not re.match(r"\w+:", link)]


def anchors(text):
    """As GitHub makes them from headings."""
    seen, found = Counter(), set()
    for heading in re.findall(r"^#+ +(.*?) *$", prose(text), re.MULTILINE):
        words = re.sub(r"\]\(.*?\)", "", heading).lower()
        anchor = re.sub(r"[^\w -]", "", words).replace(" ", "-")
        found.add(f"{anchor}-{seen[anchor]}" if seen[anchor] else anchor)
        seen[anchor] += 1
    return found


def broken_links(page):
    def resolves(link):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if anchor and target.is_file():
            return anchor in anchors(target.read_text(encoding="utf-8"))
        return target.exists() and not anchor

    return [link for link in links(page.read_text(encoding="utf-8")) if not resolves(link)]


def test_broken_links_are_noticed(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "# C++\n## C\n## What `build` refuses\n```sh\n# Comment\n[a](code.md)\n```\n"
        "[a](#c) [`b`](#c-1) [c](page.md#what-build-refuses) [d](https://example.org) `e[0](x)`\n"
        '[f](#comment) [g](page.md#c-2) ![h](lost.png) <img src="lost.svg">\n\n[i]: lost.md\n'
    )
    assert broken_links(page) == ["#comment", "page.md#c-2", "lost.png", "lost.svg", "lost.md"]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_links_of_a_page_resolve(page):
    assert broken_links(page) == []
