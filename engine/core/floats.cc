#include "engine/core/floats.h"

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <span>

#include "engine/core/deferred.h"
#include "engine/core/status.h"
#include "engine/core/visit_type.h"

namespace braid::engine {
namespace {

// Infinities and NaNs have every bit of the exponent set.
template <class Bits>
bool LacksExponent(const std::byte* data, int64_t count, Bits exponent) {
  // A loop over so many elements, with no branch, is vectorized.
  constexpr int64_t kBlock = 32;
  const auto has_it = [&](int64_t index) {
    Bits bits = 0;
    std::memcpy(&bits, data + index * sizeof(Bits), sizeof(Bits));
    return static_cast<Bits>((bits & exponent) == exponent);
  };
  Bits found = 0;
  int64_t first = 0;
  for (; first + kBlock <= count; first += kBlock) {
    for (int64_t i = 0; i < kBlock; ++i) found |= has_it(first + i);
  }
  for (; first < count; ++first) found |= has_it(first);
  return found == 0;
}

}  // namespace

absl::StatusOr<bool> AllFinite(const Tensor& tensor) {
  BRAID_ASSIGN_OR_RETURN(const auto elements, HoldElements(tensor));
  switch (tensor.dtype()) {
    case kFloat16:
      return LacksExponent<uint16_t>(elements.get(), tensor.size(), 0x7c00);
    case kBFloat16:
      return LacksExponent<uint16_t>(elements.get(), tensor.size(), 0x7f80);
    case kFloat32:
      return LacksExponent<uint32_t>(elements.get(), tensor.size(), 0x7f800000);
    default:
      return LacksExponent<uint64_t>(elements.get(), tensor.size(), uint64_t{0x7ff} << 52);
  }
}

Tensor ToFloat32(const Tensor& tensor) {
  return DeferTensor(
      kFloat32, tensor.shape(),
      [tensor](std::byte* target) -> absl::Status {
        BRAID_ASSIGN_OR_RETURN(const auto elements, HoldElements(tensor));
        VisitFloatType(tensor.dtype(), [&]<class T>(std::type_identity<T> /*type*/) {
          std::ranges::transform(
              std::span(reinterpret_cast<const T*>(elements.get()), tensor.size()),
              reinterpret_cast<float*>(target), [](T x) { return static_cast<float>(Widened(x)); });
        });
        return absl::OkStatus();
      },
      tensor.dtype());
}

}  // namespace braid::engine
