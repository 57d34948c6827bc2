#include "kernels/cpu/elementwise/maps.h"

#include <algorithm>
#include <span>
#include <string_view>

#include "kernels/cpu/simd/bytes.h"
#include "kernels/cpu/simd/typed.h"

namespace braid::cpu {
namespace {

double ElementNs(std::string_view op, bool vectorized) {
  constexpr std::string_view kCostly[] = {"Sigmoid",  "Tanh",  "Erf",  "Exp",      "Log",  "Gelu",
                                          "GeluTanh", "Fmod",  "Sin",  "Cos",      "Pow",  "Tan",
                                          "Asin",     "Acos",  "Atan", "Sinh",     "Cosh", "Asinh",
                                          "Acosh",    "Atanh", "Elu",  "Softplus", "Mod",  "Silu"};
  const bool costly = std::ranges::count(kCostly, op) > 0;
  return (vectorized ? 0.2 : 1.5) * (costly ? 4 : 1);
}

MapFunction FindVectorRow(std::string_view name, std::span<const DType> operands, DType result) {
  if (name == "Cast") return simd::FindCastMap(operands[0], result);
  if (name == "QuantizeLinear") return simd::Bytes().quantize_row[result == kInt8 ? 1 : 0];
  if (name == "DequantizeLinear") return simd::Bytes().dequantize_row[operands[0] == kInt8 ? 1 : 0];
  const std::span<const DType> values = operands.subspan(name == "Where" ? 1 : 0);
  if (std::ranges::count(values, kFloat32) == std::ssize(values)) {
    if (const MapFunction basic = simd::FindMap(name)) return basic;
    if (const MapFunction elementary = simd::FindElementaryMap(name)) return elementary;
  }
  return simd::FindTypedMap(name, values[0]);
}

}  // namespace

absl::StatusOr<Map> ChooseMap(std::string_view name, std::span<const DType> operands,
                              DType result) {
  if (const MapFunction vector = FindVectorRow(name, operands, result)) {
    return Map{vector, ElementNs(name, true)};
  }
  const MapFunction plain = name == "Cast"  ? FindCastRow(operands[0], result)
                            : name == "Pow" ? FindPowRow(operands[0], operands[1])
                                            : FindFunctorRow(name, operands[0]);
  if (plain == nullptr) {
    return engine::Unsupported(name, " is not defined on ", DTypeName(operands[0]));
  }
  return Map{plain, ElementNs(name, false)};
}

}  // namespace braid::cpu
