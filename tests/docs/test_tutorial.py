"""A reader who follows the tutorial gets what it shows, in Python and then in C++."""

import re
from pathlib import Path

from helpers import cmake
from helpers.pages import examples, run_examples
from tools import ROOT

PAGE = ROOT / "docs/tutorial.md"


def test_the_tutorial_runs_from_top_to_bottom(unoptimised, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    text = PAGE.read_text(encoding="utf-8")
    _equation, _scheme, *python_prints, cpp_prints = map(str.strip, examples(text, "text"))

    names = run_examples(PAGE)
    assert capsys.readouterr().out.splitlines() == python_prints
    shown = re.findall(r"\(images/tutorial-(\w+\.png)\)", text)
    assert sorted(shown) == sorted(path.name for path in tmp_path.glob("*.png"))

    for language, name in [("cpp", "main.cpp"), ("cmake", "CMakeLists.txt")]:
        (source,) = examples(text, language)
        Path(name).write_text(source, encoding="utf-8")
    (commands,) = examples(text, "sh")
    printed = cmake.run("sh", "-ec", commands).splitlines()[-1]
    assert printed == cpp_prints == f"{names['loudest']:.6f}"
