// Loops along a row, in packs. A file gets only the paragraphs that it uses.

// A loop's body says `at(row, offset)` for what it reads. This is its `at` for a single cell.
struct AtCell {
  Index i;

  template <class T>
  OM_INLINE T operator()(const T* row, Index offset = 0) const { return row[i + offset]; }
  template <class T, class Ends>
  OM_INLINE T operator()(const Row<T, Ends>& row, Index offset = 0) const {
    return row[i + offset];
  }
  template <class T>
  OM_INLINE T all(T value) const { return value; }
  template <class Any>
  OM_INLINE void prefetch(const Any&, Index = 0) const {}
  template <class T, class Value>
  OM_INLINE void store(T* row, Value value, Range = {}) const { row[i] = T(value); }
  template <class T, class Value>
  OM_INLINE void update(T* row, Value value) const { row[i] = T(value); }
};

// The same for a pack of cells. W is the widest type in the loop.
template <class W>
struct AtPack {
  static constexpr int n = lanes<W>();
  Index i, fresh;  // the cells before `fresh` have been done already

  template <class T>
  OM_INLINE auto operator()(const T* row, Index offset = 0) const {
    return Pack<T, n>::load(row + i + offset);
  }
  template <class T, class Ends>
  OM_INLINE auto operator()(const Row<T, Ends>& row, Index offset = 0) const {
    return (*this)(row.cells, offset);
  }
  template <class T>
  OM_INLINE static Pack<T, n> all(T value) { return value; }
  OM_INLINE static Mask<W, n> all(bool value) { return value; }
  template <class T>
  OM_INLINE void prefetch(const T* row, Index ahead = 640 / sizeof(T)) const {
#ifdef __x86_64__  // for the built-in function, GCC would spend a register on another pointer
    asm("prefetcht0 %0" : : "m"(*(const char*)(row + i + ahead)));
#else
    __builtin_prefetch(row + i + ahead);
#endif
  }
  template <class T, class Ends, class... Ahead>
  OM_INLINE void prefetch(const Row<T, Ends>& row, Ahead... ahead) const {
    prefetch(row.cells, ahead...);
  }

  // The cells of `past` bypass the caches, which saves reading the lines that they replace.
  template <class T, class Value>
  OM_INLINE void store(T* row, Value value, [[maybe_unused]] Range past = {}) const {
    Pack<T, n> cells = cast<T>(value);
#ifdef __AVX__
    if constexpr (sizeof(cells) >= 16) {
      if (!OM_LIKELY(i >= past.hi) && i >= past.lo && uintptr_t(row + i) % sizeof(cells) == 0) {
        asm("vmovntps %1, %0" : "=m"(*(decltype(cells.v)*)(row + i)) : "v"(cells.v));
        return;
      }
    }
#endif
    cells.store(row + i);
  }

  // For a body that overwrites its input, where a cell that is done twice would come out wrong.
  template <class T, class Value>
  OM_INLINE void update(T* row, Value value) const {
    Pack<T, n> cells = cast<T>(value);
    if (!OM_LIKELY(i >= fresh)) {
      Pack<T, n> lane = Lanes<T, n>::of([](int k) OM_INLINE_BODY { return k; });
      cells = where(lane < T(minimum<Index>(fresh - i, n)), (*this)(row), cells);
    }
    cells.store(row + i);
  }
};

// The lanes of a and then b, from the kth on.
template <class T, int n>
OM_INLINE Pack<T, n> joined(Pack<T, n> a, Pack<T, n> b, int k) {
#ifdef __clang__
  return Lanes<T, n>::of([&](int j) OM_INLINE_BODY {
    return j + k < n ? a.v[j + k] : b.v[j + k - n];
  });
#else
  using Numbers = Lanes<decltype(modular<decltype(+Mask<T, n>(true).v[0])>()), n>;
  auto order = Numbers::of([&](int j) OM_INLINE_BODY { return j + k; });
  return __builtin_shuffle(a.v, b.v, __builtin_convertvector(order, typename Pack<T, n>::Bits));
#endif
}

// A pack that starts `skipped` cells beyond an end. Only the nearest `count` cells are needed.
template <bool upper, int n, class T>
OM_INLINE Pack<T, n> ghosts(const Row<T, Cycle>& row, Index skipped, int) {
  return Pack<T, n>::load(row.cells + (upper ? skipped : row.n - n - skipped));
}

template <bool upper, int n, class T, class Ends>
OM_INLINE Pack<T, n> ghosts(const Row<T, Ends>& row, Index skipped, int count) {
  typename Pack<T, n>::Vector cells{};
  #pragma GCC unroll 64
  for (int k = 0; k < count; ++k) {
    cells[upper ? k : n - 1 - k] = row.ends.template near<upper>(row.cells, row.n, skipped + k + 1);
  }
  return cells;
}

// For a pack near an end. Its place is a constant, so a read that passes the end is a shuffle.
template <class W, bool upper>
struct AtEnd : AtPack<W> {
  using AtPack<W>::n;
  Index place;  // of its first cell, from that end

  template <class T>
  OM_INLINE auto operator()(const T* row, Index offset = 0) const {
    return AtPack<W>::operator()(row, offset);
  }
  template <class T, class Ends>
  OM_INLINE Pack<T, n> operator()(const Row<T, Ends>& row, Index offset = 0) const {
    const Index beyond = upper ? place + offset + n : -(place + offset);
    if (beyond <= 0 || row.is_padded) return (*this)(row.cells, offset);
    if (beyond >= n) return ghosts<upper, n>(row, beyond - n, n);
    auto outside = ghosts<upper, n>(row, 0, int(beyond));
    if (upper) return joined(Pack<T, n>::load(row.cells + row.n - n), outside, int(beyond));
    return joined(outside, Pack<T, n>::load(row.cells), int(n - beyond));
  }
};

template <class T>
OM_INLINE T exchange(T& variable, T value) {
  const T old = variable;
  variable = value;
  return old;
}

// How a loop covers its cells: in packs at each end of the row, in packs between those, and where
// none fit, one by one. It reads from `low` to `high` cells along. If it reaches the ends of the
// row, its cells are expected to lie from `first` up to the length of the row plus `last`.
template <class W, Index low = 0, Index high = 0, Index first = 0, Index last = 0>
class Cover {
 public:
  OM_INLINE Cover(Range cells, Range row) : cells_(cells), inside_(cells & row.grown(-low, -high)) {
    const bool has_images = row.hi > maximum(lower, upper);
    starts_ = lower && has_images && cells.lo == first && first + lower <= inside_.hi;
    ends_ = upper && has_images && cells.hi == row.hi + last && cells.hi - upper >= inside_.lo;
    middle_ = {starts_ ? first + lower : inside_.lo, ends_ ? cells.hi - upper : inside_.hi};
    if (middle_.size() > 0 && inside_.size() < n) {
      starts_ = ends_ = false;
      middle_ = {};
    }
    packed_ = {starts_ ? cells.lo : middle_.lo, ends_ ? cells.hi : middle_.hi};
    has_rest_ = !packed_.contains(cells);
    aligns_ = middle_.size() >= 12 * n;
  }
  OM_INLINE explicit Cover(Range cells) : Cover(cells, cells) {}

  // In a long row, packs are aligned in the row `anchor`. They may overlap.
  template <class T, class Body>
  OM_INLINE void operator()(const T* anchor, Body body) const {
    if (lower && OM_LIKELY(starts_)) {
      #pragma GCC unroll 16
      for (Index i = first; i < first + lower; i += n) body(AtEnd<W, false>{{i, i}, i});
    }
    // One loop takes all packs, so that the body is compiled once. It starts again to align itself
    // by `skew` after a first pack, and for a last pack that overlaps the cells which are `done`.
    const Index latest = inside_.hi - n, all = minimum(middle_.hi - 1, latest);
    Index done = middle_.lo, i = minimum(done, latest), stop = all;
    if (OM_LIKELY(done < middle_.hi)) {
      Index skew = 0;
      if (aligns_ && (skew = (i - line_start(anchor)) & (n - 1))) {
        if (i - skew < inside_.lo) stop = i;
        else i -= exchange(skew, Index(0));
      }
      while (true) {
        do body(AtPack<W>{i, done});
        while ((i += n) <= stop);
        if (OM_LIKELY((done = i) >= middle_.hi)) break;
        i = minimum(done - exchange(skew, Index(0)), latest);
        stop = all;
      }
    }
    if (upper && OM_LIKELY(ends_)) {
      #pragma GCC unroll 16
      for (Index k = -upper; k < 0; k += n) body(AtEnd<W, true>{{cells_.hi + k, done}, last + k});
    }
    if (OM_LIKELY(!has_rest_)) return;
    for (Index i = cells_.lo; i < cells_.hi; ++i) {
      if (packed_.contains(i)) i = packed_.hi - 1;
      else body(AtCell{i});
    }
  }

 private:
  static constexpr Index n = lanes<W>();
  static constexpr Index lower = first + low < 0 ? -((first + low) & -n) : 0;
  static constexpr Index upper = last + high > 0 ? -(-(last + high) & -n) : 0;
  Range cells_, inside_, middle_, packed_;
  bool starts_, ends_, has_rest_, aligns_;
};

// As a function of its own, a loop compiles faster and has all the registers.
template <class W, class Body>
__attribute__((noinline)) void in_whole_packs(Range cells, Body body) {
  for (Index i = cells.lo; i < cells.hi; i += lanes<W>()) body(AtPack<W>{i, i});
}

// Whether a load just behind a store would seem to depend on it, by the last bits of the addresses.
// That is slow if the store bypasses the caches. Large arrays from malloc start alike in a page.
template <class T, class U, class Ends>
OM_INLINE bool collides(const T* written, const Row<U, Ends>& read) {
  return (uintptr_t(written) - uintptr_t(read.cells)) % 4096 < 64;
}

// The cells that may bypass the caches: whole lines, which no other pack overlaps. The other lines
// at the end of this row and the start of the next are fetched early, or all stores would wait.
template <class T>
OM_INLINE Range whole_lines(const T* row, Range cells) {
  constexpr Index line = 64 / sizeof(T), spare = 2 * lanes<T>();
  const Index start = line_start(row);
  const Index first = (start - cells.lo) % line ? cells.lo + spare : cells.lo;
  const Index last = (start - cells.hi) % line ? cells.hi - spare : cells.hi;
  const Range whole{start - ((start - first) & -line), start + ((last - start) & -line)};
  const Index stop = cells.hi + whole.lo - cells.lo;
  for (Index i = whole.hi; i < stop; i += line) __builtin_prefetch(row + i);
  return whole;
}

// Folds a row into one value, in an order that does not depend on the size of a vector.
template <class Combine, class T, class Stored>
inline T reduce(Combine combine, T nothing, const Stored* row, Range cells) {
  using Cells = Pack<Stored, lanes<Stored>()>;
  constexpr int n = lanes<Stored>(), count = 128 / sizeof(Cells);
  typename Cells::Vector parts[count];
  alignas(64) Stored last[count * n];
  const auto take = [&](const Stored* from) OM_INLINE_BODY {
    #pragma GCC unroll 8
    for (int k = 0; k < count; ++k) {
      parts[k] = combine(Cells(parts[k]), Cells::load(from + k * n)).v;
    }
  };
  #pragma GCC unroll 8
  for (int k = 0; k < count; ++k) Cells(parts[k] = Cells(Stored(nothing)).v).store(last + k * n);
  Index i = cells.lo;
  for (; i + count * n <= cells.hi; i += count * n) take(row + i);
  if (i < cells.hi) {
    memcpy(last, row + i, size_t(cells.hi - i) * sizeof(Stored));
    take(last);
  }
  #pragma GCC unroll 8
  for (int k = count - 1; k > 0; --k) {  // the upper half joins the lower, again and again
    const int half = 1 << (31 - __builtin_clz(k));
    parts[k - half] = combine(Cells(parts[k - half]), Cells(parts[k])).v;
  }
  Cells all = parts[0];
  #pragma GCC unroll 8
  for (int half = n / 2; half > 0; half /= 2) all = combine(all, joined(all, all, half));
  return T(all.v[0]);
}
