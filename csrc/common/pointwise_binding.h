// The pointwise jobs as Python functions, for both modules. Each checks all that its kernel assumes.
//
// The last argument says where to run. `Site` reads it, and has a `device` and a `run(function, job)`.
#pragma once

#include "api.h"
#include "tensor.h"

namespace reformer {

inline Strided strided(py::handle tensor, const char* name, int device, const Shape& shape) {
  const Tensor checked(tensor, name, device, kLong);
  checked.check(checked.shape == shape && shape.size() <= 2, "has the wrong shape");
  const py::tuple steps = tensor.attr("stride")();
  const auto step = [&](size_t back) {
    return back <= shape.size() ? steps[shape.size() - back].cast<int64_t>() : 0;
  };
  return {checked, step(2), step(1)};
}

// `out` may have any shape. That of the keys and counters has all but its last dimension joined.
template <typename T>
Counted<T> counted(py::handle keys, py::handle counters, py::handle out_, int device, const char* dtype) {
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

template <typename Site>
void bind_pointwise(py::module_& module) {
  using Jobs = typename Site::Jobs;
  module.def("derive", [](py::handle keys, py::handle counters, py::handle out, py::handle where) {
    const Site site(where);
    site.run(&Jobs::derive, counted<int64_t>(keys, counters, out, site.device, kLong));
  });
  module.def("uniform", [](py::handle keys, py::handle counters, py::handle out, py::handle where) {
    const Site site(where);
    site.run(&Jobs::uniform, counted<float>(keys, counters, out, site.device, kFloat));
  });
  module.def("complex_normal", [](py::handle keys_, py::handle out_, py::handle where) {
    const Site site(where);
    const Tensor out(out_, "out", site.device, kComplex, {kAny, kAny});
    const Tensor keys(keys_, "keys", site.device, kLong, {out.shape[0]});
    site.run(&Jobs::complex_normal, ComplexNormal{out.shape[0], out.shape[1], out, keys});
  });
  module.def("tone", [](py::handle phase_, py::handle frequency_, py::handle out_, py::handle where) {
    const Site site(where);
    const Tensor out(out_, "out", site.device, kComplex, {kAny, kAny});
    const Tensor phase(phase_, "phase", site.device, kDouble, {out.shape[0]});
    const Tensor frequency(frequency_, "frequency", site.device, kDouble, {out.shape[0]});
    site.run(&Jobs::tone, Tone{out.shape[0], out.shape[1], out, phase, frequency});
  });
  module.def(
      "interpolate", [](py::handle ring_, int step, py::handle clock_, py::handle out_, py::handle where) {
        const Site site(where);
        const Tensor out(out_, "out", site.device, kComplex, {kAny, kAny});
        const Tensor ring(ring_, "ring", site.device, kComplex, {out.shape[0], kAny});
        const Tensor clock(clock_, "clock", site.device, kFloat, {kAny});
        const int size = ring.shape[1];
        require(size > 0 && (clock.shape[0] || !out.shape[0]), "the ring or the clock is empty");
        require(step > 0 && step * out.shape[1] < kMaxCount - 1, "the step is out of range");
        site.run(&Jobs::interpolate,
                 Interpolation{out.shape[0], out.shape[1], out, ring, clock, clock.shape[0], size, step});
      });
}

}  // namespace reformer
