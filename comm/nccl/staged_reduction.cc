#include "comm/nccl/staged_reduction.h"

#include <algorithm>
#include <utility>

#include "comm/host/reduce.h"
#include "engine/core/dtype.h"

namespace braid::nccl {

absl::StatusOr<Staging> Staging::Create(cuda::CudaDevice& gpu, int64_t bytes) {
  BRAID_ASSIGN_OR_RETURN(engine::Memory memory, gpu.Allocate(bytes, engine::MemoryUse::kArena));
  BRAID_ASSIGN_OR_RETURN(cuda::RankReducer reduce, gpu.PrepareRankReducer());
  return Staging{std::move(memory), bytes, std::move(reduce)};
}

bool NeedsStaging(const engine::Collective& collective, int ranks) {
  if (!collective.reduces() || ranks == 1) return false;
  const bool is_float = engine::IsFloat(collective.dtype);
  const bool is_half = is_float && DTypeSize(collective.dtype) == 2;
  switch (collective.reduction) {
    case Reduction::kSum:
      return is_half && ranks > 2;  // Two terms have no partial sum.
    case Reduction::kMean:
      return is_half || !is_float;
    default:
      return is_float;
  }
}

absl::Status ReduceStaged(const NcclApi& api, engine::Share share, const Request& request,
                          const Staging& staging, Submit submit) {
  const engine::Collective& collective = request.collective;
  const bool whole = collective.kind == engine::Collective::kAllReduce;
  const int64_t size = DTypeSize(collective.dtype);
  // Of the input. The first is the longest.
  const auto shard_of = [&](int rank) {
    return whole ? host::SliceOf(collective.count, {rank, share.ranks})
                 : host::Slice{rank * collective.count, collective.count};
  };
  const auto trade = [&](ncclComm_t comm, int peer, const std::byte* source, int64_t sent,
                         std::byte* target, int64_t received) -> absl::Status {
    if (sent > 0) {
      BRAID_RETURN_IF_ERROR(api.Check(
          api.send(source, sent * size, ncclUint8, peer, comm, request.stream()), "ncclSend"));
    }
    if (received == 0) return absl::OkStatus();
    return api.Check(api.recv(target, received * size, ncclUint8, peer, comm, request.stream()),
                     "ncclRecv");
  };

  const host::Slice own = shard_of(share.rank);
  std::byte* const result = request.out + (whole ? own.begin * size : 0);
  const int64_t chunk = staging.bytes / share.ranks / size;
  for (int64_t done = 0; done < shard_of(0).count; done += chunk) {
    const auto next_of = [&](host::Slice shard) {
      return std::clamp<int64_t>(shard.count - done, 0, chunk);
    };
    const int64_t count = next_of(own);
    BRAID_RETURN_IF_ERROR(submit([&](ncclComm_t comm) -> absl::Status {
      for (int peer = 0; peer < share.ranks; ++peer) {
        const host::Slice theirs = shard_of(peer);
        BRAID_RETURN_IF_ERROR(
            trade(comm, peer, request.in + (theirs.begin + std::min(done, theirs.count)) * size,
                  next_of(theirs), staging.memory.get() + peer * count * size, count));
      }
      return absl::OkStatus();
    }));
    if (count == 0) continue;
    BRAID_RETURN_IF_ERROR(
        staging.reduce(request.context, {collective.dtype, collective.reduction, share.ranks, count,
                                         staging.memory.get(), result + done * size}));
  }
  if (!whole) return absl::OkStatus();
  return submit([&](ncclComm_t comm) -> absl::Status {
    for (int peer = 0; peer < share.ranks; ++peer) {
      if (peer == share.rank) continue;
      const host::Slice theirs = shard_of(peer);
      BRAID_RETURN_IF_ERROR(
          trade(comm, peer, result, own.count, request.out + theirs.begin * size, theirs.count));
    }
    return absl::OkStatus();
  });
}

}  // namespace braid::nccl
