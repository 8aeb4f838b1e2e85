"""The Python examples of the README and of docs/ run, each page as one script."""

import pytest
from helpers.pages import examples, run_examples
from tools import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
PAGES.remove(ROOT / "docs/tutorial.md")  # test_tutorial.py runs it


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
    run_examples(page)
