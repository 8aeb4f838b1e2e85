"""An index that would wrap round in a narrow type is refused."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import orthotope as om

pytestmark = pytest.mark.usefixtures("unoptimised")


def numbered(value, dtype="uint8"):
    m = om.Machine("Numbered", 2)
    mask, out = m.array("mask", dtype), m.array("out", "int64")
    m.kernel(lambda b: b.store(out, value(b, b.load(mask))), name="step")
    return m


@pytest.mark.parametrize(("value", "dtype", "shape", "number"), [
    (lambda b, mask: mask * b.index(0), "uint8", (300, 1), 299),
    (lambda b, mask: mask + b.size(1), "int8", (1, 128), 128),
    (lambda b, mask: mask * (b.index(0) - 1), "uint32", (3, 1), -1),
    (lambda b, mask: mask * b.index(1)[0, 2], "uint8", (1, 255), 256),
    (lambda b, mask: mask * om.where(mask > 0, b.index(0), 0), "uint8", (300, 1), 299),
    (lambda b, mask: mask * (om.where(mask > 0, b.index(0), 0) + 9), "uint8", (250, 1), 258),
    (lambda b, mask: mask * om.reduce(b.size(1), "sum", axis=0), "uint8", (20, 20), 400),
    (lambda b, mask: (mask * b.index(1))[0, -1], "uint8", (1, 5), -1),
    (lambda b, mask: mask * (b.index(0) * b.size(1) + b.index(1)), "int16", (999, 999), 998000),
])  # fmt: skip
def test_an_index_that_would_wrap_round_is_refused(value, dtype, shape, number):
    with pytest.raises(OverflowError, match=f"reaches {number} ") as caught:
        numbered(value, dtype).build(shape, om.Clamp(), backend="numpy")
    assert caught.value.at.file == __file__


@pytest.mark.parametrize(("value", "expected"), [
    (lambda b, mask: mask * om.cast(b.index(0), "int64"), np.arange(300)),
    (lambda b, mask: mask * om.cast(b.index(0), "uint8"), np.arange(300) % 256),
    (lambda b, mask: mask * (b.index(0) % 7), np.arange(300) % 7),
    (lambda b, mask: mask * om.where(b.index(0) < 9, b.index(0), 0), [*range(9)] + [0] * 291),
])  # fmt: skip
def test_an_index_that_fits_or_is_cast_is_taken(value, expected):
    sim = numbered(value).build((300, 1), om.Clamp(), backend="numpy")
    sim["mask"] = 1
    sim.run("step")
    assert_array_equal(sim["out"][:, 0], expected)


def test_a_negative_index_can_be_compared_with_an_unsigned_array():
    sim = numbered(lambda b, mask: b.index(0) - 2 < mask, "uint64").build(
        (4, 1), "cyclic", backend="numpy"
    )
    sim.run("step")
    assert sim["out"][:, 0].tolist() == [1, 1, 0, 0]


def test_an_index_need_fit_only_where_it_is_stored():
    m = om.Machine("Corner", 1)
    u = m.array("u", "uint8")
    m.kernel(lambda b: b.store(u, b.load(u) * b.index(0), np.s_[:200]), name="step")
    sim = m.build(300, om.Clamp(), backend="numpy")
    sim["u"] = 1
    sim.run("step")
    assert sim["u"].tolist() == [*range(200)] + [1] * 100


def test_an_export_takes_no_size_at_which_an_index_would_wrap_round(tmp_path):
    folder = numbered(lambda b, mask: mask * b.index(1)).export(tmp_path, (4, 4), "cyclic")
    rows = [x.split("|") for x in (folder / "README.md").read_text().splitlines() if "cyclic" in x]
    assert [int(row[5]) for row in rows] == [2**31 - 1, 256]
