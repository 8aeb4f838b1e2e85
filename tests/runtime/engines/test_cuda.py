"""The CUDA engine avoids CuPy's traps, and says what is missing."""

import sys
import time

import numpy as np
import pytest
import shim
from helpers.plans import plan_of
from numpy.testing import assert_array_equal

import orthotope as om
from orthotope.cli import probes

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


def test_a_scalar_keeps_the_sign_of_its_zero(cuda):
    m = om.Machine("Zeros", 1)
    m.scalar("first", initial=-0.0), m.scalar("later"), m.array("u")
    sim = m.build(3, "cyclic", backend="cuda")
    sim["later"] = sim["u"] = -0.0
    assert np.signbit([sim["first"], sim["later"], *sim["u"]]).all()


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
    sim["u"] = xp.from_dlpack(sim.view("u").copy()) * 2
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


class Foreign:
    """Another library's tensor. Its DLPack has flags, as PyTorch's, or none, as JAX's."""

    def __init__(self, array, *, is_writable, has_flags, has_interface=True):
        self.array, self.stream = array, shim.cupy.cuda.Stream()
        self.__dlpack_device__ = array.__dlpack_device__
        self._twin = np.zeros(1)  # whose capsule stands in
        self._twin.flags.writeable = is_writable or not has_flags
        self._has_flags = has_flags
        if has_interface:
            self.__cuda_array_interface__ = {"data": (array.data.ptr, not is_writable)}

    def __dlpack__(self, stream=None, max_version=None):
        if stream is None:
            return self._twin.__dlpack__(max_version=max_version if self._has_flags else None)
        shim.cupy.cuda.get_current_stream().wait_event(self.stream.record())
        return self.array


def foreign(**options):
    return Foreign(shim.cupy.asarray(np.full((3, 5), 8, "float32")), **options)


HAS_FLAGS = np.lib.NumpyVersion(np.__version__) >= "2.1.0"


@pytest.mark.parametrize(("has_flags", "has_interface", "cause"), [
    (HAS_FLAGS, not HAS_FLAGS, "read-only"),
    (False, True, "read-only"),
    (False, False, "before 1.0"),
])  # fmt: skip
def test_a_read_only_tensor_is_never_overwritten(counted, has_flags, has_interface, cause):
    tensor = foreign(is_writable=False, has_flags=has_flags, has_interface=has_interface)
    with pytest.raises(om.OrthotopeError, match=cause):
        counted.bind("u", tensor)

    m = om.Machine("Reads", 2)
    given, twice = m.array("given", "float32"), m.array("twice", "float32")
    m.kernel(lambda b: b.store(twice, 2 * b.load(given)), name="step")
    sim = m.build((3, 5), "cyclic", backend="cuda")
    sim.bind("given", tensor)
    with pytest.raises(om.OrthotopeError, match="read-only"):
        sim["given"] = 0
    sim.run("step")
    assert (sim["twice"] == 16).all() and (tensor.array.get() == 8).all()


@pytest.mark.parametrize("has_flags", [HAS_FLAGS, False])
@pytest.mark.parametrize("use", ["run", "read", "assign"])
def test_a_bound_tensor_is_ordered_with_its_owners_stream_each_time(counted, has_flags, use):
    tensor = foreign(is_writable=True, has_flags=has_flags)
    counted.bind("u", tensor)
    ours = shim.cupy.cuda.get_current_stream()
    for _ in range(2):
        tensor.stream.due = time.monotonic() + 0.05
        {"run": lambda: counted.run("halve"), "read": lambda: counted["u"]}.get(
            use, lambda: counted.write("u", 2)
        )()
        assert ours.due >= tensor.stream.due
        assert use == "read" or ours.record().done  # so that the owner may go on
    assert (tensor.array.get() == (8 if use == "read" else 2)).all()


def test_calls_on_different_streams_keep_their_order(counted, monkeypatch):
    monkeypatch.setattr(shim.streams, "launch_seconds", 100)
    with shim.cupy.cuda.Stream() as first:
        counted.run("halve")
    with shim.cupy.cuda.Stream() as second:
        counted.run("halve")
    assert second.due == first.due + 100


def test_ctrl_c_finds_a_short_queue(counted, ctrl_c, monkeypatch):
    monkeypatch.setattr(shim.streams, "launch_seconds", 0.002)
    ctrl_c(1.5)
    with shim.cupy.cuda.Stream() as stream, pytest.raises(KeyboardInterrupt):
        counted.run("step", 10**9)
    assert stream.due - time.monotonic() < 1


def test_a_first_batch_of_long_steps_is_short(machine, monkeypatch):
    with shim.installed():
        sim = machine.build((3, 5), "cyclic", backend="cuda")
    routine = sim._routine("step")
    monkeypatch.setitem(plan_of(sim).seconds, routine, 0.05)
    assert sim._engine.batch(routine) == 2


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
    assert "pip install cupy-cuda12x[ctk]" in error.fix
    assert "pip install cupy-cuda13x[ctk]" in error.fix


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


def test_the_doctor_runs_a_kernel(cuda, monkeypatch):
    assert "processors" in probes.PROBES["GPU"]()

    def without_headers(*_, **__):
        raise RuntimeError("Failed to find CUDA headers.\nMore")

    monkeypatch.setattr(cuda, "zeros", without_headers)
    with pytest.raises(om.OrthotopeError, match="Failed to find CUDA headers") as caught:
        probes.PROBES["GPU"]()
    assert "extra cuda12" in caught.value.fix
