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

struct Tone {
  int64_t rows, count;
  float* out;
  const double *phase, *frequency;  // (rows,)
};

struct Interpolation {
  int64_t rows, count;
  float* out;
  const float* ring;   // (rows, size)
  const float* clock;  // (clocks,): row r has clock r mod clocks
  int64_t clocks;
  int size, step;
};

// One function for each pointwise job.
template <typename... Where>
struct Pointwise {
  void (*derive)(const Counted<int64_t>&, Where...);
  void (*uniform)(const Counted<float>&, Where...);
  void (*complex_normal)(const ComplexNormal&, Where...);
  void (*tone)(const Tone&, Where...);
  void (*interpolate)(const Interpolation&, Where...);
};

}  // namespace reformer
