#include "engine/core/dtype.h"

#include <string_view>

namespace braid {
namespace {

struct Traits {
  DType dtype;
  std::string_view name;
  int size;
};

constexpr Traits kTraits[] = {
    {kFloat32, "float32", 4},   {kInt64, "int64", 8},     {kInt32, "int32", 4},
    {kBool, "bool", 1},         {kFloat64, "float64", 8}, {kFloat16, "float16", 2},
    {kBFloat16, "bfloat16", 2}, {kInt8, "int8", 1},       {kUInt8, "uint8", 1},
    {kInt16, "int16", 2},       {kUInt16, "uint16", 2},   {kUInt32, "uint32", 4},
    {kUInt64, "uint64", 8},
};

const Traits* Find(int64_t number) {
  for (const Traits& traits : kTraits) {
    if (traits.dtype == number) return &traits;
  }
  return nullptr;
}

}  // namespace

std::string_view DTypeName(DType dtype) {
  const Traits* traits = Find(dtype);
  return traits != nullptr ? traits->name : "invalid";
}

int DTypeSize(DType dtype) {
  const Traits* traits = Find(dtype);
  return traits != nullptr ? traits->size : 0;
}

std::optional<DType> engine::DTypeFromNumber(int64_t number) {
  const Traits* traits = Find(number);
  if (traits == nullptr) return std::nullopt;
  return traits->dtype;
}

}  // namespace braid
