// What the binding sees of the CUDA kernels. Free of torch and of Python.
//
// Pointers are to contiguous device memory. Each function queues one launch, and throws if that fails.
#pragma once

#include "../common/api.h"

namespace reformer {

constexpr int kPackBytes = 16;  // the width of one load from a cache or a matrix
constexpr int kMaxHeadSize = 128;

struct Queue {
  int device;
  void* stream;
};

// Each head keeps its keys, and its values, in a run (capacity, padded) that is aligned to kPackBytes.
struct Ring {
  int size, padded;     // the head size, and a power of two from 2 to kMaxHeadSize that holds it
  int slots, capacity;  // position t lives in slot t mod slots; slots <= capacity
};

// One decode step of attention for a whole batch. Arithmetic is float32 whatever the cache holds.
struct AttentionStep {
  const float* qkv;         // (batch, 3, heads, size)
  void* cache;              // (2, batch, heads, capacity, padded)
  const float* distance;    // (heads, slots): added to the score of the key so many steps back; or null
  const int64_t* position;  // in device memory, since a captured graph freezes arguments
  float* out;               // (batch, heads, size)
  int batch, heads;
  Ring ring;
  bool half;  // the cache is float16 rather than float32
};

void attend(const AttentionStep& step, Queue queue);

constexpr int kMinWidth = 16, kMaxWidth = 64;  // a width is padded to a power of two between these
constexpr int kBlockRows = 8;  // the most sequences that a block advances together: one for each warp
constexpr int kRowVectors = 10, kLayerColumns = 12;  // in units of the padded width

// Shaped as `Packed` in reformer_kernels/gpu/whole.py.
struct Transformer {
  int classes, books, vocabulary, layers, heads, width, padded_width;
  int span;  // the length of `distance`'s rows
  bool final_norm;
  const float *prompt, *embed, *position, *distance;  // the last two may be null
  const void *matrices, *head;
  const float *biases, *head_bias;
  const int64_t *codes, *independent;
};

// Whole generations. Block b takes `rows` sequences at a time, and then those `blocks * rows` further on.
struct Generations {
  Transformer model;
  Generation job;
  int sequences;
  Ring ring;
  int blocks, rows;
  void* cache;                   // (blocks, rows, cache_values) float16, or null to use shared memory
  const volatile int64_t* stop;  // host memory that the device can read: not 0 to give up
};

// What a sequence needs: floats of shared memory, and float16 values of cache.
#ifdef __CUDACC__
__host__ __device__
#endif
    inline int row_floats(const Transformer& m) {
  return kRowVectors * m.padded_width + (m.vocabulary + 3) / 4 * 4;
}
inline int64_t cache_values(const Generations& g) {
  return int64_t{2} * g.model.layers * g.model.heads * g.ring.capacity * g.ring.padded;
}

void generate(const Generations& generations, Queue queue);

void grow(const Growth& job, int64_t rows, Queue queue);

template <typename Job>
using Queues = Runs<Job, Queue>;
extern const Pointwise<Queues> cuda_pointwise;

}  // namespace reformer
