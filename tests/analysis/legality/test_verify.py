"""A sound form is broken by hand in each way that the verifier knows, and is refused."""

from dataclasses import replace

import numpy as np
import pytest
from helpers.plans import before, machine

import orthotope as om
from orthotope.analysis.ir.buffers import Buffer
from orthotope.analysis.ir.exprs import Ref
from orthotope.analysis.ir.stages import Ring
from orthotope.analysis.legality.verify import BrokenForm, verify
from orthotope.analysis.lowering.form_stages import form_stages
from orthotope.analysis.lowering.renames import rename_copies
from orthotope.analysis.lowering.storage import assign_storage


class Sound:
    """The form that a pass gives for a small kernel, and the buffers of its statics."""

    def __init__(self, one_pass, body, ndim=1, boundary="cyclic"):
        m = machine(body, ndim)
        form, context = before(one_pass, m, boundary=boundary)
        self.form, self.grid = one_pass(form, context), context.grid
        self.state = {each.name: Buffer.on(self.grid, each) for each in m._program().statics}
        self.next = {name: replace(each, role="next") for name, each in self.state.items()}
        verify(self.form, self.grid)

    def refuses(self, message, **changes):
        with pytest.raises(BrokenForm, match=message):
            verify(replace(self.form, **changes), self.grid)


# Lowered kernels


def test_effects_out_of_turn():
    sound = Sound(rename_copies, lambda u, s: {"u": u * s, "s": s + 1})
    sound.refuses("the effects are out of order", effects=sound.form.effects[::-1])


def test_a_store_of_another_type():
    sound = Sound(rename_copies, lambda u: {"u": u + 1})
    [effect] = sound.form.effects
    output = replace(effect.output, buffer=sound.next["single"])
    sound.refuses("a store changes type", effects=(effect._replace(output=output),))


def test_a_domain_that_lacks_an_axis_of_its_value():
    sound = Sound(rename_copies, lambda u: {"u": u + 1})
    [effect] = sound.form.effects
    sound.refuses("an axis that its domain lacks", effects=(effect._replace(domain=(None,)),))


def test_renames_between_types_or_from_one_source():
    sound = Sound(rename_copies, lambda u, v: {"u": v, "v": u})
    u, v, w, single = (sound.state[name] for name in ("u", "v", "w", "single"))
    sound.refuses("a rename changes type", renames={u: single, single: u})
    sound.refuses("memory is shared", renames={u: v, v: u, w: u})


def narrowed(ref):
    return Ref(replace(ref.expr, dtype=np.dtype("float32")), ref.offset)


EXPRESSIONS = {
    "a shifted scalar": (lambda u, s: {"args": (u, Ref(s.expr, (1,)))}, "shifted along an axis"),
    "an offset too many": (lambda u, s: {"args": (Ref(u.expr, (0, 0)), s)}, "shifted along"),
    "no axes": (lambda u, s: {"axes": frozenset()}, "a value has lost an axis"),
    "two types": (lambda u, s: {"args": (u, narrowed(s))}, "multiply mixes types"),
    "another result": (lambda u, s: {"args": (narrowed(u), narrowed(s))}, "multiply mixes types"),
}


@pytest.mark.parametrize(("change", "message"), EXPRESSIONS.values(), ids=EXPRESSIONS)
def test_a_malformed_expression(change, message):
    sound = Sound(rename_copies, lambda u, s: {"u": u * s})
    [effect] = sound.form.effects
    product = effect.output.value.expr
    broken = Ref(replace(product, **change(*product.args)), (0,))
    sound.refuses(message, effects=(effect.rewritten(lambda _: broken),))


# Staged kernels


def test_a_reader_before_its_stage_and_a_stage_with_no_reader():
    sound = Sound(form_stages, lambda u: {"u": u / om.reduce(u, "max")})
    total, reader = sound.form.before
    sound.refuses("a buffer is read too early", before=(reader, total))
    sound.refuses("a buffer is never read", before=(total,))


def difference(value):
    return value[1] - value[-1]


def test_a_ring_that_is_filled_too_late():
    sound = Sound(form_stages, lambda u: {"u": difference(om.sin(difference(om.exp(u))))})
    [stage] = sound.form.before
    exp, sin, last = stage.nests
    sound.refuses("a ring is read too early", before=(replace(stage, nests=(sin, exp, last)),))


def test_a_ring_that_is_too_small_at_either_end():
    sound = Sound(form_stages, lambda u: {"u": difference(om.exp(u))})
    [stage] = sound.form.before
    filler, reader = stage.nests
    for reach in [((0, 1),), ((-1, 0),)]:
        ring = Ring(stage.rings[0].expr, reach)
        nests = (
            replace(filler, reach=reach, rings=(ring,)),
            replace(reader, inputs={ring.expr: ring}),
        )
        sound.refuses("a ring is too small", before=(replace(stage, nests=nests),))


def test_threads_along_a_scan():
    sound = Sound(form_stages, lambda u: {"u": om.scan(np.add, u, 0, axis=0)}, 2, "open")
    scan, reader = sound.form.before
    sound.refuses("threads would race", before=(replace(scan, sweep=1), reader))


def test_threads_along_a_reduction_into_an_array():
    sound = Sound(form_stages, lambda u: {"u": u - om.reduce(u, "sum", axis=0)}, ndim=2)
    clear, total, reader = sound.form.before
    shared = replace(total, reduced=frozenset([1]))
    sound.refuses("threads would race", before=(clear, shared, reader))


# Plans


def test_a_home_of_another_type():
    sound = Sound(assign_storage, lambda u: {"u": u + 1})
    sound.refuses("memory of another type", homes={sound.next["u"]: sound.state["single"]})


SWAPPING = {
    "a spare": lambda u: {"u": u[1]},
    "a leapfrog": lambda u, v: {"u": u[1] - v, "v": u},
    "an exchange": lambda u, v: {"u": v, "v": u},
    "a rotation": lambda u, v, w: {"u": v, "v": w, "w": u},
}


@pytest.mark.parametrize("body", SWAPPING.values(), ids=SWAPPING)
def test_a_swap_that_is_missing_or_is_made_twice(body):
    sound = Sound(assign_storage, body)
    swaps = sound.form.swaps
    sound.refuses("an array ends with the wrong cells", swaps=swaps[1:])
    sound.refuses("an array ends with the wrong cells", swaps=swaps + swaps[-1:])


def test_swaps_in_the_wrong_order():
    sound = Sound(assign_storage, SWAPPING["a rotation"])
    sound.refuses("an array ends with the wrong cells", swaps=sound.form.swaps[::-1])


@pytest.mark.parametrize("offset", [(1, 0), (0, -1)])
def test_a_shifted_read_of_an_array_that_is_updated_in_place(offset):
    sound = Sound(assign_storage, lambda u: {"u": u + u[offset]}, ndim=2)
    sound.refuses("u is lost too soon", homes={sound.next["u"]: sound.state["u"]}, swaps=())


def test_a_shifted_read_through_a_ring_of_an_array_that_is_updated_in_place():
    sound = Sound(assign_storage, lambda u: {"u": om.exp(u)[1] + om.exp(u)})
    sound.refuses("u is lost too soon", homes={sound.next["u"]: sound.state["u"]}, swaps=())


def test_two_results_in_one_home():
    sound = Sound(assign_storage, lambda u, v: {"u": u + 1, "v": v + 1})
    sound.refuses(
        "two results share memory", homes=dict.fromkeys(sound.form.homes, sound.state["u"])
    )


def padded(value):
    """It is kept by a stage of its own."""
    return om.fill(value + 1, om.Fixed(0))[1]


def test_a_kept_value_over_an_array_that_is_still_needed():
    sound = Sound(assign_storage, lambda u, v: {"u": padded(u) + v}, boundary=om.Clamp())
    [kept] = sound.form.stages[0].writes
    sound.refuses("v has been overwritten", homes={**sound.form.homes, kept: sound.state["v"]})
    # No stage reads w, but it must outlast the call.
    sound.refuses("the wrong cells .w", homes={**sound.form.homes, kept: sound.state["w"]})


def test_a_spare_that_is_taken_again_before_its_last_reader():
    def body(u):
        first = padded(u)
        return {"u": first + padded(padded(first))}

    sound = Sound(assign_storage, body, boundary=om.Clamp())
    first, _, third, _ = (stage.writes[0] for stage in sound.form.stages)
    homes = sound.form.homes
    sound.refuses("has been overwritten", homes={**homes, third: homes[first]})


def test_a_stage_that_reads_the_old_state_after_the_swap():
    sound = Sound(assign_storage, lambda u: {"u": u[1]})
    reader = Sound(assign_storage, lambda u: {"v": (u, np.s_[0])}).form.after
    sound.refuses("u has been overwritten", after=reader)


def test_a_result_with_no_home():
    Sound(assign_storage, lambda u: {"u": u[1]}).refuses("no home", homes={}, swaps=())


def test_a_region_in_place_whose_cells_read_each_other():
    sound = Sound(assign_storage, lambda u: {"u": (u[-1] + u[1], np.s_[1:-1])})
    sound.refuses("u is lost too soon", homes={sound.next["u"]: sound.state["u"]}, swaps=())


def test_a_scan_whose_stage_has_lost_its_sweep():
    sound = Sound(form_stages, lambda u: {"u": om.scan(np.add, u, 0, axis=0)}, 2, "open")
    scan, user = sound.form.before
    sound.refuses("threads would race", before=(replace(scan, sweep=None), user))


def test_a_sum_whose_stage_has_lost_its_axis():
    sound = Sound(form_stages, lambda u: {"u": u - om.reduce(u, "sum", axis=0)}, ndim=2)
    clear, total, user = sound.form.before
    sound.refuses("threads would race", before=(clear, replace(total, reduced=frozenset()), user))


def test_a_stage_that_ends_with_a_ring():
    sound = Sound(form_stages, lambda u: {"u": om.exp(u)[1] + om.exp(u)})
    [stage] = sound.form.before
    sound.refuses("does not end with", before=(replace(stage, nests=stage.nests[::-1]),))


@pytest.mark.parametrize(
    ("store", "boundary"),
    [(lambda u: (u, np.s_[3:3]), "cyclic"), (lambda u: (u[-1], np.s_[0]), om.Fixed(7))],
)
def test_a_region_that_reads_no_cell_of_an_array_may_follow_its_change(store, boundary):
    sound = Sound(assign_storage, lambda u: {"u": u + 1, "v": store(u)}, boundary=boundary)
    [late] = sound.form.after
    assert sound.state["u"] in late.reads
