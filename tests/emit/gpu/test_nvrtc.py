"""The real NVRTC, which needs no GPU, accepts the generated CUDA."""

import re

import euler
import numpy as np
import pytest
import shim
from effort import some
from soak import draw_batch, merged

import orthotope as om
from orthotope.runtime.toolchain import device


@pytest.fixture
def uncompiled(nvrtc, monkeypatch):
    """Lets `build` generate CUDA without compiling it. Such a simulation cannot run."""

    class Module:
        def get_function(self, name):
            return None

    monkeypatch.setattr(device, "load", lambda *_: Module())
    with shim.installed():
        yield


def assert_compiles(nvrtc, source, math, architecture="80"):
    cubin = device.compile_cubin(nvrtc, source, architecture, math)
    assert cubin.startswith(b"\x7fELF")
    kernels = re.findall(r"__global__ void (?:__launch_bounds__\(.*?\) )?(\w+)\(", source)
    assert kernels
    assert [name for name in kernels if f".text.{name}\0".encode() not in cubin] == []


@pytest.mark.parametrize(
    ("sides", "math", "architecture"),
    [(["wall"], "strict", "75"), (["cyclic", "outflow"], "fused", "90")],
)
def test_nvrtc_compiles_the_euler_solver(nvrtc, uncompiled, sides, math, architecture):
    gas = [np.ones((8,) * len(sides))] * (2 + len(sides))
    assert_compiles(nvrtc, euler.start(gas, 1, sides, "cuda").source, math, architecture)


@pytest.mark.parametrize(
    ("seed", "math"),
    some([(0, "strict"), (1, "fast"), (3, "fused"), (6, "strict"), (13, "fast")], 2),
)
def test_nvrtc_compiles_random_programs(nvrtc, uncompiled, seed, math):
    program = merged(draw_batch(seed, 4))
    assert_compiles(nvrtc, program.build(backend="cuda", math=math).source, math)


def test_nvrtc_needs_no_header_for_any_function_or_constant(nvrtc, uncompiled):
    binary = {"atan2", "copysign", "fmax", "fmin", "fmod", "hypot", "nextafter", "pow"}
    binary |= {"maximum", "minimum"}
    other = {"buffered", "cast", "fill", "inlined", "reduce", "shift", "where"}
    other |= {"scan", "solve_tridiagonal", "at", "take", "interpolate", "gather"}
    other |= {"sample", "sample_between", "scatter", "scatter_between"}
    other |= {"advance", "discretize", "stability_limit", "stencil_of"}
    names = [name for name in om.__all__ if name.islower() and name not in other]
    m = om.Machine("Functions", ndim=1)
    inputs = [m.array(dtype, dtype) for dtype in ("float32", "float64")]

    @m.kernel
    def apply(b):
        for static in inputs:
            x = b.load(static)
            results = [getattr(om, n)(*[x, x[1]][: 1 + (n in binary)]) for n in names]
            results += [x + np.nan, x - np.inf, x // x[1], x % x[1]]
            b.store(m.array(f"{static.name}s", x.dtype, components=len(results)), results)

    assert_compiles(nvrtc, m.build(8, "cyclic", backend="cuda").source, "strict")


@pytest.mark.parametrize(
    ("math", "flushes", "fuses"),
    [("strict", False, False), ("fused", False, True), ("fast", True, True)],
)
def test_each_mode_gives_nvrtc_only_the_freedom_that_it_allows(nvrtc, math, flushes, fuses):
    class KeepsPtx:
        """NVRTC, giving the assembly text in place of the binary."""

        def __getattr__(self, name):
            return getattr(nvrtc, "getPTX" if name == "getCUBIN" else name)

    source = 'extern "C" __global__ void k(float* x) { x[0] = sqrtf(x[1] * x[2] + x[3]) / x[4]; }'
    ptx = device.compile_cubin(KeepsPtx(), source, "80", math).decode()
    assert (".ftz" in ptx, ".approx" in ptx, "fma." in ptx) == (flushes, flushes, fuses)


def test_each_mode_gets_its_own_code_for_the_same_source(nvrtc, cuda):
    """NVRTC has a cache wherever there is a driver."""
    source = 'extern "C" __global__ void k(float* x) { x[0] = sqrtf(x[1] * x[2] + x[3]) / x[4]; }'
    cubins = {device.compile_cubin(nvrtc, source, "80", math) for math in device.MATH_OPTIONS}
    assert len(cubins) == 3


def test_a_failure_of_nvrtc_comes_with_its_log(nvrtc):
    with pytest.raises(om.OrthotopeError, match='identifier "nonsense" is undefined'):
        device.compile_cubin(nvrtc, "__global__ void k(int* x) { *x = nonsense; }", "80", "fused")
