#ifndef BRAID_TENSOR_H_
#define BRAID_TENSOR_H_

#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include "braid/status.h"

namespace braid {

namespace engine {
struct TensorAccess;
}  // namespace engine

// Element types. The numbers are ONNX's.
enum DType : int {
  kFloat32 = 1,
  kUInt8 = 2,
  kInt8 = 3,
  kUInt16 = 4,
  kInt16 = 5,
  kInt32 = 6,
  kInt64 = 7,
  kBool = 9,
  kFloat16 = 10,
  kFloat64 = 11,
  kUInt32 = 12,
  kUInt64 = 13,
  kBFloat16 = 16,

  // These are for storage: a graph may move, Cast, quantize and dequantize them. An element takes a
  // byte in a Tensor. A narrower integer is extended to it, and a narrower float is its low bits.
  kFloat8E4M3FN = 17,
  kFloat8E4M3FNUZ = 18,
  kFloat8E5M2 = 19,
  kFloat8E5M2FNUZ = 20,
  kUInt4 = 21,
  kInt4 = 22,
  kFloat4E2M1 = 23,
  kFloat8E8M0 = 24,
  kUInt2 = 25,
  kInt2 = 26,
  kFloat6E2M3 = 27,
  kFloat6E3M2 = 28,
};

// NumPy's spelling, such as "float32".
std::string_view DTypeName(DType dtype);
// Bytes per element, or 0 for a number that names no type.
int DTypeSize(DType dtype);

// The element type of a C++ arithmetic type.
template <class T>
  requires std::is_arithmetic_v<T> && (sizeof(T) <= 8)
constexpr DType DTypeOf() {
  constexpr bool kSigned = std::is_signed_v<T>;
  if (std::is_same_v<std::remove_cv_t<T>, bool>) return kBool;
  if (std::is_floating_point_v<T>) return sizeof(T) == 4 ? kFloat32 : kFloat64;
  if (sizeof(T) == 1) return kSigned ? kInt8 : kUInt8;
  if (sizeof(T) == 2) return kSigned ? kInt16 : kUInt16;
  if (sizeof(T) == 4) return kSigned ? kInt32 : kUInt32;
  return kSigned ? kInt64 : kUInt64;
}

// A handle to an array in host memory, or in a GPU's. Copies share the elements and allocate
// nothing.
class Tensor {
 public:
  // A handle to nothing: `has_value()` is false.
  Tensor() = default;

  // A row-major tensor that owns its elements, which start uninitialized.
  static StatusOr<Tensor> Allocate(DType dtype, std::vector<int64_t> shape);

  // A view of the caller's memory, which must outlive every use of the handle. `strides` count
  // elements; leave them out for row-major. Braid never writes through an input.
  static StatusOr<Tensor> Borrow(DType dtype, std::vector<int64_t> shape, const void* data,
                                 std::vector<int64_t> strides = {});

  // A row-major view of the caller's memory on a device, such as "cuda:0". It can be an input or an
  // output of a session on that device.
  static StatusOr<Tensor> BorrowOn(std::string_view device, DType dtype, std::vector<int64_t> shape,
                                   const void* data);

  // A row-major tensor that owns a copy of `values`.
  template <class T>
  static StatusOr<Tensor> FromValues(std::vector<int64_t> shape, const std::vector<T>& values) {
    BRAID_ASSIGN_OR_RETURN(Tensor tensor,
                           AllocateFor(DTypeOf<T>(), std::move(shape), values.size()));
    T* next = static_cast<T*>(tensor.data());
    for (T value : values) *next++ = value;
    return tensor;
  }

  bool has_value() const { return rep_ != nullptr; }
  DType dtype() const;
  std::span<const int64_t> shape() const;
  std::span<const int64_t> strides() const;
  int64_t size() const;   // The number of elements.
  int64_t bytes() const;  // size() times the size of one.
  bool is_row_major() const;
  bool is_on_host() const;
  bool is_read_only() const;
  // Where the elements are, such as "cpu:0" or "cuda:1".
  std::string device() const;
  void* data() const;

  // The same elements, in a handle whose copies also keep `owner` alive. It makes a borrowed tensor
  // safe to keep.
  Tensor KeepingAlive(std::shared_ptr<const void> owner) const;

  // The same elements, in a handle that no run accepts as an output. Its slices are read-only too.
  Tensor ReadOnly() const;

  // A view of the positions from `begin` up to `end` along an axis. It shares the elements, and
  // keeps them alive if this does.
  StatusOr<Tensor> Slice(int axis, int64_t begin, int64_t end) const;

  // The elements. Empty unless the tensor is on the host, is row-major and holds `T`.
  template <class T>
#if __has_cpp_attribute(gnu::no_dangling)
  [[gnu::no_dangling]]  // They outlive a temporary handle, as in `outputs["y"].values<float>()`.
#endif
  std::span<T> values() const {
    if (dtype() != DTypeOf<T>() || !is_row_major() || !is_on_host()) return {};
    return {static_cast<T*>(data()), static_cast<size_t>(size())};
  }

 private:
  friend struct engine::TensorAccess;
  struct Rep;

  static StatusOr<Tensor> AllocateFor(DType dtype, std::vector<int64_t> shape, size_t count);
  const Rep& rep() const;

  std::shared_ptr<const Rep> rep_;
};

// Tensors by name, in the order that they were added.
class TensorMap {
 public:
  struct Entry {
    std::string name;
    Tensor tensor;
  };

  TensorMap() = default;
  TensorMap(std::initializer_list<Entry> entries) : entries_(entries) {}

  // Adds a tensor, or replaces the one of that name.
  void Set(std::string_view name, Tensor tensor);

  // The tensor of that name or position. If there is none, its `has_value()` is false.
  Tensor operator[](std::string_view name) const;
  Tensor operator[](size_t index) const;

  size_t size() const { return entries_.size(); }
  auto begin() const { return entries_.begin(); }
  auto end() const { return entries_.end(); }

 private:
  std::vector<Entry> entries_;
};

}  // namespace braid

#endif  // BRAID_TENSOR_H_
