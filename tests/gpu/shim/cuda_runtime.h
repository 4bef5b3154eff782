// Just enough of CUDA to run the kernels on a CPU.
//
// Each thread of a block is a fiber, which runs until its next barrier or shuffle. A warp runs as far ahead
// of the others as the block's barriers let it. Launches take turns to run threads first to last and last to
// first, so a missing barrier gives a wrong result in one of any two. Shared memory is a heap block of its
// exact size, which starts as NaN.
#pragma once

#include <ucontext.h>

#include <bit>
#include <cmath>
#include <cstdint>
#include <cstdlib>
#include <functional>
#include <memory>
#include <mutex>
#include <vector>

#define __global__
#define __device__
#define __shared__
#define __grid_constant__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define block_memory (*block_memory_address)

struct dim3 {
  unsigned x;
  dim3(unsigned x = 1) : x(x) {}
};
struct alignas(16) uint4 {
  unsigned x, y, z, w;
};
struct alignas(16) float4 {
  float x, y, z, w;
};
using cudaStream_t = struct Stream*;
enum cudaError_t { cudaSuccess, cudaErrorLaunchFailure, cudaErrorInvalidValue };
enum { cudaDevAttrMaxSharedMemoryPerBlockOptin, cudaFuncAttributeMaxDynamicSharedMemorySize };

inline dim3 threadIdx, blockIdx;
inline uint4 block_memory[];

namespace shim {

constexpr int kLanes = 32, kMostThreads = 256, kSharedBytes = 64 << 10;  // a T4's
constexpr size_t kStackBytes = 1 << 16;

enum State { kReady, kAtWarpBarrier, kAtBlockBarrier, kEnded };
struct Fiber {
  void* place[5];
  State state;
  int shuffles;
  uint32_t offered[2];  // in turns, as the first lane offers again before the last has read
  bool vote;
};

inline Fiber scheduler, fibers[kMostThreads];
inline std::function<void()> kernel;
inline bool backwards, any_vote;
inline std::mutex launching;

// These builtins swap stacks without the system call that swapcontext makes.
[[gnu::noinline, gnu::no_sanitize_address]] inline void jump(Fiber& to) { __builtin_longjmp(to.place, 1); }
[[gnu::noinline, gnu::no_sanitize_address]] inline void pass(Fiber& from, Fiber& to) {
  if (!__builtin_setjmp(from.place)) jump(to);
}

inline void wait(State state) {
  fibers[threadIdx.x].state = state;
  pass(fibers[threadIdx.x], scheduler);
}

[[gnu::no_sanitize_address]] inline void live() {
  for (wait(kEnded);; wait(kEnded)) kernel();
}

[[gnu::noinline, gnu::no_sanitize_address]] inline void start(char* stack) {
  ucontext_t context;
  getcontext(&context);
  context.uc_stack = {stack, 0, kStackBytes};
  makecontext(&context, live, 0);
  if (!__builtin_setjmp(scheduler.place)) setcontext(&context);
}

// Runs a warp until it needs the block, or ends. If its lanes then differ, which is undefined on a GPU,
// kReady.
inline State run_warp(int first) {
  for (;;) {
    for (int i = 0; i < kLanes; ++i) {
      threadIdx.x = first + (backwards ? kLanes - 1 - i : i);
      pass(scheduler, fibers[threadIdx.x]);
    }
    for (int i = first; i < first + kLanes; ++i) {
      if (fibers[i].state != fibers[first].state || fibers[i].shuffles != fibers[first].shuffles)
        return kReady;
    }
    if (fibers[first].state != kAtWarpBarrier) return fibers[first].state;
  }
}

inline bool run_block(int threads) {
  static std::vector<char> stacks;
  if (stacks.empty()) {
    stacks.resize(kMostThreads * kStackBytes);
    for (threadIdx.x = 0; threadIdx.x < kMostThreads; ++threadIdx.x)
      start(&stacks[threadIdx.x * kStackBytes]);
  }
  for (;;) {
    int waiting = 0, ended = 0;
    for (int i = 0; i < threads; i += kLanes) {
      const State state = run_warp(backwards ? threads - kLanes - i : i);
      waiting += kLanes * (state == kAtBlockBarrier), ended += kLanes * (state == kEnded);
    }
    if (waiting < threads) {
      if (ended < threads) stacks.clear();  // fibers that were left waiting must start afresh
      return ended == threads;
    }
    any_vote = false;
    for (int i = 0; i < threads; ++i) any_vote |= fibers[i].vote;
  }
}

}  // namespace shim

inline void __syncwarp() { shim::wait(shim::kAtWarpBarrier); }

inline int __syncthreads_or(int vote) {
  shim::fibers[threadIdx.x].vote = vote;
  shim::wait(shim::kAtBlockBarrier);
  return shim::any_vote;
}
inline void __syncthreads() { __syncthreads_or(0); }

inline float __shfl_sync(unsigned mask, float value, int lane) {
  if (mask != 0xffffffffu) std::abort();
  shim::Fiber& own = shim::fibers[threadIdx.x];
  const int turn = own.shuffles ^= 1;
  own.offered[turn] = std::bit_cast<uint32_t>(value);
  __syncwarp();
  return std::bit_cast<float>(
      shim::fibers[threadIdx.x / shim::kLanes * shim::kLanes + (lane & (shim::kLanes - 1))].offered[turn]);
}
inline float __shfl_xor_sync(unsigned mask, float value, int bits) {
  return __shfl_sync(mask, value, threadIdx.x ^ bits);
}

template <typename T>
T __ldg(const T* address) {
  return *address;
}
inline float __fdividef(float x, float y) { return x / y; }
inline float rsqrtf(float x) noexcept { return 1 / std::sqrt(x); }

inline const char* cudaGetErrorString(cudaError_t error) {
  return error == cudaErrorLaunchFailure ? "the threads of a block diverged" : "invalid argument";
}
inline cudaError_t cudaGetLastError() { return cudaSuccess; }
inline cudaError_t cudaGetDevice(int* device) { return *device = 0, cudaSuccess; }
inline cudaError_t cudaSetDevice(int device) { return device ? cudaErrorInvalidValue : cudaSuccess; }
inline cudaError_t cudaDeviceGetAttribute(int* value, int, int) {
  return *value = shim::kSharedBytes, cudaSuccess;
}
template <typename Kernel>
cudaError_t cudaFuncSetAttribute(Kernel, int, int) {
  return cudaSuccess;
}

template <typename Argument>
cudaError_t cudaLaunchKernel(void (*kernel)(Argument), dim3 blocks, dim3 threads, void** arguments,
                             size_t shared_bytes, cudaStream_t) {
  if (shared_bytes > shim::kSharedBytes || shared_bytes % sizeof(uint4) || threads.x > shim::kMostThreads) {
    return cudaErrorInvalidValue;
  }
  const std::lock_guard lock(shim::launching);
  shim::kernel = [=] { kernel(*static_cast<Argument*>(arguments[0])); };
  shim::backwards = !shim::backwards;
  for (blockIdx.x = 0; blockIdx.x < blocks.x; ++blockIdx.x) {
    std::vector<uint4> memory(shared_bytes / sizeof(uint4), {~0u, ~0u, ~0u, ~0u});
    block_memory_address = reinterpret_cast<uint4(*)[]>(memory.data());
    if (!shim::run_block(threads.x)) return cudaErrorLaunchFailure;
  }
  return cudaSuccess;
}
