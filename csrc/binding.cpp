// reformer_kernels._cpu: checks NumPy buffers, chooses the instruction set and runs the kernels on threads.
#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cmath>
#include <future>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "common/pointwise_binding.h"
#include "cpu/api.h"
#include "cpu/modulators_binding.h"

namespace py = pybind11;
using namespace reformer;
using namespace std::chrono_literals;

namespace {

constexpr int64_t kMaxThreads = 1024, kMaxCodes = 1 << 20, kMaxWidth = 1 << 14;

// The instruction sets that were built, best first, and whether this CPU runs each.
struct Build {
  std::string name;
  const Kernels* kernels;
  bool runs;
};

std::vector<Build> builds() {
  std::vector<Build> all;
#ifdef REFORMER_X86
  const bool has_avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
#ifdef REFORMER_AVX512_ON_AVX2
  const bool has_avx512 = true;
#else
  const bool has_avx512 = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
                          __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
#endif
  all = {{"avx512", &avx512, has_avx2 && has_avx512}, {"avx2", &avx2, has_avx2}};
#endif
  all.push_back({"portable", &portable, true});
  return all;
}

const Kernels& kernels_for(const std::string& isa) {
  static const std::vector<Build> all = builds();
  for (const Build& build : all)
    if (build.name == isa && build.runs) return *build.kernels;
  throw py::value_error("instruction set '" + isa + "' was not built or does not run on this CPU");
}

// Runs a signal's job on the calling thread.
struct Site {
  static constexpr int device = kCpu;
  static constexpr int64_t kBrief = 1 << 14;  // values: fewer take less time than handing the GIL over

  explicit Site(py::handle isa) : kernels(kernels_for(isa.cast<std::string>())) {}

  template <typename Job>
  void run(const Job& job) const {
    run(job, static_cast<const Calls<Job>&>(kernels.pointwise).run);
  }

  template <typename Job>
  void run(const Job& job, void (*kernel)(const Job&)) const {
    std::optional<py::gil_scoped_release> unlocked;
    if (job.rows * job.count > kBrief) unlocked.emplace();
    if (job.rows && job.count) kernel(job);
  }

  const Kernels& kernels;
};

// A checked view of a C-contiguous array. It keeps the array alive.
template <typename T>
struct View {
  View(py::handle object, const std::string& name, const std::vector<int64_t>& expected) {
    if (!py::array_t<T, py::array::c_style>::check_(object))
      throw py::type_error(name + " must be a contiguous array of " +
                           std::string(py::str(py::dtype::of<T>())));
    array = py::reinterpret_borrow<py::array>(object);
    shape.assign(array.shape(), array.shape() + array.ndim());
    auto fits = [](int64_t size, int64_t wanted) { return wanted == kAny || size == wanted; };
    require(std::equal(shape.begin(), shape.end(), expected.begin(), expected.end(), fits),
            name + " has a shape that does not fit the other arguments");
    require(reinterpret_cast<uintptr_t>(array.data()) % alignof(T) == 0, name + " is not aligned");
    data = static_cast<const T*>(array.data());
  }
  T* writable() { return static_cast<T*>(array.mutable_data()); }

  py::array array;
  std::vector<int64_t> shape;
  const T* data;
};

// Rows [0, rows) in `parts` even parts, shared among threads. The calling thread works too, and it alone
// looks for Ctrl-C. Threads live for one call, so concurrent calls and forks need no care.
class Team {
 public:
  Team(int64_t rows, int64_t parts) : rows_(rows), parts_(parts) {}

  template <typename Work>
  void run(int64_t threads, Work work) {
    {
      py::gil_scoped_release unlocked;
      auto join = [&](bool leads) {
        Member member(*this, leads);
        work(member);
      };
      std::vector<std::future<void>> others;
      try {
        for (int64_t i = 1; i < std::min({threads, parts_, kMaxThreads}); ++i)
          others.push_back(std::async(std::launch::async, join, false));
        join(true);
        for (auto& other : others) {
          while (other.wait_for(kPoll) != std::future_status::ready) poll();
          other.get();
        }
      } catch (...) {
        stop_ = true;
        throw;
      }
    }
    if (stop_) throw py::error_already_set();
  }

 private:
  static constexpr auto kPoll = 50ms;

  struct Member final : Worklist {
    Member(Team& team, bool leads) : team(team), leads(leads) {}
    bool stopped() override {
      if (leads) team.poll();
      return team.stop_;
    }
    bool next(int64_t& first, int64_t& count) override {
      const int64_t part = team.taken_++, each = team.rows_ / team.parts_, extra = team.rows_ % team.parts_;
      first = part * each + std::min(part, extra), count = each + (part < extra);
      return part < team.parts_ && !stopped();
    }
    Team& team;
    bool leads;
  };

  void poll() {
    if (stop_ || std::chrono::steady_clock::now() - polled_ < kPoll) return;
    py::gil_scoped_acquire locked;
    stop_ = PyErr_CheckSignals() != 0;
    polled_ = std::chrono::steady_clock::now();
  }

  const int64_t rows_, parts_;
  std::atomic<int64_t> taken_{0};
  std::atomic<bool> stop_{false};
  std::chrono::steady_clock::time_point polled_ = std::chrono::steady_clock::now();
};

int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }

class Engine {
 public:
  Engine(const py::dict& arrays, bool final_norm, bool precise, const std::string& isa)
      : kernels_(kernels_for(isa)), packed_(nullptr, kernels_.release) {
    std::vector<View<float>> views;
    auto take = [&](const char* name, const std::vector<int64_t>& shape) {
      const View<float>& view = views.emplace_back(arrays[name], name, shape);
      require(std::all_of(view.data, view.data + view.array.size(), [](float x) { return std::isfinite(x); }),
              std::string(name) + " holds NaN or infinite weights");
      return view.data;
    };
    auto size = [&](int axis) { return views.back().shape[axis]; };
    Weights& w = sizes_;
    w.final_norm = final_norm, w.precise = precise;
    w.prompt = take("prompt", {kAny, kAny}), w.classes = size(0), w.width = size(1);
    w.embed = take("embed", {kAny, kAny, w.width}), w.books = size(0), w.vocabulary = size(1);
    w.position = take("position", {kAny, w.width}), w.positions = size(0);
    w.distance = take("distance", {kAny, kAny, kAny}), w.layers = size(0), w.heads = size(1),
    w.span = size(2);
    require(std::min({w.classes, w.width, w.vocabulary, w.layers, w.heads, w.span}) > 0, "a size is zero");
    require(w.width <= kMaxWidth && w.vocabulary <= kMaxCodes, "the width or the vocabulary is too large");
    require(w.width % w.heads == 0, "the width is not a multiple of the heads");
    require(w.books == 1 || w.books == w.classes, "there must be one codebook, or one for each class");
    const int64_t l = w.layers, d = w.width, hidden = kMlpRatio * d;
    w.qkv = take("qkv", {l, 3 * d, d}), w.qkv_bias = take("qkv_bias", {l, 3 * d});
    w.out = take("out", {l, d, d}), w.out_bias = take("out_bias", {l, d});
    w.up = take("up", {l, hidden, d}), w.up_bias = take("up_bias", {l, hidden});
    w.down = take("down", {l, d, hidden}), w.down_bias = take("down_bias", {l, d});
    w.head = take("head", {w.books, w.vocabulary, d}),
    w.head_bias = take("head_bias", {w.books, w.vocabulary});
    const View<int64_t> codes(arrays["codes"], "codes", {w.books});
    codes_.assign(codes.data, codes.data + w.books), w.codes = codes_.data();
    for (int64_t count : codes_) require(count >= 1 && count <= w.vocabulary, "codes exceed the vocabulary");
    packed_.reset(kernels_.pack(w));
  }

  void generate(py::handle labels_in, py::handle keys_in, py::handle tokens_io, py::handle logits_out,
                float temperature, int64_t top_k, float top_p, int64_t threads) const {
    View<int64_t> tokens(tokens_io, "tokens", {kAny, kAny});
    const int64_t rows = tokens.shape[0], length = tokens.shape[1];
    const View<int64_t> labels(labels_in, "labels", {rows}), keys(keys_in, "keys", {rows});
    std::optional<View<float>> logits;
    if (!logits_out.is_none())
      logits.emplace(logits_out, "logits", std::vector{rows, length, sizes_.vocabulary});
    require(temperature >= 0 && top_k >= 0 && top_p > 0, "temperature, top_k or top_p is out of range");
    require(!sizes_.positions || length <= sizes_.positions, "the model has fewer positions than that");
    if (!rows || !length) return;
    for (int64_t r = 0; r < rows; ++r) {
      if (labels.data[r] < 0 || labels.data[r] >= sizes_.classes) require(false, "a label is out of range");
      const int64_t top = *std::max_element(tokens.data + r * length, tokens.data + (r + 1) * length);
      if (top >= codes_[labels.data[r] % sizes_.books]) require(false, "a given token is out of range");
    }
    const Generation job{length,
                         labels.data,
                         keys.data,
                         tokens.writable(),
                         logits ? logits->writable() : nullptr,
                         {temperature, top_k, top_p}};
    threads = std::clamp<int64_t>(threads, 1, kMaxThreads);
    const int64_t parts = std::min(rows, threads * ceil_div(rows, threads * kernels_.tile(packed_.get())));
    Team(rows, parts).run(threads, [&](Worklist& work) {
      kernels_.generate(packed_.get(), job, ceil_div(rows, parts), work);
    });
  }

 private:
  const Kernels& kernels_;
  std::unique_ptr<const Packed, void (*)(const Packed*)> packed_;
  Weights sizes_{};  // its pointers are valid during construction only
  std::vector<int64_t> codes_;
};

py::array_t<int64_t> search(py::handle slices_in, py::handle codebook_in, py::handle bias_in,
                            float temperature, uint64_t seed, int64_t threads, const std::string& isa) {
  const Kernels& kernels = kernels_for(isa);
  const View<float> codebook(codebook_in, "codebook", {kAny, kAny});
  const int64_t codes = codebook.shape[0], dim = codebook.shape[1];
  require(codes >= 1 && codes <= kMaxCodes && dim >= 1, "the codebook is empty or too large");
  require(temperature >= 0, "temperature is out of range");
  const View<float> slices(slices_in, "slices", {kAny, dim}), bias(bias_in, "bias", {codes});
  const int64_t rows = slices.shape[0];
  py::array_t<int64_t> indices(rows);
  if (!rows) return indices;
  const Search job{codes,     dim,         slices.data, codebook.data,
                   bias.data, temperature, seed,        indices.mutable_data()};
  // A thread is worth starting for about 0.1 ms of work.
  threads =
      std::clamp<int64_t>(std::min<double>(threads, rows * (codes * (dim + 16.) / 4e6)), 1, kMaxThreads);
  Team(rows, ceil_div(rows, 96)).run(threads, [&](Worklist& work) { kernels.search(job, work); });
  return indices;
}

void require_codes(const View<int64_t>& tokens, int64_t codes) {
  auto exists = [&](int64_t token) { return token >= 0 && token < codes; };
  require(std::all_of(tokens.data, tokens.data + tokens.array.size(), exists), "a token is out of range");
}

py::array_t<float> decode(py::handle tokens_in, py::handle table_in, py::handle filters_in,
                          py::handle biases_in, int64_t threads, const std::string& isa) {
  const Kernels& kernels = kernels_for(isa);
  const View<int64_t> tokens(tokens_in, "tokens", {kAny, kAny});
  const View<float> table(table_in, "table", {kAny, kHidden}),
      biases(biases_in, "biases", {kFilters, kHidden});
  const View<float> filters(filters_in, "filters", {kFilters, kHidden, 3, kHidden});
  const int64_t rows = tokens.shape[0], steps = tokens.shape[1], codes = table.shape[0];
  require_codes(tokens, codes);
  py::array_t<float> y({rows, steps, int64_t{4}});
  if (!rows || !steps) return y;
  const Decoding job{codes, steps, tokens.data, y.mutable_data(), table.data, filters.data, biases.data};
  Team(rows, std::min(rows, 1 + rows * steps / 2048)).run(threads, [&](Worklist& work) {
    kernels.decode(job, work);
  });
  return y;
}

void grow(py::handle x_io, py::handle tokens_in, py::handle means_in, py::handle whiteners_in,
          py::handle predictors_in, py::handle anchor_in, int64_t first, float limit, int64_t threads,
          const std::string& isa) {
  const Kernels& kernels = kernels_for(isa);
  constexpr int64_t kOld = 2 * kPast, kAll = kOld + 2 * kStep;
  const View<int64_t> tokens(tokens_in, "tokens", {kAny, kAny});
  const View<float> means(means_in, "means", {kAny, kAll});
  const int64_t rows = tokens.shape[0], steps = tokens.shape[1], codes = means.shape[0];
  if (!rows) return;
  const View<float> whiteners(whiteners_in, "whiteners", {codes, kOld, kOld});
  const View<float> predictors(predictors_in, "predictors", {codes, kAll, kAll - kOld});
  View<float> x(x_io, "x", {rows, kPast + kStep * steps, 2});
  std::optional<View<float>> anchor;
  if (!anchor_in.is_none()) anchor.emplace(anchor_in, "anchor", std::vector<int64_t>{kPast, 2});
  require(first >= 0, "the first step is negative");
  require_codes(tokens, codes);
  const Growth job{codes,          steps,           first,
                   tokens.data,    x.writable(),    means.data,
                   whiteners.data, predictors.data, anchor ? anchor->data : nullptr,
                   limit};
  Team(rows, std::min(rows, 1 + rows * steps / 2048)).run(threads, [&](Worklist& work) {
    kernels.grow(job, work);
  });
}

}  // namespace

PYBIND11_MODULE(_cpu, module) {
  module.def("instruction_sets", [] {
    py::dict sets;
    for (const Build& build : builds()) sets[build.name.c_str()] = build.runs;
    return sets;
  });
  py::class_<Engine>(module, "Engine")
      .def(py::init<const py::dict&, bool, bool, const std::string&>())
      .def("generate", &Engine::generate);
  bind_pointwise<Site>(module);
  bind_modulators<Site>(module);
  module.def("search", &search);
  module.def("grow", &grow);
  module.def("decode", &decode);
  module.def(
      "spin",
      [](int64_t products, const std::string& isa) {
        return kernels_for(isa).spin(std::clamp<int64_t>(products / kSpinProducts, 0, 1 << 26));
      },
      py::call_guard<py::gil_scoped_release>());
}
