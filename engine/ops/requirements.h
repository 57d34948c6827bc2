// Checks that several families of operators share.

#ifndef BRAID_ENGINE_OPS_REQUIREMENTS_H_
#define BRAID_ENGINE_OPS_REQUIREMENTS_H_

#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "engine/ops/infer_context.h"

namespace braid::engine {

// An integer attribute between two bounds, which are included.
inline absl::StatusOr<int64_t> IntBetween(const InferContext& context, std::string_view attribute,
                                          int64_t least, int64_t most) {
  const int64_t value = context.node().Int(attribute);
  if (value >= least && value <= most) return value;
  return Invalid(attribute, " is ", value, ", but must be from ", least, " to ", most);
}

inline absl::Status RequireTypes(const InferContext& context, std::initializer_list<int> inputs,
                                 InferContext::TypeClass type_class) {
  for (int index : inputs) BRAID_RETURN_IF_ERROR(context.RequireType(index, type_class));
  return absl::OkStatus();
}

// The type that an attribute names, or `fallback` without it.
inline absl::StatusOr<DType> TypeNamedBy(const InferContext& context, std::string_view attribute,
                                         DType fallback) {
  if (!context.node().Has(attribute)) return fallback;
  return context.Type(attribute);
}

// Gives an attribute that is an empty string the meaning that ONNX Runtime does.
inline void SettleEmptyString(InferContext& context, std::string_view attribute,
                              std::string meaning) {
  if (context.node().String(attribute).empty()) context.Settle(attribute, std::move(meaning));
}

inline bool SurelyLess(const Dim& a, const Dim& b) {
  return a.is_number() && b.is_number() && a.number() < b.number();
}

// A product of extents, unless it is too large for any tensor.
inline absl::StatusOr<Dim> CheckedProduct(const Dims& factors) {
  Shape numbers;
  for (const Dim& factor : factors) numbers.push_back(factor.is_number() ? factor.number() : 1);
  BRAID_RETURN_IF_ERROR(CheckedBytes(kUInt8, numbers).status());
  return Product(factors);
}

// The `count` extents that an input lists.
inline absl::StatusOr<Dims> ListedExtents(InferContext& context, int index, size_t count) {
  BRAID_ASSIGN_OR_RETURN(const std::optional<InferContext::List> list, context.ReadList(index));
  if (!list) return context.FreshDims(count);
  if (list->size() != count) {
    return Invalid("input ", index, " must have ", count, " elements, not ", list->size());
  }
  Dims extents;
  for (const std::optional<Dim>& dim : *list) {
    extents.push_back(dim ? *dim : context.Fresh());
    if (SurelyLess(extents.back(), 0) || SurelyLess(kMaxTensorBytes, extents.back())) {
      return Invalid("input ", index, " holds ", extents.back().number(),
                     ", which is out of range");
    }
  }
  return extents;
}

// Counts the attribute "axes" from the front. Without it, all the axes are meant.
inline absl::StatusOr<std::vector<int64_t>> SettleAxesOrAll(InferContext& context, size_t rank) {
  const Shape all = RowMajorOrder(static_cast<int>(rank));
  std::vector<int64_t> axes(all.begin(), all.end());
  if (context.node().Has("axes")) axes = context.node().Ints("axes");
  BRAID_RETURN_IF_ERROR(AxisMask(axes, rank).status());
  for (int64_t& axis : axes) axis += axis < 0 ? static_cast<int64_t>(rank) : 0;
  context.Settle("axes", axes);
  return axes;
}

// The followed elements of a tensor, as a view of its row-major layout shows them.
inline Dims ViewedElements(const Dims& elements, const TensorDesc& view, int64_t offset = 0) {
  Dims viewed;
  for (int64_t i = 0; i < view.size(); ++i) {
    int64_t position = offset;
    int64_t rest = i;
    for (int axis = view.rank(); axis-- > 0; rest /= view.shape[axis]) {
      position += rest % view.shape[axis] * view.strides[axis];
    }
    viewed.push_back(elements[position]);
  }
  return viewed;
}

// Sets output 0, with the type of input 0.
inline absl::Status SetResult(InferContext& context, MaybeDims shape) {
  context.SetOutput(0, context.dtype(0), std::move(shape));
  return absl::OkStatus();
}

}  // namespace braid::engine

#endif  // BRAID_ENGINE_OPS_REQUIREMENTS_H_
