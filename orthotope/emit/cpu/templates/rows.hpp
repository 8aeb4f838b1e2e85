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

// Cuts a range into the part that lies in `inside`, and single steps on either side of that.
struct Runs {
  Range whole, inside;
  Index step;

  OM_INLINE Index end_of(Index i) const {
    const Index last = minimum(inside.hi, whole.hi) - 1;
    return inside.contains(i) ? last - (last - i) % step + step : i + step;
  }
  OM_INLINE Cursor<Runs> begin() const { return {*this, {whole.lo, end_of(whole.lo)}}; }
  OM_INLINE Index end() const { return whole.hi; }
};

// The cells of a type in one of the processor's vectors.
template <class T>
OM_INLINE constexpr int lanes() { return OM_VECTOR_BYTES / sizeof(T); }

// The cells of a row that lie `inside`, less what makes whole vectors of the rest at each end.
template <class T>
OM_INLINE Range between(Range cells, Range inside) {
  constexpr Index n = lanes<T>();
  const Range within = cells & inside;
  const Range middle = cells.grown(-((cells.lo - within.lo) & -n), (within.hi - cells.hi) & -n);
  return middle.size() > 0 ? middle : Range{};
}

// What lies before and after `middle`, if anything does.
struct Rest {
  Range whole, middle;
  Range ends[2] = {{whole.lo, middle.lo}, {middle.hi, whole.hi}};

  OM_INLINE const Range* begin() const { return ends + (ends[0].size() == 0); }
  OM_INLINE const Range* end() const { return ends + 1 + (ends[1].size() > 0); }
};

// The whole vectors that cover `cells`, when one of them starts at `origin`.
template <class T>
OM_INLINE Range in_vectors(Range cells, Index origin) {
  constexpr Index n = lanes<T>();
  return {origin + ((cells.lo - origin) & -n), origin - ((origin - cells.hi) & -n)};
}

// An index at which a row starts a cache line.
template <class T>
OM_INLINE Index line_start(const T* row) { return Index(-uintptr_t(row) % 64 / sizeof(T)); }

// The slot that came so many turns before, among `count` that take turns.
template <Index count>
OM_INLINE Index earlier(Index slot, Index turns) { return slot - turns + (slot < turns) * count; }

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

// The same, with its origin hidden. Rows at constant distances from it then share its register.
template <class T>
OM_INLINE T* base(T* memory, Index start) {
  memory -= start;
  asm("" : "+r"(memory));
  return memory;
}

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

// Copies those cells of a row that lie on a comb to their entries.
template <class T>
__attribute__((noinline)) void put(T* table, Comb comb, const T* row, Range cells) {
  cells = cells & Range{comb.first, comb.stop};
  cells.lo += (cells.lo - comb.first) & comb.shift;
  const Index count = (cells.size() + comb.shift) >> comb.shift;
  if (count <= 0) return;
  T* const to = table + comb.entry(cells.lo);
  const T* const from = row + cells.lo;
  if (comb.stride != 1) {
    for (Index k = 0; k < count; ++k) to[k * comb.stride] = from[k << comb.shift];
  } else if (comb.shift) {
    #pragma omp simd
    for (Index k = 0; k < count; ++k) to[k] = from[2 * k];
  } else {
    memcpy(to, from, size_t(count) * sizeof(T));
  }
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

struct Cycle {
  template <class T>
  OM_INLINE T at(const T* cells, Index n, Index i) const { return cells[wrap(i, n)]; }
};

template <class Lower, class Upper>
struct Walls {
  Lower lower;
  Upper upper;

  template <class T>
  OM_COLD T at(const T* cells, Index n, Index i) const {
    return pad(i, n, lower, upper, [&](Index j) { return cells[j]; });
  }

  // The cell d places beyond an end, in a row that is longer than that.
  template <bool is_upper, class T>
  OM_INLINE T near(const T* cells, Index n, Index d) const {
    if (is_upper) return apply(upper, cells[n - 1 - image<Upper>(-d, d + 1)], d);
    return apply(lower, cells[image<Lower>(-d, d + 1)], d);
  }
};

// A row of n cells, with what lies beyond its ends.
template <class T, class Ends>
struct Row {
  const T* cells;
  Index n;
  Ends ends;
  bool is_padded;  // then the cells beyond them are in memory too

  OM_INLINE T operator[](Index i) const {
    return OM_LIKELY(u64(i) < u64(n)) || is_padded ? cells[i] : Ends(ends).at(cells, n, i);
  }
};

template <class T>
OM_INLINE Row<T, Cycle> row(const T* cells, Index n, bool is_padded) {
  return {cells, n, {}, is_padded};
}

template <class T, class Lower, class Upper>
OM_INLINE auto row(const T* cells, Index n, bool is_padded, Lower lower, Upper upper) {
  return Row<T, Walls<Lower, Upper>>{cells, n, {lower, upper}, is_padded};
}

template <class T>
OM_INLINE void copy_cells(T* to, const T* from, Range cells) {
  #pragma omp simd
  for (Index i = cells.lo; i < cells.hi; ++i) to[i] = from[i];
}

template <class T>
OM_INLINE void copy_ghosts(T* copy, const Row<T, Cycle>& row, Range cells) {
  for (Index i = cells.lo, start; i < cells.hi; i = start + row.n) {
    start = i - wrap(i, row.n);
    copy_cells(copy, from(row.cells, start), {i, minimum(cells.hi, start + row.n)});
  }
}

template <class T, class Ends>
OM_INLINE void copy_ghosts(T* copy, const Row<T, Ends>& row, Range cells) {
  for (Index i = cells.lo; i < cells.hi; ++i) {
    const Index d = i < 0 ? -i : i - row.n + 1;
    if (d >= row.n) copy[i] = row[i];
    else if (i < 0) copy[i] = row.ends.template near<false>(row.cells, row.n, d);
    else copy[i] = row.ends.template near<true>(row.cells, row.n, d);
  }
}

// The row itself if it has all of `cells`, or else a padded copy of those.
template <class T, class Ends>
__attribute__((noinline)) const T* window(Row<T, Ends> row, Range cells, T* memory) {
  if (row.is_padded || Range{0, row.n}.contains(cells)) return row.cells;
  T* copy = from(memory, cells.lo & -Index(64 / sizeof(T)));  // as well aligned as the row
  copy_ghosts(copy, row, {cells.lo, minimum(cells.hi, Index(0))});
  copy_cells(copy, row.cells, cells & Range{0, row.n});
  copy_ghosts(copy, row, {maximum(cells.lo, row.n), cells.hi});
  return copy;
}

template <class T>
OM_INLINE void zero_outside(T* row, Range cells, Range valid) {
  for (Index i = cells.lo; i < cells.hi && i < valid.lo; ++i) row[i] = 0;
  for (Index i = cells.lo > valid.hi ? cells.lo : valid.hi; i < cells.hi; ++i) row[i] = 0;
}

// Rounds once, if the processor has an instruction for that.
template <class T>
OM_INLINE T fused(T a, T b, T c) {
#if defined(__FMA__) || defined(__ARM_FEATURE_FMA) || defined(__FP_FAST_FMA)
  if constexpr (sizeof(T) == 4) return __builtin_fmaf(a, b, c);
  else return __builtin_fma(a, b, c);
#else
  return a * b + c;
#endif
}

template <class A, class B, class C>
OM_INLINE auto fma(A a, B b, C c) {
  using Cells = decltype(a * b + c);
  return fused(Cells(a), Cells(b), Cells(c));
}

// A sum of doubles that rounds nothing until it is read, so that their order does not matter.
class ExactSum {
 public:
  ExactSum(double = 0) {}

  void add(double x) {
    u64 bits;
    memcpy(&bits, &x, sizeof bits);
    const int exponent = int(bits >> 52 & 2047), place = exponent - (exponent > 0);
    if (exponent == 2047) {
      not_finite_ += x;
      return;
    }
    const u64 whole = (bits << 12 >> 12) | u64(exponent > 0) << 52;
    for (int k = 0, shift = place % width; k < 4; ++k) {
      const i64 digit = i64(k ? whole >> 1 >> minimum(k * width - shift - 1, 63) : whole << shift);
      digits_[place / width + k] += bits >> 63 ? -(digit & mask) : digit & mask;
    }
  }

  void add(const ExactSum& other) {
    not_finite_ += other.not_finite_;
    for (int k = 0; k < count; ++k) digits_[k] += other.digits_[k];
  }

  explicit operator double() const {
    if (not_finite_ != 0) return not_finite_;
    i64 carry = 0;
    for (const i64 digit : digits_) carry = (carry + digit) >> width;
    const int sign = carry < 0 ? -1 : 1;
    double sum = 0;
    carry = 0;
    for (int k = 0; k < count; ++k, carry >>= width) {
      carry += sign * digits_[k];
      if (carry & mask) sum += __builtin_ldexp(double(carry & mask), k * width - 1074);
    }
    return sign * sum;
  }

 private:
  static constexpr int width = 24, count = 90;  // bits in a digit, whose other bits hold carries
  static constexpr i64 mask = (1 << width) - 1;
  i64 digits_[count] = {};
  double not_finite_ = 0;
};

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

// Each call has its own points and totals, since earlier calls may still wait for a pass.
// Each that is counted adds a job, so one more copy than a pass has jobs is enough.
template <Index copies, class State> [[gnu::pure]]
OM_INLINE Index copy_number(const State& state) { return state.calls % copies; }

// Scattered amounts, with one record for each cell that has any. A record is in two chains: that of
// its cell, and that of its segment of a row. So no work grows faster than the points and the grid.
// A grid that has no more cells than there are buckets keeps its amounts in those.
template <class T, int D, Index buckets>
struct Points {
  using Cell = i64[D];
  static constexpr Index segment = 1024, half = buckets / 2;
  Listing<T, D, buckets> list;
  Index extent[D], cells = 1;

  Points(i64* memory, const Index (&sizes)[D]) : list{memory} {
    for (int a = 0; a < D; ++a) cells *= extent[a] = sizes[a];
  }
  bool is_dense() const { return cells <= buckets; }
  // Where a dense grid has a cell, if it does.
  i64* place(const Cell& cell) const {
    Index number = 0;
    for (int a = 0; a < D; ++a) {
      if (u64(cell[a]) >= u64(extent[a])) return nullptr;
      number = number * extent[a] + cell[a];
    }
    return list.memory + number;
  }
  static T held(const i64* word) {
    T amount = T(0);
    if (word) memcpy(&amount, word, sizeof amount);
    return amount;
  }
  i64& of_cell(const Cell& cell) const { return list.memory[list.hash(cell, cell[D - 1]) % half]; }
  i64& of_segment(const Cell& cell, Index i) const {
    return list.memory[half + list.hash(cell, i / segment) % half];
  }
  i64 find(const Cell& cell) const {
    i64 k = of_cell(cell);
    while (k && !list.lies_at(k, cell, D)) k = list.next(k);
    return k;
  }
  void clear() const { memset(list.memory, 0, minimum(cells, buckets + 1) * sizeof(i64)); }
  void put(Index, const Cell& cell, T amount) const {
    if (is_dense()) {
      amount = add(held(place(cell)), amount);
      if (i64* word = place(cell)) memcpy(word, &amount, sizeof amount);
      return;
    }
    if (const i64 k = find(cell)) return list.set(k, add(list.amount(k), amount));
    const i64 k = ++list.memory[buckets];
    i64 &first = of_cell(cell), &near = of_segment(cell, cell[D - 1]);
    list.fill(k, cell, add(T(0), amount));
    list.next(k) = first, list.next(k, 1) = near;
    first = near = k;
  }
  T at(const Cell& cell) const {
    if (is_dense()) return held(place(cell));
    const i64 k = find(cell);
    return k ? list.amount(k) : T(0);
  }
  // `range` of the row through `cell`, which repeats after `period` if that is not zero.
  // Most rows have no point, and share one row of zeros.
  template <class Stored, size_t room>
  const Stored* row(const Cell& cell, Range range, Index period, Stored (&memory)[room]) const {
    alignas(64) static const Stored zeros[room] = {};
    const Index start = range.lo & -Index(64 / sizeof(Stored));
    Stored* sums = nullptr;
    for (Index i = period ? range.lo : maximum(range.lo, Index(0)); i < range.hi;) {
      const Index j = period ? wrap(i, period) : i;
      const Index end = minimum(j / segment * segment + segment, j + range.hi - i);
      const Range piece{j, period ? minimum(end, period) : end};
      const auto take = [&](Index place, T amount) {
        if (!sums) sums = static_cast<Stored*>(memset(memory, 0, sizeof memory));
        sums[place + i - j - start] = amount;
      };
      i64 k = is_dense() ? 1 : of_segment(cell, j);
      for (int links = 0; !is_dense() && k && links < 32; k = list.next(k, 1), ++links) {
        const Index place = list.place(k, D - 1);
        if (list.lies_at(k, cell, D - 1) && piece.contains(place)) take(place, list.amount(k));
      }
      // Each link waits for memory. In a crowd it is quicker to look at every cell.
      Cell each;
      memcpy(each, cell, sizeof each);
      for (i64& x = each[D - 1] = piece.lo; k && x < piece.hi; ++x) take(x, at(each));
      i += piece.size();
    }
    return from(sums ? sums : zeros, start);
  }
};
