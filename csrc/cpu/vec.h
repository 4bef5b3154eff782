// The vector type that the kernels are written over, and its few operations.
//
// Everything in the kernel headers has internal linkage and uses no library template. Otherwise the linker
// could keep an AVX-512 copy of some shared function and run it on a CPU without AVX-512.
#pragma once

#include <math.h>
#include <string.h>
#include <sys/mman.h>

#include <cstdint>
#include <new>

#if defined(__SSE2__)
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

#define INLINE inline __attribute__((always_inline))
#define UNROLL _Pragma("GCC unroll 16")
#define ROLLED _Pragma("GCC unroll 1")

namespace reformer {
namespace {

constexpr int kLanes = REFORMER_LANES;
constexpr int kGrain = 2 * kLanes;  // rows of activations are padded to a multiple of this

template <typename T, int N>
struct VectorOf {
  typedef T type __attribute__((vector_size(sizeof(T) * N)));
};
using Floats = VectorOf<float, kLanes>::type;
using Ints = VectorOf<int32_t, kLanes>::type;
using Words = VectorOf<uint32_t, kLanes>::type;  // in each lane, 4 bytes, 2 halves or a wrapping sum
using Halves = VectorOf<int16_t, 2 * kLanes>::type;
using UnsignedHalves = VectorOf<uint16_t, 2 * kLanes>::type;

constexpr float kLog2E = 1.44269504f, kMasked = -1e30f;

template <typename T>
INLINE T least(T a, T b) {
  return a < b ? a : b;
}
template <typename T>
INLINE T most(T a, T b) {
  return a > b ? a : b;
}
INLINE int64_t padded(int64_t n, int64_t multiple = kLanes) {
  return (n + multiple - 1) / multiple * multiple;
}

template <typename V = Floats>
INLINE V load(const void* from) {
  V v;
  memcpy(&v, from, sizeof v);
  return v;
}
template <typename V>
INLINE void store(void* to, V v) {
  memcpy(to, &v, sizeof v);
}
INLINE Floats splat(float x) { return x - Floats{}; }
INLINE Ints lane_numbers() {
  Ints v;
  UNROLL for (int i = 0; i < kLanes; ++i) v[i] = i;
  return v;
}
INLINE Floats to_floats(Words v) { return __builtin_convertvector((Ints)v, Floats); }
INLINE Floats root(Floats v) {
  UNROLL for (int i = 0; i < kLanes; ++i) v[i] = sqrtf(v[i]);
  return v;
}
// The greater of floats that are not both negative. As integers, that is one quick instruction.
INLINE Floats higher(Floats a, Floats b) { return (Floats)most((Ints)a, (Ints)b); }
INLINE Floats magnitude(Floats v) { return (Floats)((Words)v & 0x7fffffffu); }

// Adding this leaves the nearest whole number in a float's low bits.
constexpr float kRound = 12582912.f;
INLINE Words rounded(Floats v) { return (Words)(v + kRound); }
INLINE Words join(Words low, Words high) { return (low & 0xffff) | high << 16; }
INLINE Halves both(Floats v) { return (Halves)join(rounded(v), rounded(v)); }
INLINE Ints lows(Words v) { return (Ints)(v << 16) >> 16; }
INLINE Ints highs(Words v) { return (Ints)v >> 16; }
INLINE Words raised(Words v) { return (Words)((UnsignedHalves)v << 8); }  // low bytes become high ones
INLINE Halves wrapping_sum(Halves a, Halves b) { return (Halves)((UnsignedHalves)a + (UnsignedHalves)b); }

// Give each lane the sum, or the greatest, of the lanes whose index differs from its own in the bits kBits.
template <bool kMax, int kBits = kLanes - 1, typename V>
INLINE V combined(V v) {
  if constexpr (kBits == 0) {
    return v;
  } else {
    V other;
    UNROLL for (int i = 0; i < kLanes; ++i) other[i] = v[i ^ (kBits & -kBits)];
    return combined<kMax, kBits&(kBits - 1)>(kMax ? most(v, other) : v + other);
  }
}
INLINE float sum(Floats v) { return combined<false>(v)[0]; }
INLINE float largest(Floats v) { return combined<true>(v)[0]; }

// Give each lane the sum of itself and the lanes before it.
template <int kStep = 1, typename V>
INLINE V running_sums(V v) {
  if constexpr (kStep == kLanes) {
    return v;
  } else {
    V earlier;
    UNROLL for (int i = 0; i < kLanes; ++i) earlier[i] = v[(i - kStep) & (kLanes - 1)];
    return running_sums<2 * kStep>(v + (V)((Ints)earlier & (lane_numbers() >= kStep)));
  }
}

INLINE float dot(const float* a, const float* b, int64_t size) {
  Floats totals{};
  int64_t i = 0;
  for (; i + kLanes <= size; i += kLanes) totals += load(a + i) * load(b + i);
  float total = sum(totals);
  for (; i < size; ++i) total += a[i] * b[i];
  return total;
}

// All the code that is specific to an instruction set:
// - byte_dot2: in each half, the dot product of two unsigned and two signed bytes, which must fit.
// - pair_sums: in each word, the sum of its two signed halves.
// - scaled: in each half, a * b / 32768, rounded.
// - store_bytes: the low byte of each word.
#if defined(__AVX512BW__) && REFORMER_LANES == 16
INLINE Halves byte_dot2(Words a, Words b) { return (Halves)_mm512_maddubs_epi16((__m512i)a, (__m512i)b); }
INLINE Words pair_sums(Words v) { return (Words)_mm512_madd_epi16((__m512i)v, _mm512_set1_epi16(1)); }
INLINE Halves scaled(Halves a, Halves b) { return (Halves)_mm512_mulhrs_epi16((__m512i)a, (__m512i)b); }
#elif defined(__AVX2__) && REFORMER_LANES == 8
INLINE Halves byte_dot2(Words a, Words b) { return (Halves)_mm256_maddubs_epi16((__m256i)a, (__m256i)b); }
INLINE Words pair_sums(Words v) { return (Words)_mm256_madd_epi16((__m256i)v, _mm256_set1_epi16(1)); }
INLINE Halves scaled(Halves a, Halves b) { return (Halves)_mm256_mulhrs_epi16((__m256i)a, (__m256i)b); }
#else
INLINE Halves byte_dot2(Words a, Words b) {
  const Halves low = (Halves)(a & 0x00ff00ffu), high = (Halves)((UnsignedHalves)a >> 8);
  return wrapping_sum(low * ((Halves)raised(b) >> 8), high * ((Halves)b >> 8));
}
INLINE Words pair_sums(Words v) { return (Words)(lows(v) + highs(v)); }
INLINE Halves scaled(Halves a, Halves b) {
#if defined(__SSE2__) && REFORMER_LANES == 4
  const UnsignedHalves high = (UnsignedHalves)_mm_mulhi_epi16((__m128i)a, (__m128i)b);
  return (Halves)((high << 1) + (((((UnsignedHalves)a * (UnsignedHalves)b) >> 14) + 1) >> 1));
#elif defined(__aarch64__) && REFORMER_LANES == 4
  return (Halves)vqrdmulhq_s16((int16x8_t)a, (int16x8_t)b);
#else
  const Ints low = lows((Words)a) * lows((Words)b) + 16384, high = highs((Words)a) * highs((Words)b) + 16384;
  return (Halves)join((Words)(low >> 15), (Words)(high >> 15));
#endif
}
#endif
INLINE void store_bytes(uint8_t* to, Words first, Words second) {
#if defined(__AVX2__) && REFORMER_LANES == 8
  const __m256i mask = _mm256_set1_epi32(0x0c080400);
  const __m256i fours = _mm256_blend_epi32(_mm256_shuffle_epi8((__m256i)first, mask),
                                           _mm256_shuffle_epi8((__m256i)second, mask), 0xaa);
  store(to, _mm256_castsi256_si128(
                _mm256_permutevar8x32_epi32(fours, _mm256_setr_epi32(0, 4, 1, 5, 0, 0, 0, 0))));
#else
  using Bytes = VectorOf<uint8_t, kLanes>::type;
  store(to, __builtin_convertvector(first, Bytes)),
      store(to + kLanes, __builtin_convertvector(second, Bytes));
#endif
}

// 2^x for x < 127, with a relative error of 2e-7, and never below 2^-100.
INLINE Floats power_of_two(Floats x) {
  x = most(x, splat(-100.f));
  const Floats whole = x + kRound, f = x - (whole - kRound);
  const Floats p = 0.24022120f + f * (0.05550713f + f * (0.00967554f + f * 0.00132765f));
  return (Floats)((Words)(1.0000001f + f * (0.69314697f + f * p)) + ((Words)whole << 23));
}

// x Phi(x) within 5e-4. The normal tail is a cubic's fourth power.
INLINE Floats gelu(Floats x) {
  const Floats a = (Floats)least((Ints)magnitude(x), (Ints)splat(4));
  Floats tail = 0.84317819f + a * (-0.17355417f + a * (-0.05072082f + a * 0.01192147f));
  tail *= tail;
  return higher(x, Floats{}) - a * (tail * tail);
}

// A cache-aligned array of zeroed or default-constructed items. Large ones ask for huge pages.
template <typename T>
class Array {
 public:
  Array() = default;
  explicit Array(int64_t size) { reset(size); }
  Array(const Array&) = delete;
  Array& operator=(const Array&) = delete;
  ~Array() {
    while (size_) data_[--size_].~T();
    ::operator delete(data_, std::align_val_t(alignment_));
  }

  // Only for an array that has no items yet.
  void reset(int64_t size) {
    constexpr int64_t kHugePage = 2 << 20;
    const int64_t bytes = size * sizeof(T);
    alignment_ = bytes >= kHugePage / 2 ? kHugePage : 64;
    data_ = static_cast<T*>(::operator new(padded(bytes, alignment_), std::align_val_t(alignment_)));
#ifdef MADV_HUGEPAGE
    if (alignment_ == kHugePage) madvise(data_, padded(bytes, kHugePage), MADV_HUGEPAGE);
#endif
    T* const items = data_;
    for (int64_t i = 0; i < size; ++i) ::new (static_cast<void*>(items + i)) T();
    size_ = size;
  }
  operator T*() const { return data_; }

 private:
  T* data_ = nullptr;
  int64_t size_ = 0, alignment_ = 64;
};

}  // namespace
}  // namespace reformer
