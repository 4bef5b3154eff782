// Random numbers and elementary functions of one value, for the CPU and for CUDA.
//
// They have no branch, table or library call, so a compiler can vectorise the loops around them.
#pragma once

#include <math.h>
#include <string.h>

#include <cstdint>

#ifdef __CUDACC__
#define SCALAR __device__ __forceinline__
#else
#define SCALAR inline __attribute__((always_inline))
#endif

namespace reformer {
namespace {

struct Complex {
  float re, im;
};

SCALAR Complex operator+(Complex a, Complex b) { return {a.re + b.re, a.im + b.im}; }
SCALAR Complex operator*(Complex a, float b) { return {a.re * b, a.im * b}; }
SCALAR Complex operator*(Complex a, Complex b) {
  return {a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re};
}
SCALAR float power(Complex a) { return a.re * a.re + a.im * a.im; }

// And NaN otherwise, for a result that would hide it.
template <typename T>
SCALAR float one_if_finite(T x) {
  return 1 + float(0 * x);
}

template <typename To, typename From>
SCALAR To same_bits(From from) {
  To to;
  memcpy(&to, &from, sizeof to);
  return to;
}

// SplitMix64: the state grows by kGolden at each step, and is mixed into the output.
constexpr uint64_t kGolden = 0x9E3779B97F4A7C15u;
SCALAR uint64_t mixed(uint64_t bits) {
  bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9u;
  bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EBu;
  return bits ^ (bits >> 31);
}

// Output number `counter` of the stream that starts at `key`.
SCALAR uint64_t derive(uint64_t key, uint64_t counter) { return mixed(key + (counter + 1) * kGolden); }

// Strictly between 0 and 1, from the low 23 bits.
SCALAR float fraction(uint32_t bits) { return (float(int32_t(bits & 0x7FFFFF)) + 0.5f) * (1.f / (1 << 23)); }

SCALAR float uniform(uint64_t key, uint64_t counter) { return fraction(derive(key, counter) >> 41); }

// exp(2 pi j phase / 2^32), within 3e-7: minimax polynomials about the nearer of 0 and pi.
SCALAR Complex phasor(uint32_t phase) {
  const uint32_t flip = (phase + 0x40000000u) & 0x80000000u;
  const float x = float(int32_t(phase - flip)) * (6.283185307179586f / 4294967296.f), s = x * x;
  const float cosine = 1 + s * (-0.49999931f + s * (0.041663989f + s * (-0.0013855927f + s * 2.3194380e-5f)));
  const float sine =
      x + x * s * (-0.16666657f + s * (0.0083330171f + s * (-1.9806615e-4f + s * 2.6000541e-6f)));
  return {same_bits<float>(same_bits<uint32_t>(cosine) ^ flip),
          same_bits<float>(same_bits<uint32_t>(sine) ^ flip)};
}

// ln x for a normal, positive x = m 2^e with m within sqrt 2 of 1: e ln 2 + 2 atanh((m - 1) / (m + 1)).
SCALAR float logarithm(float x) {
  constexpr int32_t kRootHalf = 0x3F3504F3;
  const int32_t bits = same_bits<int32_t>(x) - kRootHalf;
  const float m = same_bits<float>((bits & 0x7FFFFF) + kRootHalf), t = (m - 1) / (m + 1), s = t * t;
  return float(bits >> 23) * 0.6931471805599453f +
         t * (2 + s * (2.f / 3 + s * (2.f / 5 + s * (2.f / 7 + s * (2.f / 9)))));
}

// Box and Muller: with 23 random bits each, their product is a circular Gaussian value of power 1.
SCALAR float rayleigh(uint32_t bits) { return sqrtf(-logarithm(fraction(bits))); }
SCALAR Complex direction(uint32_t bits) { return phasor((bits << 9) + (1 << 8)); }

// The part of `cycles` beyond a whole number, in units of 2^-64, so that sums of phases wrap by themselves.
SCALAR uint64_t fixed_phase(double cycles) {
  const double part = cycles - floor(cycles);
  return part < 1 ? uint64_t(part * 18446744073709551616.) : 0;
}

// The same in units of 2^-32, to the nearest even one.
template <typename T>
SCALAR uint32_t short_phase(T cycles) {
  float part;
  if constexpr (sizeof(T) == sizeof(float)) {
    part = cycles - rintf(cycles);
  } else {
    part = cycles - rint(cycles);
  }
  return uint32_t(int32_t(rintf((fabsf(part) < 1 ? part : 0) * 2147483648.f))) << 1;
}

}  // namespace
}  // namespace reformer
