// Torch's tensors, read through their Python attributes: a binding then needs no torch headers, and survives
// a torch upgrade.
#pragma once

#include <pybind11/pybind11.h>

#include <algorithm>
#include <cstdint>
#include <string>
#include <vector>

namespace reformer {

namespace py = pybind11;

using Shape = std::vector<int64_t>;

constexpr int64_t kAny = -1;            // in an expected shape
constexpr int64_t kMaxCount = 1 << 29;  // of what a kernel counts in an int; offsets are 64-bit
constexpr int kCpu = -1;                // as a device's index

template <typename Message>
void require(bool holds, const Message& message) {
  if (!holds) throw py::value_error(message);
}

// The name of an attribute, made once: that is most of the cost of reading one.
#define NAMED(name)                                                   \
  ([] {                                                               \
    static const py::handle text = PyUnicode_InternFromString(#name); \
    return text;                                                      \
  }())

struct Type {
  const char* name;
};
constexpr Type kBool{"bool"}, kLong{"int64"}, kHalf{"float16"}, kFloat{"float32"}, kDouble{"float64"},
    kComplex{"complex64"};

inline bool has_type(py::handle tensor, Type type) {
  const py::handle torch = PyDict_GetItem(PyImport_GetModuleDict(), NAMED(torch).ptr());
  return torch && tensor.attr(NAMED(dtype)).ptr() == torch.attr(type.name).ptr();
}

// A tensor of a known type and shape, on a known device.
struct Tensor {
  Tensor(py::handle tensor, const char* name, int device, Type type, const Shape& expected)
      : Tensor(tensor, name, device, type) {
    auto fits = [](int64_t size, int64_t wanted) { return wanted == kAny || size == wanted; };
    check(std::equal(shape.begin(), shape.end(), expected.begin(), expected.end(), fits),
          "has the wrong shape");
    check(tensor.attr(NAMED(is_contiguous))().cast<bool>(), "must be contiguous");
  }

  // Of any shape and strides.
  Tensor(py::handle tensor, const char* name, int device, Type type) : name(name) {
    if (!has_type(tensor, type)) {
      const std::string found = py::str(tensor.attr("dtype"));
      throw py::type_error(std::string(name) + " must be torch." + type.name + ", not " + found);
    }
    if (device == kCpu) {
      check(tensor.attr(NAMED(is_cpu)).cast<bool>(), "must be on the CPU");
    } else {
      check(tensor.attr(NAMED(is_cuda)).cast<bool>(), "must be on a CUDA device");
      check(tensor.attr(NAMED(get_device))().cast<int>() == device, "is on another device");
    }
    check(!tensor.attr(NAMED(is_conj))().cast<bool>() && !tensor.attr(NAMED(is_neg))().cast<bool>(),
          "must not be a conjugate or negative view");
    for (py::handle size : py::tuple(tensor.attr(NAMED(shape)))) shape.push_back(size.cast<int64_t>());
    for (int64_t size : shape) check(size <= kMaxCount, "is too large");
    address = tensor.attr(NAMED(data_ptr))().cast<uintptr_t>();
  }

  void check(bool holds, const char* fault) const {
    if (!holds) throw py::value_error(std::string(name) + " " + fault);
  }

  template <typename T>
  operator T*() const {
    return reinterpret_cast<T*>(address);
  }

  const char* name;
  Shape shape;
  uintptr_t address;
};

}  // namespace reformer
