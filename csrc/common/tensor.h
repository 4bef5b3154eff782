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

// A tensor of a known type and shape, on a known device.
struct Tensor {
  Tensor(py::handle tensor, const char* name, int device, const char* dtype, const Shape& expected)
      : Tensor(tensor, name, device, dtype) {
    auto fits = [](int64_t size, int64_t wanted) { return wanted == kAny || size == wanted; };
    check(std::equal(shape.begin(), shape.end(), expected.begin(), expected.end(), fits),
          "has the wrong shape");
    check(tensor.attr("is_contiguous")().cast<bool>(), "must be contiguous");
  }

  // Of any shape and strides.
  Tensor(py::handle tensor, const char* name, int device, const char* dtype) : name(name) {
    if (const std::string found = py::str(tensor.attr("dtype")); found != dtype)
      throw py::type_error(std::string(name) + " must be " + dtype + ", not " + found);
    if (device == kCpu) {
      check(tensor.attr("is_cpu").cast<bool>(), "must be on the CPU");
    } else {
      check(tensor.attr("is_cuda").cast<bool>(), "must be on a CUDA device");
      check(tensor.attr("get_device")().cast<int>() == device, "is on another device");
    }
    check(!tensor.attr("is_conj")().cast<bool>() && !tensor.attr("is_neg")().cast<bool>(),
          "must not be a conjugate or negative view");
    for (py::handle size : tensor.attr("shape")) shape.push_back(size.cast<int64_t>());
    for (int64_t size : shape) check(size <= kMaxCount, "is too large");
    address = tensor.attr("data_ptr")().cast<uintptr_t>();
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

constexpr const char *kLong = "torch.int64", *kHalf = "torch.float16", *kFloat = "torch.float32",
                     *kDouble = "torch.float64", *kComplex = "torch.complex64";

}  // namespace reformer
