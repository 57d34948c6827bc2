// Fourier transforms, their windows and filters. Complex numbers are pairs along the last axis.

#include "engine/ops/families.h"
#include "engine/ops/infer_context.h"

namespace braid::engine {
namespace {

using Context = InferContext;

absl::Status SetGenerated(Context& context, const Dims& shape) {
  BRAID_ASSIGN_OR_RETURN(const DType dtype, context.Type("output_datatype"));
  context.SetOutput(0, dtype, shape);
  return absl::OkStatus();
}

absl::Status InferWindow(Context& context) {
  BRAID_ASSIGN_OR_RETURN(const Dim size, context.ReadCount(0, 0));
  return SetGenerated(context, {size});
}

absl::Status InferMelWeights(Context& context) {
  BRAID_ASSIGN_OR_RETURN(const Dim bands, context.ReadCount(0, 0));
  BRAID_ASSIGN_OR_RETURN(const Dim length, context.ReadCount(1, 1));
  BRAID_RETURN_IF_ERROR(context.ReadCount(2, 1).status());
  BRAID_RETURN_IF_ERROR(context.RequireSameType(3, 4, Context::kFloats));
  for (int index : {3, 4}) BRAID_RETURN_IF_ERROR(context.RequireOneElement(index));
  return SetGenerated(context, {Dim::FloorDiv(length, 2) + 1, bands});
}

absl::Status RequireSignal(const Context& context, const Dims& shape, bool must_be_real) {
  if (shape.size() < 2 || (shape.back().is_number() && shape.back() != 1 && shape.back() != 2)) {
    return Invalid("a signal's last axis must be 1 or 2, but it is ", context.ShapeText(0));
  }
  if (must_be_real && shape.back() == 2)
    return Invalid("a one-sided transform needs a real signal");
  return absl::OkStatus();
}

absl::Status InferDft(Context& context) {
  BRAID_RETURN_IF_ERROR(context.RequireType(0, Context::kFloats));
  const bool inverse = context.node().Int("inverse") != 0;
  const bool onesided = context.node().Int("onesided") != 0;
  MaybeDims shape = context.shape(0);
  if (context.has_input(2)) {
    BRAID_ASSIGN_OR_RETURN(const Dim axis, context.ReadCount(2, -kMaxRank));
    if (axis.is_number()) context.Settle("axis", axis.number());
    if (shape && !axis.is_number()) {
      context.SetOutput(0, context.dtype(0), context.FreshDims(shape->size()));
      return absl::OkStatus();
    }
  }
  if (shape) {
    BRAID_RETURN_IF_ERROR(RequireSignal(context, *shape, onesided && !inverse));
    BRAID_ASSIGN_OR_RETURN(const int axis, context.SettleAxis(shape->size()));
    if (axis + 1 == std::ssize(*shape)) return Invalid("the last axis cannot be transformed");
    Dim length = inverse && onesided ? ((*shape)[axis] - 1) * 2 : (*shape)[axis];
    if (context.has_input(1)) {
      BRAID_ASSIGN_OR_RETURN(length, context.ReadCount(1, 1));
    }
    if (length.is_number() && length.number() < 1) return Invalid("the signal is too short");
    // Bluestein's algorithm squares an index.
    if (length.is_number() && length.number() > int64_t{1} << 30) {
      return Unsupported("a transform of length ", length.number(), " is over the limit of 2^30");
    }
    (*shape)[axis] = onesided && !inverse ? Dim::FloorDiv(length, 2) + 1 : length;
    shape->back() = onesided && inverse ? 1 : 2;
  }
  context.SetOutput(0, context.dtype(0), shape);
  return absl::OkStatus();
}

absl::Status InferStft(Context& context) {
  for (int index : {0, 2}) BRAID_RETURN_IF_ERROR(context.RequireType(index, Context::kFloats));
  const bool onesided = context.node().Int("onesided") != 0;
  // PyTorch exports a real signal without its last axis.
  const bool has_last_axis = !context.shape(0) || context.shape(0)->size() != 2;
  BRAID_ASSIGN_OR_RETURN(const Dims signal, context.Ranked(0, has_last_axis ? 3 : 2));
  if (has_last_axis) BRAID_RETURN_IF_ERROR(RequireSignal(context, signal, onesided));
  BRAID_ASSIGN_OR_RETURN(const Dim step, context.ReadCount(1, 1));
  BRAID_ASSIGN_OR_RETURN(const Dims window, context.Ranked(2, 1));
  Dim length = context.has_input(2) ? window[0] : signal[1];
  if (context.has_input(3)) {
    BRAID_ASSIGN_OR_RETURN(length, context.ReadCount(3, 1));
    BRAID_RETURN_IF_ERROR(context.RequireShape(2, {length}));
  }
  const Dim room = signal[1] - length;
  if (length == 0 || (room.is_number() && room.number() < 0)) {
    return Invalid("frames of ", length.ToString(), " do not fit in ", context.ShapeText(0));
  }
  context.SetOutput(0, context.dtype(0),
                    Dims{signal[0], Dim::FloorDiv(room, step) + 1,
                         onesided ? Dim::FloorDiv(length, 2) + 1 : length, 2});
  return absl::OkStatus();
}

}  // namespace

std::vector<Schema> SignalSchemas() {
  const AttributeSpec type = {"output_datatype", int64_t{kFloat32}};
  std::vector<Schema> schemas = {
      // The attribute `axis` is the older form of input 2, which is settled into it.
      {.op = "DFT",
       .max_inputs = 3,
       .attributes = {{"axis", -2},
                      AttributeSpec::Switch("inverse", false),
                      AttributeSpec::Switch("onesided", false)},
       .shape_inputs = {1, 2},
       .infer = InferDft},
      {.op = "STFT",
       .min_inputs = 2,
       .max_inputs = 4,
       .attributes = {AttributeSpec::Switch("onesided", true)},
       .shape_inputs = {1, 3},
       .infer = InferStft},
      {.op = "MelWeightMatrix",
       .min_inputs = 5,
       .max_inputs = 5,
       .attributes = {type},
       .shape_inputs = {0, 1},
       .infer = InferMelWeights},
  };
  for (std::string_view op : {"HannWindow", "HammingWindow", "BlackmanWindow"}) {
    schemas.push_back({.op = op,
                       .attributes = {type, AttributeSpec::Switch("periodic", true)},
                       .shape_inputs = {0},
                       .infer = InferWindow});
    if (op != "HammingWindow") continue;
    for (std::string_view name : {"alpha", "beta"}) {
      schemas.back().attributes.push_back({name, 0.0F, AttributeSpec::kOptional});
    }
  }
  for (Schema& schema : schemas) schema.kind = Schema::kComposite;
  return schemas;
}

}  // namespace braid::engine
