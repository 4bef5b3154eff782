// The pointwise jobs of api.h. `row(job, r)` gives the function that writes value i of row r.
#pragma once

#include "api.h"
#include "scalar.h"

namespace reformer {
namespace {

SCALAR void put(float* out, int64_t i, Complex value) { out[2 * i] = value.re, out[2 * i + 1] = value.im; }

template <typename T>
SCALAR auto row(const Counted<T>& job, int64_t r) {
  return [=](int i) {
    const auto at = [=](Strided from) -> uint64_t { return from.data[r * from.row_step + i * from.step]; };
    const uint64_t key = at(job.keys), counter = job.counters.data ? at(job.counters) : job.counter;
    if constexpr (sizeof(T) == sizeof(float)) {
      job.out[r * job.count + i] = uniform(key, counter);
    } else {
      job.out[r * job.count + i] = derive(key, counter);
    }
  };
}

SCALAR auto row(const ComplexNormal& job, int64_t r) {
  float* out = job.out + 2 * r * job.count;
  const uint64_t key = job.keys[r];
  return [=](int i) { put(out, i, complex_normal(derive(key, i))); };
}

SCALAR auto row(const Tone& job, int64_t r) {
  float* out = job.out + 2 * r * job.count;
  const uint64_t start = fixed_phase(job.phase[r]), step = fixed_phase(job.frequency[r]);
  const float size = 1 + 0 * (job.phase[r] + job.frequency[r]);  // NaN where either is not finite
  return [=](int i) {
    const Complex value = phasor((start + step * i) >> 32);
    put(out, i, {size * value.re, size * value.im});
  };
}

struct Cubic {
  float weights[4];
};

// Lagrange's weights of four samples in a row, for a time `t` after the second.
SCALAR Cubic cubic(float t) {
  const float outer = t * (t - 1) * (1.f / 6), inner = (t + 1) * (t - 2) * 0.5f;
  return {{outer * (2 - t), inner * (t - 1), inner * -t, outer * (t + 1)}};
}

SCALAR auto row(const Interpolation& job, int64_t r) {
  float* out = job.out + 2 * r * job.count;
  const float* ring = job.ring + 2 * r * job.size;
  const float clock = job.clock[r % job.clocks];
  const int size = job.size, step = job.step;
  return [=](int i) {
    const float shift = float(step * i) * clock;
    const float whole = floorf(fabsf(shift) < float(size) ? shift : 0);
    const Cubic through = cubic(shift - whole);
    int place = (step * i + int(whole) + 2 * size - 1) % size;
    Complex sum{0, 0};
    for (const float weight : through.weights) {
      sum.re += weight * ring[2 * place], sum.im += weight * ring[2 * place + 1];
      place = place + 1 < size ? place + 1 : 0;
    }
    put(out, i, sum);
  };
}

}  // namespace
}  // namespace reformer
