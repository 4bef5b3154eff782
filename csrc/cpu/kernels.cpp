// The CPU kernels for one instruction set, which the build names in REFORMER_ISA and REFORMER_LANES.
#include "../common/pointwise.h"
#include "api.h"
#include "decode.h"
#include "generate.h"
#include "grow.h"
#include "modulators.h"
#include "search.h"

namespace reformer {
namespace {

const Model& unpack(const Packed* packed) { return *reinterpret_cast<const Model*>(packed); }
const Packed* pack(const Weights& weights) { return reinterpret_cast<const Packed*>(new Model(weights)); }
void release(const Packed* packed) { delete &unpack(packed); }

// More sequences share each load of the weights, but their caches must stay near the core.
int64_t tile(const Packed* packed) {
  const Model& model = unpack(packed);
  return model.depth * model.shape.cache_words(model.span) * sizeof(uint32_t) <= 512 << 10 ? 8 : 4;
}

void generate(const Packed* packed, const Generation& job, int64_t tile, Worklist& work) {
  Generator generator(unpack(packed), job, tile);
  for (int64_t first, count; work.next(first, count);) generator.run(first, count, work);
}

void search(const Search& job, Worklist& work) {
  Searcher searcher(job);
  for (int64_t first, count; work.next(first, count);) searcher.run(first, count);
}

void grow(const Growth& job, Worklist& work) {
  for (int64_t first, count; work.next(first, count);)
    for (int64_t row = first; row < first + count; ++row) grow_row(job, row);
}

void decode(const Decoding& job, Worklist& work) {
  Decoder decoder(job);
  for (int64_t first, count; work.next(first, count);)
    for (int64_t row = first; row < first + count; ++row) decoder.run(row);
}

struct Looper {
  template <typename Job>
  [[gnu::flatten]] static void run(const Job& job) {
    for (int64_t r = 0; r < job.rows; ++r) row(job, r, Looper{int(job.count)});
  }

  template <typename Write>
  INLINE void operator()(Write write) const {
#pragma omp simd
    for (int i = 0; i < count; ++i) write(i);
  }

  // The phasors of one stretch, turned for each of the others.
  template <typename Write>
  INLINE void phasors(uint64_t start, uint64_t step, Write write) const {
    constexpr int kStretch = 128;
    float re[kStretch], im[kStretch];
    uint64_t phase = 0;
    const int near = least(kStretch, count);
#pragma omp simd linear(phase : step)
    for (int i = 0; i < near; ++i) {
      const Complex value = phasor(phase >> 32);
      re[i] = value.re, im[i] = value.im, phase += step;
    }
    for (int first = 0; first < count; first += kStretch) {
      const int some = least(kStretch, count - first);
      const Complex turn = phasor((start + step * first) >> 32);
#pragma omp simd
      for (int i = 0; i < some; ++i) write(first + i, Complex{re[i], im[i]} * turn);
    }
  }

  // In three short loops: one long chain of operations would leave most of the core waiting.
  template <typename Write>
  INLINE void normals(uint64_t state, Write write) const {
    constexpr int kStretch = 256;
    for (int first = 0; first < count; first += kStretch) {
      const int some = least(kStretch, count - first);
      uint32_t low[kStretch], high[kStretch];
      float radius[kStretch];
#pragma omp simd linear(state : kGolden)
      for (int i = 0; i < some; ++i) {
        const uint64_t bits = mixed(state += kGolden);
        low[i] = bits, high[i] = bits >> 32;
      }
#pragma omp simd
      for (int i = 0; i < some; ++i) radius[i] = rayleigh(low[i]);
#pragma omp simd
      for (int i = 0; i < some; ++i) write(first + i, direction(high[i]) * radius[i]);
    }
  }

  int count;
};

// Short stretches are added in float32, and their sums in float64.
template <>
void Looper::run(const Moment& job) {
  constexpr int64_t kStretch = 1024;
  float ones[kStretch], weights[kStretch];
  for (float& one : ones) one = 1;
  for (int64_t r = 0; r < job.rows; ++r) {
    double total = 0, counted = 0;
    for (int64_t first = r * job.count, end = first + job.count; first < end; first += kStretch) {
      const int count = least(kStretch, end - first);
      if (const uint8_t* on = job.on) {
        for (int i = 0; i < count; ++i) weights[i] = on[first + i];
      }
      const float *x = job.x + 2 * first, *weight = job.on ? weights : ones;
      float some = 0, many = 0;
      if (job.root) {
#pragma omp simd reduction(+ : some, many)
        for (int i = 0; i < count; ++i) some += weight[i] * sqrtf(power(get(x, i))), many += weight[i];
      } else {
#pragma omp simd reduction(+ : some, many)
        for (int i = 0; i < count; ++i) some += weight[i] * power(get(x, i)), many += weight[i];
      }
      total += some, counted += many;
    }
    job.out[r] = total / most(counted, 1.);
  }
}

float spin(int64_t rounds) {
  constexpr int kChains = 12;
  Words sums[kChains];
  UNROLL for (int i = 0; i < kChains; ++i) sums[i] = uint32_t(rounds + i) + Words{};
  const Words factor = uint32_t(rounds) + Words{};
  for (int64_t round = 0; round < rounds * (kSpinProducts / (4 * kLanes * kChains)); ++round)
    UNROLL for (int i = 0; i < kChains; ++i) sums[i] =
        (Words)wrapping_sum((Halves)sums[i], byte_dot2(sums[i], factor));
  UNROLL for (int i = 1; i < kChains; ++i) sums[0] += sums[i];
  return sum(to_floats(sums[0]));
}

}  // namespace

const Kernels REFORMER_ISA{
    pack,  release,      tile, generate, search, grow, decode, spin, Pointwise<Calls>::of<Looper>(),
    shape, multicarrier, vco};

}  // namespace reformer
