// Arithmetic with NumPy's meaning, for C++ and CUDA. A file gets only the paragraphs that it uses.

// A pack of integers is not one. Its own operators wrap around.
template <class T>
OM_INLINE constexpr bool is_integer() {
  if constexpr (__is_class(T)) return false;
  else return T(0.5f) == T(0);
}

template <class T>
OM_INLINE constexpr bool is_signed() { return T(-1) < T(0); }

// Signed overflow is undefined, so integers are computed unsigned, where they wrap around.
template <class T>
OM_INLINE auto wrapping(T a) {
  if constexpr (sizeof(T) == 8) return u64(a);
  else return u32(a);
}

template <class T>
OM_INLINE T where(bool condition, T a, T b) { return condition ? a : b; }

// Keeps a zero from GCC's front end, whose folding can change the sign of a result.
template <class T>
OM_INLINE T exactly(T a) { return a; }

template <class T>
OM_INLINE T infinity() { return T(OM_INFINITY); }

template <class T>
OM_INLINE T nan() { return T(OM_NAN); }

template <class T>
OM_INLINE auto isnan(T a) { return a != a; }

template <class T>
OM_INLINE bool isinf(T a) { return fabs(a) == infinity<T>(); }

template <class T>
OM_INLINE bool isfinite(T a) { return fabs(a) < infinity<T>(); }

template <class T>
OM_INLINE bool signbit(T a) { return copysign(T(1), a) < 0; }

template <class T>
OM_INLINE T add(T a, T b) {
  if constexpr (is_integer<T>()) return T(wrapping(a) + wrapping(b));
  else return a + b;
}

template <class T>
OM_INLINE T subtract(T a, T b) {
  if constexpr (is_integer<T>()) return T(wrapping(a) - wrapping(b));
  else return a - b;
}

template <class T>
OM_INLINE T multiply(T a, T b) {
  if constexpr (is_integer<T>()) return T(wrapping(a) * wrapping(b));
  else return a * b;
}

template <class T>
OM_INLINE T negative(T a) {
  if constexpr (is_integer<T>()) return T(0 - wrapping(a));
  else return -a;
}

template <class T>
OM_INLINE bool is_negative(T a) {
  if constexpr (is_signed<T>()) return a < 0;
  else return false;
}

template <class T>
OM_INLINE T absolute(T a) { return is_negative(a) ? negative(a) : a; }

template <class T>
OM_INLINE T sign(T a) { return a > 0 ? T(1) : is_negative(a) ? T(-1) : a == 0 ? T(0) : a; }

// b if it is greater than a (or less), and else a.
template <bool up, class T>
OM_INLINE T further(T a, T b) { return (up ? b > a : b < a) ? b : a; }

// Only a NaN in a is passed on.
template <class T>
OM_INLINE T lesser(T a, T b) { return further<false>(a, b); }

template <class T>
OM_INLINE T greater(T a, T b) { return further<true>(a, b); }

template <class T>
OM_INLINE T unless_nan(T test, T a) { return isnan(test) ? test : a; }

// A NaN on either side is passed on.
template <class T>
OM_INLINE T minimum(T a, T b) { return unless_nan(b, further<false>(a, b)); }

template <class T>
OM_INLINE T maximum(T a, T b) { return unless_nan(b, further<true>(a, b)); }

// A NaN on one side is dropped.
template <class T>
OM_INLINE T fmin(T a, T b) { return where(isnan(a), b, further<false>(a, b)); }

template <class T>
OM_INLINE T fmax(T a, T b) { return where(isnan(a), b, further<true>(a, b)); }

template <class T>
OM_INLINE T hypot(T a, T b) {
  const T length = ::hypot(a, b);
#ifdef __CUDA_ARCH__  // whose last bit may take the largest numbers to infinity
  const T longer = fmax(fabs(a), fabs(b)), ratio = fmin(fabs(a), fabs(b)) / longer;
  if (isinf(length) && isfinite(longer)) return longer * sqrt(1 + ratio * ratio);
#endif
  return length;
}

// Has the sign of a. An integer divisor of 0 gives 0, and -1 does not trap.
template <class T>
OM_INLINE T fmod(T a, T b) {
  if constexpr (!is_integer<T>()) return ::fmod(a, b);
  else return b == 0 || (is_signed<T>() && b == T(-1)) ? T(0) : T(a % b);
}

// Has the sign of b.
template <class T>
OM_INLINE T remainder(T a, T b) {
  const T rest = om::fmod(a, b);
  if constexpr (!is_integer<T>()) {
    if (rest == 0) return copysign(T(0), b);
  }
  return rest != 0 && is_negative(rest) != is_negative(b) ? T(rest + b) : rest;
}

template <class T>
OM_INLINE T floor_divide(T a, T b) {
  const T rest = om::fmod(a, b);
  const bool rounded_up = rest != 0 && is_negative(rest) != is_negative(b);
  if constexpr (is_integer<T>()) {
    if (b == 0) return 0;
    return is_signed<T>() && b == T(-1) ? negative(a) : T(a / b - rounded_up);
  } else {
    if (b == 0) return a / b;
    const T quotient = (a - rest) / b - T(rounded_up), whole = floor(quotient);
    if (quotient == 0) return copysign(T(0), a / b);
    return quotient - whole > T(0.5f) ? whole + 1 : whole;
  }
}

// For integers. A negative exponent gives the fraction, truncated.
template <class T>
OM_INLINE T power(T base, T exponent) {
  if (is_negative(exponent)) return absolute(base) != 1 ? T(0) : exponent & 1 ? base : T(1);
  T result = 1;
  for (; exponent != 0; exponent = T(exponent >> 1), base = multiply(base, base)) {
    if (exponent & 1) result = multiply(result, base);
  }
  return result;
}

template <class T>
OM_INLINE T invert(T a) { return T(~a); }

template <class T>
OM_INLINE T bitwise_and(T a, T b) { return T(a & b); }

template <class T>
OM_INLINE T bitwise_or(T a, T b) { return T(a | b); }

template <class T>
OM_INLINE T bitwise_xor(T a, T b) { return T(a ^ b); }

template <class T>
OM_INLINE T left_shift(T a, T bits) {
  return wrapping(bits) < 8 * sizeof(T) ? T(wrapping(a) << bits) : T(0);
}

template <class T>
OM_INLINE T right_shift(T a, T bits) {
  return wrapping(bits) < 8 * sizeof(T) ? T(a >> bits) : T(-is_negative(a));
}

// The first two words of Philox-4x32-10, by Salmon, Moraes, Dror and Shaw.
OM_INLINE u64 philox(u64 low, u64 high, u64 key) {
  u32 a = u32(low), b = u32(low >> 32), c = u32(high), d = u32(high >> 32);
  u32 k0 = u32(key), k1 = u32(key >> 32);
#if defined(__GNUC__) && !defined(__CUDACC__)
  #pragma GCC unroll 10
#endif
  for (int round = 0; round < 10; ++round, k0 += 0x9E3779B9u, k1 += 0xBB67AE85u) {
    const u64 p = u64(a) * 0xD2511F53u, q = u64(c) * 0xCD9E8D57u;
    a = u32(q >> 32) ^ b ^ k0, b = u32(q), c = u32(p >> 32) ^ d ^ k1, d = u32(p);
  }
  return a | u64(b) << 32;
}

// From a float to an integer. Beyond its range comes the nearest end, and NaN gives 0.
template <class T, class Float>
OM_INLINE T saturate(Float x) {
  constexpr T most = T(~u64(0) >> (64 - 8 * sizeof(T) + is_signed<T>())), least = T(~most);
  const bool low = x <= Float(least), high = x >= Float(most);
  return where(low, least, where(high, most, T(where(low | high | isnan(x), Float(0), x))));
}
