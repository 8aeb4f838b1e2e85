"""The CUDA shim, on hand-written kernels. The sound ones also run on a GPU where there is one."""

import functools
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import shim
from orthotope.runtime.toolchain import device
from shim.kernels import CUDADriverError

SOURCE = r"""
// extern "C" __global__ void only_a_comment(int* out)
#define FULL 0xffffffffu

extern "C" __global__ void nothing() {}

extern "C" __global__ void __launch_bounds__(64) fill(int* out, long long n, int value) {
    const long long i = blockIdx.x * (long long)blockDim.x + threadIdx.x;
    if (i < n) out[i] = value;
}

extern "C" __global__ void coordinates(int* __restrict__ out) {
    const int x = blockIdx.x * blockDim.x + threadIdx.x, nx = gridDim.x * blockDim.x;
    const int y = blockIdx.y * blockDim.y + threadIdx.y, ny = gridDim.y * blockDim.y;
    const int z = blockIdx.z * blockDim.z + threadIdx.z;
    out[(z * ny + y) * nx + x] += 10000 * z + 100 * y + x;
}

extern "C" __global__ void reverse(double* data, int wait) {
    __shared__ double tile[64], unused[2][2];
    double* mine = data + 64 * blockIdx.x + threadIdx.x;
    tile[threadIdx.x] = *mine;
    if (wait == 1) __syncwarp();
    if (wait == 2) __syncthreads();
    *mine = tile[63 - threadIdx.x];
}

extern "C" __global__ void rotate(float* data) {
    extern __shared__ __align__(16) float ring[];
    ring[threadIdx.x] = data[threadIdx.x];
    __syncthreads();
    data[threadIdx.x] = ring[(threadIdx.x + 1) % blockDim.x];
}

template <class T> __device__ __forceinline__ T block_sum(T x) {
    __shared__ T partial[32];
    for (int d = 16; d; d /= 2) x += __shfl_down_sync(FULL, x, d);
    __syncthreads();
    if (threadIdx.x % 32 == 0) partial[threadIdx.x / 32] = x;
    __syncthreads();
    x = 0;
    for (int k = 0; k < blockDim.x / 32; ++k) x += partial[k];
    return x;
}

extern "C" __global__ void sum(const double* in, double* partial, unsigned* ticket, double* out) {
    __shared__ bool last;
    const double mine = block_sum(__ldg(in + blockIdx.x * blockDim.x + threadIdx.x));
    if (threadIdx.x == 0) {
        partial[blockIdx.x] = mine;
        __threadfence();
        last = atomicAdd(ticket, 1u) == gridDim.x - 1;
    }
    __syncthreads();
    if (last) *out = block_sum(threadIdx.x < gridDim.x ? partial[threadIdx.x] : 0);
}

extern "C" __global__ void shuffles(long long* out, int width) {
    const long long t = threadIdx.y * blockDim.x + threadIdx.x, x = t << 33;
    out[t] = __shfl_sync(FULL, x, 3, width);
    out[64 + t] = __shfl_up_sync(FULL, x, 2, width);
    out[128 + t] = __shfl_down_sync(FULL, x, 2, width);
    out[192 + t] = __shfl_xor_sync(FULL, x, 5, width);
}

extern "C" __global__ void halves(int* out) {
    const int t = threadIdx.x;
    out[t] = t < 16 ? __shfl_sync(0xffffu, t, 1) : __shfl_sync(0xffff0000u, t, 17);
}

extern "C" __global__ void numbers(float* f, double* d) {
    f[0] = __int_as_float(0x7f800000), f[1] = sqrt(f[1]), f[2] = f[2] / 2;
    d[0] = __longlong_as_double(0x7ff8000000000000ll), d[1] = pow(d[1], 3.0);
    d[2] = d[2] * d[2] - 1;
}

extern "C" __global__ void arrival(int* counter, int* order) {
    order[atomicAdd(counter, 1)] = blockIdx.x * blockDim.x + threadIdx.x;
}

extern "C" __global__ void absent_lane(float* out) {
    if (threadIdx.x < 4) out[threadIdx.x] = __shfl_down_sync(FULL, 1.0f, 1);
}

extern "C" __global__ void stale(float* out) {
    __shared__ float cell;
    out[blockIdx.x] = cell;
    cell = 1;
}

extern "C" __global__ void early_return() {
    if (threadIdx.x == 5) return;
    __syncthreads();
}

extern "C" __global__ void two_barriers() {
    if (threadIdx.x % 2) __syncthreads();
    else __syncthreads();
}

extern "C" __global__ void two_masks() { __syncwarp(threadIdx.x % 2 ? FULL : 0x7fffffffu); }

extern "C" __global__ void outside_mask() { __syncwarp(1); }

extern "C" __global__ void greedy() {
    __shared__ char cells[48 * 1024];
    cells[threadIdx.x] = 0;
}
"""


@functools.cache
def cubin(cupy, source):
    nvrtc = cupy.cuda.nvrtc
    program = nvrtc.createProgram(source, "test.cu", [], [])
    architecture = f"-arch=sm_{cupy.cuda.Device().compute_capability}"
    try:
        nvrtc.compileProgram(program, [architecture, "--fmad=false"])
        return nvrtc.getCUBIN(program) + b"\0"
    except nvrtc.NVRTCError as error:
        error.add_note(nvrtc.getProgramLog(program))
        raise
    finally:
        nvrtc.destroyProgram(program)


@pytest.fixture
def kernel(cuda, tmp_path):
    """Finds a kernel by name."""
    (tmp_path / "test.cubin").write_bytes(cubin(cuda, SOURCE))
    return cuda.RawModule(path=str(tmp_path / "test.cubin")).get_function


def test_grids_and_blocks_have_three_axes(cuda, kernel):
    out = cuda.zeros((4, 9, 20), "int32")
    kernel("coordinates")((4, 3, 2), (5, 3, 2), (out,))
    z, y, x = np.indices(out.shape)
    np.testing.assert_array_equal(cuda.asnumpy(out), 10000 * z + 100 * y + x)


def test_a_slice_is_a_pointer_into_its_array(cuda, kernel):
    out = cuda.zeros(40, "uint8").view("int32")
    kernel("fill")((2,), (4,), (out.reshape(2, 5)[1], 3, np.int32(-7)))
    assert cuda.asnumpy(out).tolist() == [0] * 5 + [-7] * 3 + [0] * 2


def test_static_shared_memory(cuda, kernel):
    data = np.arange(192.0).reshape(3, 64)
    on_device = cuda.asarray(data)
    kernel("reverse")((3,), (64,), (on_device, np.int32(2)))
    np.testing.assert_array_equal(cuda.asnumpy(on_device), data[:, ::-1])


def test_dynamic_shared_memory(cuda, kernel):
    data = cuda.asarray(np.arange(70, dtype="float32"))
    kernel("rotate")((1,), (70,), (data,), shared_mem=280)
    np.testing.assert_array_equal(cuda.asnumpy(data), np.roll(np.arange(70), -1))


@pytest.mark.parametrize("threads", [32, 96, 1024])
def test_a_sum_that_the_last_block_finishes(cuda, kernel, threads):
    data, out = np.arange(7.0 * threads), cuda.zeros((), "float64")
    scratch = cuda.zeros(7, "float64"), cuda.zeros(1, "uint32")
    kernel("sum")((7,), (threads,), (cuda.asarray(data), *scratch, out))
    assert int(out) == data.sum()


@pytest.mark.parametrize("width", [8, 32])
def test_shuffles(cuda, kernel, width):
    out = cuda.zeros((4, 64), "int64")
    kernel("shuffles")((1,), (16, 4), (out, np.int32(width)))
    t = np.arange(64)
    lane = t % width
    up, down = np.where(lane >= 2, t - 2, t), np.where(lane + 2 < width, t + 2, t)
    np.testing.assert_array_equal(cuda.asnumpy(out) >> 33, [t - lane + 3, up, down, t ^ 5])


def test_the_halves_of_a_warp_can_shuffle_apart(cuda, kernel):
    out = cuda.zeros(32, "int32")
    kernel("halves")((1,), (32,), (out,))
    assert cuda.asnumpy(out).tolist() == [1] * 16 + [17] * 16


def test_numbers_are_ieee(cuda, kernel):
    f, d = cuda.asarray(np.float32([0, 2, 2.0**-140])), cuda.asarray([0, 2, 1 + 2.0**-30])
    kernel("numbers")((1,), (1,), (f, d))
    np.testing.assert_array_equal(cuda.asnumpy(f), np.float32([np.inf, 2**0.5, 2.0**-141]))
    np.testing.assert_array_equal(cuda.asnumpy(d), [np.nan, 8, 2.0**-29])


@pytest.mark.parametrize("name", ["INFINITY", "NAN", "int64_t(1)", "std::sqrt(2.)", "M_PI"])
def test_the_standard_headers_are_missing(cuda, name):
    with pytest.raises(cuda.cuda.nvrtc.NVRTCError) as caught:
        cubin(cuda, f'extern "C" __global__ void k(double* x) {{ *x = {name}; }}')
    assert "test.cu" in caught.value.__notes__[0]


def test_host_and_device_do_not_mix(cuda):
    array = cuda.zeros(3, "float64")
    with pytest.raises(TypeError, match="Implicit conversion"):
        np.asarray(array)
    with pytest.raises(ValueError, match="non-scalar"):
        array[...] = np.ones(3)
    with pytest.raises(TypeError):
        array + np.ones(3)
    array[1:] = np.float64(2)
    array += 1
    assert isinstance(array[0], cuda.ndarray)
    assert cuda.asnumpy(array).tolist() == [1, 3, 3]


def test_memory_runs_out(cuda):
    with pytest.raises(MemoryError), device.memory_errors(cuda):
        cuda.zeros((2**20, 2**20), "float64")


@settings(max_examples=3, deadline=None, database=None)
@given(n=st.integers(1, 9))
def test_hypothesis_accepts_the_fixture(cuda, n):
    import cupy

    assert cupy is cuda
    assert cupy.zeros(n, "int8").shape == (n,)


def test_the_shim_leaves_with_the_test():
    assert sys.modules.get("cupy") is not shim.cupy


class TestMistakes:
    """On a GPU these would hang, spoil the context or go unnoticed."""

    @pytest.fixture
    def cuda(self):
        with shim.installed() as cupy:
            yield cupy

    @pytest.mark.parametrize("wait", [0, 1], ids=["none", "only the warp"])
    def test_a_missing_barrier_shows(self, cuda, kernel, wait):
        data = cuda.asarray(np.arange(64.0))
        kernel("reverse")((1,), (64,), (data, np.int32(wait)))
        assert np.isnan(cuda.asnumpy(data)).any()

    def test_the_order_of_blocks_and_threads_varies(self, cuda, kernel):
        orders = cuda.zeros((8, 11, 16), "int32")
        for k in range(8):
            kernel("arrival")((11,), (16,), (cuda.zeros(1, "int32"), orders[k]))
        blocks, threads = divmod(cuda.asnumpy(orders), 16)
        assert (np.sort(cuda.asnumpy(orders).reshape(8, -1)) == np.arange(176)).all()
        assert len(np.unique(blocks[:, :, 0], axis=0)) > 4
        assert len(np.unique(threads.reshape(-1, 16), axis=0)) == 88

    def test_what_was_never_written_is_rubbish(self, cuda, kernel):
        out = cuda.zeros(4, "float32")
        kernel("absent_lane")((1,), (32,), (out,))
        np.testing.assert_array_equal(cuda.asnumpy(out), [1, 1, 1, np.nan])
        kernel("stale")((4,), (1,), (out,))
        assert np.isnan(cuda.asnumpy(out)).all()

    @pytest.mark.parametrize(
        ("name", "reason"),
        [
            ("early_return", "divergent barrier: 30 of 31"),
            ("two_barriers", "divergent barrier: threads wait on lines"),
            ("two_masks", "divergent warp"),
            ("outside_mask", "not in its own mask"),
        ],
    )
    def test_divergence_is_refused(self, cuda, kernel, name, reason):
        with pytest.raises(CUDADriverError, match=reason):
            kernel(name)((2,), (31,), ())
        test_static_shared_memory(cuda, kernel)  # nothing is left over from the failure

    @pytest.mark.parametrize(
        ("grid", "block"),
        [
            ((0,), (1,)),
            ((1,), (4, 0)),
            ((2**31,), (1,)),
            ((1, 65536), (1,)),
            ((1, 1, 65536), (1,)),
            ((1,), (1025,)),
            ((1,), (1, 1, 65)),
            ((1,), (32, 33)),
        ],
    )
    def test_launches_past_the_limits_are_refused(self, kernel, grid, block):
        with pytest.raises(CUDADriverError):
            kernel("nothing")(grid, block, ())

    def test_launches_at_the_limits_run(self, kernel):
        kernel("nothing")((1, 65535), (1,), ())
        kernel("nothing")((1,), (4, 4, 64), ())
        kernel("greedy")((1,), (1,), ())

    def test_a_kernels_own_limits(self, cuda, kernel):
        with pytest.raises(CUDADriverError, match="too many threads"):
            kernel("fill")((1,), (65,), (cuda.zeros(1, "int32"), 1, np.int32(0)))
        with pytest.raises(CUDADriverError, match="shared memory are too many"):
            kernel("greedy")((1,), (1,), (), shared_mem=8)

    def test_writes_past_the_end_are_noticed(self, cuda, kernel):
        with pytest.raises(CUDADriverError, match="outside the allocation of argument 0"):
            kernel("fill")((1,), (8,), (cuda.zeros(7, "int32"), 8, np.int32(0)))
        with pytest.raises(CUDADriverError, match="past the end of its dynamic"):
            kernel("rotate")((1,), (8,), (cuda.zeros(8, "float32"),), shared_mem=28)

    def test_wrong_arguments_are_refused(self, cuda, kernel):
        out, zero = cuda.zeros(8, "int32"), np.int32(0)
        for args, reason in [
            ((np.zeros(8, "int32"), 8, zero), "neither a device array"),
            ((out[::2], 4, zero), "not contiguous"),
            ((out, np.int32(8), zero), "integer of 4 bytes, not an integer of 8"),
            ((out, 8, 0), "integer of 8 bytes, not an integer of 4"),
            ((out, 8.0, zero), "a float"),
            ((out, out, zero), "a pointer"),
            ((out, 8), "takes 3 arguments"),
        ]:
            with pytest.raises((TypeError, ValueError), match=reason):
                kernel("fill")((1,), (8,), args)

    def test_missing_kernels_and_broken_cubins(self, cuda, kernel, tmp_path):
        with pytest.raises(CUDADriverError, match="NOT_FOUND"):
            kernel("only_a_comment")
        (tmp_path / "half.cubin").write_bytes(cubin(cuda, SOURCE)[:5000])
        with pytest.raises(CUDADriverError, match="INVALID_IMAGE"):
            cuda.RawModule(path=str(tmp_path / "half.cubin")).get_function("nothing")

    def test_traffic_is_counted(self, cuda, kernel):
        out = cuda.asarray(np.zeros(8, "int32"))
        kernel("fill")((1,), (8,), (out, 8, np.int32(1)))
        out[1:] = 0
        assert shim.counts == {"allocations": 1, "uploads": 1, "launches": 1}
        assert out[0]
        cuda.asnumpy(out)
        cuda.cuda.get_current_stream().synchronize()
        assert (shim.counts["downloads"], shim.counts["synchronisations"]) == (2, 3)
