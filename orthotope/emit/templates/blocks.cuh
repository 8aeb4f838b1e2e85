// What the threads of a block do together. A file gets only the paragraphs that it uses.

template <class T, class... Sizes>
OM_INLINE Array<T, sizeof...(Sizes)> dense(T* data, Sizes... sizes) {
  constexpr int rank = sizeof...(Sizes);
  const Index shape[] = {sizes...};
  Array<T, rank> array{data, {}};
  array.stride[rank - 1] = 1;
  #pragma unroll
  for (int k = rank - 1; k > 0; --k) array.stride[k - 1] = array.stride[k] * shape[k];
  return array;
}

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

OM_INLINE unsigned thread_number() {
  return threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z);
}

// Combines a value from each thread, always in the same order. Thread 0 gets the result.
template <class Combine, class T>
OM_INLINE T block_total(T value) {
  __shared__ T warps[32];
  const unsigned thread = thread_number(), count = blockDim.x * blockDim.y * blockDim.z / 32;
  for (int distance = 16; distance > 0; distance /= 2) {
    value = Combine()(value, T(__shfl_down_sync(~0u, +value, distance)));
  }
  __syncthreads();
  if (thread % 32 == 0) warps[thread / 32] = value;
  __syncthreads();
  if (thread == 0) {
    for (unsigned warp = 1; warp < count; ++warp) value = Combine()(value, warps[warp]);
  }
  return value;
}

// The partial results of a stage's `total`th reduction, one for each block.
template <class T>
OM_INLINE T* partials_of(u64* partials, int total) {
  return reinterpret_cast<T*>(partials + total * most_partials);
}

template <class Combine, class T>
OM_INLINE void leave_total(T value, u64* partials, int total) {
  const unsigned block = blockIdx.x + gridDim.x * (blockIdx.y + gridDim.y * blockIdx.z);
  value = block_total<Combine>(value);
  if (thread_number() == 0) partials_of<T>(partials, total)[block] = value;
}

template <class Combine, class Stored, class T>
OM_INLINE void finish_total(Stored& result, T value, u64* partials, int total, Index count) {
  for (Index k = threadIdx.x; k < count; k += blockDim.x) {
    value = Combine()(value, partials_of<T>(partials, total)[k]);
  }
  value = block_total<Combine>(value);
  if (threadIdx.x == 0) result = value;
}
