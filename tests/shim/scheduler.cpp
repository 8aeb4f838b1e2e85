// Runs a launch on one CPU thread: a block at a time, and each of its threads until it waits.
//
// A fiber runs one thread after another, and only a thread that waits holds on to its fiber, so a
// kernel that never waits never switches. Blocks, and threads after every wait, come in a shuffled
// order, and a released warp runs ahead of the others: what relies on luck goes wrong.

#include <setjmp.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>

constexpr int MOST_THREADS = 1024, WARP = 32;
constexpr size_t MOST_SHARED = 48 * 1024, MOAT = 1024, STACK = 512 * 1024;
constexpr int POISON = 0xff;  // NaN, or -1

struct uint3 { unsigned x, y, z; };

extern "C" {
uint3 shim_thread, shim_block, shim_block_size, shim_grid_size;
alignas(64) unsigned char shim_dynamic_memory[MOST_SHARED + MOAT];
}

namespace {

struct Thread {
    uint3 index;
    bool started;
    jmp_buf resume;
    unsigned mask;  // these four belong to its latest exchange
    int source;
    uint64_t offered, received;
};

struct Warp { unsigned alive, waiting; };  // a bit for each lane

void (*kernel)(const void* arguments);
const void* arguments;
char fault[200];
uint64_t random_state;

Thread threads[MOST_THREADS];
Warp warps[MOST_THREADS / WARP];
int thread_count, current, finished;
int ready[MOST_THREADS], ready_count;  // a stack
int at_barrier, barrier_line;
const void* claimed[MOST_THREADS];
size_t claimed_count, shared_bytes;

// The foot of each fiber's stack. swapcontext makes a system call, so it is used only to get there.
jmp_buf host, fibers[MOST_THREADS];
int fibers_made, fibers_used;

uint64_t random_below(uint64_t limit) {  // splitmix64
    uint64_t z = random_state += 0x9e3779b97f4a7c15;
    z = (z ^ z >> 30) * 0xbf58476d1ce4e5b9;
    z = (z ^ z >> 27) * 0x94d049bb133111eb;
    return (unsigned __int128)(z ^ z >> 31) * limit >> 64;
}

[[noreturn]] void fail(const char* format, ...) {
    va_list values;
    va_start(values, format);
    vsnprintf(fault, sizeof fault, format, values);
    va_end(values);
    _longjmp(host, 1);
}

// Puts a thread at a random place among those pushed since the stack had `base` entries.
void make_ready(int thread, int base) {
    const int place = base + random_below(ready_count - base + 1);
    ready[ready_count++] = ready[place];
    ready[place] = thread;
}

// Half of the time, whole warps take turns, so that one can get far ahead of another.
void release_block() {
    at_barrier = 0;
    const int group = random_below(2) ? WARP : thread_count, groups = (thread_count - 1) / group + 1;
    for (int k = 0, start = random_below(groups); k < groups; ++k) {
        const int first = (start + k) % groups * group, base = ready_count;
        for (int thread = first; thread < first + group && thread < thread_count; ++thread)
            make_ready(thread, base);
    }
}

// Ends the exchange under `mask`, if all of its lanes that are still alive have come.
void try_exchange(int first, unsigned mask) {
    Warp& warp = warps[first / WARP];
    const unsigned lanes = mask & warp.alive;
    if (lanes & ~warp.waiting) return;
    for (int lane = 0; lane < WARP; ++lane)
        if (lanes >> lane & 1 && threads[first + lane].mask != mask) return;
    warp.waiting &= ~lanes;
    for (int lane = 0, base = ready_count; lane < WARP; ++lane) {
        if (!(lanes >> lane & 1)) continue;
        Thread& thread = threads[first + lane];
        thread.received = lanes >> thread.source & 1 ? threads[first + thread.source].offered : ~0ull;
        make_ready(first + lane, base);
    }
}

void finish_thread() {
    const int first = current / WARP * WARP;
    Warp& warp = warps[current / WARP];
    warp.alive &= ~(1u << current % WARP);
    ++finished;
    for (int lane = 0; lane < WARP && warp.waiting; ++lane)
        if (warp.waiting >> lane & 1) try_exchange(first, threads[first + lane].mask);
}

// Goes on with the next thread. Returns only if that has yet to start.
void switch_thread() {
    if (!ready_count) {
        if (finished == thread_count) _longjmp(host, 1);
        if (at_barrier)
            fail("divergent barrier: %d of %d threads reach the __syncthreads on line %d",
                 at_barrier, thread_count, barrier_line);
        fail("divergent warp: lanes wait for each other under different masks");
    }
    Thread& thread = threads[current = ready[--ready_count]];
    shim_thread = thread.index;
    if (thread.started) _longjmp(thread.resume, 1);
    thread.started = true;
}

void fiber() {
    _setjmp(fibers[fibers_used - 1]);
    for (;;) {
        kernel(arguments);
        finish_thread();
        switch_thread();
    }
}

[[noreturn]] void continue_elsewhere() {
    switch_thread();
    if (fibers_used < fibers_made) _longjmp(fibers[fibers_used++], 1);
    fibers_used = ++fibers_made;
    static ucontext_t context;
    getcontext(&context);
    context.uc_stack = {};
    context.uc_stack.ss_sp = malloc(STACK);
    context.uc_stack.ss_size = STACK;
    makecontext(&context, fiber, 0);
    setcontext(&context);
    abort();
}

void suspend() {
    if (!_setjmp(threads[current].resume)) continue_elsewhere();
}

void run_block(size_t dynamic_bytes) {
    finished = ready_count = fibers_used = claimed_count = 0;
    shared_bytes = dynamic_bytes;
    memset(shim_dynamic_memory, POISON, dynamic_bytes + MOAT);
    memset(warps, 0, sizeof warps);
    for (int thread = 0; thread < thread_count; ++thread) {
        threads[thread].started = false;
        warps[thread / WARP].alive |= 1u << thread % WARP;
    }
    release_block();
    if (!_setjmp(host)) continue_elsewhere();
    for (size_t k = 0; k < MOAT && dynamic_bytes; ++k)
        if (shim_dynamic_memory[dynamic_bytes + k] != POISON)
            strcpy(fault, "it wrote past the end of its dynamic shared memory");
}

uint3 position(uint64_t n, uint3 size) {
    return {unsigned(n % size.x), unsigned(n / size.x % size.y), unsigned(n / size.x / size.y)};
}

uint64_t gcd(uint64_t a, uint64_t b) { return b ? gcd(b, a % b) : a; }

}  // namespace

// Called wherever a static __shared__ variable is declared. A block finds rubbish in it.
extern "C" bool shim_claim(void* shared, size_t bytes) {
    if (!kernel) return false;  // one outside any function, while its library is loaded
    for (size_t k = 0; k < claimed_count; ++k)
        if (claimed[k] == shared) return false;
    claimed[claimed_count++] = memset(shared, POISON, bytes);
    if ((shared_bytes += bytes) > MOST_SHARED)
        fail("%zu bytes of shared memory are too many", shared_bytes);
    return true;
}

extern "C" void shim_barrier(int line) {
    if (at_barrier && line != barrier_line)
        fail("divergent barrier: threads wait on lines %d and %d", barrier_line, line);
    barrier_line = line;
    if (++at_barrier == thread_count) release_block();
    suspend();
}

// Waits for the lanes in `mask`, and returns the value of lane `source`: rubbish if it is absent.
extern "C" uint64_t shim_exchange(unsigned mask, uint64_t value, int source) {
    const int lane = current % WARP;
    if (!(mask >> lane & 1)) fail("lane %d is not in its own mask, %#x", lane, mask);
    Thread& thread = threads[current];
    thread.mask = mask, thread.offered = value, thread.source = source;
    warps[current / WARP].waiting |= 1u << lane;
    try_exchange(current - lane, mask);
    suspend();
    return thread.received;
}

// Returns what went wrong, or an empty string. `sizes` holds the grid's and the block's.
extern "C" const char* shim_launch(void (*call)(const void*), const void* slots, const uint3* sizes,
                                   int dynamic_bytes, int seed) {
    kernel = call, arguments = slots, random_state = seed, fault[0] = 0;
    const uint3 grid = shim_grid_size = sizes[0], block = shim_block_size = sizes[1];
    thread_count = block.x * block.y * block.z;
    for (int thread = 0; thread < thread_count; ++thread)
        threads[thread].index = position(thread, block);

    const uint64_t blocks = uint64_t(grid.x) * grid.y * grid.z;
    uint64_t next = random_below(blocks), stride = 1 + random_below(blocks);
    while (gcd(stride, blocks) != 1) ++stride;
    for (uint64_t n = 0; n < blocks && !fault[0]; ++n, next = (next + stride) % blocks) {
        shim_block = position(next, grid);
        run_block(dynamic_bytes);
    }
    kernel = nullptr;
    return fault;
}
