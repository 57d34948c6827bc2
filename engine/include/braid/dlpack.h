// Tensors to and from other libraries through DLPack, with no copy. braid.h leaves this header out,
// since it needs DLPack's, of version 1.0 or later.

#ifndef BRAID_DLPACK_H_
#define BRAID_DLPACK_H_

#include <dlpack/dlpack.h>

#include <algorithm>
#include <concepts>
#include <cstdint>
#include <memory>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "braid/status.h"
#include "braid/tensor.h"

namespace braid {
namespace internal {

template <class Managed>
concept ManagedDlTensor =
    std::same_as<Managed, DLManagedTensorVersioned> || std::same_as<Managed, DLManagedTensor>;

// The codes of the 8-bit floats have no names in DLPack 1.0.
inline constexpr std::pair<DType, uint8_t> kDlTypeCodes[] = {
    {kFloat16, kDLFloat},  {kFloat32, kDLFloat}, {kFloat64, kDLFloat},  {kBFloat16, kDLBfloat},
    {kInt8, kDLInt},       {kInt16, kDLInt},     {kInt32, kDLInt},      {kInt64, kDLInt},
    {kUInt8, kDLUInt},     {kUInt16, kDLUInt},   {kUInt32, kDLUInt},    {kUInt64, kDLUInt},
    {kBool, kDLBool},      {kFloat8E4M3FN, 10},  {kFloat8E4M3FNUZ, 11}, {kFloat8E5M2, 12},
    {kFloat8E5M2FNUZ, 13}, {kFloat8E8M0, 14},
};

inline StatusOr<DType> FromDlType(DLDataType type) {
  for (const auto& [dtype, code] : kDlTypeCodes) {
    if (type.code == code && type.bits == 8 * DTypeSize(dtype) && type.lanes == 1) return dtype;
  }
  return Status(StatusCode::kUnimplemented, "Braid lacks the DLPack type with code " +
                                                std::to_string(type.code) + ", " +
                                                std::to_string(type.bits) + " bits and " +
                                                std::to_string(type.lanes) + " lanes");
}

inline StatusOr<Tensor> BorrowDlTensor(const DLTensor& source) {
  if (source.ndim < 0 || (source.ndim > 0 && source.shape == nullptr)) {
    return Status(StatusCode::kInvalidArgument, "the DLPack tensor has no shape");
  }
  BRAID_ASSIGN_OR_RETURN(const DType dtype, FromDlType(source.dtype));
  const std::vector<int64_t> shape(source.shape, source.shape + source.ndim);
  std::vector<int64_t> strides;
  if (source.strides != nullptr) strides.assign(source.strides, source.strides + source.ndim);
  const char* data = static_cast<const char*>(source.data);
  if (data != nullptr) data += source.byte_offset;
  BRAID_ASSIGN_OR_RETURN(Tensor view, Tensor::Borrow(dtype, shape, data, std::move(strides)));
  const auto [kind, index] = source.device;
  if (kind == kDLCPU || kind == kDLCUDAHost) return view;
  if (kind != kDLCUDA) {
    return Status(StatusCode::kUnimplemented,
                  "Braid lacks the DLPack device of type " + std::to_string(kind));
  }
  if (!view.is_row_major()) {
    return Status(StatusCode::kUnimplemented, "a DLPack tensor on a GPU must be row-major");
  }
  return Tensor::BorrowOn("cuda:" + std::to_string(index), dtype, shape, data);
}

}  // namespace internal

// Takes ownership, after a failure too: the deleter is called when the last handle has gone. A
// read-only tensor stays so.
template <internal::ManagedDlTensor Managed>
StatusOr<Tensor> FromDlPack(Managed* managed) {
  if (managed == nullptr) return Status(StatusCode::kInvalidArgument, "the DLPack tensor is null");
  std::shared_ptr<Managed> owner(managed, [](Managed* self) {
    if (self->deleter != nullptr) self->deleter(self);
  });
  bool read_only = false;
  if constexpr (std::is_same_v<Managed, DLManagedTensorVersioned>) {
    if (managed->version.major != DLPACK_MAJOR_VERSION) {
      return Status(StatusCode::kUnimplemented,
                    "DLPack " + std::to_string(managed->version.major) + " is not supported");
    }
    read_only = (managed->flags & DLPACK_FLAG_BITMASK_READ_ONLY) != 0;
  }
  BRAID_ASSIGN_OR_RETURN(const Tensor view, internal::BorrowDlTensor(managed->dl_tensor));
  return (read_only ? view.ReadOnly() : view).KeepingAlive(std::move(owner));
}

// The result holds a handle to the tensor, until its receiver calls its deleter. For a library that
// takes only the older form, call ToDlPack<DLManagedTensor>.
template <internal::ManagedDlTensor Managed = DLManagedTensorVersioned>
StatusOr<Managed*> ToDlPack(const Tensor& tensor) {
  if (!tensor.has_value()) return Status(StatusCode::kInvalidArgument, "the tensor has no value");
  const auto* type =
      std::ranges::find(internal::kDlTypeCodes, tensor.dtype(), &std::pair<DType, uint8_t>::first);
  if (type == std::end(internal::kDlTypeCodes)) {
    return Status(StatusCode::kUnimplemented,
                  "DLPack packs the elements of " + std::string(DTypeName(tensor.dtype())) +
                      ", which take a byte each in a Tensor: cast it to a wider type");
  }
  struct Holder {
    Tensor tensor;
    // NOLINTNEXTLINE(bugprone-invalid-enum-default-initialization): the device is set below.
    Managed managed = {};
  };
  auto holder = std::make_unique<Holder>(Holder{tensor});
  DLTensor& view = holder->managed.dl_tensor;
  view.data = tensor.data();
  view.device = {kDLCPU, 0};
  if (!tensor.is_on_host()) {
    const std::string device = tensor.device();
    view.device = {kDLCUDA, std::stoi(device.substr(device.find(':') + 1))};
  }
  view.ndim = static_cast<int32_t>(tensor.shape().size());
  view.shape = const_cast<int64_t*>(tensor.shape().data());
  view.strides = const_cast<int64_t*>(tensor.strides().data());
  view.dtype = {type->second, static_cast<uint8_t>(8 * DTypeSize(tensor.dtype())), 1};
  if constexpr (std::is_same_v<Managed, DLManagedTensorVersioned>) {
    holder->managed.version = {DLPACK_MAJOR_VERSION, DLPACK_MINOR_VERSION};
    if (tensor.is_read_only()) holder->managed.flags = DLPACK_FLAG_BITMASK_READ_ONLY;
  } else if (tensor.is_read_only()) {
    return Status(StatusCode::kInvalidArgument,
                  "the tensor is read-only, which only DLManagedTensorVersioned can say");
  }
  holder->managed.manager_ctx = holder.get();
  holder->managed.deleter = [](Managed* self) { delete static_cast<Holder*>(self->manager_ctx); };
  return &holder.release()->managed;
}

}  // namespace braid

#endif  // BRAID_DLPACK_H_
