"""The list of passes, and the function that runs and verifies them."""

import functools
from dataclasses import replace

import pytest
from helpers.plans import before, cpu_plan, machine

import orthotope as om
from orthotope.analysis import passes
from orthotope.analysis.ir.printer import show_form
from orthotope.analysis.legality.verify import BrokenForm

NAMES = ["lower", "regroup_sums", "rename_copies", "interchange", "contract"]
NAMES += ["form_stages", "fuse_scans", "assign_storage"]


def normalising():
    return machine(lambda u, s: {"u": u[1] / om.reduce(u, "max"), "s": s + 1})


def test_a_trace_has_each_form_and_can_stop_and_go_on():
    kernel, context = before(passes.lower, normalising())
    whole = passes.run(passes.start(kernel), context)
    part = passes.run(passes.start(kernel), context, before=passes.form_stages)
    rest = passes.run(part, context)
    assert [*whole] == [*rest] == passes.names() == ["graph", *NAMES]
    assert [*part] == ["graph", *NAMES[:5]] and all(rest[name] is part[name] for name in part)
    assert show_form(passes.result(rest)) == show_form(whole["assign_storage"])


def sabotaged(form):
    if hasattr(form, "effects"):
        return replace(form, effects=form.effects[::-1])
    return (
        replace(form, swaps=())
        if hasattr(form, "swaps")
        else replace(form, before=form.before[::-1])
    )


@pytest.mark.parametrize("name", NAMES)
def test_a_pass_that_breaks_its_form_is_named(name, monkeypatch):
    sound = getattr(passes, name)
    guilty = functools.wraps(sound)(lambda form, context: sabotaged(sound(form, context)))
    monkeypatch.setattr(passes, "PASSES", tuple(guilty if x is sound else x for x in passes.PASSES))
    kernel, context = before(passes.PASSES[0], normalising())
    with pytest.raises(BrokenForm, match=f"^after the pass {name}, .*report this bug"):
        passes.run(passes.start(kernel), context)


def test_a_pass_that_is_listed_twice_or_out_of_place_is_refused(monkeypatch):
    first, second, *rest = usual = passes.PASSES
    for listed in [(first, second, second, *rest), (second, first, *rest), usual[:-1]]:
        monkeypatch.setattr(passes, "PASSES", listed)
        with pytest.raises(AssertionError, match=r"twice|between"):
            cpu_plan(machine(lambda u: {"u": u + 1}))


def test_a_pass_that_returns_nothing_is_named(monkeypatch):
    def forgetful(kernel, context):
        pass

    monkeypatch.setattr(passes, "PASSES", (passes.PASSES[0], forgetful, *passes.PASSES[1:]))
    with pytest.raises(AssertionError, match="after the pass forgetful, the result is no form"):
        cpu_plan(machine(lambda u: {"u": u + 1}))
