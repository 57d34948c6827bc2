// Operators that read a shape, or give the same elements another one.

#include <algorithm>

#include "engine/ops/families.h"
#include "engine/ops/infer_context.h"
#include "engine/ops/requirements.h"
#include "engine/ops/sharding.h"

namespace braid::engine {
namespace {

using Context = InferContext;

absl::Status SetReshaped(Context& context, MaybeDims shape) {
  context.SetOutput(0, context.dtype(0), std::move(shape), context.input(0).elements);
  return absl::OkStatus();
}

absl::Status InferShape(Context& context) {
  const MaybeDims& input = context.shape(0);
  if (!input) {
    context.SetOutput(0, kInt64, context.FreshDims(1));
    return absl::OkStatus();
  }
  const int64_t rank = std::ssize(*input);
  const auto settle = [&](std::string_view name, int64_t fallback) {
    const int64_t given = context.node().Has(name) ? context.node().Int(name) : fallback;
    const int64_t axis = std::clamp<int64_t>(given < 0 ? given + rank : given, 0, rank);
    context.Settle(name, axis);
    return axis;
  };
  const int64_t start = settle("start", 0);
  const int64_t end = std::max(start, settle("end", rank));
  context.SetOutput(0, kInt64, Dims{end - start},
                    Dims(input->begin() + start, input->begin() + end));
  return absl::OkStatus();
}

absl::Status InferSize(Context& context) {
  const MaybeDims& input = context.shape(0);
  context.SetOutput(0, kInt64, Dims(), input ? MaybeDims(Dims{Product(*input)}) : std::nullopt);
  return absl::OkStatus();
}

absl::Status InferIdentity(Context& context) { return SetReshaped(context, context.shape(0)); }

absl::Status InferReshape(Context& context) {
  BRAID_ASSIGN_OR_RETURN(const std::optional<Context::List> target, context.ReadList(1));
  if (!target) return SetReshaped(context, std::nullopt);
  const MaybeDims& input = context.shape(0);
  const auto impossible = [&](std::string_view why) {
    Dims shown;
    for (const std::optional<Dim>& dim : *target) shown.push_back(dim.value_or(Dim::Unknown(0)));
    return Invalid("cannot reshape ", context.ShapeText(0), " to ", DimsToString(shown), ": ", why);
  };
  if (target->size() > kMaxRank)
    return Invalid("rank ", target->size(), " is above the limit of ", kMaxRank);
  const bool zero_copies = context.node().Int("allowzero") == 0;
  Dims shape;
  std::optional<size_t> open;
  for (const std::optional<Dim>& dim : *target) {
    const size_t axis = shape.size();
    if (dim && *dim == -1) {
      if (open) return impossible("only one extent may be -1");
      open = axis;
      shape.emplace_back(1);
    } else if (dim && *dim == 0 && zero_copies) {
      if (input && axis >= input->size()) return impossible("a 0 has no extent to copy");
      shape.push_back(input ? (*input)[axis] : context.Fresh());
    } else if (dim && dim->is_number() && dim->number() < 0) {
      return impossible("an extent is negative");
    } else {
      // An expression that could turn out to be -1 says nothing about the extent.
      shape.push_back(dim && dim->IsNonNegative() ? *dim : context.Fresh());
    }
  }
  if (const std::optional<Shape> numbers = ToNumbers(shape)) {
    BRAID_RETURN_IF_ERROR(CheckedBytes(context.dtype(0), *numbers).status());
  }
  const Dim given = Product(shape);
  if (!input) {
    if (open) shape[*open] = context.Fresh();
    return SetReshaped(context, shape);
  }
  const Dim total = Product(*input);
  if (open) {
    if (given == 0) return impossible("with an extent of 0, -1 could be anything");
    shape[*open] = Dim::FloorDiv(total, given);
  }
  if (const Dim count = Product(shape); count.is_number() && !context.Unify(total, count)) {
    return impossible("the element counts differ");
  }
  return SetReshaped(context, shape);
}

absl::Status InferFlatten(Context& context) {
  const MaybeDims& input = context.shape(0);
  if (!input) return SetReshaped(context, context.FreshDims(2));
  size_t axis = input->size();
  if (context.node().Int("axis") != std::ssize(*input)) {
    BRAID_ASSIGN_OR_RETURN(axis, context.SettleAxis(input->size()));
  }
  const std::span<const Dim> dims = *input;
  return SetReshaped(context, Dims{Product(dims.first(axis)), Product(dims.subspan(axis))});
}

absl::Status InferSqueeze(Context& context) {
  const MaybeDims& input = context.shape(0);
  std::optional<Shape> axes(std::in_place);
  if (context.has_input(1)) {
    BRAID_ASSIGN_OR_RETURN(axes, context.ReadNumbers(1));
  }
  // With no axes named, any dimension that is not a number might be a 1 that goes.
  if (!input || !axes || (axes->empty() && !ToNumbers(*input))) {
    return SetReshaped(context, std::nullopt);
  }
  BRAID_ASSIGN_OR_RETURN(const std::vector<bool> named, AxisMask(*axes, input->size()));
  Dims shape;
  for (size_t axis = 0; axis < input->size(); ++axis) {
    const Dim& dim = (*input)[axis];
    if (named[axis] && !context.Unify(dim, 1)) {
      return Invalid("axis ", axis, " of ", context.ShapeText(0), " is not 1");
    }
    if (axes->empty() ? dim != 1 : !named[axis]) shape.push_back(dim);
  }
  return SetReshaped(context, shape);
}

absl::Status InferUnsqueeze(Context& context) {
  const MaybeDims& input = context.shape(0);
  BRAID_ASSIGN_OR_RETURN(const std::optional<Context::List> list, context.ReadList(1));
  if (!input || !list) return SetReshaped(context, std::nullopt);
  const size_t rank = input->size() + list->size();
  BRAID_ASSIGN_OR_RETURN(const std::optional<Shape> axes, context.ReadNumbers(1));
  if (!axes) return SetReshaped(context, context.FreshDims(rank));
  BRAID_ASSIGN_OR_RETURN(const std::vector<bool> added, AxisMask(*axes, rank));
  Dims shape;
  auto next = input->begin();
  for (bool is_new : added) shape.push_back(is_new ? 1 : *next++);
  return SetReshaped(context, shape);
}

TensorDesc Transposed(const TensorDesc& input, const std::vector<int64_t>& perm) {
  TensorDesc desc{.dtype = input.dtype};
  for (int64_t axis : perm) {
    desc.shape.push_back(input.shape[axis]);
    desc.strides.push_back(input.strides[axis]);
  }
  return desc;
}

absl::Status InferTranspose(Context& context) {
  const MaybeDims& input = context.shape(0);
  std::vector<int64_t> perm;
  if (context.node().Has("perm")) {
    perm = context.node().Ints("perm");
  } else if (input) {
    for (int64_t axis = std::ssize(*input); axis-- > 0;) perm.push_back(axis);
  } else {
    return SetReshaped(context, std::nullopt);
  }
  if ((input && input->size() != perm.size()) || !AxisMask(perm, perm.size()).ok()) {
    return Invalid("perm ", ShapeToString(perm), " is not an order of the axes of ",
                   context.ShapeText(0));
  }
  Dims shape;
  for (int64_t& axis : perm) {
    if (axis < 0) axis += std::ssize(perm);
    shape.push_back(input ? (*input)[axis] : context.Fresh());
  }
  context.Settle("perm", perm);
  // PyTorch's exporter reorders the amounts of a Pad this way.
  const MaybeDims& source = context.input(0).elements;
  MaybeDims elements;
  if (const std::optional<Shape> numbers = source && input ? ToNumbers(*input) : std::nullopt) {
    elements =
        ViewedElements(*source, Transposed(TensorDesc::RowMajor(context.dtype(0), *numbers), perm));
  }
  context.SetOutput(0, context.dtype(0), shape, elements);
  return absl::OkStatus();
}

// The extents that an input lists.
absl::StatusOr<MaybeDims> ReadExtents(Context& context, int index) {
  BRAID_ASSIGN_OR_RETURN(const std::optional<Context::List> list, context.ReadList(index));
  if (!list) return std::nullopt;
  Dims extents;
  for (const std::optional<Dim>& dim : *list) {
    if (dim && dim->is_number() && dim->number() < 0) {
      return Invalid("extent ", dim->number(), " is negative");
    }
    extents.push_back(dim ? *dim : context.Fresh());
  }
  return extents;
}

// One known element, repeated to fill a small shape.
MaybeDims Repeat(const MaybeDims& elements, const MaybeDims& shape) {
  if (!elements || elements->size() != 1 || !shape) return std::nullopt;
  const Dim count = Product(*shape);
  if (!count.is_number() || count.number() < 0 || count.number() > kMaxFollowedElements) {
    return std::nullopt;
  }
  return Dims(count.number(), elements->front());
}

absl::Status InferExpand(Context& context) {
  BRAID_ASSIGN_OR_RETURN(const MaybeDims target, ReadExtents(context, 1));
  const MaybeDims& input = context.shape(0);
  MaybeDims shape;
  if (input && target) {
    BRAID_ASSIGN_OR_RETURN(shape, BroadcastShapes(*input, *target));
  }
  context.SetOutput(0, context.dtype(0), shape, Repeat(context.input(0).elements, shape));
  return absl::OkStatus();
}

absl::Status InferConstantOfShape(Context& context) {
  Facts value;
  if (context.node().Has("value")) {
    const Tensor& tensor = context.node().TensorValue("value");
    if (tensor.size() != 1) return Invalid("value must have one element, not ", tensor.size());
    value = Facts::Of(tensor);
  }
  BRAID_ASSIGN_OR_RETURN(const MaybeDims shape, ReadExtents(context, 0));
  context.SetOutput(0, value.dtype, shape, Repeat(value.elements, shape));
  return absl::OkStatus();
}

std::optional<View> ReshapeView(const Graph& graph, const Node& node, int /*output*/,
                                const TensorDesc& input) {
  std::optional<TensorDesc> desc = input.Reshaped(ConcreteShape(graph, node.outputs[0]));
  if (!desc) return std::nullopt;
  return View{*std::move(desc)};
}

std::optional<View> TransposeView(const Graph& /*graph*/, const Node& node, int /*output*/,
                                  const TensorDesc& input) {
  return View{Transposed(input, node.Ints("perm"))};
}

std::optional<View> ExpandView(const Graph& graph, const Node& node, int /*output*/,
                               const TensorDesc& input) {
  return View{input.BroadcastTo(ConcreteShape(graph, node.outputs[0]))};
}

}  // namespace

std::vector<Schema> ReshapingSchemas() {
  constexpr auto kOptional = AttributeSpec::kOptional;
  return {
      {.op = "Shape",
       .kind = Schema::kShapeOnly,
       .attributes = {{"start", 0}, {"end", 0, kOptional}},
       .infer = InferShape},
      {.op = "Size", .kind = Schema::kShapeOnly, .infer = InferSize},
      {.op = "Identity", .kind = Schema::kView, .infer = InferIdentity, .view = ReshapeView},
      {.op = "Reshape",
       .kind = Schema::kView,
       .min_inputs = 2,
       .max_inputs = 2,
       .attributes = {AttributeSpec::Switch("allowzero", false)},
       .shape_inputs = {1},
       .infer = InferReshape,
       .view = ReshapeView},
      {.op = "Flatten",
       .kind = Schema::kView,
       .attributes = {{"axis", 1}},
       .infer = InferFlatten,
       .view = ReshapeView},
      {.op = "Squeeze",
       .kind = Schema::kView,
       .max_inputs = 2,
       .shape_inputs = {1},
       .infer = InferSqueeze,
       .view = ReshapeView},
      {.op = "Unsqueeze",
       .kind = Schema::kView,
       .min_inputs = 2,
       .max_inputs = 2,
       .shape_inputs = {1},
       .infer = InferUnsqueeze,
       .view = ReshapeView},
      {.op = "Transpose",
       .kind = Schema::kView,
       .attributes = {{"perm", std::vector<int64_t>(), kOptional}},
       .infer = InferTranspose,
       .view = TransposeView,
       .sharding = shard::Transpose},
      {.op = "Expand",
       .kind = Schema::kView,
       .min_inputs = 2,
       .max_inputs = 2,
       .shape_inputs = {1},
       .infer = InferExpand,
       .view = ExpandView,
       .sharding = shard::Expand},
      {.op = "ConstantOfShape",
       .kind = Schema::kComposite,
       .attributes = {{"value", Tensor(), kOptional}},
       .shape_inputs = {0},
       .infer = InferConstantOfShape},
  };
}

}  // namespace braid::engine
