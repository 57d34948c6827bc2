// NCCL, reached through a table of functions so that a binary starts without the library.

#ifndef BRAID_COMM_NCCL_API_H_
#define BRAID_COMM_NCCL_API_H_

#include <nccl.h>

#include <string_view>

#include "engine/core/status.h"

namespace braid::nccl {

struct NcclApi {
  // The result of the NCCL function `call`. Being in progress is no failure.
  absl::Status Check(ncclResult_t result, std::string_view call) const {
    if (result == ncclSuccess || result == ncclInProgress) return absl::OkStatus();
    const std::string_view detail = last_error(nullptr);
    const bool misused = result == ncclInvalidArgument || result == ncclInvalidUsage;
    return {
        misused ? absl::StatusCode::kInternal : absl::StatusCode::kUnavailable,
        absl::StrCat(call, " reports: ", error_text(result), detail.empty() ? "" : ": ", detail)};
  }

  // Whether the communicator has done the host's part of its last call, or why it has failed. Until
  // then it takes no other call but an abort, and a collective's kernels may not be on their
  // stream.
  absl::StatusOr<bool> IsReady(ncclComm_t comm) const {
    ncclResult_t state = ncclSuccess;
    BRAID_RETURN_IF_ERROR(Check(async_error(comm, &state), "ncclCommGetAsyncError"));
    BRAID_RETURN_IF_ERROR(Check(state, "NCCL"));
    return state == ncclSuccess;
  }

  decltype(&ncclGetVersion) version = nullptr;
  decltype(&ncclGetErrorString) error_text = nullptr;
  decltype(&ncclGetLastError) last_error = nullptr;
  decltype(&ncclGetUniqueId) unique_id = nullptr;
  decltype(&ncclCommInitRankConfig) init = nullptr;
  decltype(&ncclCommGetAsyncError) async_error = nullptr;
  decltype(&ncclCommFinalize) finalize = nullptr;
  decltype(&ncclCommDestroy) destroy = nullptr;
  decltype(&ncclCommAbort) abort = nullptr;
  decltype(&ncclGroupStart) group_start = nullptr;
  decltype(&ncclGroupEnd) group_end = nullptr;
  decltype(&ncclAllReduce) all_reduce = nullptr;
  decltype(&ncclAllGather) all_gather = nullptr;
  decltype(&ncclReduceScatter) reduce_scatter = nullptr;
  decltype(&ncclBroadcast) broadcast = nullptr;
  decltype(&ncclSend) send = nullptr;
  decltype(&ncclRecv) recv = nullptr;
};

// The table of the NCCL on the loader's path, which stays loaded until the process ends.
absl::StatusOr<NcclApi> InstalledNccl();

}  // namespace braid::nccl

#endif  // BRAID_COMM_NCCL_API_H_
