// A whole generation for a tile of sequences: the counterpart of reformer_kernels/reference.py.
#pragma once

#include "model.h"
#include "pick.h"

namespace reformer {
namespace {

class Generator {
 public:
  Generator(const Model& model, const Generation& job, int64_t tile)
      : m_(model),
        job_(job),
        stride_(padded(model.width, kGrain)),
        wide_(padded(most(most(kMlpRatio * model.width, 3 * model.shape.inner()), model.vocabulary), kGrain)),
        slots_(least(model.span, job.length)),
        blocks_(padded(slots_, model.shape.block()) / model.shape.block()),
        attend_(attention_for(model.shape)),
        pick_(model.vocabulary, job.draw),
        rows_(tile, wide_),
        x_(tile * stride_),
        spare_(tile * stride_),
        y_(tile * wide_ + kLanes),
        mixed_(tile * wide_),
        edges_(model.vocabulary),
        books_(tile),
        cache_(tile * model.depth * model.shape.cache_words(slots_)),
        room_(3 * model.shape.pairs),
        weights_(blocks_ + kWeighedTogether) {}

  void run(int64_t first, int64_t count, Worklist& work) {
    bool remembers = false;
    for (int64_t r = 0; r < count; ++r) {
      const int64_t label = least<uint64_t>(job_.labels[first + r], m_.classes - 1);
      books_[r] = label % m_.books;
      memcpy(x_ + r * stride_, m_.prompt + label * stride_, stride_ * sizeof(float));
      if (m_.memoryless[books_[r]]) draw_independently(first + r, books_[r]);
      remembers |= !m_.memoryless[books_[r]];
    }
    if (!remembers && !job_.logits) return;
    for (int64_t t = 0; t < job_.length; ++t) {
      if (t % 16 == 0 && work.stopped()) return;
      for (int64_t r = 0; r < count && m_.positions; ++r)
        for (int64_t i = 0; i < stride_; i += kLanes)
          store(x_ + r * stride_ + i, load(x_ + r * stride_ + i) + load(m_.position + t * stride_ + i));
      for (int64_t layer = 0; layer < m_.depth; ++layer) attend(layer, t, count), transform(layer, count);
      score(count);
      emit(first, t, count);
    }
  }

 private:
  // The layer norm of x_, in spare_.
  const float* normalised(int64_t count) {
    for (int64_t r = 0; r < count; ++r) {
      const float* x = x_ + r * stride_;
      float* const to = spare_ + r * stride_;
      const float mean = dot(x, m_.live, stride_) / m_.width;
      for (int64_t i = 0; i < stride_; i += kLanes) store(to + i, load(x + i) - mean * load(m_.live + i));
      const float gain = 1 / sqrtf(dot(to, to, stride_) / m_.width + kNormEps);
      for (int64_t i = 0; i < stride_; i += kLanes) store(to + i, gain * load(to + i));
    }
    return spare_;
  }

  // y_ = matrix . norm(x_)
  template <bool kGelu>
  void project(const Matrix& matrix, int64_t count) {
    auto write = [y = &y_[0], wide = wide_](int64_t r, int64_t i, Floats v) {
      store(y + r * wide + i, kGelu ? gelu(v) : v);
    };
    if (matrix.precise) return matrix.floats.apply<4>(normalised(count), stride_, count, product, write);
    rows_.set<true>(x_, stride_, count, m_.width, m_.live);
    matrix.bytes.apply(rows_, count, ahead_, write);
  }

  // x_ += matrix . from
  void add(const Matrix& matrix, const float* from, int64_t count) {
    auto write = [x = &x_[0], stride = stride_](int64_t r, int64_t i, Floats v) {
      store(x + r * stride + i, load(x + r * stride + i) + v);
    };
    if (matrix.precise) return matrix.floats.apply<4>(from, wide_, count, product, write);
    rows_.set<false>(from, wide_, count, matrix.inputs);
    matrix.bytes.apply(rows_, count, ahead_, write);
  }

  void attend(int64_t layer, int64_t t, int64_t count) {
    project<false>(m_.layers[layer].qkv, count);
    const AttentionShape& shape = m_.shape;
    const int64_t inner = shape.inner(), each = inner / shape.groups, words = shape.cache_words(slots_);
    const int64_t slot = t % m_.span, seen = least(t + 1, m_.span), group_words = words / shape.groups;
    for (int64_t g = 0; g < shape.groups; ++g) {
      const uint32_t* bias = m_.bias(layer, g, t);
      for (int64_t r = 0; r < count; ++r) {
        const float* query = y_ + r * wide_ + g * each;
        uint32_t* keys = cache_ + ((layer * shape.groups + g) * count + r) * group_words;
        attend_({query, query + inner, query + 2 * inner, keys, keys + group_words / 2, bias,
                 mixed_ + r * wide_ + g * each, shape.pairs, slot, seen, blocks_, room_, weights_});
      }
    }
    const int64_t runs = count * shape.groups;
    ahead_ = {cache_ + (layer + 1) % m_.depth * runs * group_words, runs, seen * group_words / 2 / slots_,
              group_words};
    add(m_.layers[layer].out, mixed_, count);
  }

  void transform(int64_t layer, int64_t count) {
    project<true>(m_.layers[layer].up, count);
    add(m_.layers[layer].down, y_, count);
  }

  // The head is always in float32, since its error would reach the logits undiluted.
  void score(int64_t count) {
    const float* x = m_.final_norm ? normalised(count) : x_;
    for (int64_t r = 0, end = 1; r < count; r = end++) {
      while (end < count && books_[end] == books_[r]) ++end;
      m_.head[books_[r]].apply<4>(x + r * stride_, stride_, end - r, product, Into{y_ + r * wide_, wide_});
    }
  }

  // For a codebook whose logits are its biases, a vector of positions at a time.
  void draw_independently(int64_t sequence, int64_t book) {
    const int64_t codes = m_.codes[book], key = job_.keys[sequence];
    if (book != edges_of_) {
      m_.head[book].apply<1>(x_, stride_, 1, product, Into{y_, wide_});
      pick_.edges(y_, codes, edges_), edges_of_ = book;
    }
    const float* edges = edges_;
    int64_t* const tokens = job_.tokens + sequence * job_.length;
    for (int64_t first = 0; first < job_.length; first += kLanes) {
      float u[kLanes];
#pragma omp simd
      for (int i = 0; i < kLanes; ++i) u[i] = uniform(key, first + i);
      const Floats goal = load(u) * edges[codes - 1];
      Ints below{};
      _Pragma("GCC unroll 4") for (int64_t code = 0; code < codes - 1; ++code) below -= edges[code] < goal;
      int32_t drawn[kLanes];
      store(drawn, below);
      const auto keep = [&](int count) __attribute__((always_inline)) {
#pragma omp simd
        for (int i = 0; i < count; ++i)
          tokens[first + i] = tokens[first + i] < 0 ? drawn[i] : tokens[first + i];
      };
      first + kLanes <= job_.length ? keep(kLanes) : keep(job_.length - first);
    }
  }

  // Draw each token that is not given, and embed it for the next position.
  void emit(int64_t first, int64_t t, int64_t count) {
    for (int64_t r = 0; r < count; ++r) {
      const int64_t at = (first + r) * job_.length + t, codes = m_.codes[books_[r]];
      const float* logits = y_ + r * wide_;
      for (int64_t i = 0; job_.logits && i < m_.vocabulary; ++i)
        job_.logits[at * m_.vocabulary + i] = i < codes ? logits[i] : -INFINITY;
      int64_t token = least(job_.tokens[at], codes - 1);
      if (token < 0) job_.tokens[at] = token = pick_(logits, codes, uniform(job_.keys[first + r], t));
      memcpy(x_ + r * stride_, m_.embed + (books_[r] * m_.vocabulary + token) * stride_,
             stride_ * sizeof(float));
    }
  }

  const Model& m_;
  const Generation& job_;
  int64_t stride_, wide_;   // floats in a row of x_, and of y_ and mixed_
  int64_t slots_, blocks_;  // of the cache
  Attend attend_;
  Picker pick_;
  Rows rows_;
  Array<float> x_, spare_, y_, mixed_, edges_;
  int64_t edges_of_ = -1;  // a codebook
  Array<int64_t> books_;
  Array<uint32_t> cache_;
  Lookahead ahead_{cache_, 0, 0, 0};  // the next layer's keys
  Array<Words> room_, weights_;
};

}  // namespace
}  // namespace reformer
