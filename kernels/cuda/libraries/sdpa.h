#ifndef BRAID_KERNELS_CUDA_LIBRARIES_SDPA_H_
#define BRAID_KERNELS_CUDA_LIBRARIES_SDPA_H_

#include <cstddef>
#include <cstdint>
#include <optional>

#include "engine/device/cuda/cuda_device.h"
#include "engine/device/cuda/cudnn.h"

namespace braid::cuda {

// cuDNN's attention, on operands that a kernel stages in its scratch. Each shape costs a
// compilation, so callers round their extents up to powers of two. The device keeps the plans.
class Sdpa {
 public:
  // Whether heads of this type and size may be worth asking for.
  static bool MayTake(DType dtype, int64_t key_size, int64_t value_size);

  // Nothing if there is no cuDNN, or it has no engine. Sets the scratch's size. With tables, k and
  // v are not staged.
  static absl::StatusOr<std::optional<Sdpa>> Prepare(CudaDevice& device,
                                                     engine::PrepareContext& context,
                                                     const AttentionProblem& problem);

  // Where they lie in the scratch, with q, k, v and y first, in that order. The scale is left to
  // the caller.
  AttentionOperands Operands(const engine::LaunchArgs& launch) const;
  absl::Status Launch(engine::Context& context, const AttentionOperands& operands) const;

 private:
  enum Part { kQ, kK, kV, kY, kQueryCounts, kKeyCounts, kTables, kWorkspace, kParts };

  const AttentionPlan* plan_ = nullptr;
  int64_t offsets_[kParts + 1] = {};
};

}  // namespace braid::cuda

#endif  // BRAID_KERNELS_CUDA_LIBRARIES_SDPA_H_
