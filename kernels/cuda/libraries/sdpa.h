#ifndef BRAID_KERNELS_CUDA_LIBRARIES_SDPA_H_
#define BRAID_KERNELS_CUDA_LIBRARIES_SDPA_H_

#include <cstddef>
#include <cstdint>
#include <memory>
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

  // What Prepare has asked for. It is aligned, so a caller's own scratch can follow.
  int64_t scratch_bytes() const { return offsets_[kParts]; }

  // Where they lie in the scratch, with q, k, v, the bias and y first, in that order. The scale is
  // left to the caller.
  AttentionOperands Operands(const engine::LaunchArgs& launch) const;
  absl::Status Launch(engine::Context& context, const AttentionOperands& operands) const;

 private:
  enum Part { kQ, kK, kV, kBias, kY, kQueryCounts, kKeyCounts, kTables, kWorkspace, kParts };

  std::shared_ptr<const AttentionPlan> plan_;
  int64_t offsets_[kParts + 1] = {};
};

}  // namespace braid::cuda

#endif  // BRAID_KERNELS_CUDA_LIBRARIES_SDPA_H_
