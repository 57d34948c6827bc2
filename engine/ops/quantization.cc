// Linear quantization, in which an integer q stands for (q - zero_point) * scale.

#include <limits>
#include <vector>

#include "engine/ops/families.h"
#include "engine/ops/quantized_operands.h"
#include "engine/ops/requirements.h"
#include "engine/ops/sharding.h"

namespace braid::engine {
namespace {

using Context = InferContext;

constexpr int kAbsent = QuantizedInputs::kAbsent;

bool CanQuantizeTo(DType dtype) {
  return RangeOfInteger(dtype) || (IsForStorage(dtype) && dtype != kFloat8E8M0);
}

// The scale and zero point serve the whole tensor, each position along `axis`, or each block of
// positions.
absl::Status CheckGranularity(Context& context) {
  BRAID_ASSIGN_OR_RETURN(const int64_t block,
                         IntBetween(context, "block_size", 0, std::numeric_limits<int32_t>::max()));
  const MaybeDims& x = context.shape(0);
  if (!x || (block == 0 && MayHaveOneElement(context, 1) && MayHaveOneElement(context, 2))) {
    return absl::OkStatus();
  }
  BRAID_ASSIGN_OR_RETURN(const int axis, context.SettleAxis(x->size()));
  Dims wanted = {(*x)[axis]};
  if (block > 0) {
    wanted = *x;
    wanted[axis] = Dim::FloorDiv(wanted[axis] + (block - 1), block);
  }
  BRAID_RETURN_IF_ERROR(context.RequireShape(1, wanted));
  return context.RequireShape(2, wanted);
}

absl::StatusOr<DType> TypeOr(const Context& context, std::string_view attribute, DType fallback) {
  return context.node().Int(attribute) != 0 ? context.Type(attribute) : fallback;
}

absl::Status InferQuantize(Context& context) {
  BRAID_RETURN_IF_ERROR(context.RequireType(0, Context::kNumbers));
  const DType scale = context.dtype(1);
  if (scale != kInt32 && scale != kFloat8E8M0) {
    BRAID_RETURN_IF_ERROR(context.RequireType(1, Context::kFloats));
  }
  const DType implied = context.has_input(2) ? context.dtype(2) : kUInt8;
  BRAID_ASSIGN_OR_RETURN(const DType dtype, TypeOr(context, "output_dtype", implied));
  if (context.has_input(2) && dtype != implied) {
    return Invalid("output_dtype differs from the zero point's type");
  }
  BRAID_RETURN_IF_ERROR(RequireQuantizedType(dtype, CanQuantizeTo(dtype)));
  const DType usual = IsFloat(scale) ? scale : scale == kInt32 ? kFloat64 : kFloat32;
  BRAID_ASSIGN_OR_RETURN(const DType precision, TypeOr(context, "precision", usual));
  if (!IsFloat(precision)) return Invalid("precision must be a floating-point type");
  context.Settle("precision", int64_t{precision});
  context.SetOutput(0, dtype, context.shape(0));
  return CheckGranularity(context);
}

absl::Status InferDequantize(Context& context) {
  const DType from = context.dtype(0);
  BRAID_RETURN_IF_ERROR(RequireQuantizedType(from, CanQuantizeTo(from) || from == kInt32));
  BRAID_RETURN_IF_ERROR(RequireZeroPointType(context, {0, 1, 2}));
  if (context.dtype(1) != kFloat8E8M0) {
    BRAID_RETURN_IF_ERROR(context.RequireType(1, Context::kFloats));
  }
  BRAID_ASSIGN_OR_RETURN(const DType dtype, TypeOr(context, "output_dtype", context.dtype(1)));
  if (!IsFloat(dtype))
    return Invalid("output_dtype must be a float of 16 bits or more, not ", DTypeName(dtype));
  context.SetOutput(0, dtype, context.shape(0));
  return CheckGranularity(context);
}

absl::Status InferDynamicQuantize(Context& context) {
  if (context.dtype(0) != kFloat32) return Invalid("the input must be float32");
  context.SetOutput(0, kUInt8, context.shape(0));
  context.SetOutput(1, kFloat32, Dims());
  context.SetOutput(2, kUInt8, Dims());
  return absl::OkStatus();
}

// The result of a QLinear operator has its last zero point's type; the others' is int32.
absl::Status SetProduct(Context& context, const MaybeDims& shape) {
  const bool requantizes = context.node().op.starts_with("QLinear");
  if (requantizes) BRAID_RETURN_IF_ERROR(RequirePerTensor(context, {7, 6, 7}));
  context.SetOutput(0, requantizes ? context.dtype(7) : kInt32, shape);
  return absl::OkStatus();
}

template <QuantizedInputs kA, QuantizedInputs kB>
absl::Status InferQuantizedMatMul(Context& context) {
  BRAID_ASSIGN_OR_RETURN(
      const MaybeDims shape,
      context.ShapeAs("MatMul", {context.shape(kA.values), context.shape(kB.values)}));
  BRAID_RETURN_IF_ERROR(RequireFactor(context, kA, /*left=*/true));
  BRAID_RETURN_IF_ERROR(RequireFactor(context, kB, /*left=*/false));
  return SetProduct(context, shape);
}

template <QuantizedInputs kX, QuantizedInputs kW>
absl::Status InferQuantizedConv(Context& context) {
  constexpr int kBias = 8;
  BRAID_RETURN_IF_ERROR(RequirePerTensor(context, kX));
  BRAID_RETURN_IF_ERROR(RequireBytes(context, kW));
  if (context.has_input(kBias) && context.dtype(kBias) != kInt32) {
    return Invalid("the bias must be int32");
  }
  BRAID_ASSIGN_OR_RETURN(
      const MaybeDims shape,
      context.ShapeAs("Conv", {context.shape(kX.values), context.shape(kW.values)}));
  if (shape) BRAID_RETURN_IF_ERROR(context.RequireShape(kBias, {(*shape)[1]}));
  for (int index : {kW.scale, kW.zero_point}) {
    if (shape) BRAID_RETURN_IF_ERROR(context.RequireBroadcast(index, {(*shape)[1]}));
  }
  return SetProduct(context, shape);
}

void ShardPerTensor(ShardingAxes& axes) {
  axes.has_rule = Product(axes.in(1)) == 1;
  if (axes.has_rule) shard::FirstInput(axes);
}

}  // namespace

std::vector<Schema> QuantizationSchemas() {
  std::vector<AttributeSpec> window = {{"auto_pad", "NOTSET"}, {"group", 1}};
  for (std::string_view name : {"kernel_shape", "strides", "dilations", "pads"}) {
    window.push_back({name, std::vector<int64_t>(), AttributeSpec::kOptional});
  }
  const std::vector<std::string_view> qlinear = {
      "a", "a_scale", "a_zero_point", "b", "b_scale", "b_zero_point", "y_scale", "y_zero_point"};
  std::vector<Schema> schemas = {
      {.op = "QuantizeLinear",
       .min_inputs = 2,
       .max_inputs = 3,
       .attributes =
           {{"axis", 1}, {"block_size", 0}, {"output_dtype", 0}, {"precision", 0}, {"saturate", 1}},
       .infer = InferQuantize,
       .operands = {"x", "y_scale", "y_zero_point"},
       .sharding = ShardPerTensor},
      {.op = "DequantizeLinear",
       .min_inputs = 2,
       .max_inputs = 3,
       .attributes = {{"axis", 1}, {"block_size", 0}, {"output_dtype", 0}},
       .infer = InferDequantize,
       .operands = {"x", "x_scale", "x_zero_point"},
       .sharding = ShardPerTensor},
      {.op = "DynamicQuantizeLinear", .max_outputs = 3, .infer = InferDynamicQuantize},
      {.op = "MatMulInteger",
       .min_inputs = 2,
       .max_inputs = 4,
       .infer =
           InferQuantizedMatMul<QuantizedInputs{0, kAbsent, 2}, QuantizedInputs{1, kAbsent, 3}>},
      {.op = "QLinearMatMul",
       .min_inputs = 8,
       .max_inputs = 8,
       .infer = InferQuantizedMatMul<QuantizedInputs{0, 1, 2}, QuantizedInputs{3, 4, 5}>,
       .operands = qlinear},
      {.op = "ConvInteger",
       .min_inputs = 2,
       .max_inputs = 4,
       .attributes = window,
       .infer = InferQuantizedConv<QuantizedInputs{0, kAbsent, 2}, QuantizedInputs{1, kAbsent, 3}>},
      {.op = "QLinearConv",
       .min_inputs = 8,
       .max_inputs = 9,
       .attributes = window,
       .infer = InferQuantizedConv<QuantizedInputs{0, 1, 2}, QuantizedInputs{3, 4, 5}>,
       .operands = qlinear},
  };
  for (Schema& schema : schemas) schema.kind = Schema::kComposite;
  return schemas;
}

}  // namespace braid::engine
