#include "kernels/cuda/libraries/sdpa.h"

#include "kernels/cuda/bodies/attention_args.h"
#include "kernels/cuda/libraries/operators.h"
#include "kernels/cuda/libraries/plan_cache.h"
#include "kernels/portable/index.h"

namespace braid::cuda {
namespace {

// There are few buckets, and each costs a compilation.
using AttentionPlans = PlanCache<AttentionPlan, /*kKeeps=*/true>;

// Not every engine has 64-bit offsets.
bool HasShortOffsets(const engine::TensorDesc& desc) {
  return desc.shape[0] * desc.strides[0] <= INT32_MAX;
}

}  // namespace

bool Sdpa::MayTake(DType dtype, int64_t key_size, int64_t value_size) {
  return (dtype == kFloat16 || dtype == kBFloat16) && key_size == value_size && key_size % 8 == 0 &&
         key_size > 0 && key_size <= kWidestSdpaHead;
}

absl::StatusOr<std::optional<Sdpa>> Sdpa::Prepare(CudaDevice& device,
                                                  engine::PrepareContext& context,
                                                  const AttentionProblem& problem) {
  if (!HasShortOffsets(problem.q) || !HasShortOffsets(problem.k) ||
      problem.bias_bytes() > INT32_MAX || !device.HasCudnn()) {
    return std::nullopt;
  }
  BRAID_ASSIGN_OR_RETURN(Cudnn * planner, device.RequireCudnn());
  Sdpa sdpa;
  BRAID_ASSIGN_OR_RETURN(
      sdpa.plan_,
      device.Shared<AttentionPlans>().Get(
          *planner, problem, absl::StrCat(DTypeName(problem.q.dtype), " ", problem.table_size),
          {&problem.q.shape, &problem.q.strides, &problem.k.shape, &problem.k.strides,
           &problem.bias}));
  if (sdpa.plan_ == nullptr) return std::nullopt;
  const int64_t keys = problem.table_size > 0 ? 0 : problem.k.bytes();
  const int64_t counts = problem.bias.empty() ? problem.q.shape[0] * DTypeSize(kInt32) : 0;
  const int64_t bytes[kParts] = {problem.q.bytes(),
                                 keys,
                                 keys,
                                 problem.bias_bytes(),
                                 problem.q.bytes(),
                                 counts,
                                 counts,
                                 counts * problem.table_size,
                                 sdpa.plan_->workspace_bytes()};
  for (int part = 0; part < kParts; ++part) {
    sdpa.offsets_[part + 1] =
        sdpa.offsets_[part] + portable::RoundUp(bytes[part], engine::kScratchAlignment);
  }
  context.SetScratchBytes(sdpa.scratch_bytes());
  return sdpa;
}

AttentionOperands Sdpa::Operands(const engine::LaunchArgs& launch) const {
  const auto at = [&](Part part) {
    return offsets_[part] < offsets_[part + 1] ? launch.scratch.data + offsets_[part] : nullptr;
  };
  const auto ints = [&](Part part) { return reinterpret_cast<int32_t*>(at(part)); };
  return {.q = at(kQ),
          .k = at(kK),
          .v = at(kV),
          .y = at(kY),
          .query_counts = ints(kQueryCounts),
          .key_counts = ints(kKeyCounts),
          .tables = ints(kTables),
          .bias = reinterpret_cast<float*>(at(kBias)),
          .workspace = at(kWorkspace)};
}

absl::Status Sdpa::Launch(engine::Context& context, const AttentionOperands& operands) const {
  BRAID_ASSIGN_OR_RETURN(Cudnn * cudnn, OnComputeStream(CudaContext::Of(context).cudnn()));
  return plan_->Execute(*cudnn, operands);
}

}  // namespace braid::cuda
