"""The vector forms of the maths library, and subnormals."""

import platform
import re
import subprocess

import numpy as np
import pytest
from helpers.plans import packs, plan_of
from tools import X86

import orthotope as om


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_vector_forms_of_the_maths_library_are_within_four_ulps(compiler, dtype):
    functions = {"exp": np.exp, "log": np.log, "sin": np.sin, "cos": np.cos, "tanh": np.tanh}
    functions["power"] = lambda x: np.power(x, 1.25)
    m = om.Machine("Functions", 1)
    x, y = m.array("x", dtype), m.array("y", dtype, components=tuple(functions))
    m.kernel(lambda b: b.store(y, om.Vector([f(b.load(x)) for f in functions.values()])), name="k")
    sim = m.build(1000, "cyclic")
    special = [0, -1, np.inf, -np.inf, np.nan, 1e-40, 1e6, 1e30]
    sim["x"] = np.r_[special, np.linspace(-20, 80, 1000 - len(special))]
    sim.run("k")
    with np.errstate(all="ignore"):
        exact = np.array([f(sim["x"].astype(np.longdouble)) for f in functions.values()], dtype)
    np.testing.assert_allclose(sim["y"], exact, rtol=4 * np.finfo(dtype).eps, atol=1e-44)


@pytest.mark.parametrize(("dtype", "ends"), [("float32", (-110, 95)), ("float64", (-760, 720))])
def test_exp_in_explicit_vectors_is_within_two_ulps_from_underflow_to_overflow(
    compiler, dtype, ends
):
    m = om.Machine("Exp", 1)
    x = m.array("x", dtype)
    m.kernel(lambda b: b.store(x, om.exp(b.load(x))), name="k")
    special = [0, 1e-30, np.inf, -np.inf, np.nan, 1e30, -1e30]
    numbers = np.r_[special, np.linspace(*ends, 100_000), np.linspace(-1, 1, 1000)].astype(dtype)
    for math in ("strict", "fused"):
        sim = m.build(len(numbers), "cyclic", math=math)
        sim["x"] = numbers
        sim.run("k")
        with np.errstate(all="ignore"):
            exact, limits = np.exp(numbers.astype(np.longdouble)).astype(dtype), np.finfo(dtype)
        assert packs(plan_of(sim)) == {np.dtype(dtype)}
        np.testing.assert_allclose(sim["x"], exact, 2 * limits.eps, limits.smallest_subnormal)


@pytest.mark.skipif(not X86 or platform.libc_ver()[0] != "glibc", reason="needs glibc's libmvec")
def test_loops_call_the_vector_forms(compiler, monkeypatch, tmp_path):
    monkeypatch.setenv("ORTHOTOPE_CACHE", str(tmp_path))
    m = om.Machine("Functions", 1)
    x = m.array("x")
    terms = (om.exp, om.log, om.sin, om.cos, lambda v: v**v)
    m.kernel(lambda b: b.store(x, sum(f(b.load(x)) for f in terms)), name="k")
    m.build(64, "cyclic")
    [library] = tmp_path.glob("*.so")
    symbols = subprocess.run(["nm", "-D", library], capture_output=True, text=True).stdout
    assert set(re.findall(r"_ZGV\w+_(\w+)", symbols)) == {"exp", "log", "sin", "cos", "pow"}


@pytest.mark.skipif(not X86, reason="subnormals are flushed on x86-64 only")
def test_only_fast_math_flushes_subnormals():
    m = om.Machine("Halve", 1)
    x = m.array("x")
    m.kernel(lambda b: b.store(x, b.load(x) / 2), name="k")
    for math, expected in [("fused", 2.0**-1023), ("fast", 0)]:
        sim = m.build(2**20, "cyclic", math=math)
        sim["x"] = 2.0**-1022
        sim.run("k")
        assert (sim["x"] == expected).all()
