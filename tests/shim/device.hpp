// What NVRTC has built in, for g++. Like NVRTC, it has no INFINITY, no int64_t and no std::.

#define __global__
#define __device__
#define __host__
#define __constant__
#define __forceinline__ inline
#define __noinline__
#define __launch_bounds__(...)
#define __align__(n) __attribute__((aligned(n)))
#ifndef NULL
#define NULL nullptr
#endif

using size_t = decltype(sizeof 0);
using ptrdiff_t = long;
struct uint3 { unsigned x, y, z; };

// From scheduler.cpp.
extern "C" {
extern uint3 shim_thread, shim_block, shim_block_size, shim_grid_size;
extern unsigned char shim_dynamic_memory[];
bool shim_claim(volatile void* shared, size_t bytes);
void shim_barrier(int line);
unsigned long long shim_exchange(unsigned mask, unsigned long long value, int source);
}

static const uint3 &threadIdx = shim_thread, &blockIdx = shim_block;
static const uint3 &blockDim = shim_block_size, &gridDim = shim_grid_size;
constexpr int warpSize = 32;

namespace shim {

template <class To, class From> To bits(From from) {
    To to{};
    __builtin_memcpy(&to, &from, sizeof to < sizeof from ? sizeof to : sizeof from);
    return to;
}

inline int lane() {
    return (threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z)) % warpSize;
}

// `source` counts from the start of this lane's group; outside the group, a lane keeps its value.
template <class T> T shuffle(unsigned mask, T value, long long source, int width) {
    const int from = 0 <= source && source < width ? lane() / width * width + source : lane();
    return bits<T>(shim_exchange(mask, bits<unsigned long long>(value), from));
}

// What kernels.py reads of a kernel. Each argument comes in a slot of eight bytes.
struct Entry {
    void (*call)(const unsigned long long* slots);
    const char* signature;  // two characters for each parameter: p, i or f, and its size
    int most_threads;
};

template <class T> constexpr char kind = T(0.5) == 0.5 ? 'f' : 'i';
template <class T> constexpr char kind<T*> = 'p';

template <auto kernel> struct Adapter;
template <class... P, void (*kernel)(P...)> struct Adapter<kernel> {
    static constexpr char signature[sizeof...(P) + 1][2] = {{kind<P>, '0' + sizeof(P)}..., {}};
    struct Call { Call(P... args) { kernel(args...); } };
    static void call(const unsigned long long* slots) { Call{bits<P>(*slots++)...}; }  // in order
};

}  // namespace shim

#define SHIM_ENTRY(name, most)                                                         \
    extern "C" __attribute__((visibility("default"))) const shim::Entry shim_entry_##name = \
        {shim::Adapter<name>::call, shim::Adapter<name>::signature[0], most};

// Threads change only where one waits, so plain memory operations are atomic and ordered.

#define __syncthreads() shim_barrier(__LINE__)
inline void __syncwarp(unsigned mask = ~0u) { shim_exchange(mask, 0, shim::lane()); }
inline void __threadfence() {}
inline void __threadfence_block() {}
template <class T> T __ldg(const T* p) { return *p; }
bool __ldg(const bool*) = delete;

#define SHIM_ATOMIC(T) \
    inline T atomicAdd(T* p, T x) { const T old = *p; *p = old + x; return old; }
SHIM_ATOMIC(int) SHIM_ATOMIC(unsigned) SHIM_ATOMIC(unsigned long long)
SHIM_ATOMIC(float) SHIM_ATOMIC(double)
inline unsigned long long atomicCAS(unsigned long long* p, unsigned long long old,
                                    unsigned long long x) {
  const unsigned long long found = *p;
  if (found == old) *p = x;
  return found;
}
inline unsigned long long atomicExch(unsigned long long* p, unsigned long long x) {
    const unsigned long long old = *p;
    *p = x;
    return old;
}

#define SHIM_NUMBER(T)                                                              \
    inline T __shfl_sync(unsigned mask, T x, int source, int width = 32) {          \
        return shim::shuffle(mask, x, source & (width - 1), width);                 \
    }                                                                               \
    inline T __shfl_up_sync(unsigned mask, T x, unsigned delta, int width = 32) {   \
        return shim::shuffle(mask, x, shim::lane() % width - (long long)delta, width); \
    }                                                                               \
    inline T __shfl_down_sync(unsigned mask, T x, unsigned delta, int width = 32) { \
        return shim::shuffle(mask, x, shim::lane() % width + (long long)delta, width); \
    }                                                                               \
    inline T __shfl_xor_sync(unsigned mask, T x, int flip, int width = 32) {        \
        return shim::shuffle(mask, x, (shim::lane() % width) ^ flip, width);        \
    }                                                                               \
    inline T min(T x, T y) { return y < x || x != x ? y : x; }                      \
    inline T max(T x, T y) { return y > x || x != x ? y : x; }
SHIM_NUMBER(int) SHIM_NUMBER(long) SHIM_NUMBER(long long)
SHIM_NUMBER(unsigned) SHIM_NUMBER(unsigned long) SHIM_NUMBER(unsigned long long)
SHIM_NUMBER(float) SHIM_NUMBER(double)

inline float __int_as_float(int x) { return shim::bits<float>(x); }
inline float __uint_as_float(unsigned x) { return shim::bits<float>(x); }
inline double __longlong_as_double(long long x) { return shim::bits<double>(x); }
inline int __float_as_int(float x) { return shim::bits<int>(x); }
inline unsigned __float_as_uint(float x) { return shim::bits<unsigned>(x); }
inline long long __double_as_longlong(double x) { return shim::bits<long long>(x); }

// The C library's functions, with C++'s overloads for float. nvcc has the real ones.
#ifndef SHIM_NVCC

extern "C" void* memcpy(void*, const void*, size_t);

#define SHIM_UNARY(name)                                               \
    extern "C" { double name(double); float name##f(float); }          \
    inline float name(float x) { return name##f(x); }
#define SHIM_BINARY(name)                                              \
    extern "C" { double name(double, double); float name##f(float, float); } \
    inline float name(float x, float y) { return name##f(x, y); }
SHIM_UNARY(fabs) SHIM_UNARY(sqrt) SHIM_UNARY(cbrt) SHIM_UNARY(exp) SHIM_UNARY(exp2)
SHIM_UNARY(expm1) SHIM_UNARY(log) SHIM_UNARY(log2) SHIM_UNARY(log10) SHIM_UNARY(log1p)
SHIM_UNARY(sin) SHIM_UNARY(cos) SHIM_UNARY(tan) SHIM_UNARY(asin) SHIM_UNARY(acos) SHIM_UNARY(atan)
SHIM_UNARY(sinh) SHIM_UNARY(cosh) SHIM_UNARY(tanh) SHIM_UNARY(asinh) SHIM_UNARY(acosh)
SHIM_UNARY(atanh) SHIM_UNARY(erf) SHIM_UNARY(erfc) SHIM_UNARY(tgamma) SHIM_UNARY(lgamma)
SHIM_UNARY(floor) SHIM_UNARY(ceil) SHIM_UNARY(trunc) SHIM_UNARY(rint) SHIM_UNARY(nearbyint)
SHIM_UNARY(round) SHIM_BINARY(pow) SHIM_BINARY(atan2) SHIM_BINARY(hypot) SHIM_BINARY(fmod)
SHIM_BINARY(fmin) SHIM_BINARY(fmax) SHIM_BINARY(copysign) SHIM_BINARY(nextafter)

extern "C" { double fma(double, double, double); float fmaf(float, float, float); }
inline float fma(float x, float y, float z) { return fmaf(x, y, z); }
inline float rsqrtf(float x) { return 1 / sqrtf(x); }
inline double rsqrt(double x) { return 1 / sqrt(x); }
inline int abs(int x) { return x < 0 ? -x : x; }
inline long long abs(long long x) { return x < 0 ? -x : x; }
inline long long llabs(long long x) { return abs(x); }

#define SHIM_FLOAT(T)                                           \
    inline T abs(T x) { return fabs(x); }                       \
    inline bool isnan(T x) { return __builtin_isnan(x); }       \
    inline bool isinf(T x) { return __builtin_isinf(x); }       \
    inline bool isfinite(T x) { return __builtin_isfinite(x); } \
    inline bool signbit(T x) { return __builtin_signbit(x); }
SHIM_FLOAT(float) SHIM_FLOAT(double)

// The habits of g++ that NVRTC does not share.
#pragma GCC poison __int128 __builtin_inf __builtin_inff __builtin_nan __builtin_nanf
#pragma GCC poison __builtin_fabs __builtin_fabsf __builtin_sqrt __builtin_sqrtf
#endif
