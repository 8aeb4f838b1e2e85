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

// Cuts a range into pieces of at most `most` cells.
struct Tiles {
  Range whole;
  Index most;

  Tiles(Range range, Index limit) : whole(range), most(limit) {}
  Index end_of(Index i) const { return i + most < whole.hi ? i + most : whole.hi; }
  Cursor<Tiles> begin() const { return {*this, {whole.lo, end_of(whole.lo)}}; }
  Index end() const { return whole.hi; }
};

// Cuts a row into one long span within `direct`, and single vectors where it leaves that.
template <int lanes>
struct Spans {
  Range row, direct;

  OM_INLINE Spans(Range whole, Range safe) : row(whole), direct(safe) {}
  OM_INLINE Index end_of(Index i) const {
    if (direct.contains(Range{i, row.hi})) return row.hi;
    if (direct.contains(Range{i, i + lanes})) return i + ((direct.hi - i) & -lanes);
    return i + lanes < row.hi ? i + lanes : row.hi;
  }
  OM_INLINE Cursor<Spans> begin() const { return {*this, {row.lo, end_of(row.lo)}}; }
  OM_INLINE Index end() const { return row.hi; }
};

template <int lanes>
OM_INLINE Range in_vectors(Range cells) {
  return {cells.lo, cells.lo + ((cells.size() + lanes - 1) & -lanes)};
}

// The place in a ring of plane i, which may be negative.
template <int planes>
OM_INLINE Index slot(Index i) { return Index(u64(i + (Index(planes) << 48)) % planes); }

// A pointer whose index `start` is the first element of `memory`.
template <class T>
OM_INLINE T* from(T* memory, Index start) { return memory - start; }

template <class T, class Value>
inline const T* gather(T* memory, Range cells, Value value) {
  for (Index i = cells.lo; i < cells.hi; ++i) memory[i - cells.lo] = value(i);
  return from(memory, cells.lo);
}

// The row itself if it has all of `cells`, or else a copy of those, padded by `value`.
template <class T, class Value>
OM_INLINE const T* window(const T* row, Range has, Range cells, T* memory, Value value) {
  if (has.contains(cells)) return row;
  return gather(memory, cells, [&](Index i) { return has.contains(i) ? row[i] : T(value(i)); });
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
