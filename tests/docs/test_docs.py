"""The Python examples of the README and of docs/ run, each page as one script."""

import re
import textwrap

import pytest
from tools import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
BLOCK = re.compile(r"^( *)```python\n(.*?)^\1```", re.MULTILINE | re.DOTALL)


def examples(text):
    """Each block, with blank lines before it so that a traceback names the line of the page."""
    return [
        "\n" * text.count("\n", 0, block.start(2)) + textwrap.dedent(block[2])
        for block in BLOCK.finditer(text)
    ]


def test_examples_are_found_at_their_own_lines():
    page = "```sh\nls\n```\n```python\na = 1\n```\n- item\n  ```python\n  b = 2\n  ```\n"
    assert examples(page) == ["\n" * 4 + "a = 1\n", "\n" * 8 + "b = 2\n"]


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if "```python" in page.read_text(encoding="utf-8")],
    ids=lambda page: page.name,
)
def test_the_examples_of_a_page_run(page, cuda, unoptimised, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = page.read_text(encoding="utf-8")
    assert len(examples(text)) == text.count("```python"), "a block has a malformed fence"
    names = {"__name__": "__main__"}
    for example in examples(text):
        exec(compile(example, str(page), "exec"), names)
