"""Any text can name a thing, and the generated code still compiles."""

import pytest
from helpers.kernels import assert_state

import orthotope as om

NAMES = ["int", "new", "i", "i0", "n0", "main", "NAN", "threadIdx", "ρ", "σ", "u", "U", "u_", "_U"]
NAMES += ["errno", "linux", "std", "sqrt", "y1", "__global__", "2", "a b", "a_b", "a-b", "a\nb"]
NAMES += ["*/ #error", '"; oops', "ends in \\", "??/", "{{ x }}", "%s{}", "../up"]


def test_any_text_names_a_static_a_component_or_a_kernel(backend):
    m = om.Machine('*/ "main" \\\n#error ../ρ', 1)
    arrays = [m.array(name, "int32") for name in NAMES]
    vector = m.array("vector", "int32", components=NAMES[-8:])
    calls = m.scalar("return", "int32")

    @m.kernel
    def step(b):
        for k, array in enumerate(arrays):
            b.store(array, b.load(array) + k)
        b.store(vector, om.Vector(range(8)) + b.load(vector))

    for k, name in enumerate(NAMES):
        m.kernel(lambda b, k=k: b.store(calls, b.load(calls) + k), name=name)
    sim = m.build(2, "cyclic", backend=backend)
    sim.run(step)
    for k, name in enumerate(NAMES):
        sim[calls] = 100
        sim.run(name)
        assert (sim[name].tolist(), sim[calls]) == ([k, k], 100 + k)
    assert_state(sim, vector=[[k, k] for k in range(8)])


KERNEL_WITH_ODD_VARIABLES = """
def step(b):
    double = b.load(u) + 1
    NAN = double * double
    threadIdx = NAN[1] + NAN[-1]
    i = threadIdx - b.index(0)
    ρ = i * 2
    sqrt = ρ * ρ
    M_PI = om.sqrt(sqrt)
    b.store(u, M_PI)
"""


@pytest.mark.parametrize("file", ['/odd */ "dir"/a */ "b" ??/\n#error \\', "/caf\udce9\r#error.py"])
def test_any_text_names_a_variable_or_its_file(backend, file):
    m = om.Machine("Variables", 1)
    scope = {"u": m.array("u"), "om": om}
    exec(compile(KERNEL_WITH_ODD_VARIABLES, file, "exec"), scope)
    m.kernel(scope["step"])
    sim = m.build(3, "cyclic", backend=backend)
    sim["u"] = [0, 1, 2]
    sim.run("step")
    assert_state(sim, u=[26, 18, 6])
