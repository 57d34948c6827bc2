// The operators on 8-bit tensors that ONNX Runtime's quantizers and optimizers write. In the
// QLinear ones each tensor is followed by its scale and its zero point.

#include <algorithm>
#include <string_view>
#include <utility>
#include <vector>

#include "engine/ops/families.h"
#include "engine/ops/infer_context.h"
#include "engine/ops/quantized_operands.h"
#include "engine/ops/requirements.h"
#include "engine/ops/window.h"

namespace braid::engine {
namespace {

// Checks the operands that start at these inputs, and the result's scale and zero point. All have
// one type, which output 0 gets.
absl::Status SetQLinearResult(InferContext& context, const std::vector<int>& operands, int scale,
                              MaybeDims shape) {
  const DType type = context.dtype(operands[0]);
  for (const int x : operands) {
    BRAID_RETURN_IF_ERROR(RequirePresent(context, {x, x + 1, scale}));
    BRAID_RETURN_IF_ERROR(RequirePerTensor(context, {x, x + 1, x + 2}));
    if (context.dtype(x) != type) {
      return Invalid("input types differ: ", DTypeName(type), " and ", DTypeName(context.dtype(x)));
    }
  }
  context.SetOutput(0, type, std::move(shape));
  return RequirePerTensor(context, {operands[0], scale, scale + 1});
}

absl::Status InferQLinearUnary(InferContext& context) {
  return SetQLinearResult(context, {0}, 3, context.shape(0));
}

absl::Status InferQLinearSoftmax(InferContext& context) {
  if (const MaybeDims& shape = context.shape(0)) {
    BRAID_RETURN_IF_ERROR(context.SettleAxis(shape->size()).status());
  }
  return InferQLinearUnary(context);
}

absl::StatusOr<MaybeDims> BroadcastInputs(const InferContext& context,
                                          std::initializer_list<int> inputs) {
  BRAID_RETURN_IF_ERROR(RequirePresent(context, inputs));
  Dims whole;
  for (const int index : inputs) {
    const MaybeDims& shape = context.shape(index);
    if (!shape) return std::nullopt;
    BRAID_ASSIGN_OR_RETURN(whole, BroadcastShapes(whole, *shape));
  }
  return whole;
}

absl::Status InferQLinearBinary(InferContext& context) {
  BRAID_ASSIGN_OR_RETURN(const MaybeDims shape, BroadcastInputs(context, {0, 3}));
  return SetQLinearResult(context, {0, 3}, 6, shape);
}

absl::Status InferQLinearWhere(InferContext& context) {
  BRAID_RETURN_IF_ERROR(context.RequireType(0, InferContext::kBools));
  BRAID_ASSIGN_OR_RETURN(const MaybeDims shape, BroadcastInputs(context, {0, 1, 4}));
  return SetQLinearResult(context, {1, 4}, 7, shape);
}

absl::Status InferQLinearConcat(InferContext& context) {
  if (context.input_count() % 3 != 2) {
    return Invalid("each tensor must come with a scale and a zero point");
  }
  std::vector<int> parts;
  MaybeDims shape = context.shape(2);
  for (int index = 2; index < context.input_count(); index += 3) {
    if (!parts.empty()) {
      BRAID_ASSIGN_OR_RETURN(shape, context.ShapeAs("Concat", {shape, context.shape(index)}));
    }
    parts.push_back(index);
  }
  return SetQLinearResult(context, parts, 0, shape);
}

// The shape that `op` gives for input 0, whose channels may be its last axis, and these weights.
absl::StatusOr<MaybeDims> ImageShapeAs(InferContext& context, std::string_view op,
                                       std::optional<int> weights = std::nullopt) {
  const bool is_last =
      !context.node().Has("channels_last") || context.node().Int("channels_last") != 0;
  MaybeDims x = context.shape(0);
  if (x && x->size() < 3) return Invalid(context.ShapeText(0), " has no spatial axis");
  if (x && is_last) std::rotate(x->begin() + 1, x->end() - 1, x->end());
  BRAID_ASSIGN_OR_RETURN(MaybeDims y, weights ? context.ShapeAs(op, {x, context.shape(*weights)})
                                              : context.ShapeAs(op, {x}));
  if (y && is_last) std::rotate(y->begin() + 1, y->begin() + 2, y->end());
  return y;
}

absl::Status InferQLinearPool(InferContext& context) {
  const bool is_global = !context.node().Has("kernel_shape");
  BRAID_ASSIGN_OR_RETURN(const MaybeDims shape,
                         ImageShapeAs(context, is_global ? "GlobalAveragePool" : "AveragePool"));
  return SetQLinearResult(context, {0}, 3, shape);
}

absl::Status InferNhwcMaxPool(InferContext& context) {
  constexpr int kNone = QuantizedInputs::kAbsent;
  BRAID_RETURN_IF_ERROR(RequireBytes(context, {0, kNone, kNone}));
  BRAID_ASSIGN_OR_RETURN(const MaybeDims shape, ImageShapeAs(context, "MaxPool"));
  return SetResult(context, shape);
}

absl::Status RequireIntegerBias(const InferContext& context, int index) {
  if (!context.has_input(index) || context.dtype(index) == kInt32) return absl::OkStatus();
  return Invalid("the bias must be int32");
}

absl::Status InferChannelsLastConv(InferContext& context) {
  BRAID_ASSIGN_OR_RETURN(const MaybeDims shape, ImageShapeAs(context, "Conv", 3));
  const Dim filters = context.shape(3) ? context.shape(3).value().front() : context.Fresh();
  BRAID_RETURN_IF_ERROR(RequirePerTensor(context, {0, 1, 2}));
  BRAID_RETURN_IF_ERROR(RequirePerChannel(context, {3, 4, 5}, filters));
  BRAID_RETURN_IF_ERROR(RequirePerTensor(context, {7, 6, 7}));
  BRAID_RETURN_IF_ERROR(RequireIntegerBias(context, 8));
  context.SetOutput(0, context.dtype(7), shape);
  return context.RequireShape(8, {filters});
}

absl::Status InferQGemm(InferContext& context) {
  BRAID_ASSIGN_OR_RETURN(Dims a, context.Ranked(0, 2));
  BRAID_ASSIGN_OR_RETURN(Dims b, context.Ranked(3, 2));
  if (context.node().Int("transA") != 0) std::swap(a[0], a[1]);
  if (context.node().Int("transB") != 0) std::swap(b[0], b[1]);
  BRAID_ASSIGN_OR_RETURN(const MaybeDims shape, context.ShapeAs("MatMul", {a, b}));
  BRAID_RETURN_IF_ERROR(RequirePerTensor(context, {0, 1, 2}));
  BRAID_RETURN_IF_ERROR(RequirePerChannel(context, {3, 4, 5}, b[1]));
  BRAID_RETURN_IF_ERROR(RequireIntegerBias(context, 6));
  BRAID_RETURN_IF_ERROR(context.RequireBroadcast(6, {a[0], b[1]}));
  if (context.has_input(7) != context.has_input(8)) {
    return Invalid("y_scale and y_zero_point must come together");
  }
  if (context.has_input(8)) BRAID_RETURN_IF_ERROR(RequirePerTensor(context, {8, 7, 8}));
  context.SetOutput(0, context.has_input(8) ? context.dtype(8) : kFloat32, shape);
  return absl::OkStatus();
}

// Input 0 times input 1, with a float bias for each column. The result has the type of input 2.
absl::Status InferFloatProduct(InferContext& context, int bias) {
  BRAID_ASSIGN_OR_RETURN(const MaybeDims shape,
                         context.ShapeAs("MatMul", {context.shape(0), context.shape(1)}));
  context.SetOutput(0, context.dtype(2), shape);
  BRAID_RETURN_IF_ERROR(context.RequireType(bias, InferContext::kFloats));
  const MaybeDims& b = context.shape(1);
  if (!b || !context.has_input(bias)) return absl::OkStatus();
  if (b->size() < 2) return Invalid("a bias needs weights that are a matrix");
  // ONNX Runtime's optimizer leaves a bias its leading axes of extent 1.
  Dims wanted(std::max<size_t>(context.shape(bias).value_or(Dims()).size(), 1), Dim(1));
  wanted.back() = b->back();
  return context.RequireShape(bias, wanted);
}

absl::Status InferDynamicQuantizeMatMul(InferContext& context) {
  if (context.dtype(0) != kFloat32) return Invalid("the input must be float32");
  BRAID_RETURN_IF_ERROR(InferFloatProduct(context, 4));
  return RequireFactor(context, {1, 2, 3}, /*left=*/false);
}

// ONNX Runtime's optimizer may swap the two scales, so either may be any that suits the result.
absl::Status InferMatMulIntegerToFloat(InferContext& context) {
  constexpr int kNone = QuantizedInputs::kAbsent;
  BRAID_RETURN_IF_ERROR(context.RequireSameType(2, 3, InferContext::kFloats));
  BRAID_RETURN_IF_ERROR(InferFloatProduct(context, 6));
  BRAID_RETURN_IF_ERROR(RequirePerTensor(context, {0, kNone, 4}));
  BRAID_RETURN_IF_ERROR(RequireFactor(context, {1, kNone, 5}, /*left=*/false));
  BRAID_ASSIGN_OR_RETURN(const MaybeDims shape,
                         context.ShapeAs("MatMul", {context.shape(0), context.shape(1)}));
  for (const int scale : {2, 3}) {
    if (!shape || context.RequireOneElement(scale).ok()) continue;
    BRAID_RETURN_IF_ERROR(context.RequireBroadcast(scale, *shape));
  }
  return absl::OkStatus();
}

// The quantizers write these where ONNX's lack a type in the model's opset.
Schema WithOnnxMeaning(std::string_view op) {
  std::vector<Schema> family = QuantizationSchemas();
  Schema schema = *std::ranges::find(family, op.substr(op.rfind('.') + 1), &Schema::op);
  return {.op = op,
          .min_inputs = schema.min_inputs,
          .max_inputs = schema.max_inputs,
          .attributes = std::move(schema.attributes),
          .infer = schema.infer,
          .traits = Schema::kKeepsTypes,
          .operands = std::move(schema.operands)};
}

}  // namespace

std::vector<Schema> MicrosoftQuantizedSchemas() {
  constexpr auto kSwitch = AttributeSpec::Switch;
  constexpr auto kOptional = AttributeSpec::kOptional;
  constexpr auto kRequired = AttributeSpec::kRequired;
  const AttributeSpec channels_last = kSwitch("channels_last", false);
  const std::vector<std::string_view> binary = {"a",       "a_scale", "a_zero", "b",
                                                "b_scale", "b_zero",  "y_scale"};
  const auto unary = [](std::string_view op, std::vector<AttributeSpec> attributes,
                        absl::Status (*infer)(InferContext&)) {
    return Schema{.op = op,
                  .min_inputs = 2,
                  .max_inputs = 5,
                  .attributes = std::move(attributes),
                  .infer = infer,
                  .operands = {"x", "x_scale", "x_zero", "y_scale"}};
  };
  std::vector<Schema> schemas = {
      WithOnnxMeaning("com.microsoft.QuantizeLinear"),
      WithOnnxMeaning("com.microsoft.DequantizeLinear"),
      unary("com.microsoft.QLinearSigmoid", {}, InferQLinearUnary),
      unary("com.microsoft.QLinearLeakyRelu", {{"alpha", 0.01F}}, InferQLinearUnary),
      unary("com.microsoft.QLinearSoftmax", {{"axis", -1}, {"opset", 0, kRequired}},
            InferQLinearSoftmax),
      unary("com.microsoft.QLinearGlobalAveragePool", {channels_last}, InferQLinearPool),
      unary("com.microsoft.QLinearAveragePool",
            WindowAttributes(kRequired, {channels_last, kSwitch("ceil_mode", false),
                                         kSwitch("count_include_pad", false)}),
            InferQLinearPool),
      {.op = "com.microsoft.NhwcMaxPool",
       .attributes = WindowAttributes(kRequired, {kSwitch("ceil_mode", false)}),
       .infer = InferNhwcMaxPool},
      {.op = "com.microsoft.QLinearAdd",
       .min_inputs = 2,
       .max_inputs = 8,
       .infer = InferQLinearBinary,
       .operands = binary},
      {.op = "com.microsoft.QLinearMul",
       .min_inputs = 2,
       .max_inputs = 8,
       .infer = InferQLinearBinary,
       .operands = binary},
      {.op = "com.microsoft.QLinearWhere",
       .min_inputs = 9,
       .max_inputs = 9,
       .infer = InferQLinearWhere,
       .operands = {"condition", "a", "a_scale", "a_zero", "b", "b_scale", "b_zero", "y_scale"}},
      {.op = "com.microsoft.QLinearConcat",
       .min_inputs = 5,
       .max_inputs = Schema::kAnyNumber,
       .attributes = {{"axis", 0, kRequired}},
       .infer = InferQLinearConcat,
       .operands = {"y_scale", "y_zero", "a", "a_scale", "a_zero", "b", "b_scale"}},
      {.op = "com.microsoft.QLinearConv",
       .min_inputs = 8,
       .max_inputs = 9,
       .attributes = WindowAttributes(kOptional, {channels_last, {"group", 1}}),
       .infer = InferChannelsLastConv,
       .operands = binary},
      {.op = "com.microsoft.QGemm",
       .min_inputs = 6,
       .max_inputs = 9,
       .attributes = {{"alpha", 1.0F}, {"transA", 0}, {"transB", 0}},
       .infer = InferQGemm,
       .operands = {"a", "a_scale", "a_zero", "b", "b_scale", "b_zero", "c", "y_scale"}},
      {.op = "com.microsoft.DynamicQuantizeMatMul",
       .min_inputs = 3,
       .max_inputs = 5,
       .infer = InferDynamicQuantizeMatMul,
       .operands = {"a", "b", "b_scale"}},
      {.op = "com.microsoft.MatMulIntegerToFloat",
       .min_inputs = 4,
       .max_inputs = 7,
       .infer = InferMatMulIntegerToFloat,
       .operands = {"a", "b", "a_scale", "b_scale"}},
  };
  for (Schema& schema : schemas) schema.kind = Schema::kComposite;
  return schemas;
}

}  // namespace braid::engine
