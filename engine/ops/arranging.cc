// Operators that pad, repeat, mask or rearrange a tensor.

#include "engine/ops/families.h"
#include "engine/ops/requirements.h"
#include "engine/ops/sharding.h"

namespace braid::engine {
namespace {

using Context = InferContext;

absl::Status InferPad(Context& context) {
  BRAID_RETURN_IF_ERROR(context.RequireChoice("mode", {"constant", "reflect", "edge", "wrap"}));
  BRAID_RETURN_IF_ERROR(context.RequireOneElement(2));
  if (context.has_input(2) && context.dtype(2) != context.dtype(0)) {
    return Invalid("the value is ", DTypeName(context.dtype(2)), ", but the data is ",
                   DTypeName(context.dtype(0)));
  }
  BRAID_ASSIGN_OR_RETURN(const std::optional<Context::List> pads, context.ReadList(1));
  MaybeDims shape = context.shape(0);
  if (!shape) return SetResult(context, shape);
  std::optional<Shape> axes = RowMajorOrder(static_cast<int>(shape->size()));
  if (context.has_input(3)) {
    BRAID_ASSIGN_OR_RETURN(axes, context.ReadNumbers(3));
  }
  if (!pads || !axes) return SetResult(context, context.FreshDims(shape->size()));
  BRAID_RETURN_IF_ERROR(AxisMask(*axes, shape->size()).status());
  if (pads->size() != 2 * axes->size()) {
    return Invalid("there are ", pads->size(), " pads for ", axes->size(), " axes");
  }
  for (const std::optional<Dim>& pad : *pads) {
    if (pad && (SurelyLess(*pad, -kMaxTensorBytes) || SurelyLess(kMaxTensorBytes, *pad))) {
      return Invalid("a pad of ", pad->number(), " is out of range");
    }
  }
  for (size_t i = 0; i < axes->size(); ++i) {
    BRAID_ASSIGN_OR_RETURN(const int axis, NormalizeAxis((*axes)[i], shape->size()));
    const std::optional<Dim>& before = (*pads)[i];
    const std::optional<Dim>& after = (*pads)[i + axes->size()];
    Dim& extent = (*shape)[axis];
    extent = before && after ? extent + *before + *after : context.Fresh();
    if (SurelyLess(extent, 0)) {
      return Invalid("the pads remove more than axis ", axis, " of ", context.ShapeText(0), " has");
    }
  }
  return SetResult(context, shape);
}

void ShardPad(ShardingAxes& axes) {
  const auto list = [&](int index) { return axes.graph.facts(axes.node.inputs[index]).elements; };
  const MaybeDims pads = list(1);
  const MaybeDims listed = axes.node.HasInput(3) ? list(3) : ToDims(RowMajorOrder(axes.out_rank()));
  axes.has_rule = pads && listed && ToNumbers(*listed);
  for (int axis = 0; axes.has_rule && axis < axes.out_rank(); ++axis) {
    bool is_padded = false;
    for (size_t i = 0; i < listed->size(); ++i) {
      if ((*listed)[i] != axis && (*listed)[i] != axis - axes.out_rank()) continue;
      is_padded = (*pads)[i] != 0 || (*pads)[i + listed->size()] != 0;
    }
    if (!is_padded) axes.Add(axis, {axis});
  }
}

absl::Status InferCenterCropPad(Context& context) {
  MaybeDims shape = context.shape(0);
  if (!shape) return SetResult(context, shape);
  BRAID_ASSIGN_OR_RETURN(const std::vector<int64_t> axes, SettleAxesOrAll(context, shape->size()));
  BRAID_ASSIGN_OR_RETURN(const Dims extents, ListedExtents(context, 1, axes.size()));
  for (size_t i = 0; i < axes.size(); ++i) (*shape)[axes[i]] = extents[i];
  return SetResult(context, shape);
}

absl::Status InferTile(Context& context) {
  MaybeDims shape = context.shape(0);
  if (!shape) return SetResult(context, shape);
  BRAID_ASSIGN_OR_RETURN(const Dims repeats, ListedExtents(context, 1, shape->size()));
  for (size_t axis = 0; axis < repeats.size(); ++axis) {
    BRAID_ASSIGN_OR_RETURN((*shape)[axis], CheckedProduct({(*shape)[axis], repeats[axis]}));
  }
  return SetResult(context, shape);
}

absl::Status InferTrilu(Context& context) {
  BRAID_RETURN_IF_ERROR(context.RequireType(1, Context::kIndices));
  BRAID_RETURN_IF_ERROR(context.RequireOneElement(1));
  const MaybeDims& x = context.shape(0);
  if (x && x->size() < 2) return Invalid(context.ShapeText(0), " has fewer than two axes");
  return SetResult(context, x);
}

absl::Status InferEyeLike(Context& context) {
  BRAID_ASSIGN_OR_RETURN(const DType dtype, TypeNamedBy(context, "dtype", context.dtype(0)));
  BRAID_ASSIGN_OR_RETURN(const Dims shape, context.Ranked(0, 2));
  context.SetOutput(0, dtype, shape);
  return absl::OkStatus();
}

absl::StatusOr<Dim> OneHotDepth(Context& context) {
  BRAID_RETURN_IF_ERROR(context.RequireType(1, Context::kNumbers));
  BRAID_RETURN_IF_ERROR(context.RequireOneElement(1));
  if (IsIndex(context.dtype(1))) {
    BRAID_ASSIGN_OR_RETURN(const Dims depth, ListedExtents(context, 1, 1));
    return depth[0];
  }
  const Tensor& known = context.input(1).constant;
  if (!known.has_value() || (known.dtype() != kFloat32 && known.dtype() != kFloat64)) {
    return context.Fresh();
  }
  const double depth =
      known.dtype() == kFloat32 ? known.values<float>()[0] : known.values<double>()[0];
  if (depth >= 0 && depth <= kMaxTensorBytes) return static_cast<int64_t>(depth);
  return Invalid("a depth of ", depth, " is out of range");
}

absl::Status InferOneHot(Context& context) {
  BRAID_RETURN_IF_ERROR(context.RequireType(0, Context::kNumbers));
  BRAID_RETURN_IF_ERROR(context.RequireShape(2, {2}));
  BRAID_ASSIGN_OR_RETURN(const Dim depth, OneHotDepth(context));
  MaybeDims shape = context.shape(0);
  if (shape) {
    BRAID_ASSIGN_OR_RETURN(const int axis, context.SettleAxis(shape->size() + 1));
    shape->insert(shape->begin() + axis, depth);
  }
  context.SetOutput(0, context.dtype(2), shape);
  return absl::OkStatus();
}

// DepthToSpace and SpaceToDepth.
absl::Status InferBlocks(Context& context) {
  BRAID_RETURN_IF_ERROR(context.RequireChoice("mode", {"DCR", "CRD"}));
  BRAID_ASSIGN_OR_RETURN(const int64_t block, IntBetween(context, "blocksize", 1, 1 << 20));
  BRAID_ASSIGN_OR_RETURN(Dims shape, context.Ranked(0, 4));
  for (int axis : {1, 2, 3}) {
    const int64_t factor = axis == 1 ? block * block : block;
    Dim& extent = shape[axis];
    if ((axis == 1) == (context.node().op == "SpaceToDepth")) {
      BRAID_ASSIGN_OR_RETURN(extent, CheckedProduct({extent, factor}));
    } else if (extent.is_number() && extent.number() % factor != 0) {
      return Invalid("axis ", axis, " of ", context.ShapeText(0), " is not a multiple of ", factor);
    } else {
      extent = Dim::FloorDiv(extent, factor);
    }
  }
  return SetResult(context, shape);
}

absl::Status InferBitCast(Context& context) {
  const DType from = context.dtype(0);
  BRAID_ASSIGN_OR_RETURN(const DType to, TypeNamedBy(context, "to", from));
  if (DTypeBits(from) != DTypeBits(to)) {
    return Invalid(DTypeName(from), " and ", DTypeName(to), " differ in size");
  }
  if (DTypeBits(from) < 8 && from != to) return Unsupported("types under 8 bits are not supported");
  context.SetOutput(0, to, context.shape(0));
  return absl::OkStatus();
}

std::optional<View> BitCastView(const Graph& graph, const Node& node, int /*output*/,
                                const TensorDesc& input) {
  return View{{graph.facts(node.outputs[0]).dtype, input.shape, input.strides}};
}

}  // namespace

std::vector<Schema> ArrangingSchemas() {
  constexpr auto kComposite = Schema::kComposite;
  constexpr auto kOptional = AttributeSpec::kOptional;
  constexpr auto kRequired = AttributeSpec::kRequired;
  const std::vector<AttributeSpec> blocks = {{"blocksize", 0, kRequired}, {"mode", "DCR"}};
  return {
      // `value` serves where input 2 is omitted, as it did before opset 11.
      {.op = "Pad",
       .min_inputs = 2,
       .max_inputs = 4,
       .attributes = {{"mode", "constant"}, {"value", 0.0F, kOptional}},
       .shape_inputs = {1, 3},
       .infer = InferPad,
       .traits = Schema::kMoves,
       .sharding = ShardPad},
      {.op = "CenterCropPad",
       .kind = kComposite,
       .min_inputs = 2,
       .max_inputs = 2,
       .attributes = {{"axes", std::vector<int64_t>(), kOptional}},
       .shape_inputs = {1},
       .infer = InferCenterCropPad},
      {.op = "Tile",
       .kind = kComposite,
       .min_inputs = 2,
       .max_inputs = 2,
       .shape_inputs = {1},
       .infer = InferTile},
      {.op = "Trilu",
       .kind = kComposite,
       .max_inputs = 2,
       .attributes = {AttributeSpec::Switch("upper", true)},
       .infer = InferTrilu},
      {.op = "EyeLike",
       .kind = kComposite,
       .attributes = {{"dtype", 0, kOptional}, {"k", 0}},
       .infer = InferEyeLike},
      {.op = "OneHot",
       .kind = kComposite,
       .min_inputs = 3,
       .max_inputs = 3,
       .attributes = {{"axis", -1}},
       .shape_inputs = {1},
       .infer = InferOneHot},
      {.op = "DepthToSpace", .kind = kComposite, .attributes = blocks, .infer = InferBlocks},
      {.op = "SpaceToDepth", .kind = kComposite, .attributes = blocks, .infer = InferBlocks},
      {.op = "BitCast",
       .kind = Schema::kView,
       .attributes = {{"to", 0, kRequired}},
       .infer = InferBitCast,
       .view = BitCastView,
       .traits = Schema::kKeepsTypes,
       .sharding = shard::Elementwise},
  };
}

}  // namespace braid::engine
