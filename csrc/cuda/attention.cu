// One decode step of attention, with a warp for each head of each sequence. Wide models launch it for each
// layer.
#include "attention.cuh"

namespace reformer {
namespace {

constexpr int kWarps = 4;  // in a block

template <typename T, int kPadded>
__global__ void __launch_bounds__(kWarps* kLanes) attention_kernel(AttentionStep a) {
  const int row = blockIdx.x * kWarps + threadIdx.x / kLanes;
  const int rows = a.batch * a.heads;
  if (row >= rows) return;

  const Ring ring = a.ring;
  const int head = row % a.heads, width = a.heads * ring.size, run = ring.capacity * kPadded;
  const unsigned position = static_cast<unsigned>(*a.position), slots = ring.slots;
  T* keys = static_cast<T*>(a.cache) + int64_t{row} * run;
  attend_head<T, kPadded>({
      a.qkv + int64_t{row / a.heads} * 3 * width + head * ring.size,
      width,
      keys,
      keys + int64_t{rows} * run,
      a.distance ? a.distance + int64_t{head} * ring.slots : nullptr,
      a.out + int64_t{row} * ring.size,
      ring.size,
      ring.slots,
      static_cast<int>(position % slots),
      static_cast<int>(position < slots ? position + 1 : slots),
  });
}

template <typename T, int kPadded = kMaxHeadSize>
void attend_as(const AttentionStep& step, Queue queue) {
  if constexpr (kPadded > 2) {
    if (step.ring.padded < kPadded) return attend_as<T, kPadded / 2>(step, queue);
  }
  const int blocks = (step.batch * step.heads + kWarps - 1) / kWarps;
  launch(attention_kernel<T, kPadded>, step, blocks, kWarps * kLanes, queue);
}

}  // namespace

void attend(const AttentionStep& step, Queue queue) {
  step.half ? attend_as<__half>(step, queue) : attend_as<float>(step, queue);
}

}  // namespace reformer
