// Whole generations in one launch: the counterpart of `generate` in reformer_kernels/reference.py.
//
// A block advances up to eight sequences, its rows, from the prompt to the last token. Warp r owns row r: it
// keeps the residual stream in registers, normalises it, scores the codes and draws the token. For a matrix,
// each thread loads one column and applies it to every row. For attention, the warps share out the heads.
#include "attention.cuh"
#include "pick.cuh"

extern __shared__ uint4 block_memory[];

namespace reformer {
namespace {

constexpr int kThreads = kBlockRows * kLanes;
constexpr int kStopSteps = 64;  // between looks at the host's flag, each of which crosses the bus
constexpr float kNormEpsilon = 1e-5f;

// The weights and the bias of one output.
template <int kWidth>
struct Column {
  static constexpr int kPacks = kWidth / kPack<__half>;

  // From float16 (kPacks, columns, 8), in which neighbouring threads read neighbouring packs.
  DEVICE void load(const uint4* matrix, const float* biases, int columns, int column) {
#pragma unroll
    for (int p = 0; p < kPacks; ++p) packs[p] = __ldg(matrix + p * columns + column);
    bias = __ldg(biases + column);
  }

  DEVICE float of(const float* input) const {
    float4 sums{bias, 0, 0, 0};
#pragma unroll
    for (int p = 0; p < kPacks; ++p) {
      float w[kPack<__half>];
      unpack<__half>(packs[p], w);
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        const float4 x = reinterpret_cast<const float4*>(input)[2 * p + i];
        sums.x += w[4 * i] * x.x, sums.y += w[4 * i + 1] * x.y;
        sums.z += w[4 * i + 2] * x.z, sums.w += w[4 * i + 3] * x.w;
      }
    }
    return (sums.x + sums.y) + (sums.z + sums.w);
  }

  uint4 packs[kPacks];
  float bias;
};

template <int kWidth, int kPadded>
class Tile {
 public:
  DEVICE Tile(const Generations& g, int first)
      : g_(g),
        m_(g.model),
        rows_(g.sequences - first < g.rows ? g.sequences - first : g.rows),
        warp_(threadIdx.x / kLanes),
        sequence_(first + warp_) {
    label_ = owner() ? inside(g.job.labels[sequence_], m_.classes) : 0;
    book_ = m_.books > 1 ? label_ : 0;
    codes_ = 1 + inside(m_.codes[book_] - 1, m_.vocabulary);
  }

  // False if the host has asked to stop.
  DEVICE bool run() {
    const bool needs_layers = owner() && (g_.job.logits || !m_.independent[book_]);
    if (!__syncthreads_or(needs_layers)) {
      if (owner()) draw_independently();
      return true;
    }
    if (owner()) {
      for (int i = lane(); i < kWidth; i += kLanes) memory(warp_, kMixed)[i] = 0;  // heads leave the padding
      read(m_.prompt + int64_t{label_} * kWidth, 0);
    }
    const int length = g_.job.length, slots = g_.ring.slots;
    for (int t = 0, newest = 0; t < length; ++t, newest = newest + 1 < slots ? newest + 1 : 0) {
      if (t % kStopSteps == kStopSteps - 1 && __syncthreads_or(threadIdx.x == 0 && *g_.stop)) return false;
      const int64_t token = owner() ? g_.job.tokens[int64_t{sequence_} * length + t] : 0;
      const int given = token < 0 ? -1 : inside(token, m_.vocabulary);
      for (int layer = 0; layer < m_.layers; ++layer) apply(layer, newest, t < slots ? t + 1 : slots);
      if (owner()) finish(t, given);
    }
    return true;
  }

 private:
  // A row's vectors in shared memory. The wide one holds q, k and v, and later the MLP's hidden values.
  enum Vector {
    kInput = 0,
    kMixed = kWidth,
    kWide = 2 * kWidth,
    kUpdate = 6 * kWidth,
    kScores = kRowVectors * kWidth
  };
  static constexpr int kOwn = (kWidth + kLanes - 1) / kLanes;  // values of the stream in a lane

  static DEVICE int inside(int64_t index, int size) {
    return index < 0 ? 0 : index < size ? index : size - 1;
  }
  DEVICE bool owner() const { return warp_ < rows_; }
  DEVICE float* memory(int row, Vector vector) const {
    return reinterpret_cast<float*>(block_memory) + row * row_floats(m_) + vector;
  }
  static DEVICE int dim(int i) { return i * kLanes + lane(); }

  DEVICE void read(const float* embedding, int t) {
#pragma unroll
    for (int i = 0; i < kOwn; ++i) {
      x_[i] = dim(i) < kWidth ? embedding[dim(i)] : 0;
      if (m_.position && dim(i) < kWidth) x_[i] += m_.position[int64_t{t} * kWidth + dim(i)];
    }
  }

  // Waits for the block, and adds the kParts updates that it has left to the stream.
  template <int kParts>
  DEVICE void add_updates() {
    __syncthreads();
#pragma unroll
    for (int n = 0; n < kOwn * kParts; ++n) {
      const int i = n % kOwn;
      if (owner() && dim(i) < kWidth) x_[i] += memory(warp_, kUpdate)[n / kOwn * kWidth + dim(i)];
    }
  }

  // Writes the stream as the next matrix's input. Its padding is zero, and stays so.
  DEVICE void publish(bool normalised) {
    float mean = 0, scale = 1;
    if (normalised) {
      const float each = __fdividef(1.f, m_.width);
      float variance = 0;
#pragma unroll
      for (int i = 0; i < kOwn; ++i) mean += x_[i];
      mean = sum_lanes(mean) * each;
#pragma unroll
      for (int i = 0; i < kOwn; ++i) variance += dim(i) < m_.width ? (x_[i] - mean) * (x_[i] - mean) : 0;
      scale = rsqrtf(sum_lanes(variance) * each + kNormEpsilon);
    }
#pragma unroll
    for (int i = 0; i < kOwn; ++i) {
      if (dim(i) < kWidth) memory(warp_, kInput)[dim(i)] = dim(i) < m_.width ? (x_[i] - mean) * scale : 0;
    }
  }

  // The layer's columns from kFirst on, kCount of them, both in units of the width. Weights are asked for
  // first, so that they arrive while the owners normalise and the block waits for its input.
  template <int kFirst, int kCount, Vector kFrom, Vector kTo>
  DEVICE void project(int layer) {
    constexpr int kColumns = kLayerColumns * kWidth, kTeam = kMlpRatio * kWidth;
    unsigned thread = threadIdx.x;
    asm volatile("" : "+r"(thread));  // or all four matrices' addresses would stay in registers, and spill
    const int output = thread % kTeam, first_row = thread / kTeam;
    const bool works = output < kCount * kWidth && first_row < rows_;
    Column<kWidth> column{};  // left unset, it would hold registers through the other phases
    if (works) {
      column.load(static_cast<const uint4*>(m_.matrices) + layer * Column<kWidth>::kPacks * kColumns,
                  m_.biases + layer * kColumns, kColumns, kFirst * kWidth + output);
    }
    if (kFrom == kInput && owner()) publish(true);
    __syncthreads();
    if (!works) return;
    const int part = kFrom == kWide ? output / kWidth * kWidth : 0;  // a quarter of the MLP's hidden values
#pragma unroll 1
    for (int row = first_row; row < rows_; row += kThreads / kTeam) {
      float y = column.of(memory(row, kFrom) + part);
      if (kTo == kWide && kCount == kMlpRatio) y *= 0.5f + 0.5f * erff(y * 0.70710678f);  // GELU
      memory(row, kTo)[output] = y;
    }
  }

  DEVICE void attend(int layer, int newest, int seen) {
    const int run = g_.ring.capacity * kPadded, size = g_.ring.size, heads = m_.heads;
    const int layer_values = 2 * g_.rows * heads * run;
    __half* cache = g_.cache
                        ? static_cast<__half*>(g_.cache) + int64_t{blockIdx.x} * (layer_values * m_.layers)
                        : reinterpret_cast<__half*>(memory(g_.rows, kInput));
#pragma unroll 1
    for (int task = warp_; task < rows_ * heads; task += kBlockRows) {
      const int row = task / heads, head = task - row * heads;
      __half* keys = cache + (layer * layer_values + 2 * task * run);
      const float* distance = m_.distance ? m_.distance + (layer * heads + head) * m_.span : nullptr;
      attend_head<__half, kPadded>({memory(row, kWide) + head * size, kWidth, keys, keys + run, distance,
                                    memory(row, kMixed) + head * size, size, g_.ring.slots, newest, seen});
    }
  }

  DEVICE void apply(int layer, int newest, int seen) {
    project<0, 3, kInput, kWide>(layer);
    __syncthreads();  // q, k and v are whole
    attend(layer, newest, seen);
    project<3, 1, kMixed, kUpdate>(layer);
    add_updates<1>();
    project<4, kMlpRatio, kInput, kWide>(layer);
    project<4 + kMlpRatio, kMlpRatio, kWide, kUpdate>(layer);
    add_updates<kMlpRatio>();
  }

  // Scores the codes, draws the token at `t` unless it is given, and reads it as the next input.
  DEVICE void finish(int t, int given) {
    const int64_t place = int64_t{sequence_} * g_.job.length + t, first_code = int64_t{book_} * m_.vocabulary;
    float* scores = memory(warp_, kScores);
    if (given < 0 || g_.job.logits) {
      publish(m_.final_norm);
      __syncwarp();
      for (int code = lane(); code < codes_; code += kLanes) {
        Column<kWidth> column;
        column.load(static_cast<const uint4*>(m_.head) + first_code * Column<kWidth>::kPacks,
                    m_.head_bias + first_code, m_.vocabulary, code);
        scores[code] = column.of(memory(warp_, kInput));
      }
      __syncwarp();
    }
    for (int code = lane(); g_.job.logits && code < m_.vocabulary; code += kLanes) {
      g_.job.logits[place * m_.vocabulary + code] = code < codes_ ? scores[code] : -INFINITY;
    }
    int token = given;
    if (given < 0) {
      token = Picker(scores, codes_, g_.job.draw)(uniform(g_.job.keys[sequence_], t));
      if (lane() == 0) g_.job.tokens[place] = token;
    }
    if (t + 1 < g_.job.length) read(m_.embed + (first_code + token) * kWidth, t + 1);
  }

  // The scores are the bias whatever came before, so the lanes draw different positions.
  DEVICE void draw_independently() {
    float* scores = memory(warp_, kScores);
    for (int code = lane(); code < codes_; code += kLanes) {
      scores[code] = m_.head_bias[int64_t{book_} * m_.vocabulary + code];
    }
    const Picker pick(scores, codes_, g_.job.draw);
    const uint64_t key = g_.job.keys[sequence_];
    int64_t* tokens = g_.job.tokens + int64_t{sequence_} * g_.job.length;
    for (int t = lane(); t < g_.job.length; t += kLanes) {
      if (tokens[t] < 0) tokens[t] = pick(uniform(key, t));
    }
  }

  const Generations& g_;
  const Transformer& m_;
  const int rows_, warp_, sequence_;
  int label_, book_, codes_;
  float x_[kOwn];
};

template <int kWidth, int kPadded>
__global__ void __launch_bounds__(kThreads, 2) generate_kernel(const __grid_constant__ Generations g) {
  for (int first = blockIdx.x * g.rows; first < g.sequences; first += g.blocks * g.rows) {
    if (!Tile<kWidth, kPadded>(g, first).run()) return;
  }
}

template <int kWidth = kMaxWidth, int kPadded = kWidth>
auto kernel_for(int width, int padded) {
  if constexpr (kWidth > kMinWidth && kPadded == kWidth) {
    if (width < kWidth) return kernel_for<kWidth / 2>(width, padded);
  }
  if constexpr (kPadded > 2) {
    if (padded < kPadded) return kernel_for<kWidth, kPadded / 2>(width, padded);
  }
  return generate_kernel<kWidth, kPadded>;
}

}  // namespace

void generate(const Generations& g, Queue queue) {
  const int64_t row_bytes =
      sizeof(float) * row_floats(g.model) + (g.cache ? 0 : sizeof(__half) * cache_values(g));
  launch(kernel_for(g.model.padded_width, g.ring.padded), g, g.blocks, kThreads, queue, g.rows * row_bytes);
}

}  // namespace reformer
