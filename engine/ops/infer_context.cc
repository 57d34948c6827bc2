#include "engine/ops/infer_context.h"

#include <algorithm>
#include <utility>

#include "engine/core/host_tensor.h"

namespace braid::engine {
namespace {

// Lists of axes or extents are short. Split's sizes can be longer, but only as a constant.
constexpr int64_t kMaxUnknownList = 4096;

}  // namespace

std::optional<Dim> Constraints::Unify(const Dim& a, const Dim& b) {
  if (a == b) return a;
  if (a.is_number() && b.is_number()) return std::nullopt;
  if ((a - b).is_number()) return std::nullopt;
  const auto vagueness = [](const Dim& dim) {
    return dim.is_number() ? 0 : dim.HasUnknown() ? 2 : 1;
  };
  const bool a_wins = vagueness(a) <= vagueness(b);
  const Dim& winner = a_wins ? a : b;
  const Dim& loser = a_wins ? b : a;
  // A named symbol gives way only to a number, so the names that the user chose stay.
  if (loser.is_variable() && vagueness(winner) < vagueness(loser)) {
    solved_.try_emplace(loser.ToString(), winner);
  }
  return winner;
}

MaybeDims Constraints::UnifyShapes(const Dims& a, const Dims& b) {
  if (a.size() != b.size()) return std::nullopt;
  Dims both;
  for (size_t axis = 0; axis < a.size(); ++axis) {
    std::optional<Dim> dim = Unify(a[axis], b[axis]);
    if (!dim) return std::nullopt;
    both.push_back(*std::move(dim));
  }
  return both;
}

Dim Constraints::Resolve(const Dim& dim) const {
  // Each step leads to something less vague, so this ends.
  return dim.Substitute([this](const Dim& variable) {
    const auto found = solved_.find(variable.ToString());
    return found != solved_.end() ? Resolve(found->second) : variable;
  });
}

bool Constraints::Apply(Facts& facts) const {
  bool changed = false;
  for (MaybeDims* dims : {&facts.shape, &facts.elements}) {
    if (!dims->has_value()) continue;
    for (Dim& dim : **dims) {
      Dim resolved = Resolve(dim);
      changed |= resolved != dim;
      dim = std::move(resolved);
    }
  }
  return changed;
}

std::string InferContext::ShapeText(int index) const {
  const MaybeDims& dims = shape(index);
  return dims ? DimsToString(*dims) : "[...]";
}

absl::Status InferContext::RequireType(int index, TypeClass type_class) const {
  if (!has_input(index)) return absl::OkStatus();
  const DType type = dtype(index);
  std::string_view wanted;
  if (type_class == kFloats && !IsFloat(type)) wanted = "a floating-point type";
  if (type_class == kNumbers && type == kBool) wanted = "a numeric type";
  if (type_class == kIndices && !IsIndex(type)) wanted = "int32 or int64";
  if (type_class == kBools && type != kBool) wanted = "bool";
  if (wanted.empty()) return absl::OkStatus();
  return Invalid("input \"", graph_.values[node_.inputs[index]].name, "\" is ", DTypeName(type),
                 ", but must be ", wanted);
}

absl::Status InferContext::RequireSameType(int first, int last, TypeClass type_class) const {
  BRAID_RETURN_IF_ERROR(RequireType(first, type_class));
  for (int index = first + 1; index <= last; ++index) {
    if (has_input(index) && dtype(index) != dtype(first)) {
      return Invalid("input types differ: ", DTypeName(dtype(first)), " and ",
                     DTypeName(dtype(index)));
    }
  }
  return absl::OkStatus();
}

absl::Status InferContext::RequireOneElement(int index) const {
  if (!has_input(index)) return absl::OkStatus();
  const Dim count = Product(shape(index).value_or(Dims()));
  if (!count.is_number() || count == 1) return absl::OkStatus();
  return Invalid("input ", index, " must have one element, but has shape ", ShapeText(index));
}

absl::StatusOr<std::optional<InferContext::List>> InferContext::ReadList(int index) const {
  BRAID_RETURN_IF_ERROR(RequireType(index, kIndices));
  const Facts& facts = input(index);
  if (!facts.shape) return std::nullopt;
  if (facts.shape->size() > 1) {
    return Invalid("input ", index, " must be a list, but has shape ", ShapeText(index));
  }
  if (facts.elements) return List(facts.elements->begin(), facts.elements->end());
  if (facts.constant.has_value()) {
    const std::vector<int64_t> numbers = ReadInts(facts.constant);
    return List(numbers.begin(), numbers.end());
  }
  const Dim count = Product(*facts.shape);
  if (!count.is_number() || count.number() > kMaxUnknownList) return std::nullopt;
  return List(count.number());
}

absl::StatusOr<std::optional<Shape>> InferContext::ReadNumbers(int index) const {
  BRAID_ASSIGN_OR_RETURN(const std::optional<List> list, ReadList(index));
  if (!list) return std::nullopt;
  Shape numbers;
  for (const std::optional<Dim>& element : *list) {
    if (!element || !element->is_number()) return std::nullopt;
    numbers.push_back(element->number());
  }
  return numbers;
}

absl::StatusOr<int> InferContext::SettleAxis(size_t rank) {
  BRAID_ASSIGN_OR_RETURN(const int axis, NormalizeAxis(node_.Int("axis"), rank));
  Settle("axis", int64_t{axis});
  return axis;
}

void InferContext::Settle(std::string_view attribute, Attribute value) {
  node_.attributes.insert_or_assign(std::string(attribute), std::move(value));
}

Dims InferContext::FreshDims(size_t rank) {
  Dims dims(rank);
  for (Dim& dim : dims) dim = Fresh();
  return dims;
}

void InferContext::SetOutput(int index, DType dtype, MaybeDims shape, MaybeDims elements) {
  if (!node_.HasOutput(index)) return;
  if (!IsIndex(dtype) && dtype != kBool) elements.reset();
  graph_.values[node_.outputs[index]].facts = {dtype, std::move(shape), std::move(elements)};
}

absl::StatusOr<int> NormalizeAxis(int64_t axis, size_t rank) {
  const auto count = static_cast<int64_t>(rank);
  if (axis < -count || axis >= count) {
    return Invalid("axis ", axis, " is out of range for rank ", rank);
  }
  return static_cast<int>(axis < 0 ? axis + count : axis);
}

absl::StatusOr<std::vector<bool>> AxisMask(std::span<const int64_t> axes, size_t rank) {
  std::vector<bool> mask(rank);
  for (int64_t given : axes) {
    BRAID_ASSIGN_OR_RETURN(const int axis, NormalizeAxis(given, rank));
    if (mask[axis]) return Invalid("axis ", axis, " comes twice in ", ShapeToString(axes));
    mask[axis] = true;
  }
  return mask;
}

absl::StatusOr<Dims> BroadcastShapes(const Dims& a, const Dims& b) {
  Dims result = a.size() >= b.size() ? a : b;
  for (size_t back = 1; back <= std::min(a.size(), b.size()); ++back) {
    const Dim& x = a[a.size() - back];
    const Dim& y = b[b.size() - back];
    if (x.is_number() && y.is_number() && x != y && x != 1 && y != 1) {
      return Invalid("shapes do not broadcast: ", DimsToString(a), " and ", DimsToString(b));
    }
    result[result.size() - back] = Dim::Broadcast(x, y);
  }
  return result;
}

bool MayBroadcastTo(const Dims& part, const Dims& whole) {
  return part.size() <= whole.size() &&
         std::equal(part.rbegin(), part.rend(), whole.rbegin(), [](const Dim& p, const Dim& w) {
           return !p.is_number() || !w.is_number() || p == 1 || p == w;
         });
}

}  // namespace braid::engine
