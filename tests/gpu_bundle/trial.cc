#include "tests/gpu_bundle/trial.h"

#include <cuda_runtime_api.h>

#include <cstring>

#include "tools/cli/errors.h"
#include "tools/cli/options.h"
#include "tools/cli/timing.h"

namespace braid::bundle {
namespace {

Status Check(cudaError_t error, const char* call) {
  return error == cudaSuccess ? Status() : cli::Invalid(call, ": ", cudaGetErrorString(error));
}

// Returns when the bytes have arrived, which cudaMemcpy from pageable memory does not promise.
Status Copy(const Tensor& to, const Tensor& from) {
  if (to.is_on_host() && from.is_on_host()) {
    std::memcpy(to.data(), from.data(), from.bytes());
    return {};
  }
  cudaStream_t stream = nullptr;
  BRAID_RETURN_IF_ERROR(Check(cudaStreamCreateWithPriority(&stream, cudaStreamNonBlocking, 0),
                              "cudaStreamCreateWithPriority"));
  const std::shared_ptr<CUstream_st> owner(stream, cudaStreamDestroy);
  BRAID_RETURN_IF_ERROR(
      Check(cudaMemcpyAsync(to.data(), from.data(), from.bytes(), cudaMemcpyDefault, stream),
            "cudaMemcpyAsync"));
  return Check(cudaStreamSynchronize(stream), "cudaStreamSynchronize");
}

std::vector<int64_t> ShapeOf(const Tensor& tensor) {
  return {tensor.shape().begin(), tensor.shape().end()};
}

}  // namespace

StatusOr<Trial> Trial::WarmUp(Session session, const TensorMap& inputs) {
  Trial trial(std::move(session));
  BRAID_ASSIGN_OR_RETURN(trial.inputs_, trial.Place(inputs));
  BRAID_ASSIGN_OR_RETURN(const Plan plan, trial.session_.PlanFor(trial.inputs_));
  trial.streams_ = plan.compute_streams();
  BRAID_ASSIGN_OR_RETURN(const TensorMap first, trial.session_.Run(trial.inputs_));
  // NaNs, in every floating-point type.
  for (const auto& [name, tensor] : first) std::memset(tensor.data(), 0xFF, tensor.bytes());
  BRAID_ASSIGN_OR_RETURN(const TensorMap discarded, trial.Place(first));
  BRAID_ASSIGN_OR_RETURN(trial.outputs_, trial.Place(first));
  // The first of these captures the plan.
  BRAID_RETURN_IF_ERROR(
      cli::TimeRuns(trial.session_, trial.inputs_, {discarded}, {.runs = 2, .ms = 50}).status());
  return trial;
}

Status Trial::Time(double ms) {
  BRAID_ASSIGN_OR_RETURN(const cli::Timings timings,
                         cli::TimeRuns(session_, inputs_, {outputs_}, {.ms = ms}));
  run_ms_.insert(run_ms_.end(), timings.run_ms.begin(), timings.run_ms.end());
  return {};
}

StatusOr<TensorMap> Trial::Outputs() const {
  TensorMap copies;
  for (const auto& [name, tensor] : outputs_) {
    BRAID_ASSIGN_OR_RETURN(const Tensor copy, Tensor::Allocate(tensor.dtype(), ShapeOf(tensor)));
    BRAID_RETURN_IF_ERROR(Copy(copy, tensor));
    copies.Set(name, copy);
  }
  return copies;
}

StatusOr<TensorMap> Trial::Place(const TensorMap& tensors) {
  TensorMap placed;
  for (const auto& [name, tensor] : tensors) {
    Tensor copy;
    if (cli::IsGpu(session_.devices())) {
      void* data = nullptr;
      BRAID_RETURN_IF_ERROR(Check(cudaMalloc(&data, tensor.bytes()), "cudaMalloc"));
      memory_.emplace_back(data, cudaFree);
      BRAID_ASSIGN_OR_RETURN(
          copy, Tensor::BorrowOn(session_.devices(), tensor.dtype(), ShapeOf(tensor), data));
    } else {
      BRAID_ASSIGN_OR_RETURN(copy, Tensor::Allocate(tensor.dtype(), ShapeOf(tensor)));
    }
    BRAID_RETURN_IF_ERROR(Copy(copy, tensor));
    placed.Set(name, copy);
  }
  return placed;
}

}  // namespace braid::bundle
