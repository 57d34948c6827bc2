// The reductions that NCCL gets wrong. It rounds every partial sum to the element type, lets the
// sum behind an integer mean wrap, and may drop a NaN from min and max. So it only moves these:
// each rank receives its shard from every rank, reduces that with a kernel of Braid's, and for an
// AllReduce sends the result to all. A link carries as many bytes as in a ring.

#ifndef BRAID_COMM_NCCL_STAGED_REDUCTION_H_
#define BRAID_COMM_NCCL_STAGED_REDUCTION_H_

#include <cstdint>

#include "absl/functional/function_ref.h"
#include "comm/nccl/calls.h"
#include "engine/device/cuda/cuda_device.h"

namespace braid::nccl {

// Where a rank receives the others' parts, and what reduces them. A lone rank needs neither.
struct Staging {
  static absl::StatusOr<Staging> Create(cuda::CudaDevice& gpu, int64_t bytes);

  engine::Memory memory;
  int64_t bytes = 0;
  cuda::RankReducer reduce;
};

// Whether NCCL's own result could differ from the host's by more than the order of a sum.
bool NeedsStaging(const engine::Collective& collective, int ranks);

// Makes some calls as one group, and returns once their kernels are on the stream.
using Submit = absl::FunctionRef<absl::Status(GroupedCalls)>;

absl::Status ReduceStaged(const NcclApi& api, engine::Share share, const Request& request,
                          const Staging& staging, Submit submit);

}  // namespace braid::nccl

#endif  // BRAID_COMM_NCCL_STAGED_REDUCTION_H_
