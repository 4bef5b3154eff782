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

// The lanes of half kHalf of `a` and of `b`, in turns.
template <int kHalf, int... kLane>
INLINE Floats zipped(Floats a, Floats b, std::integer_sequence<int, kLane...>) {
#ifdef __clang__
  return __builtin_shufflevector(a, b, (kHalf * kLanes + kLane) / 2 + kLane % 2 * kLanes...);
#else
  return __builtin_shuffle(a, b, Ints{(kHalf * kLanes + kLane) / 2 + kLane % 2 * kLanes...});
#endif
}

INLINE void transpose(Floats (&rows)[kLanes]) {
  constexpr std::make_integer_sequence<int, kLanes> kAll;
  UNROLL for (int round = 1; round < kLanes; round *= 2) {
    Floats mixed[kLanes];
    UNROLL for (int r = 0; r < kLanes / 2; ++r) {
      mixed[2 * r] = zipped<0>(rows[r], rows[r + kLanes / 2], kAll);
      mixed[2 * r + 1] = zipped<1>(rows[r], rows[r + kLanes / 2], kAll);
    }
    UNROLL for (int r = 0; r < kLanes; ++r) rows[r] = mixed[r];
  }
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

  void transform(Lanes* x, int size, int level) const {
    const int radix = radices_[level], each = size / radix;
    for (int j = 0; each > 1 && j < radix; ++j) transform(x + j * each, each, level + 1);
    switch (radix) {
      case 2:
        return combine<2>(x, each, 2);
      case 3:
        return combine<3>(x, each, 3);
      case 4:
        return combine<4>(x, each, 4);
      case 5:
        return combine<5>(x, each, 5);
      case 7:
        return combine<7>(x, each, 7);
      default:
        return combine<0>(x, each, radix);
    }
  }

  // One transform from `radix` of `each` values, which lie one after another. kRadix is 0 if it is not known.
  template <int kRadix>
  INLINE void combine(Lanes* x, int each, int given_radix) const {
    const int radix = kRadix ? kRadix : given_radix, root = size_ / radix, step = root / each;
    const Complex* twiddles = twiddles_;
    for (int k = 0; k < each; ++k, ++x) {
      Lanes a[kRadix ? kRadix : kMaxRadix];
      for (int j = 0; j < radix; ++j) a[j] = j && k ? x[j * each] * twiddles[j * k * step] : x[j * each];
      if constexpr (kRadix == 2) {
        x[0] = a[0] + a[1], x[each] = a[0] - a[1];
      } else if constexpr (kRadix == 4) {
        const Lanes even = a[0] + a[2], odd = a[1] + a[3], along = a[0] - a[2], across = times_j(a[1] - a[3]);
        x[0] = even + odd, x[each] = along + across, x[2 * each] = even - odd, x[3 * each] = along - across;
      } else {  // inputs j and -j meet the same cosine and opposite sines, and so do outputs q and -q
        Lanes total = a[0];
        for (int j = 1; 2 * j < radix; ++j) {
          const Lanes sum = a[j] + a[radix - j];
          a[radix - j] = a[j] - a[radix - j], a[j] = sum, total = total + sum;
        }
        x[0] = total;
        for (int q = 1; 2 * q < radix; ++q) {
          Lanes cosines = a[0], sines{};
          for (int j = 1, turn = q; 2 * j < radix; ++j, turn += turn + q < radix ? q : q - radix) {
            cosines = cosines + a[j] * twiddles[turn * root].re;
            sines = sines + a[radix - j] * twiddles[turn * root].im;
          }
          x[q * each] = cosines + times_j(sines), x[(radix - q) * each] = cosines - times_j(sines);
        }
      }
    }
  }

  int size_, levels_ = 0, radices_[32];
  Array<Lanes> data_;
  Array<int> places_;
  Array<Complex> twiddles_;
};

}  // namespace
}  // namespace reformer
