// What the binding sees of the CPU kernels. kernels.cpp is compiled once for each instruction set.
#pragma once

#include "../common/api.h"

namespace reformer {

// Row-major float32 weights, shaped as in reformer_kernels/weights.py.
struct Weights {
  int64_t classes, books, vocabulary, positions, layers, heads, width, span;
  bool final_norm, precise;  // precise: multiply in float32 rather than in bytes
  const float *prompt, *embed, *position, *distance;
  const float *qkv, *qkv_bias, *out, *out_bias, *up, *up_bias, *down, *down_bias, *head, *head_bias;
  const int64_t* codes;
};

struct Search {
  int64_t codes, dim;
  const float *slices, *codebook, *bias;
  float temperature;
  uint64_t seed;
  int64_t* indices;
};

constexpr int kHidden = 16, kFilters = 6;

// Shaped as `Filters` in reformer_kernels/weights.py.
struct Decoding {
  int64_t codes, steps;
  const int64_t* tokens;  // (rows, steps)
  float* y;               // (rows, steps, 4)
  const float *table, *filters, *biases;
};

constexpr int kMaxRadix = 64, kMaxFft = 1 << 14;  // a vector's worth of larger FFTs would leave the cache

// These three fill `out` (rows, count), and are named as in reformer_kernels/reference_signals.py.
struct Shaping {
  int64_t rows, count;
  float* out;
  const float *values, *response, *tap_responses;  // (rows, given), (reach + 1,) and (reach + 1, tap_count)
  const double* delay;
  const float *taps, *clock;  // (rows, tap_count); and (rows,) or null
  int given, reach, tap_count, symbols, samples, step;
};

struct Multicarrier {
  int64_t rows, count;
  float* out;
  const float *values, *response;  // (rows, symbols, used) and (rows, used)
  const int64_t *carriers, *entries;
  const double *phase, *slope;
  int symbols, used, size;
};

struct Oscillation {
  int64_t rows, count;
  float* out;
  const float *steps, *scale, *signal;  // `signal` may be null
  int64_t row_step, step, anchor;       // of `steps`, whose `step` is 1 or 2
};

template <typename Job>
using Calls = Runs<Job>;

// Hands one thread its next rows, and tells it when to give up.
class Worklist {
 public:
  virtual bool next(int64_t& first, int64_t& count) = 0;
  virtual bool stopped() = 0;

 protected:
  ~Worklist() = default;
};

struct Packed;  // weights in the layout of one instruction set

struct Kernels {
  const Packed* (*pack)(const Weights&);
  void (*release)(const Packed*);
  int64_t (*tile)(const Packed*);  // how many sequences a thread should advance together
  void (*generate)(const Packed*, const Generation&, int64_t tile, Worklist&);
  void (*search)(const Search&, Worklist&);
  void (*grow)(const Growth&, Worklist&);
  void (*decode)(const Decoding&, Worklist&);
  float (*spin)(int64_t rounds);  // rounds * kSpinProducts multiply-adds in registers: the arithmetic limit
  Pointwise<Calls> pointwise;
  void (*shape)(const Shaping&);
  void (*multicarrier)(const Multicarrier&);
  void (*vco)(const Oscillation&);
};
constexpr int64_t kSpinProducts = 1536;

extern const Kernels avx512, avx2, portable;

}  // namespace reformer
