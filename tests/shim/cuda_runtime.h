// What an exported class uses of nvcc and of CUDA's runtime. Link with scheduler.cpp.
//
// Work waits on its stream until someone synchronises, so a wait that is missing shows.

#pragma once

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include <functional>
#include <map>
#include <stdexcept>
#include <tuple>
#include <utility>
#include <vector>

#define SHIM_NVCC
#define __shared__ static
#include "device.hpp"

extern "C" const char* shim_launch(void (*call)(const void*), const void* slots, const uint3* sizes,
                                   int dynamic_bytes, int seed);

struct dim3 : uint3 {
    dim3(unsigned n) : uint3{n, 1, 1} {}
};

enum cudaError_t { cudaSuccess, cudaErrorInvalidValue, cudaErrorMemoryAllocation };
enum cudaStreamCaptureStatus { cudaStreamCaptureStatusNone, cudaStreamCaptureStatusActive };
enum { cudaMemcpyDefault, cudaStreamNonBlocking, cudaStreamCaptureModeThreadLocal };
enum cudaMemoryType { cudaMemoryTypeUnregistered, cudaMemoryTypeDevice, cudaMemoryTypeManaged };

struct cudaPointerAttributes { cudaMemoryType type; int device; };
struct CUgraphExec_st { std::vector<std::function<void()>> work; };
struct CUstream_st { CUgraphExec_st waiting, *capture; };
using cudaStream_t = CUstream_st*;
using cudaGraph_t = CUgraphExec_st*;
using cudaGraphExec_t = CUgraphExec_st*;

namespace shim {

inline struct Counts { int uploads, downloads, launches, replays; } counts;
inline size_t largest_allocation = 1 << 28;
inline std::map<const char*, size_t, std::greater<>> allocations;
inline std::map<cudaStream_t, CUstream_st*> streams = {{nullptr, new CUstream_st{}}};

inline bool on_device(const void* start, size_t bytes) {
    const auto first = static_cast<const char*>(start);
    const auto block = allocations.lower_bound(first);
    return block != allocations.end() && first + bytes <= block->first + block->second;
}

inline cudaError_t submit(cudaStream_t handle, std::function<void()> work) {
    CUstream_st& stream = *streams.at(handle);
    (stream.capture ? *stream.capture : stream.waiting).work.push_back(std::move(work));
    return cudaSuccess;
}

}  // namespace shim

inline cudaError_t cudaGetLastError() { return cudaSuccess; }
inline const char* cudaGetErrorString(cudaError_t) { return "invalid argument"; }

inline cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, int) {
    *stream = new CUstream_st{};
    shim::streams[*stream] = *stream;
    return cudaSuccess;
}

inline cudaError_t cudaStreamSynchronize(cudaStream_t handle) {
    CUstream_st& stream = *shim::streams.at(handle);
    if (stream.capture) return cudaErrorInvalidValue;
    for (const auto& work : std::exchange(stream.waiting.work, {})) work();
    return cudaSuccess;
}

inline cudaError_t cudaStreamDestroy(cudaStream_t stream) {
    cudaStreamSynchronize(stream);
    shim::streams.erase(stream);
    delete stream;
    return cudaSuccess;
}

inline cudaError_t cudaMalloc(void** memory, size_t bytes) {
    if (bytes > shim::largest_allocation) return cudaErrorMemoryAllocation;
    if (posix_memalign(memory, 256, bytes)) return cudaErrorMemoryAllocation;
    shim::allocations[static_cast<char*>(memset(*memory, 0xff, bytes))] = bytes;
    return cudaSuccess;
}

inline cudaError_t cudaFree(void* memory) {
    for (const auto& each : shim::streams) cudaStreamSynchronize(each.first);
    shim::allocations.erase(static_cast<char*>(memory));
    free(memory);
    return cudaSuccess;
}

inline cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* found, const void* memory) {
    *found = {cudaMemoryType(shim::on_device(memory, 1)), 0};
    return cudaSuccess;
}

inline cudaError_t cudaMemsetAsync(void* to, int byte, size_t bytes, cudaStream_t stream) {
    if (!shim::on_device(to, bytes)) return cudaErrorInvalidValue;
    return shim::submit(stream, [=] { memset(to, byte, bytes); });
}

inline cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, int,
                                   cudaStream_t stream) {
    const bool up = shim::on_device(to, bytes);
    if (up == shim::on_device(from, bytes)) return cudaErrorInvalidValue;
    ++(up ? shim::counts.uploads : shim::counts.downloads);
    return shim::submit(stream, [=] { memcpy(to, from, bytes); });
}

template <class... P>
cudaError_t cudaLaunchKernel(void (*kernel)(P...), dim3 grid, dim3 block, void** addresses, size_t,
                             cudaStream_t stream) {
    if (grid.x < 1 || grid.x >> 31 || block.x < 1 || block.x > 1024) return cudaErrorInvalidValue;
    const std::tuple<P...> arguments{*static_cast<P*>(*addresses++)...};
    const int seed = ++shim::counts.launches;
    return shim::submit(stream, [=] {
        const auto thread = [&] { std::apply(kernel, arguments); };
        const auto call = [](const void* each) { (*static_cast<decltype(&thread)>(each))(); };
        const uint3 sizes[] = {grid, block};
        const char* fault = shim_launch(call, &thread, sizes, 0, seed);
        if (*fault) throw std::logic_error(fault);
    });
}

inline cudaError_t cudaStreamIsCapturing(cudaStream_t stream, cudaStreamCaptureStatus* status) {
    *status = cudaStreamCaptureStatus(shim::streams.at(stream)->capture != nullptr);
    return cudaSuccess;
}

inline cudaError_t cudaStreamBeginCapture(cudaStream_t stream, int) {
    if (!stream || stream->capture) return cudaErrorInvalidValue;
    stream->capture = new CUgraphExec_st;
    return cudaSuccess;
}

inline cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
    *graph = std::exchange(stream->capture, nullptr);
    return *graph ? cudaSuccess : cudaErrorInvalidValue;
}

inline cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t* ready, cudaGraph_t graph, int) {
    *ready = new CUgraphExec_st(*graph);
    return cudaSuccess;
}

inline cudaError_t cudaGraphLaunch(cudaGraphExec_t graph, cudaStream_t stream) {
    ++shim::counts.replays;
    for (const auto& work : graph->work) shim::submit(stream, work);
    return cudaSuccess;
}

inline cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
    delete graph;
    return cudaSuccess;
}

inline cudaError_t cudaGraphExecDestroy(cudaGraphExec_t graph) { return cudaGraphDestroy(graph); }
