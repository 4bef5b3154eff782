// The jobs that both the CPU and the CUDA kernels take. Complex values are pairs of floats.
#pragma once

#include <cstdint>

namespace reformer {

constexpr int kMlpRatio = 4;

struct Draw {
  float temperature;  // 0 takes the likeliest token
  int64_t top_k;      // 0 keeps all
  float top_p;
};

struct Generation {
  int64_t length;
  const int64_t *labels, *keys;
  int64_t* tokens;  // (sequences, length): negative entries are drawn, the others are given
  float* logits;    // (sequences, length, vocabulary), or null
  Draw draw;
};

constexpr int kPast = 16, kStep = 8;

// Shaped as `Predictors` in reformer_kernels/weights.py.
struct Growth {
  int64_t codes, steps, first;
  const int64_t* tokens;  // (rows, steps)
  float* x;               // (rows, kPast + kStep * steps, 2)
  const float *means, *whiteners, *predictors, *anchor;
  float limit;
};

// Pointwise jobs, each named after its reference. They fill `out` (rows, count), every value on its own.

struct Strided {
  const int64_t* data;
  int64_t row_step, step;
};

template <typename T>  // int64_t for `derive`, float for `uniform`
struct Counted {
  int64_t rows, count;
  T* out;
  Strided keys, counters;  // with no counters, each is `counter`
  uint64_t counter;
};

struct ComplexNormal {
  int64_t rows, count;
  float* out;
  const int64_t* keys;  // (rows,)
};

template <typename T>  // float or double
struct Phasor {
  int64_t rows, count;
  float* out;
  const T* cycles;
};

struct Power {
  int64_t rows, count;
  float* out;
  const float* x;
};

struct Tone {
  int64_t rows, count;
  float* out;
  const double *phase, *frequency;  // (rows,)
  const float* signal;              // or null
};

struct Interpolation {
  int64_t rows, count;
  float* out;
  const float *ring, *clock;  // (rows, size) and (rows,)
  int size, step;
};

struct Compression {
  int64_t rows, count;
  float* out;
  const float *x, *amount;
};

struct Fir {
  int64_t rows, count;
  float* out;
  const float *x, *taps;  // (rows, size) and (rows, tap_count)
  int size, tap_count, spacing;
};

struct FrontEnd {
  int64_t rows, count;
  float* out;
  const float *signal, *image, *dc, *gain;
  const int64_t* keys;  // null for no noise
  const float* spread;
};

struct Conversion {
  int64_t rows, count;
  float* out;
  const float *x, *low, *high;
  float origin, step;
};

// The one job that is not pointwise, but goes with them: it fills `out` (rows,).
struct Moment {
  int64_t rows, count;
  float* out;
  const float* x;
  const uint8_t* on;  // or null
  bool root;          // of the power, for the first moment
};

template <typename Job, typename... Where>
struct Runs {
  void (*run)(const Job&, Where...);
};

// A function for each of these jobs. `of<Runner>()` fills them in with `Runner::run`.
template <template <typename> class Entry, typename... Jobs>
struct Table : Entry<Jobs>... {
  template <typename Runner>
  static constexpr Table of() {
    return {Entry<Jobs>{Runner::template run<Jobs>}...};
  }
};

template <template <typename> class Entry>
using Pointwise = Table<Entry, Counted<int64_t>, Counted<float>, ComplexNormal, Phasor<float>, Phasor<double>,
                        Power, Tone, Interpolation, Compression, Fir, FrontEnd, Conversion, Moment>;

}  // namespace reformer
