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

OM_INLINE Index wrap(Index i, Index n) {
  if (OM_LIKELY(u64(i) < u64(n))) return i;
  i += i < 0 ? n : -n;
  return OM_LIKELY(u64(i) < u64(n)) ? i : (i % n + n) % n;
}

OM_INLINE Index clamp(Index i, Index n) { return i < 0 ? 0 : i < n ? i : n - 1; }

// A rule turns the value of a cell inside into that of the cell d places outside. That cell is the
// edge cell itself, or the mirror image in the last face or in the edge cell.
enum class About { edge, face, cell };

template <class T>
struct Fixed {
  T c;
  static constexpr About about = About::edge;
  OM_INLINE T operator()(T, Index) const { return c; }
};

struct Clamp {
  static constexpr About about = About::edge;
  template <class T>
  OM_INLINE T operator()(T u, Index) const { return u; }
};

template <About plane, int parity>
struct Mirror {
  static constexpr About about = plane;
  template <class T>
  OM_INLINE T operator()(T u, Index) const { return parity > 0 ? u : negative(u); }
};

template <class T>
struct Dirichlet {
  T c;
  static constexpr About about = About::face;
  OM_INLINE T operator()(T u, Index) const { return subtract(multiply(T(2), c), u); }
};

template <class T>
struct Neumann {
  T g;
  static constexpr About about = About::face;
  OM_INLINE T operator()(T u, Index d) const { return add(u, multiply(T(2 * d - 1), g)); }
};

// The position whose value a rule uses for i, which lies beyond the lower end. A mirror's image
// of an image is the original.
template <class Rule>
OM_INLINE Index image(Index i, Index n) {
  if (Rule::about == About::face) return -1 - i;
  return Rule::about == About::cell && n > 1 ? -i : 0;
}

// The same for an i beyond either end. One that is inside stays where it is.
template <class Lower, class Upper>
OM_INLINE Index bounce(Index i, Index n) {
  return i < 0 ? image<Lower>(i, n) : i < n ? i : n - 1 - image<Upper>(n - 1 - i, n);
}

template <class Rule, class T>
OM_INLINE T apply(Rule rule, T value, Index d) { return rule(value, d); }

// The value at any i of an axis of n cells, where `inside` gives those from 0 to n - 1.
template <class Lower, class Upper, class Inside>
OM_INLINE auto pad(Index i, Index n, Lower lower, Upper upper, Inside inside) {
  // On a short axis an image may lie past the other end. Follow it in, then apply the rules out.
  Index source = bounce<Lower, Upper>(i, n), outside = i, bounces = 0;
  for (; !OM_LIKELY(u64(source) < u64(n)); ++bounces) {
    outside = source;
    source = bounce<Lower, Upper>(source, n);
  }
  auto value = inside(source);
  for (; !OM_LIKELY(bounces == 0); --bounces) {
    const bool below = outside < 0;
    value = below ? apply(lower, value, -outside) : apply(upper, value, outside - n + 1);
    outside = below ? n - 1 - image<Upper>(n - 1 - outside, n) : image<Lower>(outside, n);
  }
  return i < 0 ? apply(lower, value, -i) : i < n ? value : apply(upper, value, i - n + 1);
}

// The cell of which i is a copy, for rules that change no value.
template <class Lower, class Upper>
OM_INLINE Index fold(Index i, Index n, Lower lower, Upper upper) {
  return pad(i, n, lower, upper, [](Index j) { return j; });
}

template <class T, class Lower, class Upper>
OM_COLD T ruled_again(T value, Index i, Index n, Lower lower, Upper upper) {
  return pad(i, n, lower, upper, [&](Index) { return value; });
}

// What the rules make for i of `value`, which comes from the cell that `fold` gives.
template <class T, class Lower, class Upper>
OM_INLINE T ruled(T value, Index i, Index n, Lower lower, Upper upper) {
  return i < 0 ? lower(value, -i) : i < n ? value : upper(value, i - n + 1);
}

// The same where the axis may be so short that an image lies past its other end.
template <class T, class Lower, class Upper>
OM_INLINE T ruled_far(T value, Index i, Index n, Lower lower, Upper upper) {
  if (!OM_LIKELY(-n < i && i < 2 * n - 1)) return ruled_again(value, i, n, lower, upper);
  return ruled(value, i, n, lower, upper);
}

// Cells with amounts, in a hash table of chains. Zero ends a chain, so numbers start from 1.
template <class T, int D, Index cells, Index buckets>
struct Listing {
  using Cell = i64[D];
  i64* memory;

  OM_INLINE i64& head(const Cell& cell, int axes) const {
    u32 hash = 0;
    for (int a = 0; a < D - 1; ++a) hash = (hash + u32(cell[a])) * 0x9E3779B1u;
    return memory[((hash >> 8) + (axes == D ? u32(cell[D - 1]) : 0)) & (buckets - 1)];
  }
  OM_INLINE i64* record(i64 number) const { return memory + buckets + (number - 1) * (2 + D); }
  OM_INLINE i64& next(i64 number) const { return record(number)[0]; }
  OM_INLINE i64 place(i64 number, int axis) const { return record(number)[2 + axis]; }
  OM_INLINE T amount(i64 number) const {
    T value;
    memcpy(&value, record(number) + 1, sizeof value);
    return value;
  }
  OM_INLINE bool lies_at(i64 number, const Cell& cell, int axes) const {
    bool same = true;
    for (int a = 0; a < axes; ++a) same &= place(number, a) == cell[a];
    return same;
  }
  OM_INLINE void fill(i64 number, const Cell& cell, T value) const {
    memcpy(record(number) + 1, &value, sizeof value);
    for (int a = 0; a < D; ++a) record(number)[2 + a] = cell[a];
  }
};
