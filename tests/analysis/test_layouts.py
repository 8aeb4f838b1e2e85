"""A layout changes where the cells lie, and nothing else."""

import itertools
import re

import numpy as np
import pytest
from helpers.plans import plan_of, stages_of
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import orthotope as om
from orthotope.analysis.ir.buffers import Buffer
from orthotope.analysis.layouts import IndexMap
from orthotope.analysis.lowering.choose_layouts import lines_per_useful, uses, with_layouts
from orthotope.analysis.semantics.grid import make_grid
from orthotope.runtime.engines.layout_views import TiledView, view_of

pytestmark = pytest.mark.usefixtures("unoptimised")


def blur(image, roll):
    around = roll(image, 1, 0) + roll(image, -1, 1) - roll(image, 3, 1)
    red, green, blue = around
    return [green - blue, red * 2, image[0] + blue]


@pytest.fixture(scope="module")
def machine():
    m = om.Machine("Picture", ndim=2)
    image = m.array("image", "float32", components=3)
    m.array("mask", "uint8")
    m.array("row", axes=(1,))
    m.scalar("gain")
    m.kernel(lambda b: b.store(image, om.Vector(blur(b.load(image), om.shift))), name="step")
    return m


def blurred(image, steps):
    for _ in range(steps):
        image = np.stack(blur(image, lambda x, n, axis: np.roll(x, n, axis + 1)))
    return image


def picture(shape=(5, 37)):
    return np.random.default_rng(0).integers(9, size=(3, *shape)).astype("float32")


@pytest.fixture(params=["cpp", "cuda"])
def compiled(request):
    if request.param == "cuda":
        request.getfixturevalue("cuda")
    return request.param


@pytest.mark.parametrize(("layout", "strides"), [
    (om.Layout("F"), (185, 1, 5)),
    (om.Layout(components="aos"), (1, 111, 3)),
], ids=["F", "aos"])  # fmt: skip
def test_kernels_work_in_a_bound_array_that_lies_as_the_layout_says(
    machine, compiled, layout, strides
):
    sim = machine.build((5, 37), "cyclic", backend=compiled, layout=layout)
    order = np.argsort(strides)[::-1].tolist()
    memory = sim._engine.xp.asarray(picture().transpose(order).copy())
    mine = memory.transpose(np.argsort(order).tolist())
    sim.bind("image", mine)
    assert [n // 4 for n in sim._engine.storage(sim._static("image")).strides] == list(strides)
    assert not sim._bindings._copied
    sim.run("step", 3)
    assert_array_equal(mine.get() if compiled == "cuda" else mine, blurred(picture(), 3))


def test_tiles_and_strides_are_converted_and_cannot_be_viewed(machine, compiled):
    layout = {"image": om.Layout("F", components=4, stride=2), "mask": om.Layout()}
    sim = machine.build((5, 37), "cyclic", backend=compiled, layout=layout)
    sim["image"] = picture()
    sim.run("step", 2)
    assert_array_equal(sim["image"], blurred(picture(), 2))
    with pytest.raises(ValueError, match=r"no strided view .* tiles of 4, stride 2"):
        sim.view("image")
    sim.bind("image", mine := picture())
    sim.run("step")
    assert_array_equal(mine, blurred(picture(), 1))


def documented_place(layout, shape, cell):
    """The index in memory, from the words of the manual."""
    count, *sizes = shape
    c, *indices = cell
    *outer, fastest = layout.order
    j, width = indices[fastest], {"soa": 0, "aos": 1}.get(layout.components, layout.components)
    k, length = j // layout.stride, -(-sizes[fastest] // layout.stride)
    place = [*(indices[a] for a in outer), j % layout.stride]
    sides = [*(sizes[a] for a in outer), layout.stride]
    if not width:
        return np.ravel_multi_index([c, *place, k], [count, *sides, length])
    tiles = -(-length // width)
    return np.ravel_multi_index([*place, k // width, c, k % width], [*sides, tiles, count, width])


@settings(max_examples=60, deadline=None)
@given(
    st.builds(
        om.Layout,
        st.permutations(range(3)),
        st.sampled_from(["soa", "aos", 2, 4]),
        st.integers(1, 3),
    ),
    st.tuples(*[st.integers(1, 9)] * 3),
    st.integers(0, 4),
)
def test_each_cell_lies_where_the_manual_says(layout, shape, margin):
    m = om.Machine("Cells", ndim=3)
    q = m.array("q", "int64", components=2)
    grid = make_grid(m._program(), shape, "cyclic", None)
    grid = with_layouts(m._program(), grid, layout, om.Schedule(), None)
    memory = np.zeros(Buffer.on(grid, q).shape(shape), "int64")
    inner = (..., *(slice(min(margin, n - 1), None) for n in shape))
    data = np.zeros((2, *shape), "int64")
    data[inner] = np.arange(1, data.size + 1).reshape(data.shape)[inner]
    cells = view_of(memory, q, grid)[inner]
    if isinstance(cells, TiledView):
        cells.assign(data[inner], np)
        cells = cells.unfolded(np)
    else:
        cells[...] = data[inner]
    assert_array_equal(cells, data[inner])
    expected = np.zeros(memory.size, "int64")
    for cell in itertools.product(*map(range, data.shape)):
        expected[documented_place(layout, data.shape, cell)] = data[cell]
    assert_array_equal(memory.ravel(), expected)


def test_corners_are_padded_axis_0_first_in_any_loop_order(compiled):
    m = om.Machine("Corners", ndim=2)
    u, rows = m.array("u"), m.array("rows", axes=(1,))
    m.kernel(lambda b: b.store(u, b.load(u)[-2, -2] + b.load(u)[1, 2] * 100), name="step")
    boundary = [om.Dirichlet(rows), om.Sides(om.Mirror("cell"), om.Fixed(7))]
    sim = m.build((3, 4), boundary, backend=compiled, layout=om.Layout("F"))
    sim["u"], sim["rows"] = data, wall = np.arange(12.0).reshape(3, 4), np.array([1.0, 5, 2, 8])
    sim.run("step")
    padded = np.concatenate([2 * wall - data[1::-1], data, 2 * wall - data[-1:]])
    padded = np.pad(
        np.pad(padded, [(0, 0), (2, 0)], "reflect"), [(0, 0), (0, 2)], constant_values=7
    )
    assert_array_equal(sim["u"], padded[:3, :4] + padded[3:, 4:] * 100)
    plan = plan_of(sim)
    assert plan.grid.numbers == (1, 0)
    [reach] = [x for s in stages_of(plan) for buffer, x in s.reads.items() if buffer.name == "u"]
    assert plan.grid.written(reach) == ((-2, 1), (-2, 2))


def waste(sim):
    found = re.findall(r"  (\w+): .*\n    (order .*): ([\d.]+) (.*) touched", sim.explain())
    return {name: (layout, float(ratio), unit) for name, layout, ratio, unit in found}


def test_explain_counts_the_lines_that_are_touched(compiled):
    m = om.Machine("Picks", ndim=2)
    q, across, out = m.array("q", components=4), m.array("across"), m.array("out", components=5)
    m.kernel(lambda b: b.store(out, b.load(q)[0] + b.load(across)), name="step")
    layout = {"q": om.Layout(components="aos"), "across": om.Layout("F"), "out": om.Layout()}
    unit, in_a_line = ("cache lines", 8) if compiled == "cpp" else ("transactions", 4)
    assert waste(m.build((64, 64), "cyclic", backend=compiled, layout=layout)) == {
        "q": ("order C, aos", 4, unit),
        "across": ("order F", in_a_line, unit),
        "out": ("order C", 1, unit),
    }


@pytest.fixture(scope="module")
def sparse():
    m = om.Machine("Sparse", ndim=2)
    odd, wall, dense = m.array("odd"), m.array("wall", components=8), m.array("dense")
    m.kernel(lambda b: b.store(odd, b.load(odd) + 1, region=np.s_[:, 1::2]), name="alternate")
    m.kernel(lambda b: b.store(wall, b.load(wall) + 1, region=np.s_[:, 0]), name="column")
    m.kernel(lambda b: b.store(dense, b.load(dense) + 1), name="all")
    m.kernel(lambda b: b.store(dense, 0, region=np.s_[0, ::2]), name="few")
    return m


def test_the_accesses_choose_the_layouts_that_were_not_given(sparse):
    plan = plan_of(sparse.build((64, 64), "cyclic", backend="cpp"))
    used, layouts = uses(plan.program, plan.grid), plan.grid.layouts
    assert plan.grid.chosen >= set(layouts)
    assert {
        array.name: (layout, round(lines_per_useful(array, used[array], plan.grid, 64), 2))
        for array, layout in layouts.items()
    } == {
        "odd": (IndexMap(stride=2), 1),
        "wall": (IndexMap(width=1), 1),
        "dense": (IndexMap(), 1.01),
    }


def test_explain_marks_a_chosen_layout_unless_it_is_the_plain_one(sparse):
    found = waste(sparse.build((64, 64), "cyclic", backend="cpp"))
    assert [layout for layout, _, _ in found.values()] == [
        "order C, stride 2 (chosen)",
        "order C, aos (chosen)",
        "order C",
    ]


def test_a_layout_that_was_not_asked_for_never_refuses_a_view(sparse):
    sim = sparse.build((64, 64), "cyclic", backend="cpp")
    view = sim.view("odd")
    sim.bind("odd", None)
    view[3, :4] = [1, 2, 3, 4]
    assert sim["odd"][3, :4].tolist() == [1, 2, 3, 4]
    sim.run("alternate")
    assert sim.view("odd")[3, :4].tolist() == [1, 3, 3, 5]
    sim.run("alternate")
    assert sim["odd"][3, :4].tolist() == [1, 4, 3, 6]


@pytest.mark.parametrize(("layout", "complaint"), [
    (lambda: om.Layout("c"), "order"),
    (lambda: om.Layout(components="AOS"), "aos"),
    (lambda: om.Layout(components=0), "width"),
    (lambda: om.Layout(stride=1.5), "stride"),
    (lambda: om.Layout(stride=10**6), "stride"),
    (lambda: om.Layout((0, 0)), "not a permutation"),
    (lambda: om.Layout((2, 1, 0)), "not a permutation"),
    (lambda: "F", "om.Layout"),
    (lambda: {"image": "F"}, "om.Layout"),
    (lambda: {"imgae": om.Layout()}, "image"),
    (lambda: {"gain": om.Layout()}, "not on the grid"),
])  # fmt: skip
def test_a_bad_layout_is_refused(machine, layout, complaint):
    with pytest.raises(om.OrthotopeError, match=complaint) as caught:
        machine.build((4, 4), "cyclic", backend="numpy", layout=layout())
    assert caught.value.at.file == __file__
