// Cells, arrays and boundaries, for C++ and CUDA. A file gets only the paragraphs that it uses.

// The cells from lo up to, and not including, hi.
struct Range {
  Index lo, hi;

  OM_INLINE Index size() const { return hi - lo; }
  OM_INLINE bool contains(Index i) const { return lo <= i && i < hi; }
  OM_INLINE bool contains(Range part) const { return lo <= part.lo && part.hi <= hi; }
  OM_INLINE Range first() const { return {lo, lo + 1}; }
  OM_INLINE Range grown(Index low, Index high) const { return {lo + low, hi + high}; }
  OM_INLINE Range operator&(Range other) const {
    return {lo > other.lo ? lo : other.lo, hi < other.hi ? hi : other.hi};
  }
};

// Memory that someone else owns. The last index is contiguous.
template <class T, int Rank>
struct Array {
  T* data;
  Index stride[Rank];

  template <class... Indices>
  OM_INLINE T& operator()(Indices... indices) const {
    Index offset = 0;
    int k = 0;
    ((offset += indices * (k + 1 < Rank ? stride[k] : 1), ++k), ...);
    return data[offset];
  }
};

template <class T, class... Sizes>
OM_INLINE Array<T, sizeof...(Sizes)> dense(T* data, Sizes... sizes) {
  constexpr int rank = sizeof...(Sizes);
  const Index shape[] = {Index(sizes)...};
  Array<T, rank> array{data, {}};
  array.stride[rank - 1] = 1;
  for (int k = rank - 1; k > 0; --k) array.stride[k - 1] = array.stride[k] * shape[k];
  return array;
}

// For a number that is not negative: its place among so many that take turns, and its round.
template <u32 places>
OM_INLINE Index slot(Index number) { return Index(wrapping(number) % places); }

template <u32 places>
OM_INLINE Index quotient(Index number) { return Index(wrapping(number) / places); }

// Where a component of cell k lies in a row that holds `width` cells of each component in turn.
template <Index width, Index components>
OM_INLINE Index tiled(Index component, Index k) {
  if constexpr (width == 1) return k * components + component;
  else return (quotient<width>(k) * components + component) * width + slot<width>(k);
}

// Every cell of a range, or every other one, each of which has an entry in a table.
struct Comb {
  i64 first, stop, shift, stride;

  OM_INLINE bool contains(i64 i) const { return first <= i && i < stop && !((i - first) & shift); }
  OM_INLINE i64 entry(i64 i) const { return ((i - first) >> shift) * stride; }
};

OM_INLINE Index wrap(Index i, Index n) {
  if (OM_LIKELY(u64(i) < u64(n))) return i;
  i += i < 0 ? n : -n;
  return OM_LIKELY(u64(i) < u64(n)) ? i : (i % n + n) % n;
}

OM_INLINE Index clamp(Index i, Index n) { return i < 0 ? 0 : i < n ? i : n - 1; }

// Cells with amounts, in hash tables of chains. Zero ends a chain, so numbers start from 1.
template <class T, int D, Index buckets>
struct Listing {
  using Cell = i64[D];
  i64* memory;

  // Neighbours along a row get neighbouring numbers. `last` stands for the last coordinate.
  OM_INLINE static u32 hash(const Cell& cell, i64 last) {
    u32 mixed = 0;
    for (int a = 0; a < D - 1; ++a) mixed = (mixed + u32(cell[a])) * 0x9E3779B1u;
    return (mixed >> 8) + u32(last);
  }
  OM_INLINE i64* record(i64 number) const { return memory + buckets + 1 + (number - 1) * (3 + D); }
  OM_INLINE i64& next(i64 number, int chain = 0) const { return record(number)[chain]; }
  OM_INLINE i64 place(i64 number, int axis) const { return record(number)[3 + axis]; }
  OM_INLINE T amount(i64 number) const {
    T value;
    memcpy(&value, record(number) + 2, sizeof value);
    return value;
  }
  OM_INLINE void set(i64 number, T value) const { memcpy(record(number) + 2, &value, sizeof(T)); }
  OM_INLINE bool lies_at(i64 number, const Cell& cell, int axes) const {
    bool same = true;
    for (int a = 0; a < axes; ++a) same &= place(number, a) == cell[a];
    return same;
  }
  OM_INLINE void fill(i64 number, const Cell& cell, T value) const {
    set(number, value);
    for (int a = 0; a < D; ++a) record(number)[3 + a] = cell[a];
  }
};
