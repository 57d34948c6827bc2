#include "tools/cli/elements.h"

#include <cmath>
#include <limits>
#include <random>
#include <span>
#include <type_traits>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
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

// Exact for every type.
long double ExactElement(const Tensor& tensor, int64_t index) {
  return Visit(tensor, [&](const auto* elements) -> long double {
    return engine::Widened(elements[index]);
  });
}

}  // namespace

bool IsFloat(DType dtype) {
  return dtype == kFloat32 || dtype == kFloat64 || dtype == kFloat16 || dtype == kBFloat16;
}

double ElementAt(const Tensor& tensor, int64_t index) {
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
  Visit(tensor, [&]<class T>(T* elements) {
    for (T& element : std::span(elements, tensor.size())) {
      const double unit = static_cast<double>(engine() >> 11) * 0x1p-53;
      element = FromDouble<T>(real ? (2 * unit - 1) * scale : std::floor(2 * unit));
    }
  });
  return tensor;
}

StatusOr<Tensor> Convert(const Tensor& tensor, DType dtype) {
  BRAID_ASSIGN_OR_RETURN(Tensor result,
                         Tensor::Allocate(dtype, {tensor.shape().begin(), tensor.shape().end()}));
  const bool may_round = IsFloat(tensor.dtype()) && IsFloat(dtype);
  for (int64_t i = 0; i < tensor.size(); ++i) {
    const long double number = ExactElement(tensor, i);
    Visit(result, [&]<class T>(T* elements) {
      if constexpr (std::is_integral_v<T>) {
        const long double most = dtype == kBool ? 1 : std::numeric_limits<T>::max();
        const bool in_range = number >= std::numeric_limits<T>::min() && number <= most;
        elements[i] = static_cast<T>(in_range ? number : 0);
      } else {
        elements[i] = FromDouble<T>(static_cast<double>(number));
      }
    });
    const long double stored = ExactElement(result, i);
    if (may_round ? std::isinf(stored) != std::isinf(number) : stored != number) {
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
