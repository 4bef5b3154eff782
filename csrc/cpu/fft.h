// Inverse FFTs of a vector's worth of signals at once, one in each lane, and the way into and out of lanes.
#pragma once

#include <utility>

#include "../common/scalar.h"
#include "api.h"
#include "vec.h"

namespace reformer {
namespace {

// One complex value for each lane.
struct Lanes {
  Lanes() = default;
  INLINE Lanes(Floats re, Floats im) : re(re), im(im) {}
  // GCC copies a plain struct in halves of vectors, and a load of a whole one then waits for both stores.
  INLINE Lanes(const Lanes& other) : re(other.re), im(other.im) {}
  INLINE void operator=(const Lanes& other) { re = other.re, im = other.im; }

  Floats re, im;
};

INLINE Lanes operator+(Lanes a, Lanes b) { return {a.re + b.re, a.im + b.im}; }
INLINE Lanes operator-(Lanes a, Lanes b) { return {a.re - b.re, a.im - b.im}; }
INLINE Lanes operator*(Lanes a, float b) { return {a.re * b, a.im * b}; }
template <typename Factor>  // Lanes or Complex
INLINE Lanes operator*(Lanes a, Factor b) {
  return {a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re};
}
INLINE Lanes times_j(Lanes a) { return {-a.im, a.re}; }
INLINE Lanes conjugate(Lanes a) { return {a.re, -a.im}; }

// exp(2 pi j (start + n step) / 2^64) in each lane.
INLINE Lanes phasors(const uint64_t* start, const uint64_t* step, int64_t n) {
  float re[kLanes], im[kLanes];
#pragma omp simd
  for (int i = 0; i < kLanes; ++i) {
    const Complex value = phasor((start[i] + step[i] * n) >> 32);
    re[i] = value.re, im[i] = value.im;
  }
  return {load(re), load(im)};
}

// Within each kSpan lanes, those of half kHalf of `a` and of `b` in turns, kUnit at a time.
template <int kHalf, int kUnit, int kSpan, int... kLane>
INLINE Floats zipped(Floats a, Floats b, std::integer_sequence<int, kLane...>) {
  constexpr auto source = [](int lane) {
    const int unit = lane % kSpan / kUnit;
    return unit % 2 * kLanes + lane / kSpan * kSpan + kHalf * kSpan / 2 + unit / 2 * kUnit + lane % kUnit;
  };
#ifdef __clang__
  return __builtin_shufflevector(a, b, source(kLane)...);
#else
  return __builtin_shuffle(a, b, Ints{source(kLane)...});
#endif
}

// Transposes each square of units that lies in kSpan lanes of as many rows.
template <int kUnit, int kSpan>
INLINE void transpose_squares(Floats (&rows)[kLanes]) {
  constexpr std::make_integer_sequence<int, kLanes> kAll;
  UNROLL for (int round = kUnit; round < kSpan; round *= 2) {
    Floats mixed[kLanes];
    UNROLL for (int r = 0; r < kLanes; ++r) {
      const int unit = r % kSpan / kUnit, first = r / kSpan * kSpan + unit / 2 * kUnit + r % kUnit;
      const Floats a = rows[first], b = rows[first + kSpan / 2];
      mixed[r] = unit % 2 ? zipped<1, kUnit, kSpan>(a, b, kAll) : zipped<0, kUnit, kSpan>(a, b, kAll);
    }
    UNROLL for (int r = 0; r < kLanes; ++r) rows[r] = mixed[r];
  }
}

// Shuffles are quickest within four lanes, or of whole fours.
INLINE void transpose(Floats (&rows)[kLanes]) {
  transpose_squares<1, 4>(rows);
  transpose_squares<4, kLanes>(rows);
}

// Hands `count` complex values from each of `rows` rows to take(index, lanes). Other lanes are 0.
template <typename Take>
INLINE void into_lanes(const float* from, int64_t rows, int64_t count, Take take) {
  int64_t i = 0;
  for (; i + kLanes / 2 <= count; i += kLanes / 2) {
    Floats block[kLanes];
    UNROLL for (int r = 0; r < kLanes; ++r) block[r] = r < rows ? load(from + 2 * (r * count + i)) : Floats{};
    transpose(block);
    ROLLED for (int n = 0; n < kLanes / 2; ++n) take(i + n, Lanes{block[2 * n], block[2 * n + 1]});
  }
  for (; i < count; ++i) {
    Lanes value{};
    for (int r = 0; r < rows; ++r)
      value.re[r] = from[2 * (r * count + i)], value.im[r] = from[2 * (r * count + i) + 1];
    take(i, value);
  }
}

// Writes make(index), for each index below `count`, to the first `rows` rows.
template <typename Make>
INLINE void out_of_lanes(float* to, int64_t rows, int64_t count, Make make) {
  int64_t i = 0;
  for (; i + kLanes / 2 <= count; i += kLanes / 2) {
    Floats block[kLanes];
    ROLLED for (int n = 0; n < kLanes / 2; ++n) {
      const Lanes value = make(i + n);
      block[2 * n] = value.re, block[2 * n + 1] = value.im;
    }
    transpose(block);
    UNROLL for (int r = 0; r < kLanes; ++r) if (r < rows) store(to + 2 * (r * count + i), block[r]);
  }
  for (; i < count; ++i) {
    const Lanes value = make(i);
    for (int r = 0; r < rows; ++r)
      to[2 * (r * count + i)] = value.re[r], to[2 * (r * count + i) + 1] = value.im[r];
  }
}

// Calls `run` with `radix` as a constant, or with 0 for a rare one.
template <typename Run>
INLINE void with_radix(int radix, Run run) {
  switch (radix) {
    case 2:
      return run(std::integral_constant<int, 2>{});
    case 3:
      return run(std::integral_constant<int, 3>{});
    case 4:
      return run(std::integral_constant<int, 4>{});
    case 5:
      return run(std::integral_constant<int, 5>{});
    case 7:
      return run(std::integral_constant<int, 7>{});
    case 11:
      return run(std::integral_constant<int, 11>{});
    default:
      return run(std::integral_constant<int, 0>{});
  }
}

// A loop that is unrolled if its count is known.
template <int kCount, typename Body>
INLINE void each_of(int count, Body body) {
  if constexpr (kCount > 0) {
    UNROLL for (int i = 0; i < kCount; ++i) body(i);
  } else {
    for (int i = 0; i < count; ++i) body(i);
  }
}

// out[q apart] = sum_j a[j] roots[j q mod radix], for a radix that is 2, 4 or odd.
template <int kRadix>
INLINE void butterfly(Lanes* a, int radix, const Complex* roots, Lanes* out, int apart) {
  if constexpr (kRadix == 2) {
    out[0] = a[0] + a[1], out[apart] = a[0] - a[1];
  } else if constexpr (kRadix == 4) {
    const Lanes even = a[0] + a[2], odd = a[1] + a[3], along = a[0] - a[2], across = times_j(a[1] - a[3]);
    out[0] = even + odd, out[apart] = along + across, out[2 * apart] = even - odd,
    out[3 * apart] = along - across;
  } else {  // inputs j and -j meet the same cosine and opposite sines, and so do outputs q and -q
    Lanes total = a[0];
    each_of<kRadix / 2>(radix / 2, [&](int i) {
      const Lanes sum = a[i + 1] + a[radix - 1 - i];
      a[radix - 1 - i] = a[i + 1] - a[radix - 1 - i], a[i + 1] = sum, total = total + sum;
    });
    out[0] = total;
    each_of<kRadix / 2>(radix / 2, [&](int q) __attribute__((always_inline)) {
      Lanes cosines = a[0], sines{};
      int turn = 0;
      each_of<kRadix / 2>(radix / 2, [&](int i) __attribute__((always_inline)) {
        turn += turn + q + 1 < radix ? q + 1 : q + 1 - radix;
        cosines = cosines + a[i + 1] * roots[turn].re, sines = sines + a[radix - 1 - i] * roots[turn].im;
      });
      out[(q + 1) * apart] = cosines + times_j(sines),
                    out[(radix - 1 - q) * apart] = cosines - times_j(sines);
    });
  }
}

// x[n] = sum_k X[k] exp(2 pi j k n / size), in place, by Cooley and Tukey's decimation in time.
class Fft {
 public:
  // No prime factor of `size` is above kMaxRadix.
  explicit Fft(int size) : size_(size), data_(size), places_(size), twiddles_(size) {
    for (int rest = size, radix = 4; rest > 1;) {
      if (rest % radix == 0) {
        radices_[levels_++] = radix, rest /= radix;
      } else {
        radix = radix == 4 ? 2 : radix == 2 ? 3 : radix + 2;
      }
    }
    number(0, 1, 0, size, 0);
    const uint64_t step = fixed_phase(1. / size);
    Complex* const twiddles = twiddles_;
#pragma omp simd
    for (int i = 0; i < size; ++i) {
      const Complex value = phasor((step * i + (1u << 31)) >> 32);
      twiddles[i].re = value.re, twiddles[i].im = value.im;
    }
  }

  void clear() { memset(static_cast<void*>(data_), 0, size_ * sizeof(Lanes)); }
  INLINE Lanes& bin(int k) { return data_[places_[k]]; }        // before `run`
  INLINE const Lanes& sample(int n) const { return data_[n]; }  // after it
  void run() {
    if (levels_) transform(data_, size_, 0);
  }

 private:
  // Bins `first`, `first + step` and so on belong to the transform of `size` values at `place`.
  void number(int first, int step, int place, int size, int level) {
    const int radix = levels_ ? radices_[level] : 1;
    for (int j = 0; j < radix; ++j) {
      if (size == radix) {
        places_[first + j * step] = place + j;
      } else {
        number(first + j * step, step * radix, place + j * (size / radix), size / radix, level + 1);
      }
    }
  }

  // Depth first, so that the smaller transforms stay in the nearest cache.
  void transform(Lanes* x, int size, int level) const {
    const int radix = radices_[level], each = size / radix, last = radices_[levels_ - 1];
    if (level + 2 >= levels_) {
      with_radix(last, [&](auto known) { start<known>(x, size, last); });
    } else {
      for (int j = 0; j < radix; ++j) transform(x + j * each, each, level + 1);
    }
    if (each > 1) with_radix(radix, [&](auto known) { combine<known>(x, each, radix); });
  }

  // One transform from `radix` of `each` values, which lie one after another. kRadix is 0 if it is not known.
  template <int kRadix>
  [[gnu::noinline, gnu::flatten]] void combine(Lanes* __restrict x, int each, int given_radix) const {
    constexpr int kRoom = kRadix ? kRadix : kMaxRadix;
    const int radix = kRadix ? kRadix : given_radix, step = size_ / radix / each;
    const Complex* __restrict twiddles = twiddles_;
    Complex roots[kRoom];
    each_of<kRadix>(radix, [&](int j) { roots[j] = twiddles[j * step * each]; });
    for (int k = 0; k < each; ++k, ++x) {
      Lanes a[kRoom];
      each_of<kRadix>(radix, [&](int j) { a[j] = j ? x[j * each] * twiddles[j * k * step] : x[0]; });
      butterfly<kRadix>(a, radix, roots, x, each);
    }
  }

  // The first transforms, which lie side by side and need no twiddles.
  template <int kRadix>
  [[gnu::noinline, gnu::flatten]] void start(Lanes* __restrict x, int count, int given_radix) const {
    constexpr int kRoom = kRadix ? kRadix : kMaxRadix;
    const int radix = kRadix ? kRadix : given_radix, step = size_ / radix;
    Complex roots[kRoom];
    each_of<kRadix>(radix, [&](int j) { roots[j] = twiddles_[j * step]; });
    for (const Lanes* end = x + count; x < end; x += radix) {
      Lanes a[kRoom];
      each_of<kRadix>(radix, [&](int j) { a[j] = x[j]; });
      butterfly<kRadix>(a, radix, roots, x, 1);
    }
  }

  int size_, levels_ = 0, radices_[32];
  Array<Lanes> data_;
  Array<int> places_;
  Array<Complex> twiddles_;
};

}  // namespace
}  // namespace reformer
