// The operators on sequences and optional values, but for SequenceMap, which has a body.

#include "engine/ops/lists.h"

#include <utility>
#include <vector>

#include "engine/core/list_type.h"
#include "engine/ops/families.h"
#include "engine/ops/list_edits.h"
#include "engine/ops/requirements.h"

namespace braid::engine {
namespace {

absl::Status WrongKind(const InferContext& context, int index, std::string_view wanted) {
  return Invalid("input \"", context.input_name(index), "\" is ", TypeText(context.dtype(index)),
                 ", but must be ", wanted);
}

// Checks the position that input `index` holds, or else the list's end.
absl::Status CheckListPosition(InferContext& context, int index, bool is_gap) {
  BRAID_RETURN_IF_ERROR(RequireSequence(context, 0));
  BRAID_RETURN_IF_ERROR(RequireTensor(context, index));
  BRAID_RETURN_IF_ERROR(context.RequireType(index, InferContext::kIndices));
  BRAID_RETURN_IF_ERROR(context.RequireOneElement(index));
  const Dim length = LengthOfList(context, context.input(0));
  if (length == 0 && !is_gap) return Invalid("the sequence is empty");
  const MaybeDims given = context.has_input(index) ? context.input(index).elements : std::nullopt;
  if (!length.is_number() || !given || !given->front().is_number()) return absl::OkStatus();
  return PositionInList(given->front().number(), length.number(), is_gap).status();
}

absl::Status SetItem(InferContext& context) {
  Facts item = ItemOfList(context, context.input(0));
  context.SetOutput(0, item.dtype, std::move(item.shape));
  return absl::OkStatus();
}

absl::Status InferSequenceEmpty(InferContext& context) {
  BRAID_ASSIGN_OR_RETURN(const DType dtype, context.Type("dtype"));
  context.SetOutput(0, SequenceOf(dtype), Dims{0});
  return absl::OkStatus();
}

absl::Status InferSequenceConstruct(InferContext& context) {
  Facts item = context.input(0);
  for (int index = 0; index < context.input_count(); ++index) {
    if (!context.has_input(index)) return Invalid("input ", index, " is required");
    BRAID_RETURN_IF_ERROR(RequireTensor(context, index));
    item.shape = CommonShape(context, item, context.input(index));
  }
  BRAID_RETURN_IF_ERROR(
      context.RequireSameType(0, context.input_count() - 1, InferContext::kAnyType));
  context.SetOutput(0, SequenceOf(item.dtype), ShapeOfList(context.input_count(), item.shape));
  return absl::OkStatus();
}

absl::Status InferSequenceInsert(InferContext& context) {
  BRAID_RETURN_IF_ERROR(CheckListPosition(context, 2, /*is_gap=*/true));
  const Facts& list = context.input(0);
  if (context.dtype(1) != ItemType(list.dtype)) {
    return WrongKind(context, 1, TypeText(ItemType(list.dtype)));
  }
  MaybeDims shape = CommonShape(context, list, {list.dtype, ShapeOfList(1, context.shape(1))});
  if (shape) shape->front() = LengthOfList(context, list) + 1;
  return SetResult(context, shape);
}

absl::Status InferSequenceErase(InferContext& context) {
  BRAID_RETURN_IF_ERROR(CheckListPosition(context, 1, /*is_gap=*/false));
  MaybeDims shape = context.shape(0);
  if (shape) shape->front() = Dim::Max(shape->front() - 1, 0);
  return SetResult(context, shape);
}

absl::Status InferSequenceAt(InferContext& context) {
  BRAID_RETURN_IF_ERROR(CheckListPosition(context, 1, /*is_gap=*/false));
  return SetItem(context);
}

absl::Status InferSequenceLength(InferContext& context) {
  BRAID_RETURN_IF_ERROR(RequireSequence(context, 0));
  const Dim length = LengthOfList(context, context.input(0));
  context.SetOutput(0, kInt64, Dims(), length.HasUnknown() ? MaybeDims() : Dims{length});
  return absl::OkStatus();
}

// The extent that the parts which input 1 lists have in common.
absl::StatusOr<Dim> CommonSplitSize(InferContext& context, const Dim& extent) {
  BRAID_ASSIGN_OR_RETURN(const std::optional<InferContext::List> list, context.ReadList(1));
  if (!list) return context.Fresh();
  BRAID_ASSIGN_OR_RETURN(const Dims sizes, ListedExtents(context, 1, list->size()));
  Dim total = 0;
  bool are_equal = !sizes.empty();
  for (const Dim& size : sizes) {
    total = total + size;
    are_equal &= size == sizes[0];
  }
  if (!context.Unify(extent, total)) {
    return Invalid("cannot split an extent of ", extent.ToString(), " into ", DimsToString(sizes));
  }
  return are_equal ? sizes[0] : context.Fresh();
}

absl::StatusOr<MaybeDims> ShapeOfSplit(InferContext& context) {
  MaybeDims part = context.shape(0);
  const MaybeDims sizes = context.has_input(1) ? context.shape(1) : Dims();
  if (!part || !sizes) return MaybeDims();
  BRAID_ASSIGN_OR_RETURN(const int axis, context.SettleAxis(part->size()));
  const Dim extent = (*part)[axis];
  if (!sizes->empty()) {
    BRAID_ASSIGN_OR_RETURN((*part)[axis], CommonSplitSize(context, extent));
    return ShapeOfList(sizes->front(), part);
  }
  Dim size = 1;
  if (context.has_input(1)) {
    BRAID_ASSIGN_OR_RETURN(size, context.ReadCount(1, 1));
  }
  if (!size.is_number() && context.node().Int("keepdims") == 0) return MaybeDims();
  const Dim count = size.HasUnknown() ? context.Fresh() : Dim::FloorDiv(extent + size - 1, size);
  (*part)[axis] = count == 1 ? extent : count * size == extent ? size : context.Fresh();
  if (DropsSplitAxis(context.node(), size)) part->erase(part->begin() + axis);
  return ShapeOfList(count, part);
}

absl::Status InferSplitToSequence(InferContext& context) {
  for (int index : {0, 1}) BRAID_RETURN_IF_ERROR(RequireTensor(context, index));
  BRAID_RETURN_IF_ERROR(context.RequireType(1, InferContext::kIndices));
  BRAID_ASSIGN_OR_RETURN(const MaybeDims shape, ShapeOfSplit(context));
  context.SetOutput(0, SequenceOf(context.dtype(0)), shape);
  return absl::OkStatus();
}

absl::Status InferConcatFromSequence(InferContext& context) {
  BRAID_RETURN_IF_ERROR(RequireSequence(context, 0));
  const Dim length = LengthOfList(context, context.input(0));
  if (length == 0) return Invalid("the sequence is empty");
  Facts whole = ItemOfList(context, context.input(0));
  if (MaybeDims& shape = whole.shape) {
    const bool stacks = context.node().Int("new_axis") != 0;
    BRAID_ASSIGN_OR_RETURN(const int axis, context.SettleAxis(shape->size() + (stacks ? 1 : 0)));
    if (stacks) shape->insert(shape->begin() + axis, 1);
    Dim& extent = (*shape)[axis];
    extent = extent.HasUnknown() ? extent : extent * length;
  }
  context.SetOutput(0, whole.dtype, whole.shape);
  return absl::OkStatus();
}

absl::Status InferOptional(InferContext& context) {
  if (context.has_input(0)) {
    if (IsOptional(context.dtype(0))) return WrongKind(context, 0, "a tensor or a sequence");
    context.SetOutput(0, OptionalOf(context.dtype(0)), ShapeOfList(1, context.shape(0)));
    return absl::OkStatus();
  }
  if (!context.node().Has("type")) return Invalid("needs an input or the attribute \"type\"");
  const int64_t type = context.node().Int("type");
  if (!DTypeFromNumber(type & ~int64_t{kSequenceBit})) {
    return Invalid("attribute \"type\" must be that of a tensor or a sequence");
  }
  context.SetOutput(0, OptionalOf(static_cast<DType>(type)), Dims{0});
  return absl::OkStatus();
}

absl::Status InferOptionalHasElement(InferContext& context) {
  Dim count = context.has_input(0) ? 1 : 0;
  if (count == 1 && IsOptional(context.dtype(0))) count = LengthOfList(context, context.input(0));
  context.SetOutput(0, kBool, Dims(), count.is_number() ? MaybeDims(Dims{count}) : std::nullopt);
  return absl::OkStatus();
}

absl::Status InferOptionalGetElement(InferContext& context) {
  if (!IsOptional(context.dtype(0))) return SetResult(context, context.shape(0));
  if (HasNoItems(context.input(0))) return Invalid("the optional value is empty");
  return SetItem(context);
}

}  // namespace

bool HasNoItems(const Facts& facts) {
  return IsList(facts.dtype) && facts.shape && facts.shape->front() == 0;
}

MaybeDims CommonShape(InferContext& context, const Facts& a, const Facts& b) {
  if (HasNoItems(a) != HasNoItems(b)) {
    MaybeDims shape = HasNoItems(a) ? b.shape : a.shape;
    if (shape) shape->front() = context.Fresh();
    return shape;
  }
  if (!a.shape || !b.shape || a.shape->size() != b.shape->size()) return std::nullopt;
  Dims shape = *a.shape;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] != (*b.shape)[axis]) shape[axis] = context.Fresh();
  }
  return shape;
}

MaybeDims Refreshed(InferContext& context, MaybeDims shape) {
  if (!shape) return shape;
  for (Dim& dim : *shape) {
    if (dim.HasUnknown()) dim = context.Fresh();
  }
  return shape;
}

Dim LengthOfList(InferContext& context, const Facts& list) {
  return list.shape ? list.shape->front() : context.Fresh();
}

Facts ItemOfList(InferContext& context, const Facts& list) {
  if (!list.shape || HasNoItems(list)) return {ItemType(list.dtype)};
  return {ItemType(list.dtype),
          Refreshed(context, Dims(list.shape->begin() + 1, list.shape->end()))};
}

MaybeDims ShapeOfList(const Dim& length, MaybeDims item) {
  if (item) item->insert(item->begin(), length);
  return item;
}

absl::Status RequireSequence(const InferContext& context, int index) {
  return IsSequence(context.dtype(index)) ? absl::OkStatus()
                                          : WrongKind(context, index, "a sequence");
}

absl::Status RequireTensor(const InferContext& context, int index) {
  if (!context.has_input(index) || !IsList(context.dtype(index))) return absl::OkStatus();
  return WrongKind(context, index, "a tensor");
}

std::vector<Schema> ListSchemas() {
  std::vector<Schema> schemas = {
      {.op = "SequenceEmpty",
       .min_inputs = 0,
       .max_inputs = 0,
       .attributes = {{"dtype", int64_t{kFloat32}}},
       .infer = InferSequenceEmpty},
      {.op = "SequenceConstruct",
       .max_inputs = Schema::kAnyNumber,
       .infer = InferSequenceConstruct},
      {.op = "SequenceInsert", .min_inputs = 2, .max_inputs = 3, .infer = InferSequenceInsert},
      {.op = "SequenceErase", .max_inputs = 2, .infer = InferSequenceErase},
      {.op = "SequenceAt", .min_inputs = 2, .max_inputs = 2, .infer = InferSequenceAt},
      {.op = "SequenceLength", .infer = InferSequenceLength},
      {.op = "SplitToSequence",
       .max_inputs = 2,
       .attributes = {{"axis", 0}, AttributeSpec::Switch("keepdims", true)},
       .infer = InferSplitToSequence},
      {.op = "ConcatFromSequence",
       .attributes = {{"axis", 0, AttributeSpec::kRequired},
                      AttributeSpec::Switch("new_axis", false)},
       .infer = InferConcatFromSequence},
      {.op = "Optional",
       .min_inputs = 0,
       .attributes = {{"type", 0, AttributeSpec::kOptional}},
       .infer = InferOptional},
      {.op = "OptionalHasElement", .min_inputs = 0, .infer = InferOptionalHasElement},
      {.op = "OptionalGetElement", .infer = InferOptionalGetElement},
  };
  // The host runs those that ResolveLists leaves.
  for (Schema& schema : schemas) schema.kind = Schema::kControl;
  return schemas;
}

}  // namespace braid::engine
