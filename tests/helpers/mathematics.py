"""Applying a stencil or an expression to some arrays."""

import orthotope as om


def computed(function, boundary="cyclic", **inputs):
    """`function` of the loaded inputs, on the NumPy back end."""
    first = next(iter(inputs.values()))
    m = om.Machine("Test", first.ndim)
    arrays = [m.array(name, data.dtype) for name, data in inputs.items()]

    @m.kernel
    def step(b):
        result = function(*map(b.load, arrays))
        b.store(m.array("result", result.dtype), result)

    sim = m.build(first.shape, boundary, backend="numpy")
    for name, data in inputs.items():
        sim[name] = data
    sim.run("step")
    return sim["result"]
