// The counterparts of `shape`, `multicarrier` and `vco` in reformer_kernels/reference_signals.py.
#pragma once

#include "../common/pointwise.h"
#include "fft.h"

namespace reformer {
namespace {

INLINE int wrapped(int64_t index, int size) { return (index % size + size) % size; }

// Pulse shaping of a vector's worth of rows, from symbols to samples without leaving the cache.
class Shaper {
 public:
  explicit Shaper(const Shaping& job)
      : job_(job), symbols_(job.symbols), samples_(job.samples), taps_(job.tap_count) {}

  void run(int64_t first, int64_t rows) {
    symbols_.clear();
    into_lanes(job_.values + 2 * first * job_.given, rows, job_.given,
               [&](int64_t i, Lanes value) { symbols_.bin(i) = value * (1.f / job_.symbols); });
    symbols_.run();
    filter(first, rows);
    samples_.run();
    float* out = job_.out + 2 * first * job_.count;
    if (job_.clock) return resample(out, first, rows);
    out_of_lanes(out, rows, job_.count, [&](int64_t i) { return samples_.sample(i); });
  }

 private:
  static constexpr int kTogether = kLanes == 16 ? 4 : 2;  // bins that share each load of a tap
  static constexpr int kExactEvery = 16;  // bins after which the delay's phasor is found anew, not by steps

  // From the symbols' spectrum to the samples'. Impulse responses are real, so one sum serves bins b and -b.
  void filter(int64_t first, int64_t rows) {
    uint64_t none[kLanes] = {}, delay[kLanes] = {};
    for (int r = 0; r < rows; ++r) delay[r] = fixed_phase(job_.delay[first + r]);
    Lanes* const taps = taps_;
    const int tap_count = job_.tap_count, reach = job_.reach, symbols = job_.symbols, samples = job_.samples;
    into_lanes(job_.taps + 2 * first * tap_count, rows, tap_count,
               [&](int64_t i, Lanes tap) { taps[i] = tap; });
    samples_.clear();
    const Lanes step = phasors(none, delay, 1);
    Lanes delayed{};
    for (int start = 0, symbol = 0; start <= reach; start += kTogether) {
      Lanes even[kTogether] = {}, odd[kTogether] = {};
      const float* responses[kTogether];
      UNROLL for (int i = 0; i < kTogether; ++i) responses[i] =
          job_.tap_responses + 2 * least(start + i, reach) * tap_count;
      for (int t = 0; t < tap_count; ++t) {
        const Lanes tap = taps[t];
        UNROLL for (int i = 0; i < kTogether; ++i) {
          even[i] = even[i] + tap * responses[i][2 * t], odd[i] = odd[i] + tap * responses[i][2 * t + 1];
        }
      }
      if (start % kExactEvery == 0) delayed = phasors(none, delay, start);
      UNROLL for (int i = 0; i < kTogether; ++i) {
        const int b = start + i;
        if (b > reach) break;
        even[i].re += job_.response[b];
        // The transform was an inverse one, so its sample -b is the spectrum's bin b.
        const Lanes above = symbols_.sample(symbol ? symbols - symbol : 0), below = symbols_.sample(symbol);
        samples_.bin(b) = samples_.bin(b) + above * (even[i] + times_j(odd[i])) * delayed;
        if (b)
          samples_.bin(samples - b) =
              samples_.bin(samples - b) + below * (even[i] - times_j(odd[i])) * conjugate(delayed);
        delayed = delayed * step, symbol = symbol + 1 < symbols ? symbol + 1 : 0;
      }
    }
  }

  // As `interpolate`. Clocks are so near each other that all lanes read from a few neighbouring places.
  void resample(float* out, int64_t first, int64_t rows) const {
    Floats clock{};
    for (int r = 0; r < rows; ++r) clock[r] = job_.clock[first + r];
    clock = magnitude(clock) <= 1 ? clock : Floats{};
    const float slowest = -largest(-clock), fastest = largest(clock);
    const int size = job_.samples, step = job_.step;
    out_of_lanes(out, rows, job_.count, [&](int64_t i) __attribute__((always_inline)) {
      const int time = step * i, low = rounded_down(time * slowest), high = rounded_down(time * fastest);
      const Floats shift = float(time) * clock;
      const Ints whole = __builtin_convertvector(shift, Ints);
      const Ints offset = whole + (to_floats((Words)whole) > shift);
      Floats weights[4];
      cubic(shift - to_floats((Words)offset), weights);
      const bool inside = time + low >= 1 && time + high + 2 < size;
      Lanes near[4] = {};
      for (int o = low; o <= high; ++o) {
        const Ints here = offset == o;
        UNROLL for (int n = 0; n < 4; ++n) {
          const Lanes& value = samples_.sample(inside ? time + o + n - 1 : wrapped(time + o + n - 1, size));
          near[n] = {here ? value.re : near[n].re, here ? value.im : near[n].im};
        }
      }
      Lanes sum{};
      UNROLL for (int n = 0; n < 4; ++n) sum = sum + Lanes{near[n].re * weights[n], near[n].im * weights[n]};
      return sum;
    });
  }

  static INLINE int rounded_down(float x) { return int(x) - (float(int(x)) > x); }

  const Shaping& job_;
  Fft symbols_, samples_;
  Array<Lanes> taps_;
};

void shape(const Shaping& job) {
  Shaper shaper(job);
  for (int64_t first = 0; first < job.rows; first += kLanes)
    shaper.run(first, least<int64_t>(kLanes, job.rows - first));
}

// A lane makes one symbol of one row.
void multicarrier(const Multicarrier& job) {
  const int size = job.size, used = job.used;
  Fft fft(size);
  Array<int> bins(used);
  for (int k = 0; k < used; ++k) bins[k] = wrapped(job.carriers[k], size);
  Array<float> sent(2 * kLanes * used), bodies(2 * kLanes * size);
  for (int64_t first = 0, all = job.rows * job.symbols; first < all; first += kLanes) {
    const int lanes = least<int64_t>(kLanes, all - first);
    uint64_t phase[kLanes] = {}, slope[kLanes] = {};
    for (int i = 0; i < lanes; ++i) {
      phase[i] = fixed_phase(job.phase[first + i]), slope[i] = fixed_phase(job.slope[first + i]);
      const float *values = job.values + 2 * (first + i) * used,
                  *response = job.response + 2 * ((first + i) / job.symbols) * used;
      float* const to = sent + 2 * i * used;
#pragma omp simd
      for (int k = 0; k < used; ++k) put(to, k, get(values, k) * get(response, k));
    }
    fft.clear();
    into_lanes(sent, lanes, used, [&](int64_t k, Lanes value) {
      fft.bin(bins[k]) = value * phasors(phase, slope, job.carriers[k]);
    });
    fft.run();
    out_of_lanes(bodies, lanes, size, [&](int64_t n) { return fft.sample(n); });
    for (int i = 0; i < lanes; ++i) {
      const int64_t r = (first + i) / job.symbols, symbol = (first + i) % job.symbols;
      const auto inside = [&](int64_t time) { return least(most<int64_t>(time, 0), job.count); };
      const int64_t entry = job.entries[first + i];
      const int64_t stop = symbol + 1 < job.symbols ? inside(job.entries[first + i + 1]) : job.count;
      for (int64_t time = symbol ? inside(entry) : 0; time < stop;) {
        const int64_t n = wrapped(time - entry % size, size), run = least(size - n, stop - time);
        memcpy(job.out + 2 * (r * job.count + time), bodies + 2 * (i * size + n), 2 * run * sizeof(float));
        time += run;
      }
    }
  }
}

// Phases are whole numbers of 2^-32 cycles, so that their sums are exact and wrap by themselves.
void vco(const Oscillation& job) {
  const int count = job.count;
  Array<uint32_t> room(padded(count));
  uint32_t* const phases = room;
  for (int64_t r = 0; r < job.rows; ++r) {
    const float *steps = job.steps + r * job.row_step, scale = job.scale[r];
    const auto convert = [=](int apart) __attribute__((always_inline)) {
#pragma omp simd
      for (int i = 0; i < count; ++i) phases[i] = short_phase(steps[int64_t{i} * apart] * scale);
    };
    job.step == 1 ? convert(1) : convert(2);
    Words before{};
    for (int i = 0; i < count; i += kLanes) {
      const Words sums = running_sums(load<Words>(phases + i));
      store(phases + i, before + sums), before += sums[kLanes - 1];
    }
    const uint32_t origin = phases[job.anchor];
    float* const out = job.out + 2 * r * count;
    if (const float* signal = job.signal ? job.signal + 2 * r * count : nullptr) {
#pragma omp simd
      for (int i = 0; i < count; ++i) put(out, i, get(signal, i) * phasor(phases[i] - origin));
    } else {
#pragma omp simd
      for (int i = 0; i < count; ++i) put(out, i, phasor(phases[i] - origin));
    }
  }
}

}  // namespace
}  // namespace reformer
