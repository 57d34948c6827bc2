// Conv and FusedConv: layouts, padding and the bias, around a Convolver.

#include <algorithm>
#include <cstring>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "engine/device/cuda/error.h"
#include "kernels/cuda/epilogue.h"
#include "kernels/cuda/libraries/convolver.h"
#include "kernels/cuda/libraries/inner_copy.h"
#include "kernels/cuda/libraries/operators.h"
#include "kernels/portable/index.h"
#include "kernels/portable/window.h"

namespace braid::cuda {
namespace {

using engine::PrepareContext;
using engine::Shape;
using engine::TensorDesc;

constexpr int kImageInput = 0;
constexpr int kFilterInput = 1;
using portable::kFirstSpatialAxis;

// An engine may always have this much workspace, and else twice the size of its operands.
constexpr int64_t kFreeWorkspaceBytes = int64_t{32} << 20;
// How far down the heuristics' list a tuner may look.
constexpr int64_t kMostEngines = 8;

absl::Status Clear(engine::Context& context, std::byte* data, int64_t bytes) {
  return Check(cudaMemsetAsync(data, 0, bytes, CudaContext::Of(context).stream()),
               "cudaMemsetAsync");
}

// Whether padding each axis at its end as at its start gives the same windows. A stride often
// leaves some of the end padding unused.
bool PadsEvenly(const PrepareContext& context) {
  const engine::Node& node = context.node();
  for (int axis = kFirstSpatialAxis; axis < context.output(0).rank(); ++axis) {
    const int i = axis - kFirstSpatialAxis;
    const int64_t reach =
        (context.input(kFilterInput).shape[axis] - 1) * node.Ints("dilations")[i] + 1;
    const int64_t room = context.input(kImageInput).shape[axis] + 2 * node.Ints("pads")[i] - reach;
    if (room < 0 || room / node.Ints("strides")[i] + 1 != context.output(0).shape[axis]) {
      return false;
    }
  }
  return true;
}

// The node's convolution on dense tensors. With `padded`, x includes the padding.
absl::StatusOr<ConvolutionProblem> ProblemOf(const PrepareContext& context, const Shape& order,
                                             bool padded) {
  const DType dtype = context.output(0).dtype;
  const std::vector<int64_t>& pads = context.node().Ints("pads");
  const size_t axes = pads.size() / 2;
  Shape image = context.input(kImageInput).shape;
  for (size_t i = 0; padded && i < axes; ++i) {
    image[kFirstSpatialAxis + i] += pads[i] + pads[axes + i];
  }
  if (!engine::CheckedBytes(dtype, image).ok()) {
    return engine::Unsupported("the padded input is too large for a GPU");
  }
  ConvolutionProblem problem{
      .x = TensorDesc::Dense(dtype, image, order),
      .w = TensorDesc::Dense(dtype, context.input(kFilterInput).shape, order),
      .y = TensorDesc::Dense(dtype, context.output(0).shape, order),
      .pads = padded ? Shape(axes, 0) : Shape(pads.begin(), pads.begin() + axes),
      .strides = engine::ToShape(context.node().Ints("strides")),
      .dilations = engine::ToShape(context.node().Ints("dilations"))};
  problem.max_workspace_bytes = std::max(
      kFreeWorkspaceBytes, 2 * (problem.x.bytes() + problem.w.bytes() + problem.y.bytes()));
  return problem;
}

// Constant filters are row-major, and are transposed to channels-last once for all plans.
absl::Status RequireFilterOrder(PrepareContext& context, const Shape& order) {
  const TensorDesc w = context.input(kFilterInput);
  if (w.IsDense(order)) return absl::OkStatus();
  const Tensor values = context.constant(kFilterInput);
  if (!values.has_value() || order != engine::ChannelsLastOrder(w.rank())) {
    return context.RequireInputOrder(kFilterInput, order);
  }
  const auto pack = [w, values](std::byte* packed) {
    const int64_t element = DTypeSize(w.dtype);
    const int64_t channels = w.shape[1];
    const int64_t taps = w.size() / w.shape[0] / channels;
    const auto* source = static_cast<const std::byte*>(values.data());
    for (int64_t row = 0; row < w.shape[0] * channels; ++row) {
      const int64_t first = row / channels * taps * channels + row % channels;
      for (int64_t tap = 0; tap < taps; ++tap, source += element) {
        std::memcpy(packed + (first + tap * channels) * element, source, element);
      }
    }
    return absl::OkStatus();
  };
  return context.PackConstant(kFilterInput, "channels-last", w.bytes(), pack);
}

class ConvKernel final : public engine::Kernel {
 public:
  absl::Status Prepare(CudaDevice& device, PrepareContext& context) {
    const engine::Node& node = context.node();
    // A 16-bit result starts as the bias. Added later, that would round it a second time.
    bool starts_as_bias = node.HasInput(kBiasInput) && DTypeSize(context.output(0).dtype) == 2;
    if (context.input(kImageInput).size() == 0) {
      context.IgnoreInput(kImageInput);
      context.IgnoreInput(kFilterInput);
    } else {
      BRAID_ASSIGN_OR_RETURN(starts_as_bias, PrepareSums(device, context, starts_as_bias));
    }

    const TensorDesc y = context.output(0);
    result_bytes_ = y.bytes();
    std::optional<TensorDesc> bias;
    if (node.HasInput(kBiasInput)) {
      bias = TensorDesc{y.dtype, y.shape, Shape(y.rank(), 0)};
      bias->strides[1] = context.input(kBiasInput).strides[0];
    }
    if (starts_as_bias) {
      BRAID_ASSIGN_OR_RETURN(spread_bias_, InnerCopy::Prepare(device, *bias, y));
      bias.reset();
    }
    BRAID_ASSIGN_OR_RETURN(epilogue_, PrepareEpilogue(device, context, bias));
    return absl::OkStatus();
  }

  absl::Status Launch(engine::Context& context, const engine::LaunchArgs& args) const override {
    std::byte* y = args.output(0);
    // A view may start anywhere, and only now is it known where.
    if (fused_ != nullptr &&
        AreAligned({padding_ ? nullptr : args.input(kImageInput), args.input(kFilterInput), y,
                    args.input(kBiasInput), args.input(kResidualInput)},
                   ConvolutionProblem().alignment)) {
      return LaunchFused(context, args);
    }
    if (spread_bias_) {
      BRAID_RETURN_IF_ERROR(spread_bias_->Launch(context, args.inputs[kBiasInput].data, y));
    } else if (convolver_ == nullptr) {
      BRAID_RETURN_IF_ERROR(Clear(context, y, result_bytes_));
    }
    if (convolver_ != nullptr) {
      BRAID_ASSIGN_OR_RETURN(const ConvolutionOperands operands, PadInput(context, args));
      BRAID_RETURN_IF_ERROR(convolver_->Launch(context, operands));
    }
    return epilogue_.Launch(context, y, args.input(kBiasInput), args.input(kResidualInput));
  }

  // cuDNN does not tell the host memory of a plan, of which this may have three. It is a guess.
  int64_t held_bytes() const override { return sizeof(*this) + (64 << 10); }

 private:
  // The input, copied between zeros at the start of the scratch.
  struct Padding {
    InnerCopy copy;
    int64_t offset = 0;  // Of the input's first element.
    int64_t bytes = 0;   // A multiple of the scratch's alignment.
  };

  // Returns whether the sums are added to the result, which `accumulate` asks for.
  absl::StatusOr<bool> PrepareSums(CudaDevice& device, PrepareContext& context, bool accumulate) {
    const DType dtype = context.output(0).dtype;
    const int rank = context.output(0).rank();
    const bool tf32 =
        dtype == kFloat32 && (device.options().allow_tf32 || context.node().Has("tf32"));
    const int64_t passed_over = context.Choose({.name = "conv_engine", .most = kMostEngines - 1});
    ConvolutionProblem problem;
    const auto attempt = [&](auto prepare, const Shape& order, bool padded) -> absl::Status {
      BRAID_ASSIGN_OR_RETURN(problem, ProblemOf(context, order, padded));
      problem.accumulate = accumulate;
      problem.tf32 = tf32;
      problem.passed_over = passed_over;
      BRAID_ASSIGN_OR_RETURN(convolver_, prepare(device, problem));
      return absl::OkStatus();
    };
    // The engines on tensor cores work channels-last, and most of the others row-major.
    const Shape channels_last = engine::ChannelsLastOrder(rank);
    Shape order = tf32 || DTypeSize(dtype) == 2 ? channels_last : engine::RowMajorOrder(rank);
    BRAID_RETURN_IF_ERROR(attempt(PrepareCudnnConvolver, order, !PadsEvenly(context)));
    if (convolver_ == nullptr) {
      order = channels_last;
      BRAID_RETURN_IF_ERROR(attempt(PrepareUnfoldingConvolver, order, true));
    } else if (accumulate) {
      BRAID_RETURN_IF_ERROR(PrepareFused(device, context, problem));
    }

    context.SetOutputOrder(0, order);
    BRAID_RETURN_IF_ERROR(RequireFilterOrder(context, order));
    if (problem.x.shape == context.input(kImageInput).shape) {
      BRAID_RETURN_IF_ERROR(context.RequireInputOrder(kImageInput, order));
    } else {
      BRAID_RETURN_IF_ERROR(PreparePadding(device, context, problem.x));
    }
    context.SetScratchBytes(
        (padding_ ? padding_->bytes : 0) +
        std::max(convolver_->workspace_bytes(), fused_ ? fused_->workspace_bytes() : 0));
    return problem.accumulate;
  }

  // For 16 bits and a bias. Groups have engines of their own, which fuse nothing.
  absl::Status PrepareFused(CudaDevice& device, PrepareContext& context,
                            ConvolutionProblem problem) {
    const engine::Node& node = context.node();
    problem.accumulate = false;
    problem.bias = true;
    problem.residual = node.HasInput(kResidualInput);
    problem.relu = node.Has("activation") && node.String("activation") == "Relu";
    if (node.Int("group") != 1 || !context.input(kBiasInput).IsRowMajor() ||
        (problem.residual && !context.input(kResidualInput).SameLayout(problem.y)) ||
        context.Choose({.name = "conv_fused", .preferred = 1}) == 0) {
      return absl::OkStatus();
    }
    BRAID_ASSIGN_OR_RETURN(fused_, PlanFusedConvolution(device, problem));
    if (fused_ != nullptr || !problem.relu) return absl::OkStatus();
    problem.relu = false;
    BRAID_ASSIGN_OR_RETURN(fused_, PlanFusedConvolution(device, problem));
    BRAID_ASSIGN_OR_RETURN(after_fused_, Epilogue::Prepare(device, problem.y, {}, {}, "Relu"));
    return absl::OkStatus();
  }

  absl::Status PreparePadding(CudaDevice& device, const PrepareContext& context,
                              const TensorDesc& padded) {
    const TensorDesc& x = context.input(kImageInput);
    int64_t offset = 0;
    for (int axis = kFirstSpatialAxis; axis < x.rank(); ++axis) {
      offset += context.node().Ints("pads")[axis - kFirstSpatialAxis] * padded.strides[axis];
    }
    BRAID_ASSIGN_OR_RETURN(InnerCopy copy,
                           InnerCopy::Prepare(device, x, {x.dtype, x.shape, padded.strides}));
    padding_ = {std::move(copy), offset * DTypeSize(x.dtype),
                portable::RoundUp(padded.bytes(), engine::kScratchAlignment)};
    return absl::OkStatus();
  }

  absl::Status LaunchFused(engine::Context& context, const engine::LaunchArgs& args) const {
    BRAID_ASSIGN_OR_RETURN(Cudnn * cudnn, OnComputeStream(CudaContext::Of(context).cudnn()));
    BRAID_ASSIGN_OR_RETURN(ConvolutionOperands operands, PadInput(context, args));
    operands.bias = args.inputs[kBiasInput].data;
    operands.residual = const_cast<std::byte*>(args.input(kResidualInput));
    BRAID_RETURN_IF_ERROR(fused_->Execute(*cudnn, operands));
    return after_fused_.Launch(context, operands.y, nullptr, nullptr);
  }

  // The operands of the sums, once any padding is enqueued.
  absl::StatusOr<ConvolutionOperands> PadInput(engine::Context& context,
                                               const engine::LaunchArgs& args) const {
    ConvolutionOperands operands = {args.inputs[kImageInput].data, args.inputs[kFilterInput].data,
                                    args.output(0), args.scratch.data};
    if (padding_) {
      std::byte* padded = args.scratch.data;
      BRAID_RETURN_IF_ERROR(Clear(context, padded, padding_->bytes));
      BRAID_RETURN_IF_ERROR(padding_->copy.Launch(context, operands.x, padded + padding_->offset));
      operands.x = padded;
      operands.workspace += padding_->bytes;
    }
    return operands;
  }

  std::optional<InnerCopy> spread_bias_;
  std::optional<Padding> padding_;
  std::unique_ptr<Convolver> convolver_;  // Null if the input is empty, and so are the sums.
  Epilogue epilogue_;
  // If there is one, it does the work of those three for aligned operands.
  std::shared_ptr<const ConvolutionPlan> fused_;
  Epilogue after_fused_;  // The ReLU, if cuDNN does not apply it.
  int64_t result_bytes_ = 0;
};

}  // namespace

engine::KernelOr PrepareConv(CudaDevice& device, PrepareContext& context) {
  auto kernel = std::make_unique<ConvKernel>();
  BRAID_RETURN_IF_ERROR(kernel->Prepare(device, context));
  return kernel;
}

}  // namespace braid::cuda
