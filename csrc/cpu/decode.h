// The VQ-VAE's decoder up to its tanh: as `VQVAE.decoder` in reformer/codecs/vqvae/network.py.
#pragma once

#include "api.h"
#include "scorer.h"

namespace reformer {
namespace {

// x tanh(softplus(x))
INLINE Floats mish(Floats x) {
  const Floats grown = 1 + power_of_two(kLog2E * least(x, splat(20)));
  return x - 2 * x / (grown * grown + 1);
}

class Decoder {
 public:
  explicit Decoder(const Decoding& job)
      : job_(job), x_((job.steps + 2) * kHidden), inner_((job.steps + 2) * kHidden) {
    for (Scorer& filter : filters_) filter.reset(kHidden, kTaps, 0);
    for (int i = 0; i < kFilters * kHidden; ++i)
      filters_[i / kHidden].set(i % kHidden, job.filters + i * kTaps, job.biases[i]);
  }

  void run(int64_t row) {
    for (int64_t t = 0; t < job_.steps; ++t) {
      const int64_t code = least<uint64_t>(job_.tokens[row * job_.steps + t], job_.codes - 1);
      memcpy(x_ + (t + 1) * kHidden, job_.table + code * kHidden, kHidden * sizeof(float));
    }
    auto activate = [to = inner_ + kHidden](int64_t i, Floats sum) { store(to + i, mish(sum)); };
    auto add = [to = x_ + kHidden](int64_t i, Floats sum) { store(to + i, load(to + i) + sum); };
    for (int i = 0; i < kFilters - 2; i += 2) convolve(i, x_, activate), convolve(i + 1, inner_, add);
    convolve(kFilters - 2, x_, activate);
    convolve(kFilters - 1, inner_, [to = job_.y + row * job_.steps * 4](int64_t i, Floats sum) {
      if (i % kHidden == 0) memcpy(to + i / kHidden * 4, &sum, 4 * sizeof(float));
    });
  }

 private:
  static constexpr int kTaps = 3 * kHidden;

  // Steps lie one after another between two rows of zeros, so the inputs of each are one run of values.
  template <typename Write>
  void convolve(int filter, const float* from, Write write) const {
    filters_[filter].apply<6>(from, kHidden, job_.steps, product,
                              [=](int64_t t, int64_t channel, Floats sum) {
                                if (channel < kHidden) write(t * kHidden + channel, sum);
                              });
  }

  const Decoding& job_;
  Scorer filters_[kFilters];
  Array<float> x_, inner_;
};

}  // namespace
}  // namespace reformer
