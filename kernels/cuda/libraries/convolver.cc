#include "kernels/cuda/libraries/convolver.h"

#include <algorithm>
#include <utility>

#include "engine/device/cuda/error.h"
#include "kernels/cuda/libraries/conv_relu.h"
#include "kernels/cuda/libraries/gemm.h"
#include "kernels/cuda/libraries/inner_copy.h"
#include "kernels/cuda/libraries/operators.h"
#include "kernels/cuda/libraries/plan_cache.h"
#include "kernels/portable/index.h"

namespace braid::cuda {
namespace {

using engine::Shape;
using engine::TensorDesc;

// What cuDNN's engines with vector loads need.
constexpr int64_t kVectorBytes = 16;

using SharedPlan = std::shared_ptr<const ConvolutionPlan>;

// Null if cuDNN has no engine. Shapes are too many to keep a plan that no kernel holds.
absl::StatusOr<SharedPlan> SharedPlanFor(CudaDevice& device, Cudnn& planner,
                                         const ConvolutionProblem& problem) {
  return device.Shared<PlanCache<ConvolutionPlan, /*kKeeps=*/false>>().Get(
      planner, problem,
      absl::StrCat(DTypeName(problem.x.dtype), " ", problem.accumulate, problem.tf32, problem.bias,
                   problem.residual, problem.relu, " ", problem.passed_over, " ", problem.alignment,
                   " ", problem.max_workspace_bytes, " ", problem.ranked_above.value_or(-1)),
      {&problem.x.shape, &problem.x.strides, &problem.w.shape, &problem.w.strides, &problem.y.shape,
       &problem.y.strides, &problem.pads, &problem.strides, &problem.dilations});
}

// A plan is made for an alignment, and only the launch shows where a view starts. So there are two.
class CudnnConvolver final : public Convolver {
 public:
  CudnnConvolver(SharedPlan aligned, SharedPlan unaligned)
      : aligned_(std::move(aligned)), unaligned_(std::move(unaligned)) {}

  int64_t workspace_bytes() const override {
    return std::max(aligned_->workspace_bytes(), unaligned_->workspace_bytes());
  }

  absl::Status Launch(engine::Context& context,
                      const ConvolutionOperands& operands) const override {
    BRAID_ASSIGN_OR_RETURN(Cudnn * cudnn, OnComputeStream(CudaContext::Of(context).cudnn()));
    const bool aligned = AreAligned({operands.x, operands.w, operands.y}, kVectorBytes);
    return (aligned ? aligned_ : unaligned_)->Execute(*cudnn, operands);
  }

 private:
  SharedPlan aligned_;
  SharedPlan unaligned_;
};

// For a problem that only the aligned engines take. Other operands pass through the workspace.
class AligningConvolver final : public Convolver {
 public:
  AligningConvolver(SharedPlan plan, const ConvolutionProblem& problem)
      : plan_(std::move(plan)),
        bytes_{problem.x.bytes(), problem.w.bytes(), problem.y.bytes()},
        accumulate_(problem.accumulate) {}

  int64_t workspace_bytes() const override {
    return Room(bytes_[0]) + Room(bytes_[1]) + Room(bytes_[2]) + plan_->workspace_bytes();
  }

  absl::Status Launch(engine::Context& context,
                      const ConvolutionOperands& operands) const override {
    const CudaContext& own = CudaContext::Of(context);
    BRAID_ASSIGN_OR_RETURN(Cudnn * cudnn, OnComputeStream(own.cudnn()));
    ConvolutionOperands staged = operands;
    const auto place = [&](std::byte*& operand, int64_t bytes) {
      if (AreAligned({operand}, kVectorBytes)) return;
      operand = staged.workspace;
      staged.workspace += Room(bytes);
    };
    place(staged.x, bytes_[0]);
    place(staged.w, bytes_[1]);
    place(staged.y, bytes_[2]);
    const auto copy = [&](std::byte* to, const std::byte* from, int64_t bytes) {
      if (to == from) return absl::OkStatus();
      return Check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, own.stream()),
                   "cudaMemcpyAsync");
    };
    BRAID_RETURN_IF_ERROR(copy(staged.x, operands.x, bytes_[0]));
    BRAID_RETURN_IF_ERROR(copy(staged.w, operands.w, bytes_[1]));
    if (accumulate_) BRAID_RETURN_IF_ERROR(copy(staged.y, operands.y, bytes_[2]));
    BRAID_RETURN_IF_ERROR(plan_->Execute(*cudnn, staged));
    return copy(operands.y, staged.y, bytes_[2]);
  }

 private:
  static int64_t Room(int64_t bytes) { return portable::RoundUp(bytes, engine::kScratchAlignment); }

  SharedPlan plan_;
  int64_t bytes_[3];  // Of x, w and y.
  bool accumulate_;
};

// The engines compute with 32-bit window sizes.
bool FitsCudnn(const ConvolutionProblem& problem) {
  constexpr size_t kMostAxes = 3;
  constexpr int64_t kLimit = int64_t{1} << 28;
  const auto small = [](const Shape& list) { return std::ranges::max(list) < kLimit; };
  return problem.pads.size() <= kMostAxes && small(problem.x.shape) && small(problem.w.shape) &&
         small(problem.pads) && small(problem.strides) && small(problem.dilations);
}

// x by [group, image, output pixel..., tap..., channel].
TensorDesc Windows(const ConvolutionProblem& problem) {
  const TensorDesc& x = problem.x;
  const int64_t channels = problem.w.shape[1];
  TensorDesc windows{x.dtype};
  const auto add = [&](int64_t extent, int64_t step, int64_t stride) {
    if (extent == 1) return;
    windows.shape.push_back(extent);
    windows.strides.push_back(step * stride);
  };
  add(x.shape[1] / channels, channels, x.strides[1]);
  add(x.shape[0], 1, x.strides[0]);
  for (int axis = 2; axis < x.rank(); ++axis) {
    add(problem.y.shape[axis], problem.strides[axis - 2], x.strides[axis]);
  }
  for (int axis = 2; axis < x.rank(); ++axis) {
    add(problem.w.shape[axis], problem.dilations[axis - 2], x.strides[axis]);
  }
  add(channels, 1, x.strides[1]);
  return windows;
}

// For each group, y[pixel, filter] = windows[pixel, term] w[filter, term].
portable::MatMulLowering ProductOf(const ConvolutionProblem& problem) {
  const int64_t groups = problem.x.shape[1] / problem.w.shape[1];
  const int64_t all_filters = problem.w.shape[0];
  const int64_t filters = all_filters / groups;
  const int64_t terms = problem.w.size() / all_filters;
  const int64_t pixels = problem.y.size() / all_filters;
  portable::MatMulLowering product{
      {pixels, terms, terms, 1}, {terms, filters, 1, terms}, {pixels, filters, all_filters, 1}};
  product.batch.AddOuter({groups, {pixels * terms, filters * terms, filters}});
  return product;
}

class UnfoldingConvolver final : public Convolver {
 public:
  UnfoldingConvolver(const ConvolutionProblem& problem, const portable::MatMulLowering& product,
                     InnerCopy unfold, int64_t bytes)
      : gemm_(problem.x.dtype, product, {.tf32 = problem.tf32, .accumulate = problem.accumulate}),
        groups_(product.batch.axes[0]),
        unfold_(std::move(unfold)),
        bytes_(bytes) {}

  int64_t workspace_bytes() const override { return bytes_; }

  absl::Status Launch(engine::Context& context,
                      const ConvolutionOperands& operands) const override {
    BRAID_ASSIGN_OR_RETURN(const Cublas* blas, OnComputeStream(CudaContext::Of(context).cublas()));
    BRAID_RETURN_IF_ERROR(unfold_.Launch(context, operands.x, operands.workspace));
    const GemmOperands first = {operands.workspace, operands.w, operands.y};
    return groups_.extent == 1 ? gemm_.Single(*blas, first) : gemm_.Strided(*blas, first, groups_);
  }

 private:
  Gemm gemm_;
  portable::Loop<3>::Axis groups_;
  InnerCopy unfold_;
  int64_t bytes_;
};

}  // namespace

ConvolverOr PrepareCudnnConvolver(CudaDevice& device, ConvolutionProblem& problem) {
  if (!FitsCudnn(problem)) return nullptr;
  BRAID_ASSIGN_OR_RETURN(Cudnn * planner, device.RequireCudnn());
  const auto plan = [&](int64_t alignment) {
    ConvolutionProblem promised = problem;
    promised.alignment = alignment;
    return SharedPlanFor(device, *planner, promised);
  };
  BRAID_ASSIGN_OR_RETURN(auto aligned, plan(kVectorBytes));
  if (aligned == nullptr) return nullptr;
  const bool depthwise = problem.w.shape[1] == 1 && problem.x.shape[1] > 1;
  // A tuner that passes over engines wants a lower-ranked one.
  if (problem.accumulate && depthwise && problem.passed_over == 0) {
    ConvolutionProblem overwriting = problem;
    overwriting.accumulate = false;
    overwriting.ranked_above = aligned->engine();
    BRAID_ASSIGN_OR_RETURN(auto faster, SharedPlanFor(device, *planner, overwriting));
    if (faster != nullptr) {
      aligned = std::move(faster);
      problem.accumulate = false;
    }
  }
  BRAID_ASSIGN_OR_RETURN(auto unaligned, plan(DTypeSize(problem.x.dtype)));
  if (unaligned == nullptr) return std::make_unique<AligningConvolver>(std::move(aligned), problem);
  return std::make_unique<CudnnConvolver>(std::move(aligned), std::move(unaligned));
}

absl::StatusOr<SharedPlan> PlanFusedConvolution(CudaDevice& device,
                                                const ConvolutionProblem& problem) {
  BRAID_ASSIGN_OR_RETURN(Cudnn * planner, device.RequireCudnn());
  BRAID_ASSIGN_OR_RETURN(SharedPlan plan, SharedPlanFor(device, *planner, problem));
  if (plan == nullptr || !problem.relu) return plan;
  BRAID_ASSIGN_OR_RETURN(const bool keeps_nans, ReluKeepsNans(device, problem, plan->engine()));
  return keeps_nans ? plan : nullptr;
}

ConvolverOr PrepareUnfoldingConvolver(CudaDevice& device, const ConvolutionProblem& problem) {
  const TensorDesc windows = Windows(problem);
  const absl::StatusOr<int64_t> bytes = engine::CheckedBytes(windows.dtype, windows.shape);
  if (!bytes.ok()) return engine::Unsupported("the windows are too large to unfold on a GPU");
  BRAID_RETURN_IF_ERROR(device.RequireCublas());
  BRAID_ASSIGN_OR_RETURN(
      InnerCopy unfold,
      InnerCopy::Prepare(device, windows, TensorDesc::RowMajor(windows.dtype, windows.shape)));
  return std::make_unique<UnfoldingConvolver>(problem, ProductOf(problem), std::move(unfold),
                                              *bytes);
}

}  // namespace braid::cuda
