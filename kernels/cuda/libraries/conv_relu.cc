#include "kernels/cuda/libraries/conv_relu.h"

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <string>
#include <vector>

#include "absl/strings/str_join.h"
#include "engine/device/cuda/error.h"
#include "kernels/cuda/rehearsal.h"

namespace braid::cuda {
namespace {

using engine::Shape;
using engine::TensorDesc;

// The sandbox is four such pieces, which hold any shrunken problem: zeros, the bias, y and
// workspace.
constexpr int64_t kPieceBytes = int64_t{256} << 10;

ConvolutionProblem Shrunken(ConvolutionProblem problem) {
  constexpr int64_t kMostChannels = 64;
  constexpr int64_t kMostTaps = 3;
  constexpr int64_t kPixels = 8;
  const int64_t filters = std::min(problem.w.shape[0], kMostChannels);
  const int64_t channels = std::min(problem.w.shape[1], kMostChannels);
  Shape x = {1, channels};
  Shape w = {filters, channels};
  Shape y = {1, filters};
  for (int axis = 2; axis < problem.w.rank(); ++axis) {
    w.push_back(std::min(problem.w.shape[axis], kMostTaps));
    x.push_back(kPixels + w.back() - 1);
    y.push_back(kPixels);
  }
  const Shape order = engine::ChannelsLastOrder(problem.x.rank());
  problem.x = TensorDesc::Dense(problem.x.dtype, x, order);
  problem.w = TensorDesc::Dense(problem.x.dtype, w, order);
  problem.y = TensorDesc::Dense(problem.x.dtype, y, order);
  std::ranges::fill(problem.pads, 0);
  std::ranges::fill(problem.strides, 1);
  std::ranges::fill(problem.dilations, 1);
  problem.max_workspace_bytes = kPieceBytes;
  problem.passed_over = 0;
  return problem;
}

// y = relu(bias), since the other operands are the sandbox's zeros.
template <class T>
absl::StatusOr<bool> Try(Cudnn& handle, const ConvolutionPlan& plan,
                         const ConvolutionProblem& problem, const Sandbox& sandbox) {
  constexpr std::array kSamples = {std::numeric_limits<float>::quiet_NaN(), -1.0F, 1.0F};
  std::byte* zeros = sandbox.memory.data();
  const ConvolutionOperands operands = {.x = zeros,
                                        .w = zeros,
                                        .y = zeros + 2 * kPieceBytes,
                                        .workspace = zeros + 3 * kPieceBytes,
                                        .bias = zeros + kPieceBytes,
                                        .residual = problem.residual ? zeros : nullptr};
  std::vector<T> bias(problem.y.shape[1]);
  std::vector<T> y(problem.y.size());
  for (size_t i = 0; i < bias.size(); ++i) bias[i] = static_cast<T>(kSamples[i % kSamples.size()]);
  const auto copy = [&](void* to, const void* from, size_t count) -> absl::Status {
    BRAID_RETURN_IF_ERROR(
        Check(cudaMemcpyAsync(to, from, count * sizeof(T), cudaMemcpyDefault, sandbox.stream),
              "cudaMemcpyAsync"));
    return Check(cudaStreamSynchronize(sandbox.stream), "cudaStreamSynchronize");
  };
  BRAID_RETURN_IF_ERROR(copy(operands.bias, bias.data(), bias.size()));
  BRAID_RETURN_IF_ERROR(plan.Execute(handle, operands));
  BRAID_RETURN_IF_ERROR(copy(y.data(), operands.y, y.size()));
  for (size_t i = 0; i < y.size(); ++i) {
    const auto given = static_cast<float>(bias[i % bias.size()]);
    const auto result = static_cast<float>(y[i]);
    if (std::isnan(given) ? !std::isnan(result) : result != std::max(given, 0.0F)) return false;
  }
  return true;
}

// Bound to the sandbox's stream, and used only within rehearsals.
struct TrialHandle {
  std::unique_ptr<Cudnn> handle;
};

}  // namespace

absl::StatusOr<bool> ReluKeepsNans(CudaDevice& device, const ConvolutionProblem& problem,
                                   int64_t engine) {
  ConvolutionProblem small = Shrunken(problem);
  small.engine = engine;
  const std::string key = absl::StrCat("cuDNN ", engine, " ", DTypeName(small.x.dtype), " ",
                                       small.residual, " ", absl::StrJoin(small.w.shape, ","));
  BRAID_ASSIGN_OR_RETURN(Cudnn * planner, device.RequireCudnn());
  return RehearseOnce(device, key, [&](const Sandbox& sandbox) -> absl::StatusOr<bool> {
    BRAID_ASSIGN_OR_RETURN(const auto plan, planner->Plan(small));
    if (plan == nullptr) return false;
    std::unique_ptr<Cudnn>& handle = device.Shared<TrialHandle>().handle;
    if (handle == nullptr) {
      BRAID_ASSIGN_OR_RETURN(handle, device.CreateCudnn(sandbox.stream));
    }
    return small.x.dtype == kFloat16 ? Try<__half>(*handle, *plan, small, sandbox)
                                     : Try<__nv_bfloat16>(*handle, *plan, small, sandbox);
  });
}

}  // namespace braid::cuda
