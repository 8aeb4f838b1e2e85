"""Reads the blocks of code in the manual's pages."""

import re
import textwrap


def examples(text, language="python"):
    """Each block, with blank lines before it so that a traceback names the line of the page."""
    blocks = re.finditer(rf"^( *)```{language}\n(.*?)^\1```", text, re.MULTILINE | re.DOTALL)
    return [
        "\n" * text.count("\n", 0, block.start(2)) + textwrap.dedent(block[2]) for block in blocks
    ]


def run_examples(page):
    """Runs the page's Python as one script, and returns the names that it defined."""
    text = page.read_text(encoding="utf-8")
    assert len(examples(text)) == text.count("```python"), "a block has a malformed fence"
    names = {"__name__": "__main__"}
    for example in examples(text):
        exec(compile(example, str(page), "exec"), names)
    return names
