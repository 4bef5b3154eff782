// The module reformer_kernels._cuda. It checks all that the kernels assume.
//
// The last argument of each function says where to queue it: a device's index, and a stream's handle.
#include "../common/pointwise_binding.h"
#include "api.h"

namespace reformer {
namespace {

struct Site : Queue {
  explicit Site(py::handle where) {
    const auto [index, handle] = where.cast<std::pair<int, uintptr_t>>();
    require(index >= 0, "the device's index is negative");
    device = index, stream = reinterpret_cast<void*>(handle);
  }

  template <typename Job>
  void run(const Job& job) const {
    static_cast<const Queues<Job>&>(cuda_pointwise).run(job, *this);
  }
};

void check_ring(Ring ring, int value_bytes, uintptr_t address) {
  const int64_t run = int64_t{ring.capacity} * ring.padded;
  require(ring.size > 0 && ring.padded >= std::max(2, ring.size) && ring.padded <= kMaxHeadSize &&
              (ring.padded & (ring.padded - 1)) == 0,
          "the cache's head size must be a power of two from 2 to 128 that holds a key");
  require(ring.slots > 0 && ring.slots <= ring.capacity, "the cache has fewer slots than are in view");
  require(address % kPackBytes == 0 && run * value_bytes % kPackBytes == 0,
          "each head's part of the cache must be aligned to 16 bytes");
  require(run <= kMaxCount, "the cache is too large for one launch");
}

void attend_tensors(py::handle qkv_, py::handle cache_, int slots, py::handle distance_, py::handle position_,
                    py::handle out_, py::handle where) {
  const Site site(where);
  const Tensor qkv(qkv_, "qkv", site.device, kFloat, {kAny, 3, kAny, kAny});
  const int batch = qkv.shape[0], heads = qkv.shape[2], size = qkv.shape[3];
  const bool half = has_type(cache_, kHalf);
  const Tensor cache(cache_, "cache", site.device, half ? kHalf : kFloat, {2, batch, heads, kAny, kAny});
  const Tensor position(position_, "position", site.device, kLong, {1});
  const Tensor out(out_, "out", site.device, kFloat, {batch, heads, size});
  const float* distance = nullptr;
  if (!distance_.is_none()) distance = Tensor(distance_, "distance", site.device, kFloat, {heads, slots});
  const Ring ring{size, int(cache.shape[4]), slots, int(cache.shape[3])};
  check_ring(ring, half ? 2 : 4, cache.address);
  require(int64_t{batch} * heads <= kMaxCount && int64_t{heads} * size * 3 <= kMaxCount,
          "the batch or the width is too large for one launch");
  attend({qkv, cache, distance, position, out, batch, heads, ring, half}, site);
}

Transformer transformer(py::handle packed, int device, int64_t length) {
  const auto take = [&](const char* name, Type dtype, const Shape& shape) {
    const Tensor tensor(packed.attr(name), name, device, dtype, shape);
    tensor.check(tensor.address % kPackBytes == 0, "must be aligned to 16 bytes");
    return tensor;
  };
  Transformer m{};
  m.heads = packed.attr("heads").cast<int>(), m.width = packed.attr("width").cast<int>();
  m.span = packed.attr("span").cast<int>(), m.final_norm = packed.attr("final_norm").cast<bool>();
  const Tensor embed = take("embed", kFloat, {kAny, kAny, kAny});
  m.embed = embed, m.books = embed.shape[0], m.vocabulary = embed.shape[1];
  const int padded = m.padded_width = embed.shape[2];
  require(padded >= kMinWidth && padded <= kMaxWidth && (padded & (padded - 1)) == 0,
          "the padded width must be 16, 32 or 64");
  require(m.heads > 0 && m.width > 0 && m.width <= padded && m.width % m.heads == 0,
          "the width must be a multiple of the heads, within the padded width");
  const Tensor prompt = take("prompt", kFloat, {kAny, padded});
  const Tensor biases = take("biases", kFloat, {kAny, kLayerColumns * padded});
  m.prompt = prompt, m.classes = prompt.shape[0], m.biases = biases, m.layers = biases.shape[0];
  require(std::min({m.classes, m.vocabulary, m.layers}) > 0, "a size is zero");
  require(m.vocabulary <= 1 << 16 && m.layers <= 1 << 12, "the model is too large");
  require(m.books == 1 || m.books == m.classes, "there must be one codebook, or one for each class");
  m.matrices = take("matrices", kHalf, {m.layers, padded / 8, kLayerColumns * padded, 8});
  m.head = take("head", kHalf, {m.books, padded / 8, m.vocabulary, 8});
  m.head_bias = take("head_bias", kFloat, {m.books, m.vocabulary});
  m.codes = take("codes", kLong, {m.books}), m.independent = take("independent", kLong, {m.books});
  if (!packed.attr("distance").is_none()) m.distance = take("distance", kFloat, {m.layers, m.heads, m.span});
  if (!packed.attr("position").is_none()) {
    const Tensor position = take("position", kFloat, {kAny, padded});
    require(length <= position.shape[0], "the model has fewer positions than that");
    m.position = position;
  }
  return m;
}

void generate_tensors(py::handle packed, py::handle labels_, py::handle keys_, py::handle tokens_,
                      py::handle logits_, py::handle draw_, py::handle plan, py::handle cache_,
                      py::handle stop_, py::handle where) {
  const Site site(where);
  const Tensor tokens(tokens_, "tokens", site.device, kLong, {kAny, kAny});
  Generations g{};
  const int64_t sequences = g.sequences = tokens.shape[0], length = tokens.shape[1];
  const Transformer& m = g.model = transformer(packed, site.device, length);
  const Draw draw{draw_.attr("temperature").cast<float>(), draw_.attr("top_k").cast<int64_t>(),
                  draw_.attr("top_p").cast<float>()};
  require(draw.temperature >= 0 && draw.top_k >= 0 && draw.top_p > 0,
          "temperature, top_k or top_p is out of range");
  g.job = {length,
           Tensor(labels_, "labels", site.device, kLong, {sequences}),
           Tensor(keys_, "keys", site.device, kLong, {sequences}),
           tokens,
           nullptr,
           draw};
  if (!logits_.is_none())
    g.job.logits = Tensor(logits_, "logits", site.device, kFloat, {sequences, length, m.vocabulary});

  const auto planned = [&](const char* name) { return plan.attr(name).cast<int>(); };
  g.blocks = planned("blocks"), g.rows = planned("rows");
  require(g.blocks > 0 && g.blocks <= 1 << 20 && g.rows > 0 && g.rows <= kBlockRows,
          "the plan's blocks or rows are out of range");
  g.ring = {m.width / m.heads, planned("padded"), int(std::min<int64_t>(m.span, length)),
            planned("capacity")};
  check_ring(g.ring, 2, 0);
  require(g.ring.padded <= m.padded_width, "the cache's head size is beyond the padded width");
  require(g.rows * cache_values(g) <= kMaxCount && int64_t{m.layers} * m.heads * m.span <= kMaxCount,
          "the cache is too large for one launch");
  if (cache_.is_none()) {
    require(cache_values(g) < 1 << 20, "the cache is too large for shared memory");
  } else {
    const Tensor cache(cache_, "cache", site.device, kHalf, {g.blocks, g.rows, cache_values(g)});
    check_ring(g.ring, 2, cache.address);
    g.cache = cache;
  }
  require(stop_.attr("is_pinned")().cast<bool>(), "stop must be in pinned memory");
  g.stop = Tensor(stop_, "stop", kCpu, kLong, {1});
  generate(g, site);
}

void grow_tensors(py::handle x_, py::handle tokens_, int64_t first, py::handle book, py::handle where) {
  const Site site(where);
  constexpr int64_t kOld = 2 * kPast, kAll = kOld + 2 * kStep;
  const Tensor tokens(tokens_, "tokens", site.device, kLong, {kAny, kAny});
  const Tensor means(book.attr("means"), "means", site.device, kFloat, {kAny, kAll});
  const int64_t rows = tokens.shape[0], steps = tokens.shape[1], codes = means.shape[0];
  const Tensor x(x_, "x", site.device, kComplex, {rows, kPast + kStep * steps});
  const Tensor whiteners(book.attr("whiteners"), "whiteners", site.device, kFloat, {codes, kOld, kOld});
  const Tensor predictors(book.attr("predictors"), "predictors", site.device, kFloat,
                          {codes, kAll, kAll - kOld});
  const float* anchor = nullptr;
  if (!book.attr("anchor").is_none())
    anchor = Tensor(book.attr("anchor"), "anchor", site.device, kComplex, {kPast});
  require(codes > 0 && first >= 0, "there are no codes, or the first step is negative");
  grow({codes, steps, first, tokens, x, means, whiteners, predictors, anchor,
        book.attr("limit").cast<float>()},
       rows, site);
}

}  // namespace
}  // namespace reformer

PYBIND11_MODULE(_cuda, module) {
  module.def("attend", &reformer::attend_tensors);
  module.def("generate", &reformer::generate_tensors);
  module.def("grow", &reformer::grow_tensors);
  reformer::bind_pointwise<reformer::Site>(module);
}
