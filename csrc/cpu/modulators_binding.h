// The modulators as Python functions. Each checks all that its kernel assumes.
#pragma once

#include "../common/pointwise_binding.h"
#include "api.h"

namespace reformer {

// Whether the kernels' FFT takes this size.
inline bool transforms(int64_t size) {
  if (size < 1 || size > kMaxFft) return false;
  for (int factor = 2; factor <= kMaxRadix && size > 1; ++factor) {
    while (size % factor == 0) size /= factor;
  }
  return size == 1;
}

template <typename Site>
void bind_modulators(py::module_& module) {
  using In = py::handle;
  module.def("transforms", transforms);
  module.def("shape", [](In values_, In band, In delay, In taps_, In clock, int step, In out, In where) {
    const Site site(where);
    const Arguments a(out, kCpu);
    const Tensor values = a.each(values_, "values", kComplex, {kAny});
    const Tensor response(band.attr("response"), "response", kCpu, kFloat, {kAny});
    const int64_t symbols = band.attr("symbols").cast<int>(), samples = band.attr("samples").cast<int>();
    const int bins = response.shape[0];
    require(step > 0 && (step == 1 || !clock.is_none()), "the step is out of range");
    require(transforms(symbols) && transforms(step * samples),
            "an FFT is too large, or has a large prime factor");
    require(values.shape[1] <= symbols && bins > 0 && bins <= samples && a.count <= samples,
            "the values, the band or the length do not fit the FFTs");
    Shaping job{a.rows,
                a.count,
                a.out,
                values,
                response,
                nullptr,
                a.each(delay, "delay", kDouble),
                nullptr,
                a.maybe<float>(clock, "clock", kFloat),
                int(values.shape[1]),
                bins - 1,
                0,
                int(symbols),
                int(step * samples),
                step};
    if (!taps_.is_none()) {
      const Tensor taps = a.each(taps_, "taps", kComplex, {kAny});
      job.taps = taps, job.tap_count = taps.shape[1];
      job.tap_responses =
          Tensor(band.attr("tap_responses"), "tap_responses", kCpu, kComplex, {bins, job.tap_count});
    }
    site.run(job, site.kernels.shape);
  });
  module.def("multicarrier", [](In values_, In response, In carriers, int size, In phase, In slope,
                                In entries, In out, In where) {
    const Site site(where);
    const Arguments a(out, kCpu);
    const Tensor values = a.each(values_, "values", kComplex, {kAny, kAny});
    const int symbols = values.shape[1], used = values.shape[2];
    require(transforms(size), "the FFT is too large, or has a large prime factor");
    require(symbols > 0 && used <= size, "there are no symbols, or more carriers than bins");
    site.run(
        Multicarrier{a.rows, a.count, a.out, values, a.each(response, "response", kComplex, {used}),
                     Tensor(carriers, "carriers", kCpu, kLong, {used}),
                     a.each(entries, "entries", kLong, {symbols}), a.each(phase, "phase", kDouble, {symbols}),
                     a.each(slope, "slope", kDouble, {symbols}), symbols, used, size},
        site.kernels.multicarrier);
  });
  module.def("vco", [](In steps_, In scale, int64_t anchor, In signal, In out, In where) {
    const Site site(where);
    const Arguments a(out, kCpu);
    const Tensor steps(steps_, "steps", kCpu, kFloat);
    steps.check(steps.shape == a.out.shape, "has the wrong shape");
    const auto [row_step, step] = steps_.attr("stride")().cast<std::pair<int64_t, int64_t>>();
    steps.check(step == 1 || step == 2 || a.count < 2,
                "must lie side by side, or be one part of complex values");
    require(anchor >= 0 && anchor < a.count, "the anchor is out of range");
    site.run(Oscillation{a.rows, a.count, a.out, steps, a.each(scale, "scale", kFloat),
                         a.maybe<float>(signal, "signal", kComplex, {a.count}), row_step, step, anchor},
             site.kernels.vco);
  });
}

}  // namespace reformer
