"""Where a grid is cut, and what a rank receives."""

import math

import pytest

import orthotope as om
from orthotope.analysis.distributed.decomposition import decompose
from orthotope.analysis.distributed.halos import halos
from orthotope.analysis.distributed.messages import messages


def machine(update, ndim=2, names="u"):
    m = om.Machine("Test", ndim=ndim)
    u, *_ = arrays = [m.array(name) for name in names]
    m.kernel(lambda b: b.store(u, update(*map(b.load, arrays))), name="step")
    return m


def star(u):
    return u[1, 0] + u[-1, 0] + u[0, 1] + u[0, -1]


def cut(m, shape, boundary, ranks, counts=None):
    return decompose(*m._on_grid(shape, boundary, None, None), ranks, counts)


@pytest.mark.parametrize(
    ("shape", "ranks", "counts"),
    [
        ((100, 100), 4, (2, 2)),
        ((100, 100), 7, (7, 1)),
        ((100, 1000), 4, (1, 4)),
        ((200, 300), 6, (2, 3)),
        ((2, 3), 6, (2, 3)),
        ((1, 3), 8, (2, 4)),
    ],
)
def test_the_cuts_have_the_least_surface_and_shares_differ_by_one(shape, ranks, counts):
    found = cut(machine(star), shape, om.Clamp(), ranks)
    assert found.counts == counts
    for size, shares in zip(shape, found.shares, strict=True):
        assert [cell for share in shares for cell in share] == list(range(size))
        assert max(map(len, shares)) - min(map(len, shares)) <= 1


def test_an_axis_with_a_solve_is_left_whole():
    m = machine(lambda u: om.solve_tridiagonal(1.0, 4.0, 1.0, u, axis=0, fill=False))
    assert cut(m, (1000, 10), om.Clamp(), 4).counts == (1, 4)
    with pytest.raises(ValueError, match=r"test_decomposition.py.* axis 0 cannot be cut.*solve"):
        cut(m, (1000, 10), om.Clamp(), 4, (2, 2))


@pytest.mark.parametrize(
    ("update", "calls", "expected"),
    [
        (lambda u, v: star(u) + v, 1, {r: [("u", 10)] for r in (1, 3, 5, 7)}),
        (lambda u, v: u[-2, 0] + v[0, 1], 1, {1: [("u", 20)], 5: [("v", 10)]}),
        (lambda u, v: u[1, 1] * v, 1, {5: [("u", 10)], 7: [("u", 10)], 8: [("u", 1)]}),
        (lambda u, v: u[1, 0][1, 0] + v, 3, {7: [("u", 60), ("v", 40)]}),
        (lambda u, v: u[0, 12], 1, {5: [("u", 100)], 3: [("u", 20)]}),
    ],
)
def test_only_what_is_read_is_received(update, calls, expected):
    m = machine(update, names="uv")
    found, program = cut(m, (30, 30), "cyclic", 9), m._program()
    (deep,) = halos(program, found, om.Schedule(steps_per_pass=calls)).values()
    _, received = messages(found, (1, 1), deep[-1], program.statics)
    sizes = {r: [(x.static.name, math.prod(x.shape)) for x in each] for r, each in received.items()}
    assert sizes == expected


def test_only_the_components_that_are_read_are_received():
    m = om.Machine("Streams", ndim=1)
    f = m.array("f", components=3)

    @m.kernel
    def stream(b):
        left, rest, right = b.load(f)
        b.store(f, om.Vector([left[1], rest, right[-1]]))

    found, program = cut(m, 30, "cyclic", 3), m._program()
    (deep,) = halos(program, found, om.Schedule(steps_per_pass=2)).values()
    _, received = messages(found, (1,), deep[-1], program.statics)
    assert {r: [(x.part, *x.cells) for x in each] for r, each in received.items()} == {
        0: [(2, range(8, 10))],
        2: [(0, range(20, 22))],
    }


def test_what_is_no_communicator_is_refused():
    with pytest.raises(TypeError, match="comm cannot be 4"):
        machine(star).build((8, 8), "cyclic", comm=4)
