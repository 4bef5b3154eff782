// From scores to tokens, by one warp: the counterpart of `pick` in reformer_kernels/reference.py.
#pragma once

#include "../common/scalar.h"
#include "launch.cuh"

namespace reformer {
namespace {

// The distribution of one set of scores. Any lane may draw from it, as often as it likes.
class Picker {
 public:
  // Lane l has written scores l, l + 32 and so on, in shared memory. They become running totals of mass,
  // with the sign set where a code has none of its own.
  DEVICE Picker(float* scores, int codes, Draw draw) : totals_(scores), codes_(codes) {
    top_ = -INFINITY;
    for (int code = lane(); code < codes; code += kLanes) top_ = fmaxf(top_, scores[code]);
    top_ = max_lanes(top_);
    float first = codes - 1;
    for (int code = lane(); code < codes; code += kLanes) {
      if (scores[code] == top_) first = fminf(first, code);
    }
    best_ = -max_lanes(-first);
    if ((greedy_ = draw.temperature == 0)) return;

    gain_ = fminf(kLog2e / draw.temperature, 1e30f);
    int limit = INT32_MAX;
    if (draw.top_k > 0 && draw.top_k < codes) limit = fewest<false>(draw.top_k, limit);
    if (draw.top_p < 1) limit = fewest<true>(draw.top_p * within<true>(limit), limit);
    float before = 0;
    for (int start = 0; start < codes; start += kLanes) {
      const int code = start + lane();
      const float own = code < codes ? mass<true>(code, limit) : 0;
      float total = own;
#pragma unroll
      for (int step = 1; step < kLanes; step *= 2) {
        const float earlier = __shfl_sync(kAllLanes, total, lane() - step);
        if (lane() >= step) total += earlier;
      }
      total += before;
      if (code < codes) scores[code] = own > 0 ? total : -total;
      before = __shfl_sync(kAllLanes, total, kLanes - 1);
    }
    __syncwarp();
  }

  // A code that exists, whatever the scores were.
  DEVICE int operator()(float u) const {
    if (greedy_) return best_;
    const float goal = u * fabsf(totals_[codes_ - 1]);
    int low = 0, high = codes_ - 1;
    while (low < high) {
      const int middle = (low + high) / 2;
      const bool reached = fabsf(totals_[middle]) >= goal;
      high = reached ? middle : high, low = reached ? low : middle + 1;
    }
    return totals_[low] > 0 ? low : best_;  // only rounding can end on a code with no mass
  }

 private:
  // Of a code whose gap to the best has bits up to `limit`, its mass, or 1 to count it; of any other, 0.
  template <bool kByMass>
  DEVICE float mass(int code, int limit) const {
    const float gap = top_ - totals_[code];
    return same_bits<int>(gap) > limit ? 0 : kByMass ? exp2f(-gain_ * gap) : 1;
  }

  template <bool kByMass>
  DEVICE float within(int limit) const {
    float total = 0;
    for (int code = lane(); code < codes_; code += kLanes) total += mass<kByMass>(code, limit);
    return sum_lanes(total);
  }

  // The limit that keeps the fewest best codes that reach `goal`. Gaps order as their bits do, so bisection
  // replaces a sort.
  template <bool kByMass>
  DEVICE int fewest(float goal, int high) const {
    for (int low = 0; low < high;) {
      const int middle = low + (high - low) / 2;
      const bool enough = within<kByMass>(middle) >= goal;
      high = enough ? middle : high, low = enough ? low : middle + 1;
    }
    return high;
  }

  const float* totals_;
  int codes_, best_;
  float top_, gain_;
  bool greedy_;
};

}  // namespace
}  // namespace reformer
