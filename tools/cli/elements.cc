#include "tools/cli/elements.h"

#include <cmath>
#include <limits>
#include <random>
#include <span>
#include <type_traits>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "engine/core/format_of.h"
#include "engine/core/visit_type.h"
#include "tools/cli/errors.h"

namespace braid::cli {
namespace {

// Calls `visitor` with a pointer to the elements, of their own type. A bool may be any byte.
template <class Visitor>
auto Visit(const Tensor& tensor, Visitor visitor) {
  return engine::VisitType(tensor.dtype(), [&]<class T>(std::type_identity<T> /*type*/) {
    using Stored = std::conditional_t<std::is_same_v<T, bool>, uint8_t, T>;
    return visitor(static_cast<Stored*>(tensor.data()));
  });
}

template <class T>
T FromDouble(double x) {
  if constexpr (engine::kIsHalf<T>) {
    return T::Round(x);
  } else {
    return static_cast<T>(x);
  }
}

bool IsForStorage(DType dtype) {
  return engine::FormatOf(dtype).kind != engine::StorageFormat::kNone;
}

// Exact for every type.
long double ExactElement(const Tensor& tensor, int64_t index) {
  if (IsForStorage(tensor.dtype())) {
    return engine::FormatOf(tensor.dtype()).Decode(static_cast<uint8_t*>(tensor.data())[index]);
  }
  return Visit(tensor, [&](const auto* elements) -> long double {
    return engine::Widened(elements[index]);
  });
}

// A number that is out of range may become any other.
void SetElement(const Tensor& tensor, int64_t index, long double number) {
  const DType dtype = tensor.dtype();
  if (IsForStorage(dtype)) {
    static_cast<uint8_t*>(tensor.data())[index] = engine::FormatOf(dtype).Encode(
        static_cast<double>(number),
        {.saturate = false, .mode = engine::StorageRounding::kNearest});
    return;
  }
  Visit(tensor, [&]<class T>(T* elements) {
    if constexpr (std::is_integral_v<T>) {
      const long double most = dtype == kBool ? 1 : std::numeric_limits<T>::max();
      const bool in_range = number >= std::numeric_limits<T>::min() && number <= most;
      elements[index] = static_cast<T>(in_range ? number : 0);
    } else {
      elements[index] = FromDouble<T>(static_cast<double>(number));
    }
  });
}

// The 4- and 6-bit floats have nothing to overflow to. This says if the number would round past
// their largest, were there more exponents.
bool SaturatesAt(DType dtype, long double number) {
  const engine::StorageFormat format = engine::FormatOf(dtype);
  if (format.kind != engine::StorageFormat::kNoNan) return false;
  const uint8_t largest = format.Encode(INFINITY);
  return std::abs(number) >= 1.5 * format.Decode(largest) - 0.5 * format.Decode(largest - 1);
}

}  // namespace

bool IsFloat(DType dtype) {
  return dtype == kFloat32 || dtype == kFloat64 || dtype == kFloat16 || dtype == kBFloat16 ||
         engine::FormatOf(dtype).IsFloat();
}

double ElementAt(const Tensor& tensor, int64_t index) {
  if (IsForStorage(tensor.dtype())) return static_cast<double>(ExactElement(tensor, index));
  return Visit(tensor, [&](const auto* elements) {
    return static_cast<double>(engine::Widened(elements[index]));
  });
}

std::string ElementText(const Tensor& tensor, int64_t index) {
  if (tensor.dtype() == kInt64) return absl::StrCat(tensor.values<int64_t>()[index]);
  if (tensor.dtype() == kUInt64) return absl::StrCat(tensor.values<uint64_t>()[index]);
  const double element = ElementAt(tensor, index);
  if (tensor.dtype() == kBool) return element != 0 ? "true" : "false";
  return absl::StrFormat("%.*g", IsFloat(tensor.dtype()) ? 9 : 10, element);
}

StatusOr<Tensor> RandomTensor(DType dtype, std::vector<int64_t> shape, std::string_view seed,
                              double scale) {
  BRAID_ASSIGN_OR_RETURN(Tensor tensor, Tensor::Allocate(dtype, std::move(shape)));
  // The standard fixes what the engine yields, but not what its distributions make of that.
  std::seed_seq sequence(seed.begin(), seed.end());
  std::mt19937_64 engine(sequence);
  const bool real = IsFloat(dtype);
  const auto draw = [&] {
    const double unit = static_cast<double>(engine() >> 11) * 0x1p-53;
    if (dtype == kFloat8E8M0) return (1 - unit) * scale;
    return real ? (2 * unit - 1) * scale : std::floor(2 * unit);
  };
  if (IsForStorage(dtype)) {
    for (int64_t i = 0; i < tensor.size(); ++i) SetElement(tensor, i, draw());
    return tensor;
  }
  Visit(tensor, [&]<class T>(T* elements) {
    for (T& element : std::span(elements, tensor.size())) element = FromDouble<T>(draw());
  });
  return tensor;
}

StatusOr<Tensor> Convert(const Tensor& tensor, DType dtype) {
  BRAID_ASSIGN_OR_RETURN(Tensor result,
                         Tensor::Allocate(dtype, {tensor.shape().begin(), tensor.shape().end()}));
  const bool may_round = IsFloat(tensor.dtype()) && IsFloat(dtype);
  for (int64_t i = 0; i < tensor.size(); ++i) {
    const long double number = ExactElement(tensor, i);
    SetElement(result, i, number);
    const long double stored = ExactElement(result, i);
    const bool overflows =
        std::isfinite(stored) != std::isfinite(number) || SaturatesAt(dtype, number);
    if (may_round ? overflows : stored != number) {
      return Invalid("element ", i, " is ", ElementText(tensor, i), ", which does not fit");
    }
  }
  return result;
}

Summary Summarize(const Tensor& tensor) {
  constexpr double kNan = std::numeric_limits<double>::quiet_NaN();
  Summary summary{.min = kNan, .max = kNan, .mean = kNan};
  const int64_t size = tensor.size();
  double sum = 0;
  for (int64_t i = 0; i < size; ++i) {
    const double element = ElementAt(tensor, i);
    if (std::isnan(element)) {
      ++summary.nans;
      continue;
    }
    summary.min = std::fmin(summary.min, element);
    summary.max = std::fmax(summary.max, element);
    sum += element;
  }
  if (size > summary.nans) summary.mean = sum / static_cast<double>(size - summary.nans);
  return summary;
}

}  // namespace braid::cli
