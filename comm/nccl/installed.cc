#include "comm/nccl/api.h"
#include "engine/device/cuda/shared_library.h"

namespace braid::nccl {

absl::StatusOr<NcclApi> InstalledNccl() {
  NcclApi api;
  BRAID_RETURN_IF_ERROR(cuda::LoadSymbols("NCCL", absl::StrCat("libnccl.so.", NCCL_MAJOR),
                                          {{api.version, "ncclGetVersion"},
                                           {api.error_text, "ncclGetErrorString"},
                                           {api.last_error, "ncclGetLastError"},
                                           {api.unique_id, "ncclGetUniqueId"},
                                           {api.init, "ncclCommInitRankConfig"},
                                           {api.async_error, "ncclCommGetAsyncError"},
                                           {api.finalize, "ncclCommFinalize"},
                                           {api.destroy, "ncclCommDestroy"},
                                           {api.abort, "ncclCommAbort"},
                                           {api.group_start, "ncclGroupStart"},
                                           {api.group_end, "ncclGroupEnd"},
                                           {api.all_reduce, "ncclAllReduce"},
                                           {api.all_gather, "ncclAllGather"},
                                           {api.reduce_scatter, "ncclReduceScatter"},
                                           {api.broadcast, "ncclBroadcast"},
                                           {api.send, "ncclSend"},
                                           {api.recv, "ncclRecv"}}));
  return api;
}

}  // namespace braid::nccl
