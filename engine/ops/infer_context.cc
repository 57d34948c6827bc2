#include "engine/ops/infer_context.h"

#include <algorithm>
#include <limits>
#include <utility>

#include "absl/strings/str_join.h"
#include "engine/core/host_tensor.h"
#include "engine/ops/communication.h"
#include "engine/ops/registry.h"
#include "engine/ops/schema.h"

namespace braid::engine {
namespace {

// Lists of axes or extents are short. Split's sizes can be longer, but only as a constant.
constexpr int64_t kMaxUnknownList = 4096;

// Each level multiplies the passes over the innermost body.
constexpr int kMaxLoopDepth = 8;

// The number n, if `capped` is min(whole, n).
std::optional<Dim> CapOf(const Dim& capped, const Dim& whole) {
  if (capped.is_number() || capped == whole) return std::nullopt;
  Dim cap = capped.Substitute([](const Dim&) { return std::numeric_limits<int32_t>::max(); });
  if (!cap.is_number() || cap.number() < 2 || capped != Dim::Min(whole, cap)) return std::nullopt;
  return cap;
}

// Whether `window` has the extents of table[total - rows : total, : total] for a square table, such
// as a causal mask, and `scores` ends in [rows, total]. The last axes then broadcast only if the
// table is large enough, so the window has all its rows.
bool IsWindowOver(const Dims& window, const Dims& scores) {
  if (window.size() < 2 || scores.size() < 2) return false;
  const Dim& rows = scores.end()[-2];
  const std::optional<Dim> cap = CapOf(window.back(), scores.back());
  if (!cap) return false;
  const Dim first = scores.back() - rows;
  return first.IsNonNegative() &&
         window.end()[-2] == Dim::Max(window.back() - Dim::Min(first, *cap), 0);
}

}  // namespace

Constraints Constraints::ForBody(Rigor rigor, bool repeats) const {
  Constraints inner(rigor);
  inner.last_id_ = last_id_;
  inner.loop_depth_ = loop_depth_ + (repeats ? 1 : 0);
  return inner;
}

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
  if (type_class == kNumbers && IsForStorage(type)) wanted = "a type that has arithmetic";
  if (type_class == kIntegers && !IsInteger(type)) wanted = "an integer type";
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

std::string InferContext::InputText(int index) const {
  return absl::StrCat("input \"", graph_.values[node_.inputs[index]].name, "\" is ",
                      ShapeText(index));
}

absl::Status InferContext::RequireShape(int index, const Dims& wanted) {
  if (!has_input(index)) return absl::OkStatus();
  const MaybeDims& given = shape(index);
  if (!given || UnifyShapes(*given, wanted)) return absl::OkStatus();
  return Invalid(InputText(index), ", but must be ", DimsToString(wanted));
}

absl::Status InferContext::RequireBroadcast(int index, const Dims& whole) const {
  if (!has_input(index) || MayBroadcastTo(shape(index).value_or(Dims()), whole)) {
    return absl::OkStatus();
  }
  return Invalid(InputText(index), ", which does not broadcast to ", DimsToString(whole));
}

absl::StatusOr<Dims> InferContext::Ranked(int index, size_t rank) {
  const MaybeDims given = has_input(index) ? shape(index) : std::nullopt;
  if (!given) return FreshDims(rank);
  if (given->size() != rank) return Invalid(InputText(index), ", but must have rank ", rank);
  return *given;
}

absl::Status InferContext::RequireChoice(std::string_view attribute,
                                         std::initializer_list<std::string_view> choices) const {
  const std::string& given = node_.String(attribute);
  if (std::ranges::count(choices, given) > 0) return absl::OkStatus();
  return Invalid(attribute, " is \"", given, "\", but must be one of ",
                 absl::StrJoin(choices, ", "));
}

absl::StatusOr<int64_t> InferContext::Count(std::string_view attribute) const {
  if (!node_.Has(attribute)) return Invalid("attribute \"", attribute, "\" is required");
  const int64_t count = node_.Int(attribute);
  if (count < 1 || count > std::numeric_limits<int32_t>::max()) {
    return Invalid(attribute, " ", count, " is out of range");
  }
  return count;
}

absl::StatusOr<DType> InferContext::Type(std::string_view attribute) const {
  const int64_t number = node_.Int(attribute);
  if (const std::optional<DType> type = DTypeFromNumber(number)) return *type;
  return Unsupported("ONNX type ", number,
                     " is not supported: Braid has no complex numbers, and no strings yet");
}

absl::StatusOr<Dim> InferContext::ReadCount(int index, int64_t least) {
  BRAID_RETURN_IF_ERROR(RequireType(index, kIndices));
  BRAID_RETURN_IF_ERROR(RequireOneElement(index));
  const MaybeDims& elements = input(index).elements;
  if (!elements) return Fresh();
  const Dim& count = elements->front();
  if (count.is_number() && (count.number() < least || count.number() > kMaxTensorBytes)) {
    return Invalid("input ", index, " is ", count.number(), ", which is out of range");
  }
  return count;
}

absl::StatusOr<MaybeDims> InferContext::ShapeAs(std::string_view op,
                                                std::initializer_list<MaybeDims> inputs) {
  Graph graph;
  Node node = {node_.name, std::string(op), {}, {graph.AddValue("")}, node_.attributes};
  for (const MaybeDims& dims : inputs) node.inputs.push_back(graph.AddValue("", {kFloat32, dims}));
  InferContext context(graph, node, constraints_);
  BRAID_RETURN_IF_ERROR(FindSchema(op)->infer(context));
  return graph.facts(node.outputs[0]).shape;
}

absl::StatusOr<Graph> InferContext::InferBody(int index, std::span<const Facts> formals,
                                              Rigor rigor) {
  Graph body = *node_.bodies[index];
  for (const Node& node : body.nodes) {
    if (!Communicates(node) && node.op != kRankOp && node.place.empty()) continue;
    return Unsupported(node.Label(), ": a body cannot communicate, pin nodes or ask for its rank");
  }
  const int first_capture = input_count() - node_.captures;
  for (int i = 0, own = static_cast<int>(formals.size()); i < std::ssize(body.inputs); ++i) {
    body.values[body.inputs[i]].facts = i < own ? formals[i] : input(first_capture + i - own);
  }
  Constraints inner = constraints_.ForBody(rigor, node_.op != "If");
  if (inner.loop_depth() > kMaxLoopDepth) {
    return Unsupported("loops are nested more than ", kMaxLoopDepth, " deep");
  }
  const absl::Status status = InferNodes(body, inner);
  constraints_.Resume(inner);
  BRAID_RETURN_IF_ERROR(status);
  if (!inner.empty()) {
    for (Value& value : body.values) inner.Apply(value.facts);
  }
  return body;
}

void InferContext::SetBody(int index, Graph body) {
  node_.bodies[index] = std::make_shared<Graph>(std::move(body));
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

absl::StatusOr<Dim> EqualPart(const Dim& extent, int64_t parts, std::string_view parts_name) {
  if (parts < 1 || (extent.is_number() && extent.number() % parts != 0)) {
    return Invalid("an extent of ", extent.ToString(), " does not divide into ", parts, " ",
                   parts_name);
  }
  return Dim::FloorDiv(extent, parts);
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
  if (IsWindowOver(a, b)) result.end()[-2] = b.end()[-2];
  if (IsWindowOver(b, a)) result.end()[-2] = a.end()[-2];
  return result;
}

bool MayBroadcastTo(const Dims& part, const Dims& whole) {
  return part.size() <= whole.size() &&
         std::equal(part.rbegin(), part.rend(), whole.rbegin(), [](const Dim& p, const Dim& w) {
           return !p.is_number() || !w.is_number() || p == 1 || p == w;
         });
}

}  // namespace braid::engine
