// The pointwise jobs as Python functions, for both modules. Each checks all that its kernel assumes.
//
// The last argument says where to run. `Site` reads it, and has a `device` and a `run(job)`.
#pragma once

#include "api.h"
#include "tensor.h"

namespace reformer {

inline Strided strided(py::handle tensor, const char* name, int device, const Shape& shape) {
  const Tensor checked(tensor, name, device, kLong);
  checked.check(checked.shape == shape && shape.size() <= 2, "has the wrong shape");
  const py::tuple steps = tensor.attr(NAMED(stride))();
  const auto step = [&](size_t back) {
    return back <= shape.size() ? steps[shape.size() - back].cast<int64_t>() : 0;
  };
  return {checked, step(2), step(1)};
}

// `out` may have any shape. That of the keys and counters has all but its last dimension joined.
template <typename T>
Counted<T> counted(py::handle keys, py::handle counters, py::handle out_, int device, Type dtype) {
  const Tensor out(out_, "out", device, dtype);
  out.check(out_.attr("is_contiguous")().cast<bool>(), "must be contiguous");
  Shape shape = out.shape;
  for (; shape.size() > 2; shape.erase(shape.begin())) shape[1] *= shape[0];
  Counted<T> job{shape.size() == 2 ? shape[0] : 1,
                 shape.empty() ? 1 : shape.back(),
                 out,
                 strided(keys, "keys", device, shape),
                 {},
                 0};
  if (py::isinstance<py::int_>(counters)) {
    job.counter = PyLong_AsUnsignedLongLongMask(counters.ptr());
  } else {
    job.counters = strided(counters, "counters", device, shape);
  }
  return job;
}

// The arguments of a job that fills `out` (rows, count).
struct Arguments {
  Arguments(py::handle out, int device, Type dtype = kComplex)
      : out(out, "out", device, dtype, {kAny, kAny}),
        rows(this->out.shape[0]),
        count(this->out.shape[1]),
        device(device) {}

  // Of shape (rows, ...).
  Tensor each(py::handle tensor, const char* name, Type dtype, Shape shape = {}) const {
    shape.insert(shape.begin(), rows);
    return {tensor, name, device, dtype, shape};
  }

  // Or null for None.
  template <typename T>
  const T* maybe(py::handle tensor, const char* name, Type dtype, const Shape& shape = {}) const {
    return tensor.is_none() ? nullptr : static_cast<const T*>(each(tensor, name, dtype, shape));
  }

  Tensor out;
  int64_t rows, count;
  int device;
};

template <typename Site>
void bind_pointwise(py::module_& module) {
  using In = py::handle;
  module.def("derive", [](In keys, In counters, In out, In where) {
    const Site site(where);
    site.run(counted<int64_t>(keys, counters, out, site.device, kLong));
  });
  module.def("uniform", [](In keys, In counters, In out, In where) {
    const Site site(where);
    site.run(counted<float>(keys, counters, out, site.device, kFloat));
  });
  module.def("complex_normal", [](In keys, In out, In where) {
    const Site site(where);
    const Arguments a(out, site.device);
    site.run(ComplexNormal{a.rows, a.count, a.out, a.each(keys, "keys", kLong)});
  });
  module.def("phasor", [](In cycles, bool doubles, In out, In where) {
    const Site site(where);
    const Arguments a(out, site.device);
    const Tensor given = a.each(cycles, "cycles", doubles ? kDouble : kFloat, {a.count});
    doubles ? site.run(Phasor<double>{a.rows, a.count, a.out, given})
            : site.run(Phasor<float>{a.rows, a.count, a.out, given});
  });
  module.def("power", [](In x, In out, In where) {
    const Site site(where);
    const Arguments a(out, site.device, kFloat);
    site.run(Power{a.rows, a.count, a.out, a.each(x, "x", kComplex, {a.count})});
  });
  module.def("moment", [](In x_, int order, In on, In out, In where) {
    const Site site(where);
    const Arguments a(out, site.device, kFloat);
    const Tensor x = a.each(x_, "x", kComplex, {kAny});
    require(a.count == 1 && (order == 1 || order == 2), "there is one moment a row, of order 1 or 2");
    site.run(
        Moment{a.rows, x.shape[1], a.out, x, a.maybe<uint8_t>(on, "on", kBool, {x.shape[1]}), order == 1});
  });
  module.def("tone", [](In phase, In frequency, In signal, In out, In where) {
    const Site site(where);
    const Arguments a(out, site.device);
    site.run(Tone{a.rows, a.count, a.out, a.each(phase, "phase", kDouble),
                  a.each(frequency, "frequency", kDouble),
                  a.maybe<float>(signal, "signal", kComplex, {a.count})});
  });
  module.def("interpolate", [](In ring_, int step, In clock, In out, In where) {
    const Site site(where);
    const Arguments a(out, site.device);
    const Tensor ring = a.each(ring_, "ring", kComplex, {kAny});
    require(ring.shape[1] > 0 && step > 0 && step * a.count < kMaxCount - 1,
            "the ring is empty, or the step out of range");
    site.run(Interpolation{a.rows, a.count, a.out, ring, a.each(clock, "clock", kFloat), int(ring.shape[1]),
                           step});
  });
  module.def("compress", [](In x, In amount, In out, In where) {
    const Site site(where);
    const Arguments a(out, site.device);
    site.run(Compression{a.rows, a.count, a.out, a.each(x, "x", kComplex, {a.count}),
                         a.each(amount, "amount", kFloat)});
  });
  module.def("convert", [](In x, In low, In high, float origin, float step, In out, In where) {
    const Site site(where);
    const Arguments a(out, site.device);
    site.run(Conversion{a.rows, a.count, a.out, a.each(x, "x", kComplex, {a.count}),
                        a.each(low, "low", kFloat), a.each(high, "high", kFloat), origin, step});
  });
  module.def("fir", [](In x_, In taps_, int spacing, In out, In where) {
    const Site site(where);
    const Arguments a(out, site.device);
    const Tensor taps = a.each(taps_, "taps", kComplex, {kAny});
    require(taps.shape[1] > 0 && spacing > 0, "there are no taps, or their spacing is not positive");
    const Tensor x = a.each(x_, "x", kComplex, {a.count + (taps.shape[1] - 1) * spacing});
    site.run(Fir{a.rows, a.count, a.out, x, taps, int(x.shape[1]), int(taps.shape[1]), spacing});
  });
  module.def("front_end", [](In signal, In image, In dc, In gain, In keys, In spread, In out, In where) {
    const Site site(where);
    const Arguments a(out, site.device);
    require(keys.is_none() == spread.is_none(), "noise needs both keys and a spread");
    site.run(FrontEnd{a.rows, a.count, a.out, a.each(signal, "signal", kComplex, {a.count}),
                      a.each(image, "image", kComplex), a.each(dc, "dc", kComplex),
                      a.each(gain, "gain", kFloat), a.maybe<int64_t>(keys, "keys", kLong),
                      a.maybe<float>(spread, "spread", kFloat)});
  });
}

}  // namespace reformer
