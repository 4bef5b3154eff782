// Launching a kernel, and what the lanes of a warp do together.
#pragma once

#include <cuda_runtime.h>

#include <stdexcept>
#include <string>

#include "api.h"

#define DEVICE __device__ __forceinline__

namespace reformer {
namespace {

constexpr int kLanes = 32;
constexpr unsigned kAllLanes = 0xffffffffu;
constexpr float kLog2e = 1.4426950408889634f;

DEVICE int lane() { return threadIdx.x % kLanes; }

// The sum over lanes whose numbers differ only in the bits from kLow up to, but without, kHigh.
template <int kLow = 1, int kHigh = kLanes>
DEVICE float sum_lanes(float x) {
#pragma unroll
  for (int bit = kLow; bit < kHigh; bit *= 2) x += __shfl_xor_sync(kAllLanes, x, bit);
  return x;
}

DEVICE float max_lanes(float x) {
#pragma unroll
  for (int bit = 1; bit < kLanes; bit *= 2) x = fmaxf(x, __shfl_xor_sync(kAllLanes, x, bit));
  return x;
}

inline void check(cudaError_t status) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // or a later call would report it again
  throw std::runtime_error(std::string("CUDA: ") + cudaGetErrorString(status));
}

// Makes a device the current one for as long as it lives.
class Selected {
 public:
  explicit Selected(int device) : device_(device) {
    check(cudaGetDevice(&previous_));
    if (previous_ != device_) check(cudaSetDevice(device_));
  }
  ~Selected() {
    if (previous_ != device_) cudaSetDevice(previous_);
  }

 private:
  int device_, previous_;
};

template <typename Job>
void launch(void (*kernel)(Job), Job job, int64_t blocks, int threads, Queue queue, int shared_bytes = 0) {
  if (!blocks) return;
  const Selected selected(queue.device);
  if (shared_bytes) {  // always the device's most, so that calls from several threads cannot undercut each
                       // other
    int most = 0;
    check(cudaDeviceGetAttribute(&most, cudaDevAttrMaxSharedMemoryPerBlockOptin, queue.device));
    check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, most));
  }
  void* arguments[] = {&job};
  check(cudaLaunchKernel(kernel, dim3(blocks), dim3(threads), arguments, shared_bytes,
                         static_cast<cudaStream_t>(queue.stream)));
}

}  // namespace
}  // namespace reformer
