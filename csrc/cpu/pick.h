// From scores to one index: the counterpart of `pick` in reformer_kernels/reference.py.
#pragma once

#include "../common/scalar.h"
#include "api.h"
#include "vec.h"

namespace reformer {
namespace {

class Picker {
 public:
  Picker(int64_t most_codes, Draw draw)
      : draw_(draw),
        gain_(least(kLog2E / most(draw.temperature, 1e-30f), 1e30f)),
        gaps_(padded(most_codes)),
        mass_(padded(most_codes)),
        totals_(padded(most_codes) / kLanes + 1) {}

  // An index below `codes`, whatever the scores. They are kMasked in the padding.
  INLINE int64_t operator()(const float* scores, int64_t codes, float u) {
    weigh(scores, codes);
    if (draw_.temperature == 0) return best_;
    const int64_t blocks = padded(codes) / kLanes;
    const float goal = u * totals_[blocks];
    int64_t block = 0;
    for (int64_t b = 1; b < blocks; ++b) block += totals_[b] < goal;
    // The first lane to reach the goal or, where rounding leaves none, the last. Either must have mass.
    const Floats mass = load(mass_ + block * kLanes);
    const Ints lanes = lane_numbers();
    const Ints ranks =
        (totals_[block] + running_sums(mass) >= goal ? 2 * kLanes - 1 - lanes : lanes) & (mass > 0);
    const int rank = combined<true>(ranks)[0];
    return least(block * kLanes + least(rank, 2 * kLanes - 1 - rank), codes - 1);
  }

  // The running totals of the codes' mass, which never fall. A draw is the number of them below its goal.
  void edges(const float* scores, int64_t codes, float* totals) {
    weigh(scores, codes);
    float total = 0;
    for (int64_t i = 0; i < codes; ++i) totals[i] = total += draw_.temperature == 0 ? i == best_ : mass_[i];
  }

 private:
  INLINE void weigh(const float* scores, int64_t codes) {
    Floats tops = load(scores);
    for (int64_t i = kLanes; i < codes; i += kLanes) tops = most(tops, load(scores + i));
    const float top = largest(tops);
    if (draw_.temperature == 0) return void(best_ = first_equal(scores, codes, top));

    float *gaps = gaps_, *mass = mass_, *totals = totals_;
    for (int64_t i = 0; i < codes; i += kLanes) {
      const Floats gap = top - load(scores + i), exponent = -gain_ * gap;
      store(gaps + i, gap);
      store(mass + i, ((exponent > -100.f) & (gap < -kMasked / 2)) ? power_of_two(exponent) : Floats{});
    }
    if (draw_.top_k > 0 && draw_.top_k < codes) keep_best<false>(gaps, codes, draw_.top_k);
    if (draw_.top_p < 1) keep_best<true>(gaps, codes, draw_.top_p * within<true>(gaps, codes, INT32_MAX));
    float total = 0;
    for (int64_t i = 0; i < codes; i += kLanes) totals[i / kLanes + 1] = total += sum(load(mass + i));
  }

  static INLINE int64_t first_equal(const float* scores, int64_t codes, float top) {
    Floats lanes, best = splat(-(codes - 1));
    UNROLL for (int i = 0; i < kLanes; ++i) lanes[i] = -i;
    for (int64_t i = 0; i < codes; i += kLanes, lanes -= float(kLanes))
      best = most(best, load(scores + i) == top ? lanes : best);
    return -largest(best);
  }

  // The mass, or the number, of the codes whose gap to the best has bits up to `limit`.
  template <bool kByMass>
  INLINE float within(const float* gaps, int64_t codes, int32_t limit) const {
    Floats total{};
    for (int64_t i = 0; i < codes; i += kLanes)
      total += load<Ints>(gaps + i) <= limit ? (kByMass ? load(mass_ + i) : splat(1)) : Floats{};
    return sum(total);
  }

  // Keep the fewest best codes that reach `goal`. Gaps order as their bits do, so bisection replaces a sort.
  template <bool kByMass>
  void keep_best(const float* gaps, int64_t codes, float goal) {
    int32_t low = 0, high = INT32_MAX;
    while (low < high) {
      const int32_t middle = low + (high - low) / 2;
      const bool enough = within<kByMass>(gaps, codes, middle) >= goal;
      high = enough ? middle : high, low = enough ? low : middle + 1;
    }
    for (int64_t i = 0; i < codes; i += kLanes)
      store(mass_ + i, load<Ints>(gaps + i) <= low ? load(mass_ + i) : Floats{});
  }

  Draw draw_;
  float gain_;
  int64_t best_ = 0;
  Array<float> gaps_, mass_, totals_;  // totals_: the mass before each vector
};

}  // namespace
}  // namespace reformer
