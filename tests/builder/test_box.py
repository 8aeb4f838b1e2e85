"""om.Box, and the stores that it limits."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import orthotope as om

X, _ = om.Shift.units(2)


def test_a_box_that_is_inside_out_is_refused():
    with pytest.raises(ValueError, match="inside out"):
        om.Box((1, 1), (-1, -1))
    assert not om.Box(0, 2).grow(-3) and not om.Box(0, 2) & om.Box(5, 9) and not om.Box(1, 1)


def test_a_box_limits_a_store():
    box = om.Box((1, 1), (3, 4))
    assert box.grow(1) == om.Box((0, 0), (4, 5)) and box.grow((0, -1)).shape == (2, 1)
    assert box & box.shift(X) == om.Box((2, 1), (3, 4)) and not box & box.shift((0, 3))
    assert (2, 3) in box and (3, 3) not in box
    m = om.Machine("Boxed", 2)
    v = m.array("v")
    m.kernel(lambda b: (b.store(v, 1, region=box), b.store(v, 2, box.grow(-9))), name="step")
    sim = m.build((4, 5), "open", backend="numpy")
    sim.run("step")
    assert_array_equal(sim["v"], np.pad(np.ones((2, 3)), 1))
    with pytest.raises(IndexError, match="below 0"):
        m.kernel(lambda b: b.store(v, 1, region=box.grow(2)), name="outside")
