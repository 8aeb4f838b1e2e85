"""The reference lists each public name once, and the docstrings that it shows fit the code."""

import ast
import inspect
import re
from collections import Counter
from importlib import import_module

import pytest
from tools import ROOT

import orthotope as om
from orthotope import testing
from orthotope.analysis import dependence as dep

MODULES = [om, testing, dep]
EXPORTED = {
    f"{module.__name__}.{name}": getattr(module, name)
    for module in MODULES
    for name in module.__all__
}
CLASSES = {path: each for path, each in EXPORTED.items() if inspect.isclass(each)}

# These need an extra that may be absent, and take seconds to import.
BRIDGES = {"orthotope.jax.function", "orthotope.torch.function"}
MOVIE = "orthotope.plotting.movies.Movie"
UNEXPORTED = {*BRIDGES, MOVIE, f"{MOVIE}.save", "orthotope.cli.read_rle"}

# Only Orthotope makes these, so their constructors are not public.
RECEIVED = {
    *("Builder", "Value", "Simulation", "Series", "Pullback", "Movie", "Program"),
    *("OrthotopeError", "OrthotopeWarning", "ConvergenceError"),
    *("Affine", "Condition", "Report", "Dependence", "Independence", "Witness", "Violation"),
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


def page(name):
    return (ROOT / "docs/reference" / name).read_text(encoding="utf-8")


def directives(text):
    """The full name of each entry, members included, with any signature that the page gives it."""
    for kind, name, signature, options in re.findall(
        r"^\.\. (currentmodule|auto\w+):: ([\w.]+)(.*)\n((?: +.*\n)*)", text, re.MULTILINE
    ):
        if kind == "currentmodule":
            module = name
            continue
        yield f"{module}.{name}", signature
        for names in re.findall(r":(?:special-)?members:([^:]*)", options):
            assert names.strip(), f"{name} must list its members, or internal ones would show"
            yield from ((f"{module}.{name}.{each}", "") for each in re.findall(r"\w+", names))


ENTRIES = list(directives(page("api.md")))
LISTED = [path for path, _ in ENTRIES]


def members(owner):
    """The public names of a class, less those that it has from an exported base."""
    names = set()
    for cls in owner.__mro__:
        is_own = cls is owner or cls not in CLASSES.values()
        if cls.__module__.startswith("orthotope") and is_own:
            names |= {*vars(cls), *inspect.get_annotations(cls)}
            names |= {
                node.attr
                for node in ast.walk(ast.parse(inspect.getsource(cls)))
                if isinstance(node, ast.Attribute)
                and isinstance(node.ctx, ast.Store)
                and ast.unparse(node.value) == "self"
            }
    public = {name for name in names if not name.startswith("_") or name == "__call__"}
    return public - INTERNAL.get(owner, set())


def is_attribute(cls, name):
    """Plain data has no docstring, so its class describes it."""
    found = getattr(cls, name, None)
    return not callable(found) and not isinstance(found, property)


def find(path):
    owner, _, name = path.rpartition(".")
    is_member = owner.rpartition(".")[2][0].isupper()
    return getattr(find(owner) if is_member else import_module(owner), name)


def as_written(path):
    """The docstring and the parameters in the source, which is all that an editor reads."""
    if path in BRIDGES:
        _, module, name = path.split(".")
        tree = ast.parse((ROOT / f"orthotope/{module}.py").read_text(encoding="utf-8"))
        (node,) = (each for each in tree.body if getattr(each, "name", None) == name)
        return ast.get_docstring(node), {x.arg for x in (*node.args.args, *node.args.kwonlyargs)}
    found = find(path)
    found = found.fget if isinstance(found, property) else found
    found = found if callable(found) else type(found)
    source = inspect.getsource(found)
    node = ast.parse(f"if True:\n{source}" if source[0] == " " else source).body[0]
    node = node.body[0] if isinstance(node, ast.If) else node
    assert node.name == found.__name__, f"{path} is made by a factory"
    is_made = path.rpartition(".")[2] not in RECEIVED
    return ast.get_docstring(node), set(inspect.signature(found).parameters if is_made else ())


def described(docstring, section):
    """The names under a heading such as `Args:`. Several may share a line."""
    bodies = re.findall(rf"^{section}:\n((?: .*\n?)+)", docstring or "", re.MULTILINE)
    heads = re.findall(r"^    (\S[^:\n]*)", "".join(bodies), re.MULTILINE)
    return [name.lstrip("*") for head in heads for name in head.split(", ")]


def test_each_public_name_is_listed_once():
    public = {*EXPORTED, *UNEXPORTED}
    for path, cls in CLASSES.items():
        public |= {f"{path}.{name}" for name in members(cls) if not is_attribute(cls, name)}
    assert Counter(LISTED) == Counter(public)


def test_only_a_class_that_users_receive_hides_its_signature():
    given = {path.rpartition(".")[2]: signature for path, signature in ENTRIES if signature}
    assert given == dict.fromkeys(RECEIVED, "()")


@pytest.mark.parametrize("path", LISTED)
def test_a_listed_name_has_a_docstring_whose_arguments_exist(path):
    docstring, parameters = as_written(path)
    assert docstring
    assert Counter(described(docstring, "Args")) <= Counter(parameters)


@pytest.mark.parametrize("path", CLASSES)
def test_a_class_describes_its_attributes(path):
    cls, (docstring, _) = CLASSES[path], as_written(path)
    attributes = {name for name in members(cls) if is_attribute(cls, name)}
    listed = set(described(docstring, "Attributes"))
    assert listed <= attributes <= listed | set(described(docstring, "Args"))


def test_the_names_of_a_section_are_found():
    docstring = (
        "Does.\n\nArgs:\n    a, *b: One:\n        two: three.\n    c: Four.\n\nReturns:\n    d."
    )
    assert described(docstring, "Args") == ["a", "b", "c"]


def test_the_environment_variables_are_those_that_the_code_reads():
    sources = [path.read_text(encoding="utf-8") for path in ROOT.glob("orthotope/**/*.py")]
    read = re.findall(r'(?:environ\.get\(|environ\[|getenv\()\s*"(\w+)"', "\n".join(sources))
    text = page("environment.md")
    tables = re.findall(r"^\| Variable \|.*\n.*\n((?:\|.*\n)+)", text, re.MULTILINE)
    cells = [line.split("|")[1] for table in tables for line in table.splitlines()]
    assert sorted(re.findall("`(.+?)`", " ".join(cells))) == sorted(set(read))
