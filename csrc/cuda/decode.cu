// From tokens to samples: the pointwise jobs, and the waveform decoder's loop.
#include "../common/pointwise.h"
#include "launch.cuh"

namespace reformer {
namespace {

constexpr int kThreads = 128;
constexpr int kValues = 8;  // of a pointwise job, that a thread writes

// One value of a pointwise job's row.
struct One {
  template <typename Write>
  DEVICE void operator()(Write write) const {
    write(i);
  }
  template <typename Write>
  DEVICE void phasors(uint64_t start, uint64_t step, Write write) const {
    write(i, phasor((start + step * i) >> 32));
  }
  template <typename Write>
  DEVICE void normals(uint64_t key, Write write) const {
    const uint64_t bits = derive(key, i);
    write(i, direction(bits >> 32) * rayleigh(bits));
  }

  int i;
};

template <typename Job>
__global__ void __launch_bounds__(kThreads) pointwise_kernel(Job job) {
  const int64_t first = int64_t{blockIdx.x} * kThreads * kValues;
  const int64_t first_row = first / job.count;
  const unsigned count = job.count, start = first - first_row * job.count;
#pragma unroll 2
  for (unsigned i = start + threadIdx.x; i < start + kThreads * kValues; i += kThreads) {
    if (first_row + i / count < job.rows) row(job, first_row + i / count, One{int(i % count)});
  }
}

struct Launcher {
  template <typename Job>
  static void run(const Job& job, Queue queue) {
    const int64_t blocks = (job.rows * job.count + kThreads * kValues - 1) / (kThreads * kValues);
    launch(pointwise_kernel<Job>, job, blocks, kThreads, queue);
  }
};

// A warp for each row.
__global__ void __launch_bounds__(kThreads) moment_kernel(Moment job) {
  const int64_t r = int64_t{blockIdx.x} * (kThreads / kLanes) + threadIdx.x / kLanes;
  if (r >= job.rows) return;
  float total = 0, counted = 0;
#pragma unroll 8
  for (int64_t i = r * job.count + lane(); i < (r + 1) * job.count; i += kLanes) {
    const float value = power(get(job.x, i)), weight = job.on ? job.on[i] : 1;
    total += weight * (job.root ? sqrtf(value) : value), counted += weight;
  }
  total = sum_lanes(total) / fmaxf(sum_lanes(counted), 1);
  if (lane() == 0) job.out[r] = total;
}

template <>
void Launcher::run(const Moment& job, Queue queue) {
  launch(moment_kernel, job, (job.rows * kLanes + kThreads - 1) / kThreads, kThreads, queue);
}

struct Rows {
  Growth job;
  int64_t count;
};

// This lane's half of a complex value times `by`. Even lanes hold I, and their neighbours Q.
DEVICE float times(float own, Complex by) {
  return own * by.re + __shfl_xor_sync(kAllLanes, own, 1) * (lane() % 2 ? by.im : -by.im);
}

// The counterpart of `grow` in reformer_kernels/reference.py, with a warp for each row. Lane l holds float l
// of the past, and each half of the warp adds up half of the terms of the new floats.
__global__ void __launch_bounds__(kThreads) grow_kernel(Rows rows) {
  constexpr int kOld = 2 * kPast, kNew = 2 * kStep;
  static_assert(kOld == kLanes && 2 * kNew == kLanes);
  const Growth& job = rows.job;
  const int64_t r = int64_t{blockIdx.x} * (kThreads / kLanes) + threadIdx.x / kLanes;
  if (r >= rows.count || job.first >= job.steps) return;
  float* x = job.x + r * (kOld + kNew * job.steps);
  const int half = lane() / kNew, own = lane() % kNew;
  const Complex anchor =
      job.anchor ? Complex{job.anchor[lane() & ~1], job.anchor[lane() | 1]} : Complex{0, 0};

  float past = x[job.first * kNew + lane()];
  for (int64_t t = job.first; t < job.steps; ++t) {
    const uint64_t token = job.tokens[r * job.steps + t];
    const int64_t code = token < uint64_t(job.codes) ? token : job.codes - 1;
    const float* mean = job.means + code * (kOld + kNew);
    const float* whitener = job.whiteners + code * kOld * kOld + lane();
    const float* predictor = job.predictors + code * (kOld + kNew) * kNew + lane();
    const float noise = x[t * kNew + kOld + own];

    const float sum = sum_lanes<2>(times(past * hypotf(past, __shfl_xor_sync(kAllLanes, past, 1)), anchor));
    const float re = __shfl_sync(kAllLanes, sum, 0), im = __shfl_sync(kAllLanes, sum, 1),
                size = hypotf(re, im);
    const Complex phase = size > 0 ? Complex{re / size, im / size} : Complex{1, 0};

    const float seen = times(past, {phase.re, -phase.im}) - mean[lane()];
    float white = 0;
#pragma unroll
    for (int i = 0; i < kOld; ++i) white += __shfl_sync(kAllLanes, seen, i) * whitener[i * kOld];
    white *= job.limit * job.limit / fmaxf(white * white, job.limit * job.limit);
    float made = 0;
#pragma unroll
    for (int i = 0; i < kOld + kNew; i += 2) {
      made += __shfl_sync(kAllLanes, i < kOld ? white : noise, i % kOld + half) * predictor[i * kNew];
    }
    made = times(sum_lanes<kNew>(made) + mean[kOld + own], phase);
    if (!half) x[t * kNew + kOld + own] = made;
    const float later = __shfl_xor_sync(kAllLanes, past, kNew);
    past = half ? made : later;
  }
}

}  // namespace

void grow(const Growth& job, int64_t rows, Queue queue) {
  launch(grow_kernel, Rows{job, rows}, (rows * kLanes + kThreads - 1) / kThreads, kThreads, queue);
}

const Pointwise<Queues> cuda_pointwise = Pointwise<Queues>::of<Launcher>();

}  // namespace reformer
