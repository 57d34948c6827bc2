#include "engine/core/dtype.h"

#include <string_view>

namespace braid {
namespace {

struct Traits {
  DType dtype;
  std::string_view name;
  int bits;
};

constexpr Traits kTraits[] = {
    {kFloat32, "float32", 32},
    {kInt64, "int64", 64},
    {kInt32, "int32", 32},
    {kBool, "bool", 8},
    {kFloat64, "float64", 64},
    {kFloat16, "float16", 16},
    {kBFloat16, "bfloat16", 16},
    {kInt8, "int8", 8},
    {kUInt8, "uint8", 8},
    {kInt16, "int16", 16},
    {kUInt16, "uint16", 16},
    {kUInt32, "uint32", 32},
    {kUInt64, "uint64", 64},
    {kInt4, "int4", 4},
    {kUInt4, "uint4", 4},
    {kInt2, "int2", 2},
    {kUInt2, "uint2", 2},
    {kFloat4E2M1, "float4_e2m1fn", 4},
    {kFloat6E2M3, "float6_e2m3fn", 6},
    {kFloat6E3M2, "float6_e3m2fn", 6},
    {kFloat8E4M3FN, "float8_e4m3fn", 8},
    {kFloat8E4M3FNUZ, "float8_e4m3fnuz", 8},
    {kFloat8E5M2, "float8_e5m2", 8},
    {kFloat8E5M2FNUZ, "float8_e5m2fnuz", 8},
    {kFloat8E8M0, "float8_e8m0fnu", 8},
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

int DTypeSize(DType dtype) { return (engine::DTypeBits(dtype) + 7) / 8; }

int engine::DTypeBits(DType dtype) {
  const Traits* traits = Find(dtype);
  return traits != nullptr ? traits->bits : 0;
}

std::optional<engine::IntegerRange> engine::RangeOfInteger(DType dtype) {
  const bool is_signed = dtype == kInt2 || dtype == kInt4 || dtype == kInt8 || dtype == kInt16;
  if (!is_signed && dtype != kUInt2 && dtype != kUInt4 && dtype != kUInt8 && dtype != kUInt16) {
    return std::nullopt;
  }
  const int count = 1 << DTypeBits(dtype);
  const int lowest = is_signed ? -count / 2 : 0;
  return IntegerRange{lowest, lowest + count - 1};
}

std::optional<DType> engine::DTypeFromNumber(int64_t number) {
  const Traits* traits = Find(number);
  if (traits == nullptr) return std::nullopt;
  return traits->dtype;
}

}  // namespace braid
