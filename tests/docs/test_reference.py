"""The reference lists the public names as the code has them, and every link leads somewhere."""

import ast
import inspect
import re
from collections import Counter

import pytest
from tools import ROOT

import orthotope as om
from orthotope import testing
from orthotope.analysis import dependence as dep
from orthotope.plotting.movies import Movie

REFERENCE = (ROOT / "docs/reference/api.md").read_text(encoding="utf-8")

MODULES = {"om": om, "testing": testing, "dep": dep}
EXPORTED = [getattr(module, name) for module in MODULES.values() for name in module.__all__]
CLASSES = [each for each in EXPORTED if inspect.isclass(each)]

# What may stand before the last dot of an entry. Most objects go by their class, in lower case.
OWNERS = {
    **{cls.__name__.lower(): cls for cls in [*CLASSES, Movie]},
    **MODULES,
    "m": om.Machine,
    "b": om.Builder,
    "v": om.Value,
    "q": om.Vector,
    "sim": om.Simulation,
    "known": om.Knowledge,
    "error": om.OrthotopeError,
    "om.Stencil": om.Stencil,
    "om.Shift": om.Shift,
}

# Only Orthotope makes these, so their constructors are not public.
RECEIVED = {
    *(om.Builder, om.Value, om.Simulation, om.Series, om.OrthotopeError, om.OrthotopeWarning),
    om.ConvergenceError,
    om.Pullback,
    *(dep.Affine, dep.Condition, dep.Report, dep.Dependence, dep.Independence),
    *(dep.Witness, dep.Violation, testing.Program),
}

# Members that the compiler's own modules share, and that are no promise to users.
INTERNAL = {
    om.Schedule: {"checked", "choices", "in_order", "of_routine"},
    om.Sides: {"rules"},
    **{rule: {"amount", "amounts"} for rule in (om.Fixed, om.Dirichlet, om.Neumann, om.Robin)},
    testing.Program: {
        *("variables", "kernels", "sequences", "boundary", "override", "seed", "extreme"),
        *("schedule", "threads", "counters", "bound", "layouts", "domain"),
    },
}


def rows(heading):
    """The rows of the reference's tables whose first column has this heading."""
    tables = re.findall(rf"^\| {heading} \|.*\n.*\n((?:\|.*\n)+)", REFERENCE, re.MULTILINE)
    return [line[2:-2].split(" | ") for table in tables for line in table.splitlines()]


def entries(heading):
    return [entry for row in rows(heading) for entry in re.findall("`(.+?)`", row[0])]


def named(entry):
    owner, _, name = entry.partition("(")[0].rpartition(".")
    return OWNERS[owner], name


def members(owner):
    """The names with no underscore, less those that a class has from an exported base."""
    if inspect.ismodule(owner):
        return set(owner.__all__)
    names = set()
    for cls in owner.__mro__:
        if cls.__module__.startswith("orthotope") and (cls is owner or cls not in CLASSES):
            names |= {*vars(cls), *inspect.get_annotations(cls)}
            names |= {
                node.attr
                for node in ast.walk(ast.parse(inspect.getsource(cls)))
                if isinstance(node, ast.Attribute)
                and isinstance(node.ctx, ast.Store)
                and ast.unparse(node.value) == "self"
            }
    return {name for name in names if not name.startswith("_")}


def parameters(function):
    """The type of a default counts too, because 0 == False."""
    return [
        (each.name, each.kind, each.default, type(each.default))
        for each in inspect.signature(function).parameters.values()
        if each.name != "self"
    ]


def as_documented(entry):
    return parameters(eval(f"lambda {entry[entry.index('(') + 1 : -1]}: None"))


@pytest.mark.parametrize("owner", [*MODULES.values(), *CLASSES], ids=lambda owner: owner.__name__)
def test_each_public_name_is_listed_once(owner):
    listed = Counter(name for found, name in map(named, entries("Name")) if found is owner)
    assert listed == Counter(members(owner) - INTERNAL.get(owner, set()))


@pytest.mark.parametrize("entry", entries("Name"), ids=lambda entry: entry.partition("(")[0])
def test_a_signature_is_that_of_the_code(entry):
    owner, name = named(entry)
    assert name in members(owner)
    found = getattr(owner, name, None)
    if not callable(found) or found in RECEIVED:
        assert "(" not in entry
    else:
        assert "(" in entry
        assert as_documented(entry) == parameters(found)


@pytest.mark.parametrize(
    "wrong", ["(x, y=0)", "(x, *, z=0)", "(x, *, y)", "(x, *, y=1)", "(x, *, y=False)", "(x)"]
)
def test_a_signature_that_differs_is_noticed(wrong):
    def function(x, *, y=0): ...

    assert as_documented("f(x, *, y=0)") == parameters(function)
    assert as_documented(f"f{wrong}") != parameters(function)


def test_the_environment_variables_are_those_that_the_code_reads():
    sources = [path.read_text(encoding="utf-8") for path in ROOT.glob("orthotope/**/*.py")]
    read = re.findall(r'(?:environ\.get\(|environ\[|getenv\()\s*"(\w+)"', "\n".join(sources))
    assert sorted(entries("Variable")) == sorted(set(read))
