// The pointwise jobs of api.h.
//
// `row(job, r, each)` hands `each` the function that writes value i of row r. A CPU's `each` is a vectorised
// loop, and a GPU's is one call. Choices are made outside that function, so that the loop has no branch.
// `each.normals(key, write)` also passes the Gaussian of derive(key, i), and `each.phasors(start, step,
// write)` the phasor of start + step i: a loop has quicker ways to these.
#pragma once

#include "api.h"
#include "scalar.h"

namespace reformer {
namespace {

SCALAR Complex get(const float* from, int64_t i) { return {from[2 * i], from[2 * i + 1]}; }
SCALAR void put(float* out, int64_t i, Complex value) { out[2 * i] = value.re, out[2 * i + 1] = value.im; }

template <typename T, typename Each>
SCALAR void row(const Counted<T>& job, int64_t r, Each each) {
  each([=](int i) {
    const auto at = [=](Strided from) -> uint64_t { return from.data[r * from.row_step + i * from.step]; };
    const uint64_t key = at(job.keys), counter = job.counters.data ? at(job.counters) : job.counter;
    if constexpr (sizeof(T) == sizeof(float)) {
      job.out[r * job.count + i] = uniform(key, counter);
    } else {
      job.out[r * job.count + i] = derive(key, counter);
    }
  });
}

template <typename Each>
SCALAR void row(const ComplexNormal& job, int64_t r, Each each) {
  float* out = job.out + 2 * r * job.count;
  each.normals(job.keys[r], [=](int i, Complex normal) { put(out, i, normal); });
}

template <typename T, typename Each>
SCALAR void row(const Phasor<T>& job, int64_t r, Each each) {
  float* out = job.out + 2 * r * job.count;
  const T* cycles = job.cycles + r * job.count;
  each([=](int i) { put(out, i, phasor(short_phase(cycles[i])) * one_if_finite(cycles[i])); });
}

template <typename Each>
SCALAR void row(const Power& job, int64_t r, Each each) {
  float* out = job.out + r * job.count;
  const float* x = job.x + 2 * r * job.count;
  each([=](int i) { out[i] = power(get(x, i)); });
}

template <typename Each>
SCALAR void row(const Tone& job, int64_t r, Each each) {
  float* out = job.out + 2 * r * job.count;
  const uint64_t start = fixed_phase(job.phase[r]), step = fixed_phase(job.frequency[r]);
  const float size = one_if_finite(job.phase[r] + job.frequency[r]);
  if (!job.signal) return each.phasors(start, step, [=](int i, Complex turn) { put(out, i, turn * size); });
  const float* signal = job.signal + 2 * r * job.count;
  each.phasors(start, step, [=](int i, Complex turn) { put(out, i, get(signal, i) * (turn * size)); });
}

// Lagrange's weights of four samples in a row, for a time `t` after the second.
template <typename T>
SCALAR void cubic(T t, T (&weights)[4]) {
  const T outer = t * (t - 1) * (1.f / 6), inner = (t + 1) * (t - 2) * 0.5f;
  weights[0] = outer * (2 - t), weights[1] = inner * (t - 1), weights[2] = inner * -t,
  weights[3] = outer * (t + 1);
}

template <typename Each>
SCALAR void row(const Interpolation& job, int64_t r, Each each) {
  float* out = job.out + 2 * r * job.count;
  const float* ring = job.ring + 2 * r * job.size;
  const float clock = job.clock[r];
  const int size = job.size, step = job.step;
  each([=](int i) {
    const float shift = float(step * i) * clock;
    const float whole = floorf(fabsf(shift) < float(size) ? shift : 0);
    float weights[4];
    cubic(shift - whole, weights);
    int place = (step * i + int(whole) + 2 * size - 1) % size;
    Complex sum{0, 0};
    for (const float weight : weights) {
      sum = sum + get(ring, place) * weight;
      place = place + 1 < size ? place + 1 : 0;
    }
    put(out, i, sum);
  });
}

template <typename Each>
SCALAR void row(const Compression& job, int64_t r, Each each) {
  float* out = job.out + 2 * r * job.count;
  const float *x = job.x + 2 * r * job.count, amount = job.amount[r];
  each([=](int i) {
    const Complex value = get(x, i);
    put(out, i, value * (1 / sqrtf(sqrtf(1 + amount * power(value) * power(value)))));
  });
}

template <typename Each>
SCALAR void row(const Fir& job, int64_t r, Each each) {
  constexpr int kTogether = 3;  // taps in one pass over the row
  float* out = job.out + 2 * r * job.count;
  for (int first = 0; first < job.tap_count; first += kTogether) {
    const float* x[kTogether];
    Complex taps[kTogether];
    for (int n = 0; n < kTogether; ++n) {
      const int tap = first + n < job.tap_count ? first + n : first;
      x[n] = job.x + 2 * (r * job.size + int64_t{tap} * job.spacing);
      taps[n] = get(job.taps, r * job.tap_count + tap) * float(tap == first + n);
    }
    const auto sum = [=](int i) {
      return get(x[0], i) * taps[0] + get(x[1], i) * taps[1] + get(x[2], i) * taps[2];
    };
    if (first) {
      each([=](int i) { put(out, i, get(out, i) + sum(i)); });
    } else {
      each([=](int i) { put(out, i, sum(i)); });
    }
  }
}

template <typename Each>
SCALAR void row(const FrontEnd& job, int64_t r, Each each) {
  float* out = job.out + 2 * r * job.count;
  const float *signal = job.signal + 2 * r * job.count, gain = job.gain[r];
  const Complex image = get(job.image, r), dc = get(job.dc, r);
  const auto finish = [=](int i, Complex noise) {
    const Complex w = get(signal, i) + noise;
    put(out, i, (w + image * Complex{w.re, -w.im} + dc) * gain);
  };
  if (!job.keys) return each([=](int i) { finish(i, {0, 0}); });
  const float spread = job.spread[r];
  each.normals(job.keys[r], [=](int i, Complex normal) { finish(i, normal * spread); });
}

template <typename Each>
SCALAR void row(const Conversion& job, int64_t r, Each each) {
  float* out = job.out + 2 * r * job.count;
  const float *x = job.x + 2 * r * job.count, low = job.low[r], high = job.high[r];
  const float origin = job.origin, step = job.step;
  const auto clipped = [=](float value) { return value < low ? low : value > high ? high : value; };
  const auto rounded = [=](float value) { return clipped(rintf((value - origin) / step) * step + origin); };
  if (step == 0) return each([=](int i) { put(out, i, {clipped(x[2 * i]), clipped(x[2 * i + 1])}); });
  each([=](int i) { put(out, i, {rounded(x[2 * i]), rounded(x[2 * i + 1])}); });
}

}  // namespace
}  // namespace reformer
