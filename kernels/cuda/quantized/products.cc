// QuantizedMatMul and QuantizedConv with constant weights. A band of rows is made signed in
// scratch, multiplied by the int8 GEMM and finished by one kernel. A convolution with groups is one
// kernel.

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <optional>
#include <span>

#include "engine/ops/fused_operands.h"
#include "engine/ops/per_tensor.h"
#include "kernels/cuda/bodies/quantized_products.h"
#include "kernels/cuda/epilogue.h"
#include "kernels/cuda/function.h"
#include "kernels/cuda/quantized/bands.h"
#include "kernels/cuda/quantized/int8_gemm.h"
#include "kernels/cuda/quantized/operators.h"
#include "kernels/cuda/teams.h"
#include "kernels/portable/layout.h"

namespace braid::cuda {
namespace {

using engine::PrepareContext;
using engine::Shape;
using engine::TensorDesc;
using Q = engine::QuantizedOperand;

bool Convolves(const engine::Node& node) { return node.op == "QuantizedConv"; }

int64_t GroupsOf(const engine::Node& node) { return Convolves(node) ? node.Int("group") : 1; }

// The weights of either operator, as row-major constants hold them.
struct WeightShape {
  static WeightShape Of(std::span<const int64_t> shape) {
    if (shape.size() == 2) return {shape[1], shape[0], 1, 1, shape[1]};
    const int64_t taps = engine::ElementCount(shape.subspan(2));
    return {shape[0], shape[1], taps, shape[1] * taps, taps};
  }

  int64_t depth() const { return channels * taps; }

  int64_t columns;
  int64_t channels;
  int64_t taps;  // They are contiguous.
  int64_t column_stride;
  int64_t channel_stride;
};

// The signed weights column by column, and then each column's sum.
absl::Status PackSignedColumns(PrepareContext& context, const WeightShape& shape,
                               const QuantizedProductArgs& args) {
  const Tensor values = context.constant(Q::kB);
  const int64_t weight_bytes = args.padded_columns * args.padded_depth;
  const auto pack = [&](std::byte* packed) {
    const Operand source{const_cast<void*>(values.data()), ElementOf(values.dtype())};
    std::memset(packed, 0, weight_bytes);
    auto* sums = reinterpret_cast<int32_t*>(packed + weight_bytes);
    for (int64_t column = 0; column < shape.columns; ++column) {
      auto* target = reinterpret_cast<int8_t*>(packed) + column * args.padded_depth;
      int32_t sum = 0;
      for (int64_t tap = 0; tap < shape.taps; ++tap) {
        for (int64_t channel = 0; channel < shape.channels; ++channel) {
          const int32_t weight = LoadAsSigned(
              source, column * shape.column_stride + channel * shape.channel_stride + tap);
          *target++ = static_cast<int8_t>(weight);
          sum += weight;
        }
      }
      sums[column] = sum;
    }
    return absl::OkStatus();
  };
  return context.PackConstant(Q::kB, "signed columns",
                              weight_bytes + shape.columns * int64_t{sizeof(int32_t)}, pack);
}

QuantizedRows ReadRows(const PrepareContext& context, int64_t channels) {
  const TensorDesc& a = context.input(Q::kA);
  const int channel_axis = Convolves(context.node()) ? portable::kChannelAxis : a.rank() - 1;
  QuantizedRows rows{
      .values = {.element = ElementOf(a.dtype)},
      .whole = {.zero = {.element = ElementOf(a.dtype)}},
      .channels = Divisor::Of(channels),
      .channel_stride = a.strides[channel_axis],
      .rank = a.rank() - 1 - channel_axis,
      .images = Walk<1>::Of(portable::MakeLoop<1>({a}, engine::RowMajorOrder(channel_axis)))};
  for (int i = 0; i < rows.rank; ++i) {
    const int axis = portable::kFirstSpatialAxis + i;
    const portable::WindowAxis window =
        portable::ReadWindowAxis(context.node(), i, a.shape[axis], context.output(0).shape[axis]);
    rows.axes[rows.rank - 1 - i] = {window, Divisor::Of(window.output), Divisor::Of(window.kernel),
                                    a.strides[axis]};
  }
  return rows;
}

Operand TypedOperand(const PrepareContext& context, int input) {
  if (!context.node().HasInput(input)) return {};
  return {.element = ElementOf(context.input(input).dtype)};
}

// A parameter has at most one axis that is longer than 1, which may be any of them.
int64_t ColumnStride(const PrepareContext& context, int input) {
  if (!context.node().HasInput(input)) return 0;
  return portable::MakeLoop<1>({context.input(input)}).axes[0].strides[0];
}

// `order` is the result's.
absl::StatusOr<QuantizedEpilogue> ReadEpilogue(const PrepareContext& context, const Shape& order) {
  const engine::Node& node = context.node();
  QuantizedEpilogue epilogue{
      .y = {.element = ElementOf(context.output(0).dtype)},
      .b_scale = {TypedOperand(context, Q::kBScale), ColumnStride(context, Q::kBScale)},
      .bias = {TypedOperand(context, Q::kBias), ColumnStride(context, Q::kBias)},
      .residual = TypedOperand(context, Q::kResidual),
      .of_y = {.zero = TypedOperand(context, Q::kYZero)},
      .of_sum = {.zero = TypedOperand(context, Q::kSumZero)},
      .of_residual = {.zero = TypedOperand(context, Q::kResidualZero)}};
  BRAID_ASSIGN_OR_RETURN(epilogue.activation, ActivationNamed(node.String("activation")));
  if (node.Has("min")) epilogue.lowest = node.Float("min");
  if (node.Has("max")) epilogue.highest = node.Float("max");
  if (node.HasInput(Q::kResidual)) {
    epilogue.residual_walk =
        Walk<1>::Of(portable::MakeLoop<1>({context.input(Q::kResidual)}, order));
  }
  epilogue.only_requantizes =
      node.HasInput(Q::kYScale) && epilogue.bias.values.element != kElementOf<float> &&
      !node.HasInput(Q::kResidual) && !node.HasInput(Q::kSumScale) &&
      epilogue.activation == Activation::kNone && !node.Has("min") && !node.Has("max");
  return epilogue;
}

void BindOperands(const engine::LaunchArgs& launch, QuantizedProductArgs& args) {
  const auto bind = [&](Operand& operand, int input) {
    operand.data = const_cast<std::byte*>(launch.input(input));
  };
  // Each zero point follows its scale.
  const auto bind_pair = [&](Quantization& quantization, int scale) {
    quantization.scale = launch.input<float>(scale);
    bind(quantization.zero, scale + 1);
  };
  bind(args.a.values, Q::kA);
  bind_pair(args.a.whole, Q::kAScale);
  args.weights = launch.input<int8_t>(Q::kB);
  args.column_sums =
      reinterpret_cast<const int32_t*>(args.weights + args.padded_columns * args.padded_depth);
  bind(args.b_zero.values, Q::kBZero);
  QuantizedEpilogue& epilogue = args.epilogue;
  epilogue.y.data = launch.output(0);
  bind(epilogue.b_scale.values, Q::kBScale);
  bind(epilogue.bias.values, Q::kBias);
  bind(epilogue.residual, Q::kResidual);
  bind_pair(epilogue.of_y, Q::kYScale);
  bind_pair(epilogue.of_sum, Q::kSumScale);
  bind_pair(epilogue.of_residual, Q::kResidualScale);
}

class QuantizedProductKernel final : public engine::Kernel {
 public:
  absl::Status Prepare(CudaDevice& device, PrepareContext& context) {
    const engine::Node& node = context.node();
    if (!context.constant(Q::kB).has_value()) {
      return engine::Unsupported("CUDA multiplies only by 8-bit weights that are constant");
    }
    const int rank = context.output(0).rank();
    const Shape order =
        Convolves(node) ? engine::ChannelsLastOrder(rank) : engine::RowMajorOrder(rank);
    context.SetOutputOrder(0, order);
    if (context.input(Q::kA).size() == 0) context.IgnoreInput(Q::kA);

    const WeightShape b = WeightShape::Of(context.input(Q::kB).shape);
    args_.a = ReadRows(context, b.channels);
    args_.depth = b.depth();
    args_.columns = Divisor::Of(b.columns);
    args_.group_columns = Divisor::Of(b.columns / GroupsOf(node));
    args_.padded_depth = portable::RoundUp(std::max<int64_t>(b.depth(), 1), Int8Gemm::kMultiple);
    args_.padded_columns = portable::RoundUp(b.columns, Int8Gemm::kMultiple);
    args_.b_zero = {TypedOperand(context, Q::kB), ColumnStride(context, Q::kBZero)};
    args_.rows = context.output(0).size() / b.columns;
    BRAID_ASSIGN_OR_RETURN(args_.epilogue, ReadEpilogue(context, order));
    BRAID_RETURN_IF_ERROR(PackSignedColumns(context, b, args_));
    if (GroupsOf(node) > 1) return finish_.Load(device, DirectQuantizedConv{});

    const int64_t row_bytes = args_.padded_depth + sum_bytes() + int64_t{sizeof(RowFacts)};
    bands_ = Bands::Of(context, args_.rows, row_bytes);
    args_.rows = bands_.size;
    args_.team = ChooseTeam({args_.rows, args_.padded_depth});
    context.SetScratchBytes(args_.rows * row_bytes);
    BRAID_RETURN_IF_ERROR(gemm_.emplace().Prepare(device, context, args_.rows, args_.padded_columns,
                                                  args_.padded_depth));
    BRAID_RETURN_IF_ERROR(gather_.Load(device, GatherSignedRows{}));
    return finish_.Load(device, FinishQuantizedSums{});
  }

  absl::Status Launch(engine::Context& context, const engine::LaunchArgs& launch) const override {
    QuantizedProductArgs args = args_;
    BindOperands(launch, args);
    const int64_t finishers = WarpsFor(args.rows * args.columns.value);
    if (!gemm_) return finish_.Launch(context, finishers, args);

    const GemmOperands operands = {launch.scratch.data, launch.inputs[Q::kB].data,
                                   launch.scratch.data + args.rows * args.padded_depth};
    args.signed_rows = reinterpret_cast<int8_t*>(operands.a);
    args.products = reinterpret_cast<int32_t*>(operands.c);
    args.facts = reinterpret_cast<RowFacts*>(operands.c + args.rows * sum_bytes());
    return bands_.ForEach([&](int64_t first) -> absl::Status {
      args.first_row = first;
      BRAID_RETURN_IF_ERROR(gather_.Launch(context, WarpsFor(args.rows, args.team), args));
      BRAID_RETURN_IF_ERROR(gemm_->Launch(context, operands));
      return finish_.Launch(context, finishers, args);
    });
  }

  int64_t held_bytes() const override { return sizeof(*this); }

 private:
  // Of one row.
  int64_t sum_bytes() const { return args_.padded_columns * int64_t{sizeof(int32_t)}; }

  QuantizedProductArgs args_;
  Bands bands_;
  Function<QuantizedProductArgs> gather_;
  std::optional<Int8Gemm> gemm_;  // Without it, `finish_` computes the sums too.
  Function<QuantizedProductArgs> finish_;
};

}  // namespace

bool SupportsQuantizedProduct(const CudaDevice& device, const engine::Graph& graph,
                              const engine::Node& node) {
  const Tensor& b = graph.facts(node.inputs[Q::kB]).constant;
  if (!b.has_value() || node.Has("dynamic")) return false;
  const int64_t rank = std::ssize(b.shape());
  const bool has_rank =
      Convolves(node) ? rank > 2 && rank <= 2 + QuantizedRows::kMostAxes : rank == 2;
  if (!has_rank || WeightShape::Of(b.shape()).depth() > Int8Gemm::kMostDepth) return false;
  for (const int input : {Q::kAScale, Q::kAZero}) {
    if (node.HasInput(input) && !engine::HasOneElement(graph.facts(node.inputs[input]))) {
      return false;
    }
  }
  // Inference has matched these to the columns only if it knew their sizes.
  for (const int input : {Q::kBScale, Q::kBZero}) {
    if (!node.HasInput(input)) continue;
    const std::optional<engine::Dims>& shape = graph.facts(node.inputs[input]).shape;
    if (!shape || !engine::Product(*shape).is_number()) return false;
  }
  return GroupsOf(node) > 1 || device.HasCublasLt();
}

engine::KernelOr PrepareQuantizedProduct(CudaDevice& device, PrepareContext& context) {
  return MakeKernel<QuantizedProductKernel>(device, context);
}

}  // namespace braid::cuda
