// Explicit vectors, for loops over one type of float. A file gets only the paragraphs that it uses.

// The outcome of a comparison in each lane of a pack.
template <class T, int... k>
struct Mask {
  static constexpr int bytes = 64 / sizeof...(k);
  typedef T Floats __attribute__((vector_size(bytes)));
  using Vector = decltype(Floats{} < Floats{});
  Vector v[sizeof...(k)];

  OM_INLINE Mask(bool all) : v{((void)k, Vector{} - all)...} {}
  template <class... Rest>
  OM_INLINE Mask(Vector first, Rest... rest) : v{first, rest...} {}
  OM_INLINE friend Mask operator!(Mask a) { return {~a.v[k]...}; }
  OM_INLINE friend Mask operator&(Mask a, Mask b) { return {a.v[k] & b.v[k]...}; }
  OM_INLINE friend Mask operator|(Mask a, Mask b) { return {a.v[k] | b.v[k]...}; }
  OM_INLINE friend Mask operator!=(Mask a, Mask b) { return {a.v[k] ^ b.v[k]...}; }
};

template <class Vector>
OM_INLINE void store_past_caches(Vector* to, Vector value) {
#ifdef __AVX__
  asm("vmovntps %1, %0" : "=m"(*to) : "v"(value));
#else
  *to = value;
#endif
}

// A cache line of floats, in as many of the processor's vectors as it takes. Their instructions
// interleave, so that one vector's work hides the latency of another's.
template <class T, int... k>
struct Pack {
  using Test = Mask<T, k...>;
  using Vector = typename Test::Floats;
  using Bits = typename Test::Vector;
  typedef T Unaligned __attribute__((vector_size(sizeof(Vector)), aligned(sizeof(T))));
  Vector v[sizeof...(k)];

  OM_INLINE Pack(T all) : v{((void)k, all - Vector{})...} {}
  template <class... Rest>
  OM_INLINE Pack(Vector first, Rest... rest) : v{first, rest...} {}
  OM_INLINE static Pack load(const T* p) { return {Vector(((const Unaligned*)p)[k])...}; }
  OM_INLINE void store(T* p) const { ((((Unaligned*)p)[k] = v[k]), ...); }
  OM_INLINE void stream(T* p) const { (store_past_caches((Vector*)p + k, v[k]), ...); }

  OM_INLINE friend Pack operator-(Pack a) { return {-a.v[k]...}; }
  OM_INLINE friend Pack operator+(Pack a, Pack b) { return {a.v[k] + b.v[k]...}; }
  OM_INLINE friend Pack operator-(Pack a, Pack b) { return {a.v[k] - b.v[k]...}; }
  OM_INLINE friend Pack operator*(Pack a, Pack b) { return {a.v[k] * b.v[k]...}; }
  OM_INLINE friend Pack operator/(Pack a, Pack b) { return {a.v[k] / b.v[k]...}; }
  OM_INLINE friend Test operator<(Pack a, Pack b) { return {a.v[k] < b.v[k]...}; }
  OM_INLINE friend Test operator>(Pack a, Pack b) { return {a.v[k] > b.v[k]...}; }
  OM_INLINE friend Test operator<=(Pack a, Pack b) { return {a.v[k] <= b.v[k]...}; }
  OM_INLINE friend Test operator>=(Pack a, Pack b) { return {a.v[k] >= b.v[k]...}; }
  OM_INLINE friend Test operator==(Pack a, Pack b) { return {a.v[k] == b.v[k]...}; }
  OM_INLINE friend Test operator!=(Pack a, Pack b) { return {a.v[k] != b.v[k]...}; }
  OM_INLINE friend Pack fabs(Pack a) { return {Vector(Bits(a.v[k]) & ~Bits(-Vector{}))...}; }
  OM_INLINE friend Pack sqrt(Pack a) { return {roots(a.v[k])...}; }

  OM_INLINE static Vector roots(Vector a) {
    Vector root{};
    #pragma GCC unroll 16
    for (size_t n = 0; n < sizeof(a) / sizeof(T); ++n) {
      root[n] = sizeof(T) == 4 ? T(__builtin_sqrtf(float(a[n]))) : T(__builtin_sqrt(a[n]));
    }
    return root;
  }
};

template <class T, int... k>
OM_INLINE Pack<T, k...> where(Mask<T, k...> condition, Pack<T, k...> a, Pack<T, k...> b) {
  return {condition.v[k] ? a.v[k] : b.v[k]...};
}

// GCC does not find the one instruction for this.
template <bool up, class Vector>
OM_INLINE Vector further_lanes(Vector a, Vector b) {
#if defined(__AVX__) && !defined(__clang__)
  constexpr bool single = sizeof(a[0]) == 4;
  if constexpr (up && single) asm("vmaxps %2, %1, %0" : "=v"(a) : "v"(b), "v"(a));
  else if constexpr (up) asm("vmaxpd %2, %1, %0" : "=v"(a) : "v"(b), "v"(a));
  else if constexpr (single) asm("vminps %2, %1, %0" : "=v"(a) : "v"(b), "v"(a));
  else asm("vminpd %2, %1, %0" : "=v"(a) : "v"(b), "v"(a));
  return a;
#else
  return further<up>(a, b);
#endif
}

template <bool up, class T, int... k>
OM_INLINE Pack<T, k...> further(Pack<T, k...> a, Pack<T, k...> b) {
  return {further_lanes<up>(a.v[k], b.v[k])...};
}

// A lane with every bit set is a NaN, and an `or` is cheaper than a choice.
template <class T, int... k>
OM_INLINE Pack<T, k...> unless_nan(Pack<T, k...> test, Pack<T, k...> a) {
  using Cells = Pack<T, k...>;
  return {typename Cells::Vector(typename Cells::Bits(a.v[k]) | (test.v[k] != test.v[k]))...};
}

// Adding this to a number rounds it to a whole one, which it leaves in the lowest bits.
template <class T>
OM_INLINE T shifter() { return T(sizeof(T) == 4 ? 0x1.8p23 : 0x1.8p52); }

template <class T, int... k>
OM_INLINE Pack<T, k...> two_to(Pack<T, k...> shifted) {
  using Vector = typename Pack<T, k...>::Vector;
  typedef decltype(wrapping(T{})) Words __attribute__((vector_size(sizeof(Vector))));
  return {Vector((Words(shifted.v[k]) << (sizeof(T) == 4 ? 23 : 52)) + Words(Vector{} + 1))...};
}

// Every other term of exp's series, so that two short chains of instructions run side by side.
template <int term, int last, class T, int... k>
OM_INLINE Pack<T, k...> series(Pack<T, k...> square, double factor) {
  [[maybe_unused]] const double next = factor / (term + 1) / (term + 2);
  if constexpr (term == last) return T(factor);
  else return T(factor) + square * series<term + 2, last>(square, next);
}

template <class T>
OM_INLINE T exp(T x) { return ::exp(x); }

// exp(x) is 2^n exp(r), with |r| below ln(2) / 2, where Taylor's series is short.
template <class T, int... k>
OM_INLINE Pack<T, k...> exp(Pack<T, k...> x) {
  using Cells = Pack<T, k...>;
  constexpr bool single = sizeof(T) == 4;
  const T shift = shifter<T>();
  x = further<false>(further<true>(x, Cells(single ? -104 : -746)), Cells(single ? 89 : 710));
  const Cells n = x * T(1.4426950408889634) + shift - shift;
  const Cells r = x - n * T(0.693359375) + n * T(2.1219444005469057e-4), square = r * r;
  const Cells half = n * T(0.5) + shift;  // two factors reach the subnormals and infinity
  const Cells first = two_to(half), second = two_to(n - (half - shift) + shift);
  const Cells even = series<2, single ? 6 : 12>(square, 1. / 2);
  const Cells odd = series<3, single ? 7 : 13>(square, 1. / 6);
  return (first + (r + square * (even + r * odd)) * first) * second;
}

struct Bypass {
  bool wanted, possible;
  Index row_length;
};

// Where a loop's body works: on one cell of each row, or on a pack of them.
template <class T>
struct AtCell {
  Index i;

  OM_INLINE T operator()(const T* row, Index offset = 0) const { return row[i + offset]; }
  OM_INLINE T all(T value) const { return value; }
  OM_INLINE void prefetch(const T*, Index = 0) const {}
  OM_INLINE void store(T* row, T value) const { row[i] = value; }
  OM_INLINE void update(T* row, T value) const { row[i] = value; }
  OM_INLINE void stream(T* row, T value, Bypass) const { row[i] = value; }
};

template <class T>
struct AtPack {
  using Cells = Pack<T, OM_VECTORS_IN_A_LINE>;
  static constexpr Index lanes = 64 / sizeof(T);
  Index i, fresh;  // the cells before `fresh` have been done already

  OM_INLINE Cells operator()(const T* row, Index offset = 0) const {
    return Cells::load(row + i + offset);
  }
  OM_INLINE Cells all(T value) const { return value; }
  OM_INLINE void prefetch(const T* row, Index ahead = 10 * lanes) const {
    __builtin_prefetch(row + i + ahead);
  }
  OM_INLINE void store(T* row, Cells value) const { value.store(row + i); }

  // For a body that overwrites its input, where a cell that is done twice would come out wrong.
  OM_INLINE void update(T* row, Cells value) const {
    static constexpr T lane[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    if (OM_LIKELY(i >= fresh)) return store(row, value);
    store(row, where(Cells::load(lane) < T(fresh - i), (*this)(row), value));
  }

  // A store that may bypass the caches, which saves reading the line that it replaces.
  OM_INLINE void stream(T* row, Cells value, Bypass bypass) const {
    if (bypass.wanted & bypass.possible) return value.stream(row + i);
    // The lines just ahead may be about to bypass the caches, but not those of the next row's edge.
    prefetch(row, bypass.wanted ? bypass.row_length : 10 * lanes);
    store(row, value);
  }
};

// Only whole lines may bypass the caches, and only those that nothing writes again.
template <class T>
OM_INLINE bool fills_lines(const T* row, Range cells) {
  return (uintptr_t(row + cells.lo) | uintptr_t(row + cells.hi)) % 64 == 0;
}

template <class T, class Body>
OM_INLINE void in_whole_packs(Range cells, Body body) {
  for (Index i = cells.lo; i < cells.hi; i += AtPack<T>::lanes) body(AtPack<T>{i, i});
}

// The last pack ends with the cells, so it may overlap the one before.
template <class T, class Body>
OM_INLINE void in_packs(Range cells, Body body) {
  const Index last = cells.hi - AtPack<T>::lanes;
  if (OM_LIKELY(last >= cells.lo)) {
    for (Index fresh = cells.lo, i; fresh < cells.hi; fresh = i) {
      for (i = minimum(fresh, last); i <= last; i += AtPack<T>::lanes) body(AtPack<T>{i, fresh});
    }
  } else {
    for (Index i = cells.lo; i < cells.hi; ++i) body(AtCell<T>{i});
  }
}
