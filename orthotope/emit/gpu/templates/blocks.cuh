// What the threads of a block do together. A file gets only the paragraphs that it uses.

// Cuts a domain into tiles. They are numbered with the last axis fastest.
template <int D>
struct Tiles {
  struct Axis {
    Range cells;
    Index step;
    OM_INLINE Index count() const { return (cells.size() + step - 1) / step; }
  } axes[D];

  OM_INLINE Index count(int from = 0) const {
    Index all = 1;
    #pragma unroll
    for (int a = from; a < D; ++a) all *= axes[a].count();
    return all;
  }
  OM_INLINE Range along(int a, Index number) const {
    const Index k = number / count(a + 1);
    const Index lo = axes[a].cells.lo + (a > 0 ? k % axes[a].count() : k) * axes[a].step;
    return {lo, minimum(lo + axes[a].step, axes[a].cells.hi)};
  }
};

// This thread's place along an axis of the block, on which neighbours are `distance` apart.
template <int threads, int distance>
OM_INLINE Index place() { return Index(threadIdx.x / distance % threads); }

// Like `wrap` and `fold`, with no branch. A cell that lies further out gets the index 0.
OM_INLINE Index wrap_once(Index i, Index n) {
  i += i < 0 ? n : i < n ? 0 : -n;
  return u64(i) < u64(n) ? i : 0;
}

template <class Lower, class Upper>
OM_INLINE Index fold_once(Index i, Index n, Lower, Upper) {
  i = bounce<Lower, Upper>(i, n);
  return u64(i) < u64(n) ? i : 0;
}

// Cells of a row that move in one instruction.
template <class T, int n>
struct Cells {
  alignas(n * sizeof(T) < 16 ? n * sizeof(T) : 16) T cell[n];
  OM_INLINE T operator[](int k) const { return cell[k]; }
};

template <int n, class T>
OM_INLINE Cells<T, n> load(const T* first) { return *reinterpret_cast<const Cells<T, n>*>(first); }

// Cells of a row of `length`. Beyond its ends, they come singly from where `source` says.
template <int n, class T, class Source>
OM_INLINE Cells<T, n> load(const T* row, Index i, Index length, Source source) {
  if (OM_LIKELY(0 <= i && i < length)) return load<n>(row + i);
  Cells<T, n> cells;
  #pragma unroll
  for (int k = 0; k < n; ++k) cells.cell[k] = row[source(i + k)];
  return cells;
}

template <class T, class... Values>
OM_INLINE void store(T* first, Values... values) {
  *reinterpret_cast<Cells<T, sizeof...(Values)>*>(first) = {{T(values)...}};
}

template <class T>
OM_INLINE void prefetch([[maybe_unused]] const T& cell) {
#ifdef __CUDA_ARCH__
  asm volatile("prefetch.global.L2 [%0];" : : "l"(__cvta_generic_to_global(&cell)));
#endif
}

// The last n planes of a value, in registers. The newest is number 0.
template <class T, int n>
struct Window {
  T plane[n];

  OM_INLINE T operator[](int age) const { return plane[age]; }
  OM_INLINE void push(T value) {
    #pragma unroll
    for (int age = n - 1; age > 0; --age) plane[age] = plane[age - 1];
    plane[0] = value;
  }
};

// The value in another thread of the warp.
template <class T>
OM_INLINE T from_lane(T value, int distance) {
  return T(__shfl_sync(~0u, +value, int(threadIdx.x) + distance));
}

// Passes values between warps. Beyond the block any value will do, so the nearest thread's is used.
// The two halves of its memory take turns, so one barrier parts the puts from the gets on both sides.
template <int threads, int bytes>
struct Exchange {
  int open = 0;

  OM_INLINE unsigned char* memory() const {
    __shared__ __align__(8) unsigned char halves[2 * bytes];
    return halves;
  }
  template <class T>
  OM_INLINE void put(int start, T value) const {
    reinterpret_cast<T*>(memory() + open + start)[threadIdx.x] = value;
  }
  OM_INLINE void barrier() {
    __syncthreads();
    open = bytes - open;
  }
  template <class T>
  OM_INLINE T get(int start, int distance) const {
    const T* values = reinterpret_cast<T*>(memory() + (bytes - open) + start);
    return values[clamp(int(threadIdx.x) + distance, threads)];
  }
};

// A thread's own column of a value. Of an element's indices, only the one at `place` counts.
template <class T, int place>
struct Column {
  T* first;

  template <class... Indices>
  OM_INLINE T& operator()(Indices... indices) const {
    const Index all[] = {Index(indices)...};
    return first[all[place] * Index(blockDim.x)];
  }
};

// A block has so many `words` for each level. This value follows `start` bytes for each thread.
template <class T, int place>
OM_INLINE Column<T, place> column(u64* memory, i64 levels, int start, int words) {
  u8* block = reinterpret_cast<u8*>(memory + levels * words * blockIdx.x);
  return {reinterpret_cast<T*>(block + levels * start * blockDim.x) + threadIdx.x};
}

// Reports a failure, unless there has been one already.
OM_INLINE void fail(i64* record, i64 code, i64 first = 0, i64 second = 0) {
  if (atomicCAS((unsigned long long*)record, 0, (unsigned long long)code)) return;
  record[1] = first;
  record[2] = second;
}

// Solves tridiagonal systems with a thread for each row; those of a column lie `distance` apart.
// Each round removes a row's two neighbours from it, and so couples it to rows twice as far away.
template <int threads, int distance>
struct CyclicReduction {
  Index level;
  Range rows;
  float most_growth, least_pivot;
  i64* record;
  i64 code;

  template <class T>
  OM_INLINE T operator()(T a, T b, T c, T d, bool is_watched) const {
    __shared__ T lower[threads];
    __shared__ T upper[threads];
    __shared__ T right[threads];
    const int own = threadIdx.x;
    const bool is_row = rows.contains(level);
    for (Index step = 1;; step *= 2) {
      const bool above = is_row && level - step >= rows.lo, below = is_row && level + step < rows.hi;
      const T size = fabs(b) + (above ? fabs(a) : 0) + (below ? fabs(c) : 0);
      if (is_watched && (b == 0 || fabs(b) < least_pivot * size)) fail(record, code);
      const T scale = is_row ? 1 / b : 0;
      __syncthreads();
      lower[own] = a = above ? a * scale : 0;
      upper[own] = c = below ? c * scale : 0;
      right[own] = d = is_row ? d * scale : 0;
      __syncthreads();
      if (step >= rows.size()) break;
      const T before = 1 + fabs(a) + fabs(c);
      b = 1;
      if (above) {
        const int other = own - int(step) * distance;
        b -= a * upper[other], d -= a * right[other], a *= -lower[other];
      }
      if (below) {
        const int other = own + int(step) * distance;
        b -= c * lower[other], d -= c * right[other], c *= -upper[other];
      }
      const bool is_bad = fabs(b) > most_growth * before || fabs(b) < least_pivot * before;
      if (is_watched && is_bad) fail(record, code);
    }
    return right[own + int(rows.lo + clamp(level - rows.lo, rows.size()) - level) * distance];
  }
};

template <Index copies, class State>
OM_INLINE Index copy_number(const State&) { return 0; }

// Scattered amounts, which one block lists. Each cell has its own chain, in no fixed order.
template <class T, int D, Index buckets>
struct Points {
  Listing<T, D, buckets> list;

  OM_INLINE Points(const i64* memory, const Index (&)[D]) : list{const_cast<i64*>(memory)} {}
  OM_INLINE i64& head(const i64 (&cell)[D]) const {
    return list.memory[list.hash(cell, cell[D - 1]) & (buckets - 1)];
  }
  OM_INLINE void clear() const {
    for (Index k = threadIdx.x; k < buckets; k += blockDim.x) list.memory[k] = 0;
    __syncthreads();
  }
  OM_INLINE void put(Index number, const i64 (&cell)[D], T amount) const {
    list.fill(number + 1, cell, amount);
    const auto first = reinterpret_cast<unsigned long long*>(&head(cell));
    list.next(number + 1) = i64(atomicExch(first, (unsigned long long)(number + 1)));
  }
  OM_INLINE T at(const i64 (&cell)[D]) const {
    T sum = 0;
    for (i64 first = head(cell), done = 0; first;) {
      i64 least = 0;  // the earliest that has not been added
      for (i64 k = first; k; k = list.next(k)) {
        if (k > done && (!least || k < least) && list.lies_at(k, cell, D)) least = k;
      }
      if (!least) break;
      sum = add(sum, list.amount(done = least));
    }
    return sum;
  }
};

struct Add {
  template <class T>
  OM_INLINE T operator()(T a, T b) const { return add(a, b); }
};

struct Minimum {
  template <class T>
  OM_INLINE T operator()(T a, T b) const { return minimum(a, b); }
};

struct Maximum {
  template <class T>
  OM_INLINE T operator()(T a, T b) const { return maximum(a, b); }
};

OM_INLINE u64* shared_words() {
  __shared__ u64 words[32];
  return words;
}

// The blocks that share some totals. Each leaves its parts, and the last to finish combines them,
// always in the same order. Threads share a total if their numbers differ only in the bits `lanes`,
// which are all of a block's or lie within a warp.
template <int threads, int lanes>
struct Team {
  u64* memory;  // a count for each team, and then the parts
  Index size;

  OM_INLINE Team(u64* workspace, Index teams)
      : memory(workspace), size(maximum(Index(gridDim.x) / maximum(teams, Index(1)), Index(1))) {}
  OM_INLINE Index number() const { return Index(blockIdx.x) / size; }
  OM_INLINE Index member() const { return Index(blockIdx.x) % size; }
  OM_INLINE bool leads() const { return !(threadIdx.x & lanes); }

  template <class Combine, class T>
  OM_INLINE void leave(int total, T& value) const {
    value = of_block<Combine>(value);
    if (size > 1 && leads()) part<T>(total, member()) = value;
  }

  OM_INLINE bool is_last() const {
    if (size == 1) return true;
    const auto count = reinterpret_cast<unsigned long long*>(memory + number());
    __threadfence();
    __syncthreads();
    if (threadIdx.x == 0) *shared_words() = atomicAdd(count, 1ull);
    __syncthreads();
    if (*shared_words() + 1 < u64(size)) return false;
    __threadfence();
    if (threadIdx.x == 0) *count = 0;
    return true;
  }

  // A thread that leads gets the result.
  template <class Combine, class T>
  OM_INLINE void finish(int total, T& value, T nothing) const {
    if (size == 1) return;
    Index first = 0, step = 1;
    #pragma unroll
    for (int bit = 1; bit < threads; bit *= 2) {
      if (lanes & bit) first += threadIdx.x & bit ? step : 0, step *= 2;
    }
    value = nothing;
    for (Index k = first; k < size; k += step) value = Combine()(value, T(part<T>(total, k)));
    value = of_block<Combine>(value);
  }

 private:
  template <class T>
  OM_INLINE volatile T& part(int total, Index of) const {
    constexpr int width = lanes == threads - 1 ? 1 : threads;
    const i64 block = i64(total) * gridDim.x + number() * size + of;
    return *reinterpret_cast<T*>(memory + OM_MOST_PARTIALS + block * width + (threadIdx.x & ~lanes));
  }

  template <class Combine, class T>
  OM_INLINE T of_block(T value) const {
    #pragma unroll
    for (int bit = 16; bit > 0; bit /= 2) {
      if (lanes & bit) value = Combine()(value, T(__shfl_xor_sync(~0u, +value, bit)));
    }
    if constexpr (lanes >= 32) {
      T* warps = reinterpret_cast<T*>(shared_words());
      __syncthreads();
      if (threadIdx.x % 32 == 0) warps[threadIdx.x / 32] = value;
      __syncthreads();
      if (leads()) {
        for (int warp = 1; warp < threads / 32; ++warp) value = Combine()(value, warps[warp]);
      }
    }
    return value;
  }
};
