#include "kernels/cpu/quantized/requantization.h"

#include <algorithm>
#include <cmath>
#include <span>
#include <string>

#include "engine/ops/fused_operands.h"

namespace braid::cpu {

simd::ByteFormat ReadByteFormat(const engine::LaunchArgs& args, int scale_input, DType type) {
  return simd::ByteFormat::Of(args.input<float>(scale_input), args.input<uint8_t>(scale_input + 1),
                              type == kInt8 ? 128 : 0);
}

absl::StatusOr<Epilogue> Epilogue::Prepare(engine::PrepareContext& context,
                                           const engine::Shape& order) {
  using Q = engine::QuantizedOperand;
  using Type = simd::Requantization::Type;
  const engine::Node& node = context.node();
  const auto type_of = [&](int input) {
    return node.HasInput(input) ? context.input(input).dtype : kFloat32;
  };
  const auto is_list = [&](int input) {
    return node.HasInput(input) && context.input(input).size() > 1;
  };
  const auto kind_of = [](DType type) {
    return type == kInt32 ? Type::kSums : type == kFloat32 ? Type::kFloats : Type::kBytes;
  };
  Epilogue epilogue;
  epilogue.has_integer_bias_ = type_of(Q::kBias) == kInt32;
  epilogue.sum_type_ = type_of(Q::kSumZero);
  epilogue.residual_type_ = type_of(Q::kResidual);
  epilogue.y_type_ = context.output(0).dtype;
  epilogue.has_b_zero_ = type_of(Q::kB) == kUInt8;
  if (node.HasInput(Q::kBZero) && !epilogue.has_b_zero_) {
    const Tensor zeros = context.constant(Q::kBZero);
    epilogue.has_b_zero_ =
        !zeros.has_value() ||
        std::ranges::any_of(zeros.values<int8_t>(), [](int8_t zero) { return zero != 0; });
  }

  context.SetOutputOrder(0, order);
  for (const int input : {Q::kBias, Q::kBScale, Q::kBZero}) {
    if (is_list(input)) BRAID_RETURN_IF_ERROR(context.RequireRowMajor(input));
  }
  if (node.HasInput(Q::kResidual)) {
    BRAID_RETURN_IF_ERROR(context.RequireInputOrder(Q::kResidual, order));
    if (epilogue.residual_type_ == epilogue.y_type_) context.AllowInPlace(Q::kResidual);
  }

  const std::string& activation = node.String("activation");
  const float min = node.Has("min") ? node.Float("min") : -INFINITY;
  epilogue.fixed_ = {
      .b_zero = {.is_list = is_list(Q::kBZero)},
      .b_was_unsigned = type_of(Q::kB) == kUInt8,
      .b_scale = {.is_list = is_list(Q::kBScale)},
      .rounds = node.HasInput(Q::kSumScale),
      .residual_type = kind_of(epilogue.residual_type_),
      .activation =
          activation == "none" || activation == "Relu" ? nullptr : simd::FindMap(activation),
      .min = activation == "Relu" ? std::max(min, 0.0F) : min,
      .max = node.Has("max") ? node.Float("max") : INFINITY,
      .y_type = kind_of(epilogue.y_type_),
      .y_stride = context.output(0).shape.empty() ? 1 : context.output(0).shape[order.back()]};
  return epilogue;
}

simd::Requantization Epilogue::ForLaunch(const engine::LaunchArgs& args) const {
  using Q = engine::QuantizedOperand;
  simd::Requantization how = fixed_;
  how.b_zero.data = args.input<uint8_t>(Q::kBZero);
  if (has_integer_bias_) {
    how.integer_bias = args.input<int32_t>(Q::kBias);
  } else {
    how.bias = args.input<float>(Q::kBias);
  }
  how.a_scale = ReadByteFormat(args, Q::kAScale, kUInt8).scale;
  how.b_scale.data = args.input<float>(Q::kBScale);
  how.sum = ReadByteFormat(args, Q::kSumScale, sum_type_);
  how.residual = args.input(Q::kResidual);
  how.residual_format = ReadByteFormat(args, Q::kResidualScale, residual_type_);
  how.y = args.output(0);
  how.y_format = ReadByteFormat(args, Q::kYScale, y_type_);
  return how;
}

}  // namespace braid::cpu
