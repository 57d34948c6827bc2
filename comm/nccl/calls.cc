#include "comm/nccl/calls.h"

#include <algorithm>
#include <numeric>

namespace braid::nccl {
namespace {

using engine::Collective;

// What is only moved travels as bytes, since NCCL has no bools and no 16-bit integers.
constexpr ncclDataType_t kBytes = ncclUint8;

absl::StatusOr<ncclDataType_t> TypeToReduce(DType dtype) {
  switch (dtype) {
    case kFloat16:
      return ncclFloat16;
    case kBFloat16:
      return ncclBfloat16;
    case kFloat32:
      return ncclFloat32;
    case kFloat64:
      return ncclFloat64;
    case kInt8:
      return ncclInt8;
    case kUInt8:
      return ncclUint8;
    case kInt32:
      return ncclInt32;
    case kUInt32:
      return ncclUint32;
    case kInt64:
      return ncclInt64;
    case kUInt64:
      return ncclUint64;
    default:
      return engine::Unsupported("NCCL cannot reduce ", DTypeName(dtype));
  }
}

ncclRedOp_t OperatorOf(Reduction reduction) {
  switch (reduction) {
    case Reduction::kMean:
      return ncclAvg;
    case Reduction::kMin:
      return ncclMin;
    case Reduction::kMax:
      return ncclMax;
    default:
      return ncclSum;
  }
}

struct Calls {
  absl::Status Reduce() const {
    BRAID_ASSIGN_OR_RETURN(const ncclDataType_t type, TypeToReduce(collective.dtype));
    const bool whole = collective.kind == Collective::kAllReduce;
    const auto call = whole ? api.all_reduce : api.reduce_scatter;
    return api.Check(
        call(in, out, collective.count, type, OperatorOf(collective.reduction), comm, stream),
        whole ? "ncclAllReduce" : "ncclReduceScatter");
  }

  absl::Status Broadcast(int root, std::byte* target, size_t bytes) const {
    // The others have no input, and some releases look at the pointer all the same.
    const std::byte* source = root == share.rank ? in : target;
    return api.Check(api.broadcast(source, target, bytes, kBytes, root, comm, stream),
                     "ncclBroadcast");
  }

  absl::Status AllGather() const {
    const std::vector<int64_t>& counts = collective.counts;
    if (std::ssize(counts) != share.ranks ||
        std::reduce(counts.begin(), counts.end()) != collective.count) {
      return engine::Invalid("the counts of ", counts.size(), " ranks do not make up ",
                             collective.count, " elements on ", share.ranks);
    }
    if (std::ranges::count(counts, counts[0]) == share.ranks) {
      return api.Check(api.all_gather(in, out, Bytes(counts[0]), kBytes, comm, stream),
                       "ncclAllGather");
    }
    // Broadcasts use the rings that exist. Sends would connect every pair of ranks.
    std::byte* part = out;
    for (int root = 0; root < share.ranks; part += Bytes(counts[root++])) {
      if (counts[root] > 0) BRAID_RETURN_IF_ERROR(Broadcast(root, part, Bytes(counts[root])));
    }
    return absl::OkStatus();
  }

  absl::Status Send(int peer, const std::byte* source) const {
    return api.Check(api.send(source, Bytes(collective.count), kBytes, peer, comm, stream),
                     "ncclSend");
  }

  absl::Status Recv(int peer, std::byte* target) const {
    return api.Check(api.recv(target, Bytes(collective.count), kBytes, peer, comm, stream),
                     "ncclRecv");
  }

  // ncclAlltoAll does the same, but only from release 2.28.
  absl::Status AllToAll() const {
    for (int peer = 0; peer < share.ranks; ++peer) {
      BRAID_RETURN_IF_ERROR(Send(peer, in + peer * Bytes(collective.count)));
      BRAID_RETURN_IF_ERROR(Recv(peer, out + peer * Bytes(collective.count)));
    }
    return absl::OkStatus();
  }

  absl::Status Make() const {
    switch (collective.kind) {
      case Collective::kAllGather:
        return AllGather();
      case Collective::kBroadcast:
        return Broadcast(collective.peer, out, Bytes(collective.count));
      case Collective::kAllToAll:
        return AllToAll();
      case Collective::kSend:
        return Send(collective.peer, in);
      case Collective::kRecv:
        return Recv(collective.peer, out);
      default:
        return Reduce();
    }
  }

  size_t Bytes(int64_t count) const { return count * DTypeSize(collective.dtype); }

  const NcclApi& api;
  ncclComm_t comm;
  engine::Share share;
  const Collective& collective;
  const std::byte* in;
  std::byte* out;
  cudaStream_t stream;
};

}  // namespace

absl::Status Issue(const NcclApi& api, ncclComm_t comm, engine::Share share,
                   const Request& request) {
  const Collective& collective = request.collective;
  if (collective.peer < 0 || collective.peer >= share.ranks ||
      (collective.is_pairwise() && collective.peer == share.rank)) {
    return engine::Invalid("rank ", share.rank, " of ", share.ranks, " has no peer ",
                           collective.peer);
  }
  return Calls{api, comm, share, collective, request.in, request.out, request.stream()}.Make();
}

absl::Status InGroup(const NcclApi& api, ncclComm_t comm, GroupedCalls calls) {
  BRAID_RETURN_IF_ERROR(api.Check(api.group_start(), "ncclGroupStart"));
  absl::Status status = calls(comm);
  // Also after a failure, or the group would swallow this thread's later calls.
  status.Update(api.Check(api.group_end(), "ncclGroupEnd"));
  return status;
}

}  // namespace braid::nccl
