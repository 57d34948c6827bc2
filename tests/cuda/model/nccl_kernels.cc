// What the modelled NCCL does on a stream. An input is read at the earliest moment and must not
// change until the latest, and an output is NaNs between the two.

#include <algorithm>
#include <cstring>
#include <functional>
#include <tuple>
#include <type_traits>

#include "tests/cuda/model/arithmetic.h"
#include "tests/cuda/model/nccl_state.h"

namespace braid::cuda::model {
namespace {

// Calls `visit` with an element of the type, and returns false for one that is not modelled.
template <class Visit>
bool WithType(ncclDataType_t type, Visit visit) {
  const auto test = [&]<class T>(ncclDataType_t name, T element) {
    if (name == type) visit(element);
    return name == type;
  };
  return test(ncclInt8, int8_t{}) || test(ncclUint8, uint8_t{}) || test(ncclInt32, int32_t{}) ||
         test(ncclUint32, uint32_t{}) || test(ncclInt64, int64_t{}) ||
         test(ncclUint64, uint64_t{}) || test(ncclFloat16, __half{}) ||
         test(ncclBfloat16, __nv_bfloat16{}) || test(ncclFloat32, float{}) ||
         test(ncclFloat64, double{});
}

// A NaN wins min and max only from rank 0. Every step rounds, or wraps, to the element type. A mean
// of floats scales each by 1/n first.
template <class T>
T Reduce(const std::vector<T>& elements, ncclRedOp_t reduction) {
  if (reduction == ncclMin) return *std::ranges::min_element(elements, std::less<T>());
  if (reduction == ncclMax) return *std::ranges::max_element(elements, std::less<T>());
  if constexpr (std::is_integral_v<T>) {
    uint64_t sum = 0;
    for (const T element : elements) sum += static_cast<uint64_t>(element);
    return static_cast<T>(sum) / static_cast<T>(reduction == ncclAvg ? elements.size() : 1);
  } else {
    using Wide = std::conditional_t<std::is_same_v<T, double>, double, float>;
    const auto rounded = [](Wide value) { return static_cast<Wide>(static_cast<T>(value)); };
    const Wide scale = reduction == ncclAvg ? rounded(Wide{1} / elements.size()) : 1;
    Wide sum = -0.0F;
    for (const T element : elements)
      sum = rounded(sum + rounded(scale * static_cast<Wide>(element)));
    return static_cast<T>(sum);
  }
}

Bytes Reduced(const std::vector<Arrival>& all) {
  const Operation& first = *all[0].operation;
  Bytes result(first.input.size());
  WithType(first.type, [&]<class T>(T /*element*/) {
    std::vector<T> elements(all.size());
    for (size_t at = 0; at < result.size(); at += sizeof(T)) {
      for (size_t rank = 0; rank < all.size(); ++rank) {
        std::memcpy(static_cast<void*>(&elements[rank]), &all[rank].operation->input[at],
                    sizeof(T));
      }
      const T reduced = Reduce(elements, first.reduction);
      std::memcpy(&result[at], &reduced, sizeof(T));
    }
  });
  return result;
}

void Deliver(Machine& machine, const Arrival& arrival, Bytes result) {
  arrival.operation->result = std::move(result);
  if (std::ranges::all_of(arrival.kernel->operations,
                          [](const Operation& each) { return each.result.has_value(); })) {
    *arrival.kernel->released = machine.ticks;
    machine.progress.notify_all();
  }
}

bool IsWaiting(const std::deque<Arrival>& queue) {
  return !queue.empty() && !queue.front().kernel->aborted;
}

// NCCL itself notices no mismatch: it hangs, or mixes up the data. Here they stay where they are.
void MatchCollective(Machine& machine, Clique& clique) {
  std::vector<Arrival> all;
  for (int rank = 0; rank < clique.ranks; ++rank) {
    if (!IsWaiting(clique.collectives[rank])) return;
    all.push_back(clique.collectives[rank].front());
  }
  const auto signature = [](const Arrival& arrival) {
    const Operation& o = *arrival.operation;
    return std::tuple(o.kind, o.count, o.type, o.reduction, o.peer);
  };
  if (!machine.Require(std::ranges::count(all, signature(all[0]), signature) == clique.ranks,
                       "ranks differ in a collective's order, count, type, reduction or root")) {
    return;
  }
  const Operation& first = *all[0].operation;
  Bytes whole;
  if (first.kind == Operation::kAllReduce || first.kind == Operation::kReduceScatter) {
    whole = Reduced(all);
  } else {
    // Only the root of a broadcast has an input.
    for (const Arrival& each : all) {
      whole.insert(whole.end(), each.operation->input.begin(), each.operation->input.end());
    }
  }
  for (int rank = 0; rank < clique.ranks; ++rank) {
    const auto begin =
        whole.begin() + (first.kind == Operation::kReduceScatter ? rank * first.target_bytes : 0);
    Deliver(machine, all[rank], Bytes(begin, begin + first.target_bytes));
    clique.collectives[rank].pop_front();
  }
}

void MatchPair(Machine& machine, Clique& clique, std::pair<int, int> link) {
  std::deque<Arrival>& sends = clique.sends[link];
  std::deque<Arrival>& recvs = clique.recvs[link];
  if (!IsWaiting(sends) || !IsWaiting(recvs)) return;
  const Operation& send = *sends.front().operation;
  const Operation& recv = *recvs.front().operation;
  if (!machine.Require(send.count == recv.count && send.type == recv.type,
                       "a send and its receive differ in count or type")) {
    return;
  }
  Deliver(machine, recvs.front(), send.input);
  Deliver(machine, sends.front(), {});
  sends.pop_front();
  recvs.pop_front();
}

std::pair<int, int> LinkOf(const Operation& operation, int rank) {
  return operation.kind == Operation::kSend ? std::pair(rank, operation.peer)
                                            : std::pair(operation.peer, rank);
}

bool HasMemory(Machine& machine, int device, const Operation& o) {
  return machine.Require(
      (o.source_bytes == 0 || machine.Reaches(device, o.source, o.source_bytes)) &&
          (o.target_bytes == 0 || machine.Reaches(device, o.target, o.target_bytes)),
      "NCCL was given memory that its device cannot reach");
}

bool Overlap(const void* a, int64_t a_bytes, const void* b, int64_t b_bytes) {
  const auto distance = reinterpret_cast<intptr_t>(b) - reinterpret_cast<intptr_t>(a);
  return a_bytes > 0 && b_bytes > 0 && distance < a_bytes && -distance < b_bytes;
}

void Arrive(Machine& machine, ncclComm& comm, const std::shared_ptr<NcclKernel>& kernel) {
  // Two such kernels can each keep the other's peers off their GPUs.
  machine.Require(++machine.running_nccl_kernels[comm.device] == 1,
                  "communicators that share a GPU ran in no fixed order");
  for (Operation& operation : kernel->operations) {
    if (!HasMemory(machine, comm.device, operation)) return;
    const auto* source = static_cast<const std::byte*>(operation.source);
    operation.input.assign(source, source + operation.source_bytes);
  }
  for (const Operation& operation : kernel->operations) {
    std::fill_n(static_cast<std::byte*>(operation.target), operation.target_bytes, std::byte{0xFF});
  }
  if (comm.stalled) return;
  Clique& clique = *comm.clique;
  for (Operation& operation : kernel->operations) {
    if (operation.is_pairwise()) {
      const std::pair<int, int> link = LinkOf(operation, comm.rank);
      (operation.kind == Operation::kSend ? clique.sends : clique.recvs)[link].push_back(
          {kernel, &operation});
      MatchPair(machine, clique, link);
    } else {
      clique.collectives[comm.rank].push_back({kernel, &operation});
      MatchCollective(machine, clique);
    }
  }
}

void Finish(Machine& machine, int device, const NcclKernel& kernel) {
  for (const Operation& o : kernel.operations) {
    if (!HasMemory(machine, device, o)) return;
    machine.Require(
        Overlap(o.source, o.source_bytes, o.target, o.target_bytes) ||
            std::equal(o.input.begin(), o.input.end(), static_cast<const std::byte*>(o.source)),
        "a collective's input changed while it ran");
    std::ranges::copy(*o.result, static_cast<std::byte*>(o.target));
  }
}

}  // namespace

bool Admit(Machine& machine, const ncclComm& comm, Operation& o) {
  const int ranks = comm.clique->ranks;
  int64_t size = 0;
  if (!machine.Require(WithType(o.type, [&](auto element) { size = sizeof(element); }) &&
                           o.reduction < ncclNumOps && o.reduction != ncclProd && o.count > 0,
                       "this type, reduction or count is not modelled") ||
      !machine.Require(o.peer >= 0 && o.peer < ranks, "no such rank") ||
      !machine.IsLive(o.stream) ||
      !machine.Require(o.stream->device == comm.device && Machine::CurrentDevice() == comm.device,
                       "a communicator's device is not its stream's, or not current") ||
      !machine.Require(o.stream->capture == nullptr, "a captured collective is not modelled") ||
      !machine.Require(comm.operations.empty() || comm.operations[0].stream == o.stream,
                       "a group on several streams of one device is not modelled")) {
    return false;
  }
  const int64_t block = size * o.count;
  const bool reads =
      o.kind != Operation::kRecv && (o.kind != Operation::kBroadcast || o.peer == comm.rank);
  o.source_bytes = reads ? block * (o.kind == Operation::kReduceScatter ? ranks : 1) : 0;
  o.target_bytes =
      o.kind == Operation::kSend ? 0 : block * (o.kind == Operation::kAllGather ? ranks : 1);
  if (!HasMemory(machine, comm.device, o)) return false;

  const int64_t in_place = o.kind == Operation::kAllGather       ? -comm.rank * block
                           : o.kind == Operation::kReduceScatter ? comm.rank * block
                                                                 : 0;
  return machine.Require(IsAligned(o.source, size) && IsAligned(o.target, size),
                         "a collective's buffer is not aligned to its elements") &&
         machine.Require(!Overlap(o.source, o.source_bytes, o.target, o.target_bytes) ||
                             static_cast<const std::byte*>(o.source) + in_place == o.target,
                         "a collective's buffers overlap, and are not in place");
}

bool Link(ncclComm& comm) {
  Clique& clique = *comm.clique;
  for (const Operation& operation : comm.operations) {
    if (operation.is_pairwise()) {
      (operation.kind == Operation::kSend ? clique.used_sends : clique.used_recvs)
          .insert(LinkOf(operation, comm.rank));
    } else {
      clique.used_collectives.insert(comm.rank);
    }
  }
  return std::ranges::all_of(comm.operations, [&](const Operation& operation) {
    const std::pair<int, int> link = LinkOf(operation, comm.rank);
    return operation.is_pairwise()
               ? clique.used_sends.contains(link) && clique.used_recvs.contains(link)
               : std::ssize(clique.used_collectives) == clique.ranks;
  });
}

void LaunchKernel(Machine& machine, ncclComm& comm) {
  const auto kernel = std::make_shared<NcclKernel>(std::exchange(comm.operations, {}));
  cudaStream_t stream = kernel->operations[0].stream;
  if (!machine.IsLive(stream) || machine.lost) return;
  // A communicator's kernels run in turn, whatever their streams.
  if (!comm.kernels.empty()) stream->queue.push_back({.awaited = comm.kernels.back()->ended});
  comm.kernels.push_back(kernel);
  ++machine.queued_nccl_kernels;
  // An abort frees the communicator.
  machine.Enqueue(stream, [&machine, &comm, kernel] {
    if (!kernel->aborted) Arrive(machine, comm, kernel);
  });
  stream->queue.push_back({.awaited = kernel->released, .run = [&machine, &comm, kernel] {
                             *kernel->ended = machine.ticks;
                             if (kernel->aborted) return;
                             Finish(machine, comm.device, *kernel);
                             --machine.running_nccl_kernels[comm.device];
                             --machine.queued_nccl_kernels;
                             comm.kernels.pop_front();
                           }});
}

void AbortKernels(Machine& machine, ncclComm& comm) {
  for (const auto& kernel : comm.kernels) {
    kernel->aborted = true;
    *kernel->released = machine.ticks;
    --machine.queued_nccl_kernels;
  }
  if (!comm.kernels.empty()) machine.running_nccl_kernels[comm.device] = 0;
  machine.progress.notify_all();
}

}  // namespace braid::cuda::model
