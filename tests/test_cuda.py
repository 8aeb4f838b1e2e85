"""The CUDA back end: NVRTC accepts its code, and it avoids CuPy's traps.

Tests with the `cuda` fixture run on the GPU, or else on the shim. Those with `nvrtc` use the real
compiler, which needs no GPU.
"""

import re
import sys

import euler
import numpy as np
import pytest
import shim
from effort import some
from numpy.testing import assert_array_equal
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


# The real compiler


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
    other |= {"scan", "solve_tridiagonal", "at", "take", "interpolate"}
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


# CuPy's traps

SCALARS = {
    "bool": True,
    "int8": -128,
    "uint16": 65535,
    "int32": -(2**31),
    "uint64": 2**64 - 1,
    "float32": np.float32(0.1),
    "float64": 0.1,
}


@pytest.fixture(scope="module")
def machine():
    m = om.Machine("Traps", ndim=2)
    u, peak = m.array("u", "float32"), m.scalar("peak", "float32")
    count, done = m.scalar("count", "int32"), m.scalar("done", "bool")
    pairs = [(m.scalar(dtype, dtype), m.array(f"{dtype}s", dtype)) for dtype in SCALARS]

    @m.kernel
    def spread(b):
        for scalar, array in pairs:
            b.store(array, b.load(scalar))

    @m.kernel
    def halve(b):
        b.store(u, b.load(u)[0, 1] / 2)

    @m.kernel
    def normalise(b):
        highest = om.reduce(b.load(u), "max")
        b.store(u, b.load(u) / highest)
        b.store(peak, highest)
        b.store(count, b.load(count) + 1)
        b.store(done, b.load(count) + 1 == 300)

    m.sequence("step", halve, normalise)
    return m


def halved(data):
    return np.roll(data, -1, axis=1) / 2


@pytest.mark.parametrize("shape", [(1, 1), (3, 5)])
def test_scalars_arrive_at_their_own_width(cuda, machine, shape):
    sim = machine.build(shape, "cyclic", backend="cuda")
    for dtype, number in SCALARS.items():
        sim[dtype] = number
    sim.run("spread")
    for dtype, number in SCALARS.items():
        assert_array_equal(sim[f"{dtype}s"], np.full(shape, number, dtype), strict=True)


def test_an_array_of_one_cell_is_still_an_array(cuda, machine):
    sim = machine.build((1, 1), "cyclic", backend="cuda")
    sim["u"] = np.float32([[12]])
    sim.run("halve", 2)
    assert sim["u"].tolist() == [[3]]


@pytest.mark.parametrize("on_device", [False, True], ids=["host", "device"])
def test_data_of_another_layout_or_type_is_converted(cuda, machine, on_device, monkeypatch):
    if cuda is shim.cupy:
        monkeypatch.setattr(cuda.ndarray, "astype", cuda.asarray, raising=False)
    sim = machine.build((3, 5), "cyclic", backend="cuda")
    data = np.arange(60).reshape(6, 10)
    for whole in (data.astype("float32"), np.asfortranarray(data, "float64"), data.astype("int8")):
        sim["u"] = (cuda.asarray(whole) if on_device else whole)[::-2, ::2]
        sim.run("halve")
        assert_array_equal(sim["u"], halved(data[::-2, ::2]))


def test_a_view_is_the_memory_on_the_device(cuda, machine):
    sim = machine.build((2, 3), "cyclic", backend="cuda")
    sim.run("halve")
    assert isinstance(sim.view("u"), cuda.ndarray)
    sim.view("u")[1, 0] = 8
    sim.run("halve")
    assert type(sim["u"]) is np.ndarray
    assert sim["u"].tolist() == [[0, 0, 0], [0, 0, 4]]


@pytest.mark.parametrize("math", ["strict", "fused"])
def test_subnormals_survive(cuda, machine, math):
    data = np.float32([[2.0**-126, 2.0**-140, -(2.0**-148)]])
    sim = machine.build(data.shape, "cyclic", backend="cuda", math=math)
    sim["u"] = data
    sim.run("halve")
    assert sim["u"].tolist() == [[2.0**-141, -(2.0**-149), 2.0**-127]]


@pytest.mark.parametrize("library", ["torch", "jax.numpy"])
def test_other_libraries_exchange_arrays_by_dlpack(cuda, machine, library):
    if cuda is shim.cupy:
        pytest.skip("needs a GPU")
    xp, sim = pytest.importorskip(library), machine.build((3, 5), "cyclic", backend="cuda")
    sim["u"] = 3
    sim["u"] = xp.from_dlpack(sim.view("u")) * 2
    assert (sim["u"] == 6).all()


def test_work_goes_on_the_callers_stream_and_never_waits(cuda, machine):
    """A stream capture records what is put on that stream alone, and fails if the host waits."""
    sim = machine.build((3, 5), "cyclic", backend="cuda")
    sim["u"] = 1
    sim.run("step")
    cuda.cuda.Device().synchronize()
    with cuda.cuda.Stream(non_blocking=True) as stream:
        stream.begin_capture()
        sim.run("step", 40)
        graph = stream.end_capture()
        cuda.cuda.Device().synchronize()
        assert sim["count"] == 1
        graph.launch(stream)
        assert sim["count"] == 41


# The host's part, as the shim counts it on any computer


@pytest.fixture
def counted(machine):
    with shim.installed():
        sim = machine.build((3, 5), "cyclic", backend="cuda")
        sim["u"] = 1
        shim.counts.clear()
        yield sim


def test_steps_with_a_reduction_are_only_launches(counted):
    counted.run("step", 100)
    assert set(shim.counts) == {"launches", "replays"}
    assert (counted["count"], counted["peak"]) == (100, 0.5)


def test_short_steps_are_replayed_from_graphs_whichever_array_holds_the_state(counted):
    data = np.float32(np.arange(15).reshape(3, 5)) * 2**100
    for steps in (1, 49, 50, 49, 50, 49, 50):
        counted["u"] = data
        shim.counts.clear()
        counted.run("halve", steps)
        assert_array_equal(counted["u"], np.roll(data, -steps, axis=1) / 2**steps)
    assert shim.counts["replays"] and shim.counts["launches"] < 8


def test_another_librarys_array_stays_on_the_device(counted):
    class Tensor:
        def __init__(self, array):
            self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__

    data = np.arange(15, dtype="int16").reshape(3, 5)
    tensor = Tensor(shim.cupy.asarray(data))
    shim.counts.clear()
    counted["u"] = tensor
    assert not shim.counts
    assert_array_equal(counted["u"], data)


def test_the_state_survives_a_lack_of_memory(counted, machine, monkeypatch):
    monkeypatch.setattr(shim.arrays, "DEVICE_BYTES", 16)
    with pytest.raises(MemoryError, match="state is unchanged"):
        counted["u"] = np.zeros((3, 5))
    with pytest.raises(om.OrthotopeError, match="does not fit in memory"):
        machine.build((3, 5), "cyclic", backend="cuda")
    counted.run("halve")
    assert (counted["u"] == 0.5).all()


def test_until_does_not_wait_for_each_step(counted):
    assert counted.run("step", 10**9, until="done") == 300
    assert 1 <= shim.counts["synchronisations"] <= 30
    assert shim.counts["uploads"] == shim.counts["allocations"] == 0


def test_nor_does_the_watch_for_a_blow_up(counted):
    assert counted.run("step", until="done") == 300
    assert 1 <= shim.counts["synchronisations"] <= 40
    assert shim.counts["uploads"] == 0


def test_a_cubin_is_reused_for_a_new_shape_but_not_for_a_new_mode_or_device(tmp_path, monkeypatch):
    m = om.Machine("Small", ndim=1)
    u = m.array("u")
    m.kernel(lambda b: b.store(u, 1), name="step")
    monkeypatch.setenv("ORTHOTOPE_CACHE", str(tmp_path))

    def cubins_after(size, math):
        m.build(size, "cyclic", backend="cuda", math=math)
        return len(list(tmp_path.glob("*.cubin")))

    with shim.installed():
        assert [cubins_after(4, "fused"), cubins_after(9, "fused")] == [1, 1]
        assert cubins_after(4, "strict") == 2
        monkeypatch.setattr(shim.Device, "compute_capability", "90")
        assert cubins_after(4, "strict") == 3


# What is missing


def refusal(machine):
    with pytest.raises(om.OrthotopeError) as caught:
        machine.build((3, 5), "cyclic", backend="cuda")
    assert isinstance(caught.value, RuntimeError)
    assert caught.value.at.file == __file__
    return caught.value


def raising(error):
    def function():
        raise error

    return function


def test_without_cupy_the_error_says_what_to_install(machine, monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    error = refusal(machine)
    assert "needs CuPy" in error.cause
    assert "pip install cupy-cuda12x" in error.fix
    assert "pip install cupy-cuda13x" in error.fix


@pytest.mark.parametrize(
    "count", [lambda: 0, raising(RuntimeError("insufficient driver"))], ids=["device", "driver"]
)
def test_without_a_gpu_the_error_says_what_to_check(cuda, machine, monkeypatch, count):
    monkeypatch.setattr(cuda.cuda.runtime, "getDeviceCount", count)
    error = refusal(machine)
    assert "no GPU" in error.cause
    assert "NVIDIA driver" in error.fix
    assert 'backend="cpp"' in error.fix


def test_without_nvrtc_the_error_says_what_to_install(cuda, machine, monkeypatch):
    monkeypatch.setattr(cuda.cuda.nvrtc, "getVersion", raising(OSError("no libnvrtc.so")))
    error = refusal(machine)
    assert "no libnvrtc.so" in error.cause
    assert "pip install nvidia-cuda-nvrtc" in error.fix
