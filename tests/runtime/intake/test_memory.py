"""Arrays that lie oddly in memory are assigned."""

import numpy as np
from helpers.processes import scaler

ODD = {
    "big-endian": lambda x: x.astype(">f8"),
    "big-endian integers": lambda x: x.astype(">i2"),
    "backwards": lambda x: x[::-1].copy()[::-1],
    "with gaps": lambda x: np.repeat(x, 3)[::3],
    "unaligned": lambda x: np.frombuffer(b"\0" + x.tobytes(), offset=1),
    "float16": lambda x: x.astype("float16"),
    "long double": lambda x: x.astype(np.longdouble),
    "a memoryview": memoryview,
}


def test_arrays_of_any_order_strides_and_type_are_assigned(backend):
    sim, data = scaler().build(5, "cyclic", backend=backend), np.array([3.0, -1, 4, 1, 5])
    for name, convert in ODD.items():
        sim["u"] = 0
        sim["u"] = convert(data)
        assert np.array_equal(sim["u"], data), name
