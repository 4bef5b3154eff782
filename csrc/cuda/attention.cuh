// One warp appends a head's key and value to its ring, and attends over it: `reference.attend` for one head.
//
// A head's keys are one contiguous run, which the warp reads in 16-byte packs, lane after lane. A pack holds
// several small keys, or a part of a large key whose other parts are in the neighbouring lanes. Each lane
// keeps an online softmax over what it has read, and the lanes merge theirs at the end.
#pragma once

#include <cuda_fp16.h>

#include <cfloat>
#include <cmath>
#include <cstring>

#include "launch.cuh"

namespace reformer {
namespace {

constexpr int kInFlight = 4;  // packs of keys, and of values, that a lane asks for before it uses the first

template <typename T>
constexpr int kPack = kPackBytes / sizeof(T);

template <typename T>
DEVICE void unpack(uint4 bits, float (&to)[kPack<T>]) {
  T items[kPack<T>];
  memcpy(static_cast<void*>(items), &bits, kPackBytes);
#pragma unroll
  for (int i = 0; i < kPack<T>; ++i) to[i] = static_cast<float>(items[i]);
}

template <typename T>
struct Head {
  const float* query;  // (size,); the new key is `stride` floats on, and the new value as far again
  int stride;
  T *keys, *values;
  const float* distance;  // (slots,), or null for none
  float* out;             // (size,)
  int size, slots;
  int newest, seen;  // the slot to write, and how many are in view with it
};

// Adds up `values`, which are dimensions from `dim` on, over the lanes that differ in the bits from kBit down
// to kTeam, and writes the sums. Partners trade halves, so each round has half as many to add as the last.
template <int kCount, int kBit, int kTeam, int kSize>
DEVICE void write_sums(float (&values)[kSize], int dim, bool writes, float* out, int size) {
  if constexpr (kBit < kTeam) {
#pragma unroll
    for (int d = 0; d < kCount; ++d) {
      if (writes && dim + d < size) out[dim + d] = values[d];
    }
  } else if constexpr (kCount == 1) {
    values[0] += __shfl_xor_sync(kAllLanes, values[0], kBit);
    write_sums<1, kBit / 2, kTeam>(values, dim, writes && !(lane() & kBit), out, size);
  } else {
    constexpr int kHalf = kCount / 2;
    const bool upper = lane() & kBit;
#pragma unroll
    for (int d = 0; d < kHalf; ++d) {
      const float low = values[d], high = values[d + kHalf];
      values[d] = (upper ? high : low) + __shfl_xor_sync(kAllLanes, upper ? low : high, kBit);
    }
    write_sums<kHalf, kBit / 2, kTeam>(values, dim + upper * kHalf, writes, out, size);
  }
}

template <typename T, int kPadded>
DEVICE void attend_head(const Head<T>& h) {
  constexpr int kDims = kPadded < kPack<T> ? kPadded : kPack<T>;  // of one key, in a pack
  constexpr int kKeys = kPack<T> / kDims;                         // in a pack
  constexpr int kTeam = kPadded / kDims;                          // the lanes that share a key

#pragma unroll
  for (int d = lane(); d < kPadded; d += kLanes) {
    h.keys[h.newest * kPadded + d] = static_cast<T>(d < h.size ? h.query[h.stride + d] : 0.f);
    h.values[h.newest * kPadded + d] = static_cast<T>(d < h.size ? h.query[2 * h.stride + d] : 0.f);
  }
  const int first_dim = lane() % kTeam * kDims;
  const float scale = kLog2e * rsqrtf(static_cast<float>(h.size));  // scores are in base 2
  float query[kDims];
#pragma unroll
  for (int d = 0; d < kDims; ++d) query[d] = first_dim + d < h.size ? h.query[first_dim + d] * scale : 0.f;
  __syncwarp();

  float top = -FLT_MAX, total = 0.f, mixed[kDims] = {};
  const int packs = (h.seen * kPadded + kPack<T> - 1) / kPack<T>;
#pragma unroll 1
  for (int first = 0; first < packs; first += kInFlight * kLanes) {
    uint4 key_bits[kInFlight] = {}, value_bits[kInFlight] = {};
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      const int pack = first + i * kLanes + lane();
      if (pack < packs) {
        key_bits[i] = reinterpret_cast<const uint4*>(h.keys)[pack];
        value_bits[i] = reinterpret_cast<const uint4*>(h.values)[pack];
      }
    }
    constexpr int kApart = kLanes / kTeam * kKeys;  // slots from one of a lane's packs to its next
    const int first_slot = unsigned(first + lane()) / kTeam * kKeys, in_view = h.seen - first_slot;
    float scores[kInFlight][kKeys], high = top;
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      float key[kPack<T>];
      unpack<T>(key_bits[i], key);
#pragma unroll
      for (int k = 0; k < kKeys; ++k) {
        float score = 0.f;
#pragma unroll
        for (int d = 0; d < kDims; ++d) score += query[d] * key[k * kDims + d];
        scores[i][k] = sum_lanes<1, kTeam>(score);
        if (i * kApart + k >= in_view) scores[i][k] = -INFINITY;
      }
    }
    if (h.distance) {
#pragma unroll
      for (int n = 0; n < kInFlight * kKeys; ++n) {
        const int later = n / kKeys * kApart + n % kKeys, back = h.newest - first_slot - later;
        if (later < in_view)
          scores[n / kKeys][n % kKeys] += kLog2e * h.distance[back < 0 ? back + h.slots : back];
      }
    }
#pragma unroll
    for (int n = 0; n < kInFlight * kKeys; ++n) high = fmaxf(high, scores[n / kKeys][n % kKeys]);
    const float kept = exp2f(top - high);
    top = high, total *= kept;
#pragma unroll
    for (int d = 0; d < kDims; ++d) mixed[d] *= kept;
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      float value[kPack<T>];
      unpack<T>(value_bits[i], value);
#pragma unroll
      for (int k = 0; k < kKeys; ++k) {
        // A slot out of view may hold anything, even NaN. It was loaded only if it shares a pack.
        if (kKeys > 1 && scores[i][k] == -INFINITY) continue;
        const float weight = exp2f(scores[i][k] - top);
        total += weight;
#pragma unroll
        for (int d = 0; d < kDims; ++d) mixed[d] += weight * value[k * kDims + d];
      }
    }
  }

  const float kept = exp2f(top - max_lanes(top));
  const float share = __fdividef(kept, sum_lanes<kTeam>(total * kept));
#pragma unroll
  for (int d = 0; d < kDims; ++d) mixed[d] *= share;
  write_sums<kDims, kLanes / 2, kTeam>(mixed, first_dim, true, h.out, h.size);
}

}  // namespace
}  // namespace reformer
