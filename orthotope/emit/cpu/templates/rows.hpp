// What a stage does with rows on the CPU. A file gets only the paragraphs that it uses.

// Makes a range-based for loop of anything that knows where the piece starting at i ends.
template <class Pieces>
struct Cursor {
  const Pieces& pieces;
  Range piece;

  OM_INLINE Range operator*() const { return piece; }
  OM_INLINE void operator++() { piece = {piece.hi, pieces.end_of(piece.hi)}; }
  OM_INLINE bool operator!=(Index end) const { return piece.lo < end; }
};

// Cuts a range into pieces of at most `limit` cells, of about one size.
struct Tiles {
  Range whole;
  Index most;

  Tiles(Range range, Index limit) : whole(range), most(limit) {
    if (range.size() <= limit) return;
    const Index pieces = (range.size() - 1) / limit + 1, line = limit % 64 ? 1 : 64;
    most = ((range.size() - 1) / (pieces * line) + 1) * line;
  }
  Index end_of(Index i) const { return i + most < whole.hi ? i + most : whole.hi; }
  Cursor<Tiles> begin() const { return {*this, {whole.lo, end_of(whole.lo)}}; }
  Index end() const { return whole.hi; }
};

// The whole vectors that cover `cells`, when one of them starts at `origin`.
template <int lanes>
OM_INLINE Range in_vectors(Range cells, Index origin) {
  return {origin + ((cells.lo - origin) & -lanes), origin - ((origin - cells.hi) & -lanes)};
}

// An index at which a row starts a cache line.
template <class T>
OM_INLINE Index line_start(const T* row) { return Index(-uintptr_t(row) % 64 / sizeof(T)); }

// Cuts a row into the whole vectors that lie within `direct`, and an edge on either side of them.
// One of those vectors starts at `start`.
template <int lanes>
struct Spans {
  Range row, middle;

  OM_INLINE Spans(Range whole, Range direct, Index start) : row(whole), middle(whole & direct) {
    const bool skewed = (start - row.lo) & (lanes - 1);  // an edge gets a whole vector, or more
    if (skewed) middle.lo = maximum(middle.lo, row.lo + lanes);
    middle.lo = start - ((start - middle.lo) & -lanes);
    if (skewed || middle.hi < row.hi) {
      middle.hi = start + ((minimum(middle.hi, row.hi - lanes) - start) & -lanes);
    }
    if (middle.size() < 4 * lanes) middle = row;  // too short to repay a loop of its own
  }
  OM_INLINE Index end_of(Index i) const {
    return i < middle.lo ? middle.lo : i < middle.hi ? middle.hi : row.hi;
  }
  OM_INLINE Cursor<Spans> begin() const { return {*this, {row.lo, end_of(row.lo)}}; }
  OM_INLINE Index end() const { return row.hi; }
};

// Every step-th cell of a row. The one at `origin` has the number 0.
template <Index step>
struct Every {
  Index origin;

  OM_INLINE Index operator()(Index number) const { return origin + step * number; }
  OM_INLINE Index first_from(Index cell) const {
    return (cell - origin + (cell > origin ? step - 1 : 0)) / step;
  }
  OM_INLINE Index next(Index cell) const { return (*this)(first_from(cell)); }
  OM_INLINE Range within(Range cells, Index offset = 0) const {
    return {first_from(cells.lo - offset), first_from(cells.hi - offset)};
  }
};

// A pointer whose index `start` is the first element of `memory`.
template <class T>
OM_INLINE T* from(T* memory, Index start) { return memory - start; }

template <class T, class Value>
inline const T* gather(T* memory, Range cells, Value value) {
  for (Index i = cells.lo; i < cells.hi; ++i) memory[i - cells.lo] = value(i);
  return from(memory, cells.lo);
}

// Copies cells that do not lie together in memory. Those outside `has` go through the boundary.
template <class T, class Inside, class Outside>
OM_INLINE T* collect(T* memory, Range cells, Range has, Inside inside, Outside outside) {
  T* copy = from(memory, cells.lo);
  const Range middle = cells & has;
  for (Index i = cells.lo; i < cells.hi && i < has.lo; ++i) copy[i] = outside(i);
  #pragma omp simd
  for (Index i = middle.lo; i < middle.hi; ++i) copy[i] = inside(i);
  for (Index i = maximum(cells.lo, has.hi); i < cells.hi; ++i) copy[i] = outside(i);
  return copy;
}

template <class T, class Address>
OM_INLINE void spread(const T* row, Range cells, Address address) {
  #pragma omp simd
  for (Index i = cells.lo; i < cells.hi; ++i) *address(i) = row[i];
}

// Part of a row, as one value for `pad`. What a rule makes of it goes to `copy`.
template <class T>
struct Stretch {
  const T* row;
  T* copy;
  Range cells;

  OM_INLINE Stretch of(const T* other) const { return {other, copy, cells}; }

  template <class Rule>
  friend Stretch apply(Rule rule, Stretch part, Index d) {
    #pragma omp simd
    for (Index i = part.cells.lo; i < part.cells.hi; ++i) part.copy[i] = rule(part.row[i], d);
    return part.of(part.copy);
  }
};

// Builds `cells` of a row outside its array: those within `has` together, and the rest singly.
template <class T, class Together, class Value>
inline const T* gather(T* memory, Range cells, Range has, Together together, Value value) {
  T* copy = from(memory, cells.lo);
  together(Stretch<T>{nullptr, copy, cells & has});
  for (Index i = cells.lo; i < cells.hi && i < has.lo; ++i) copy[i] = value(i);
  for (Index i = maximum(cells.lo, has.hi); i < cells.hi; ++i) copy[i] = value(i);
  return copy;
}

// For the few cells of an edge, a call of memcpy would take longer than the copy.
template <class T>
OM_INLINE void copy_cells(T* to, const T* from, Range cells) {
  typedef T Block __attribute__((vector_size(32), aligned(sizeof(T))));
  constexpr Index block = sizeof(Block) / sizeof(T);
  const Index last = cells.hi - block;
  // The empty asm keeps the compiler from making that call of either loop.
  if (last < cells.lo) {
    for (Index i = cells.lo; i < cells.hi; ++i) {
      to[i] = from[i];
      asm("");
    }
    return;
  }
  for (Index i = cells.lo; i < last; i += block) {
    *(Block*)(to + i) = *(const Block*)(from + i);
    asm("");
  }
  *(Block*)(to + last) = *(const Block*)(from + last);
}

// Copies `cells` of a row of n cells that repeats without end.
template <class T>
inline void copy_padded(T* copy, Range cells, const T* row, Index n) {
  if (cells.lo < -n || cells.hi > 2 * n) {
    for (Index i = cells.lo; i < cells.hi; ++i) copy[i] = row[wrap(i, n)];
    return;
  }
  copy_cells(copy, row + n, cells & Range{-n, 0});
  copy_cells(copy, row, cells & Range{0, n});
  copy_cells(copy, row - n, cells & Range{n, 2 * n});
}

// Copies `cells` of a row of n cells that has a rule at each end.
template <class T, class Lower, class Upper>
inline void copy_padded(T* copy, Range cells, const T* row, Index n, Lower lower, Upper upper) {
  const auto at = [&](Index j) { return row[j]; };
  copy_cells(copy, row, cells & Range{0, n});
  for (Index i = cells.lo; i < cells.hi && i < 0; ++i) copy[i] = pad(i, n, lower, upper, at);
  for (Index i = maximum(cells.lo, n); i < cells.hi; ++i) copy[i] = pad(i, n, lower, upper, at);
}

// The row itself if it has all of `cells`, or else a padded copy of those. No rules mean a cycle.
template <class T, class... Rules>
OM_INLINE const T* window(const T* row, Range has, Range cells, T* memory, Rules... rules) {
  if (has.contains(cells)) return row;
  T* copy = from(memory, cells.lo & -Index(64 / sizeof(T)));  // as well aligned as the row
  copy_padded(copy + has.lo, cells.grown(-has.lo, -has.lo), row + has.lo, has.size(), rules...);
  return copy;
}

template <class T>
OM_INLINE void zero_outside(T* row, Range cells, Range valid) {
  for (Index i = cells.lo; i < cells.hi && i < valid.lo; ++i) row[i] = 0;
  for (Index i = cells.lo > valid.hi ? cells.lo : valid.hi; i < cells.hi; ++i) row[i] = 0;
}

// Folds a row into a total, in an order that does not depend on the compiler.
template <auto combine, class Stored, class T>
inline void reduce(Stored& total, T nothing, const Stored* row, Range cells) {
  constexpr Index lanes = 128 / sizeof(T);
  Stored part[lanes];
  for (Stored& each : part) each = nothing;
  Index i = cells.lo;
  for (; i + lanes <= cells.hi; i += lanes) {
    #pragma omp simd
    for (Index k = 0; k < lanes; ++k) part[k] = combine(part[k], row[i + k]);
  }
  for (Index k = 0; i + k < cells.hi; ++k) part[k] = combine(part[k], row[i + k]);
  for (Index half = lanes / 2; half > 0; half /= 2) {
    for (Index k = 0; k < half; ++k) part[k] = combine(part[k], part[k + half]);
  }
  total = combine(total, part[0]);
}

// Whether a row of floats holds anything but +0.
template <class T>
OM_INLINE bool any(const T* row, Range cells) {
  decltype(wrapping(T{})) seen = 0;
  #pragma omp simd reduction(| : seen)
  for (Index i = cells.lo; i < cells.hi; ++i) {
    decltype(seen) bits;
    memcpy(&bits, row + i, sizeof bits);
    seen |= bits;
  }
  return seen;
}

// How many columns of so many levels a tile should have, where the cache has room for `cells`.
// Cutting a row that nearly fits would cost more than it saves.
OM_INLINE Index columns_in(Index cells, Index levels, Range row) {
  const Index most = maximum(Index(64), minimum(Index(1024), cells / levels & -64));
  return 2 * row.size() <= 3 * most ? row.size() : most;
}

// The layout of scratch memory that holds values for a tile of columns.
template <int D>
struct Columns {
  Index stride[D], cells;

  explicit Columns(const Index (&shape)[D]) {
    stride[D - 1] = 1;
    cells = shape[D - 1] < 16 ? shape[D - 1] : (shape[D - 1] + 15) / 16 * 16 | 16;
    for (int a = D - 2; a >= 0; cells *= shape[a--]) stride[a] = cells;
    cells = (cells + 63) / 64 * 64;
  }

  // Makes an array of the memory after `start` bytes for each cell, with `corner` at its start.
  // Every batch of components gets the same memory, and so does every level of the axis `brief`.
  template <class T, int Rank>
  void lend(Array<T, Rank>& array, u8* memory, Index start, const Index (&corner)[D],
            int brief = -1) const {
    array = {reinterpret_cast<T*>(memory + start * cells), {}};
    for (int a = 0; a < D; ++a) {
      if (a == brief) continue;
      array.stride[Rank - D + a] = stride[a];
      array.data -= corner[a] * stride[a];
    }
  }
};

// Each call lists its points in memory of its own, since earlier ones may still wait for a pass.
template <Index copies, class State>
OM_INLINE Index copy_number(const State& state) { return state.listings % copies; }

// Scattered amounts. The points of a row share a chain.
template <class T, int D, Index cells, Index buckets>
struct Points {
  using Cell = i64[D];
  Listing<T, D, cells, buckets> list;

  void clear() const { memset(list.memory, 0, buckets * sizeof(i64)); }
  void put(Index number, const Cell& cell, T amount) const {
    list.fill(number + 1, cell, amount);
    list.next(number + 1) = list.head(cell, D - 1);
    list.head(cell, D - 1) = number + 1;
  }
  T at(const Cell& cell) const {
    T sum = 0;
    for (i64 k = list.head(cell, D - 1); k; k = list.next(k)) {
      if (list.lies_at(k, cell, D)) sum = add(sum, list.amount(k));
    }
    return sum;
  }

  // `range` of the row through `cell`, which repeats after `period` if that is not zero.
  // Most rows have no point, and share one row of zeros.
  template <class Stored, size_t room>
  const Stored* row(const Cell& cell, Range range, Index period, Stored (&memory)[room]) const {
    alignas(64) static const Stored zeros[room] = {};
    const Index start = range.lo & -Index(64 / sizeof(Stored));
    Stored* sums = nullptr;
    for (i64 k = list.head(cell, D - 1); k; k = list.next(k)) {
      if (!list.lies_at(k, cell, D - 1)) continue;
      if (!sums) sums = static_cast<Stored*>(memset(memory, 0, sizeof memory));
      Index i = list.place(k, D - 1);
      if (period) i = range.lo + wrap(i - range.lo, period);
      for (; range.contains(i); i = period ? i + period : range.hi) {
        sums[i - start] = add(T(sums[i - start]), list.amount(k));
      }
    }
    return from(sums ? sums : zeros, start);
  }
};
