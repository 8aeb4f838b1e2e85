// Explicit vectors, with NumPy's arithmetic. A file gets only the paragraphs that it uses.

template <class T, int n>
struct Lanes {
  typedef T Vector __attribute__((vector_size(n * sizeof(T))));
  typedef T Unaligned __attribute__((vector_size(n * sizeof(T)), aligned(sizeof(T))));

  // Compilers make one instruction of this, where there is one.
  template <class Function>
  OM_INLINE static Vector of(Function lane) {
    Vector all{};
    #pragma GCC unroll 64
    for (int k = 0; k < n; ++k) all[k] = T(lane(k));
    return all;
  }
};

// The type in which T's arithmetic has no overflow.
template <class T>
OM_INLINE auto modular() {
  if constexpr (!is_integer<T>()) return T();
  else if constexpr (sizeof(T) == 1) return u8();
  else if constexpr (sizeof(T) == 2) return u16();
  else return wrapping(T());
}

// GCC goes lane by lane unless it is led through the types in between.
template <class To, int n, class Vector>
OM_INLINE auto converted(Vector a) {
  constexpr size_t from = sizeof(a[0]), to = sizeof(To);
  constexpr bool from_float = !is_integer<decltype(+a[0])>(), to_float = !is_integer<To>();
  if constexpr ((from < 4 && to_float) || (to < 4 && (from_float || from == 8))) {
    return converted<To, n>(converted<i32, n>(a));
#if defined(__AVX512BW__)
  } else if constexpr (from == 4 && to == 1) {
    return __builtin_convertvector(a, typename Lanes<To, n>::Vector);
#endif
  } else if constexpr (from == 4 && to == 1) {
    return converted<To, n>(converted<i16, n>(a));
  } else {
    return Lanes<To, n>::of([&](int k) OM_INLINE_BODY { return a[k]; });
  }
}

// Bools, each as wide as a T, and with all its bits set or none.
template <class T, int n>
struct Mask {
  using Vector = decltype(typename Lanes<T, n>::Vector{} < typename Lanes<T, n>::Vector{});
  Vector v;

  OM_INLINE Mask(Vector lanes) : v(lanes) {}
  OM_INLINE Mask(bool all) : v(all ? ~Vector{} : Vector{}) {}
  template <class U>
  OM_INLINE Mask(Mask<U, n> other) : v(Vector(resized(other.v))) {}
  OM_INLINE Mask operator!() const { return ~v; }
  OM_INLINE Mask operator&(Mask b) const { return v & b.v; }
  OM_INLINE Mask operator|(Mask b) const { return v | b.v; }
  OM_INLINE Mask operator!=(Mask b) const { return v ^ b.v; }

  template <class Other>
  OM_INLINE static auto resized(Other a) {
    if constexpr (sizeof(a) == sizeof(v)) return a;
    else if constexpr (sizeof(T) == 8) return converted<i64, n>(a);
    else if constexpr (sizeof(T) == 4) return converted<i32, n>(a);
    else return converted<decltype(modular<T>()), n>(a);
  }
};

// n neighbouring cells in one register.
template <class T, int n>
struct Pack {
  using Vector = typename Lanes<T, n>::Vector;
  using Modular = typename Lanes<decltype(modular<T>()), n>::Vector;
  using Test = Mask<T, n>;
  using Bits = typename Test::Vector;
  Vector v;

  OM_INLINE Pack(Vector lanes) : v(lanes) {}
  OM_INLINE Pack(T all) : v(all - Vector{}) {}
  OM_INLINE static Pack load(const T* p) {
    return Vector(*(const typename Lanes<T, n>::Unaligned*)p);
  }
  OM_INLINE void store(T* p) const { *(typename Lanes<T, n>::Unaligned*)p = v; }

  OM_INLINE friend Pack operator-(Pack a) { return Vector(-Modular(a.v)); }
  OM_INLINE friend Pack operator+(Pack a, Pack b) { return Vector(Modular(a.v) + Modular(b.v)); }
  OM_INLINE friend Pack operator-(Pack a, Pack b) { return Vector(Modular(a.v) - Modular(b.v)); }
  OM_INLINE friend Pack operator*(Pack a, Pack b) { return Vector(Modular(a.v) * Modular(b.v)); }
  OM_INLINE friend Pack operator/(Pack a, Pack b) { return a.v / b.v; }
  OM_INLINE friend Pack operator~(Pack a) { return Vector(~Bits(a.v)); }
  OM_INLINE friend Pack operator&(Pack a, Pack b) { return Vector(Bits(a.v) & Bits(b.v)); }
  OM_INLINE friend Pack operator|(Pack a, Pack b) { return Vector(Bits(a.v) | Bits(b.v)); }
  OM_INLINE friend Pack operator^(Pack a, Pack b) { return Vector(Bits(a.v) ^ Bits(b.v)); }
  OM_INLINE friend Test operator<(Pack a, Pack b) { return a.v < b.v; }
  OM_INLINE friend Test operator>(Pack a, Pack b) { return a.v > b.v; }
  OM_INLINE friend Test operator<=(Pack a, Pack b) { return a.v <= b.v; }
  OM_INLINE friend Test operator>=(Pack a, Pack b) { return a.v >= b.v; }
  OM_INLINE friend Test operator==(Pack a, Pack b) { return a.v == b.v; }
  OM_INLINE friend Test operator!=(Pack a, Pack b) { return a.v != b.v; }
  OM_INLINE friend Pack fabs(Pack a) { return a & ~Pack(T(-0.0)); }
  OM_INLINE friend Pack sqrt(Pack a) {
    return Lanes<T, n>::of([&](int k) OM_INLINE_BODY {
      return sizeof(T) == 4 ? T(__builtin_sqrtf(float(a.v[k]))) : T(__builtin_sqrt(a.v[k]));
    });
  }
  OM_INLINE friend Pack floor(Pack a) { return a.template whole<9>(); }
  OM_INLINE friend Pack ceil(Pack a) { return a.template whole<10>(); }
  OM_INLINE friend Pack trunc(Pack a) { return a.template whole<11>(); }

  // The modes are x86's. GCC would go lane by lane.
  template <int mode>
  OM_INLINE Pack whole() const {
#ifdef __AVX__
    if constexpr (sizeof(v) >= 16) {
      constexpr bool single = sizeof(T) == 4, wide = sizeof(v) == 64;
      Vector all;
      if constexpr (wide && single) asm("vrndscaleps %2, %1, %0" : "=v"(all) : "v"(v), "i"(mode));
      else if constexpr (wide) asm("vrndscalepd %2, %1, %0" : "=v"(all) : "v"(v), "i"(mode));
      else if constexpr (single) asm("vroundps %2, %1, %0" : "=x"(all) : "x"(v), "i"(mode));
      else asm("vroundpd %2, %1, %0" : "=x"(all) : "x"(v), "i"(mode));
      return all;
    }
#endif
    return Lanes<T, n>::of([&](int k) OM_INLINE_BODY {
      const double x = v[k];
      return mode == 9 ? __builtin_floor(x) : mode == 10 ? __builtin_ceil(x) : __builtin_trunc(x);
    });
  }
};

template <int n>
OM_INLINE bool are_consecutive(Pack<i64, n> numbers) {
  const i64 first = numbers.v[0];
  const auto gaps = numbers.v - Lanes<i64, n>::of([](int k) OM_INLINE_BODY { return k; }) - first;
#if defined(__AVX512F__) && !defined(__clang__)
  if constexpr (n == 8) {
    using Words = long long __attribute__((vector_size(64)));
    return !__builtin_ia32_ptestmq512(Words(gaps), Words(gaps), 0xff);
  }
#endif
  i64 any = 0;
  #pragma GCC unroll 8
  for (int k = 1; k < n; ++k) any |= gaps[k];
  return !any;
}

template <class T>
OM_INLINE T fetched(const T* data, Index offset, Index) { return data[offset]; }

// Single loads are no slower than an instruction that gathers.
template <class T, int n>
OM_INLINE Pack<T, n> fetched(const T* data, Pack<i64, n> offsets, Index ahead) {
  if (!ahead && are_consecutive(offsets)) return Pack<T, n>::load(data + offsets.v[0]);
  __builtin_prefetch((const void*)(uintptr_t(data + offsets.v[0]) + ahead * sizeof(T)), 0, 2);
  return Lanes<T, n>::of([&](int k) OM_INLINE_BODY { return data[offsets.v[k]]; });
}

// An array's cells, at indices of which some are packs. A later row will likely want those below.
template <class T, int Rank, class... Indices>
OM_INLINE auto gathered(const Array<T, Rank>& array, Indices... indices) {
  decltype((i64() + ... + indices)) offset = i64();
  int k = 0;
  ((offset = offset + indices * i64(k + 1 < Rank ? array.stride[k] : 1), ++k), ...);
  return fetched(array.data, offset, Rank > 1 ? 2 * array.stride[Rank > 1 ? Rank - 2 : 0] : 0);
}

template <class T>
OM_INLINE T held(T a) { return a; }

// Keeps GCC from loading a pack again for each of its uses.
template <class T, int n>
OM_INLINE Pack<T, n> held(Pack<T, n> a) {
#if defined(__AVX__) && !defined(__clang__)
  if constexpr (sizeof(a) >= 16) asm("" : "+v"(a.v));
#endif
  return a;
}

template <class U, class T, int n>
OM_INLINE Pack<T, n> where(Mask<U, n> condition, Pack<T, n> a, Pack<T, n> b) {
  return Mask<T, n>(condition).v ? a.v : b.v;
}

template <class T, int n>
OM_INLINE Pack<T, n> fused(Pack<T, n> a, Pack<T, n> b, Pack<T, n> c) {
#if defined(__clang__)
  #pragma clang fp contract(on)
  return a.v * b.v + c.v;
#else
  [[maybe_unused]] constexpr bool single = sizeof(T) == 4;
#ifdef __AVX512F__  // on all lanes, in the present rounding mode
  if constexpr (sizeof(a) == 64) {
    if constexpr (single) return __builtin_ia32_vfmaddps512_mask(a.v, b.v, c.v, -1, 4);
    else return __builtin_ia32_vfmaddpd512_mask(a.v, b.v, c.v, -1, 4);
  }
#endif
#ifdef __FMA__
  if constexpr (sizeof(a) == 32 && single) return __builtin_ia32_vfmaddps256(a.v, b.v, c.v);
  if constexpr (sizeof(a) == 32 && !single) return __builtin_ia32_vfmaddpd256(a.v, b.v, c.v);
#endif
  return Lanes<T, n>::of([&](int k) OM_INLINE_BODY { return fused<T>(a.v[k], b.v[k], c.v[k]); });
#endif
}

template <class To, class T>
OM_INLINE To cast(T a) { return To(a); }

template <class To, class T, int n>
OM_INLINE Pack<To, n> cast(Pack<T, n> a) { return converted<To, n>(a.v); }

template <class To, class T, int n>
OM_INLINE Pack<To, n> cast(Mask<T, n> a) {
  using Cells = Pack<To, n>;
  return Cells(To(1)) & typename Cells::Vector(Mask<To, n>(a).v);
}

template <class To, class T, int n>
OM_INLINE Pack<To, n> saturate(Pack<T, n> x) {
  constexpr To most = To(~u64(0) >> (64 - 8 * sizeof(To) + is_signed<To>())), least = To(~most);
  auto low = x <= T(least), high = x >= T(most);
  auto inside = cast<To>(where(low | high | isnan(x), Pack<T, n>(T(0)), x));
  return where(low, Pack<To, n>(least), where(high, Pack<To, n>(most), inside));
}

template <class T, int n>
OM_INLINE Pack<T, n> absolute(Pack<T, n> a) { return is_signed<T>() ? where(a < T(0), -a, a) : a; }

// For the same number of bits in all lanes, and fewer than a T has.
template <class T, int n>
OM_INLINE Pack<T, n> left_shift(Pack<T, n> a, Pack<T, n> bits) {
  return typename Pack<T, n>::Vector(typename Pack<T, n>::Modular(a.v) << int(bits.v[0]));
}

template <class T, int n>
OM_INLINE Pack<T, n> right_shift(Pack<T, n> a, Pack<T, n> bits) { return a.v >> int(bits.v[0]); }

template <bool up, class T, int n>
OM_INLINE Pack<T, n> further(Pack<T, n> a, Pack<T, n> b) {
#if defined(__AVX__) && !defined(__clang__)  // GCC does not find the one instruction for floats
  if constexpr (!is_integer<T>() && sizeof(a) >= 16) {
    constexpr bool single = sizeof(T) == 4;
    auto best = a.v;
    if constexpr (up && single) asm("vmaxps %2, %1, %0" : "=v"(best) : "v"(b.v), "v"(a.v));
    else if constexpr (up) asm("vmaxpd %2, %1, %0" : "=v"(best) : "v"(b.v), "v"(a.v));
    else if constexpr (single) asm("vminps %2, %1, %0" : "=v"(best) : "v"(b.v), "v"(a.v));
    else asm("vminpd %2, %1, %0" : "=v"(best) : "v"(b.v), "v"(a.v));
    return best;
  }
#endif
  return (up ? b.v > a.v : b.v < a.v) ? b.v : a.v;
}

// A lane with every bit set is a NaN, and an `or` is cheaper than a choice.
template <class T, int n>
OM_INLINE Pack<T, n> unless_nan(Pack<T, n> test, Pack<T, n> a) {
  return a | typename Pack<T, n>::Vector(isnan(test).v);
}

// Every other term of exp's series, so that two short chains of instructions run side by side.
template <int term, int last, class T, int n>
OM_INLINE Pack<T, n> series(Pack<T, n> square, double factor) {
  [[maybe_unused]] const double next = factor / (term + 1) / (term + 2);
  if constexpr (term == last) return T(factor);
  else return fma(square, series<term + 2, last>(square, next), T(factor));
}

// exp(x) is 2^k exp(r), with |r| below ln(2) / 2, where Taylor's series is short.
template <class T, int n>
OM_INLINE Pack<T, n> exp(Pack<T, n> x) {
  using Cells = Pack<T, n>;
  constexpr bool single = sizeof(T) == 4;
  using Words = typename Lanes<decltype(wrapping(T{})), n>::Vector;
  // Adding this rounds to a whole number, and leaves that plus twice the bias in the lowest bits.
  constexpr T shift = single ? 0x1.8p23 + 2 * 127 : 0x1.8p52 + 2 * 1023;
  constexpr int digits = single ? 23 : 52;
  x = further<false>(further<true>(x, Cells(T(single ? -104 : -746))), Cells(T(single ? 89 : 710)));
  Cells shifted = fma(x, T(1.4426950408889634), shift), k = shifted - shift;
  Cells r = fma(k, T(2.1219444005469057e-4), fma(k, T(-0.693359375), x)), square = r * r;
  // Two factors, each with half the exponent, reach the subnormals and infinity.
  const Words half = Words(shifted.v) << (digits - 1), lower = half & ~wrapping(T{}) << digits;
  Cells first = typename Cells::Vector(lower), second = typename Cells::Vector(half + half - lower);
  Cells even = series<2, single ? 6 : 12>(square, 1. / 2);
  Cells odd = series<3, single ? 7 : 13>(square, 1. / 6);
  return fma(fma(square, fma(r, odd, even), r), first, first) * second;
}

// A single cell gets the bits that it would have in a pack.
template <class T>
OM_INLINE T exp(T x) { return exp(Pack<T, lanes<T>()>(x)).v[0]; }
