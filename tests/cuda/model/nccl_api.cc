// NCCL's functions, for non-blocking communicators within one process. What a call leaves in
// progress happens only when ncclCommGetAsyncError has been asked often enough.

#include <unistd.h>

#include <cstring>

#include "absl/base/no_destructor.h"
#include "comm/nccl/api.h"
#include "tests/cuda/model/nccl_faults.h"
#include "tests/cuda/model/nccl_state.h"

namespace braid::cuda::model {
namespace {

struct Library {
  std::set<ncclComm_t> comms;
  std::vector<std::shared_ptr<Clique>> cliques;  // By Id::serial.
};

Library& TheLibrary() {
  static absl::NoDestructor<Library> library;
  return *library;
}

struct Id {
  int64_t process;
  size_t serial;
};

struct OpenGroup {
  int depth = 0;
  std::vector<ncclComm_t> members = {};
  ncclResult_t error = ncclSuccess;
};

thread_local OpenGroup group;

template <class Body>
ncclResult_t NcclCall(std::string_view function, Body body) {
  Machine& machine = Machine::Get();
  const std::scoped_lock lock(machine.mutex);
  auto result = static_cast<ncclResult_t>(machine.Enter(function));
  if (result == ncclSuccess) result = body(machine);
  if (group.depth > 0 && result != ncclSuccess && result != ncclInProgress) group.error = result;
  return result;
}

bool MayUse(Machine& machine, ncclComm_t comm) {
  return machine.Require(TheLibrary().comms.contains(comm), "no such communicator") &&
         machine.Require(
             comm->grouping == std::thread::id() || comm->grouping == std::this_thread::get_id(),
             "two threads used a communicator at once");
}

bool IsReady(Machine& machine, ncclComm_t comm) {
  return MayUse(machine, comm) &&
         machine.Require(comm->task == ncclComm::kNone,
                         "a communicator was called while it was in progress");
}

void Join(ncclComm_t comm) {
  if (comm->grouping == std::thread::id()) group.members.push_back(comm);
  comm->grouping = std::this_thread::get_id();
}

ncclResult_t CloseGroup(Machine& machine) {
  const OpenGroup closed = std::exchange(group, {});
  const auto starts = std::ranges::count(closed.members, ncclComm::kStarting, &ncclComm::task);
  ncclResult_t error = closed.error;
  if (!machine.Require(starts == 0 || starts == std::ssize(closed.members),
                       "a group mixes initialization and collectives")) {
    error = ncclInvalidUsage;
  }
  for (ncclComm_t comm : closed.members) {
    comm->grouping = {};
    comm->polls_left = static_cast<int>(machine.random() % 3);
    if (error != ncclSuccess) {
      comm->operations.clear();
      comm->error = error;
    } else if (comm->task == ncclComm::kStarting) {
      comm->clique->devices[comm->rank] = comm->device;
    } else {
      comm->task = ncclComm::kLaunching;
      Link(*comm);
    }
  }
  if (error != ncclSuccess) return error;
  return closed.members.empty() ? ncclSuccess : ncclInProgress;
}

ncclResult_t GroupStart() {
  return NcclCall("ncclGroupStart", [](Machine& /*machine*/) {
    ++group.depth;
    return ncclSuccess;
  });
}

// It closes the group even when it fails.
ncclResult_t GroupEnd() {
  NcclCall("ncclGroupEnd", [](Machine& /*machine*/) { return ncclSuccess; });
  // Gives another thread the chance to be caught using a member.
  std::this_thread::yield();
  Machine& machine = Machine::Get();
  const std::scoped_lock lock(machine.mutex);
  if (!machine.Require(group.depth > 0, "no group is open")) return ncclInvalidUsage;
  return --group.depth > 0 ? ncclSuccess : CloseGroup(machine);
}

ncclResult_t UniqueId(ncclUniqueId* out) {
  return NcclCall("ncclGetUniqueId", [&](Machine& /*machine*/) {
    const Id id = {getpid(), TheLibrary().cliques.size()};
    TheLibrary().cliques.push_back(std::make_shared<Clique>());
    // At the end, so that an id which was cut short names nothing.
    *out = {};
    std::memcpy(std::end(out->internal) - sizeof(id), &id, sizeof(id));
    return ncclSuccess;
  });
}

ncclResult_t Init(ncclComm_t* out, int ranks, ncclUniqueId unique, int rank, ncclConfig_t* config) {
  *out = nullptr;
  return NcclCall("ncclCommInitRankConfig", [&](Machine& machine) {
    Id id = {};
    std::memcpy(&id, std::end(unique.internal) - sizeof(id), sizeof(id));
    if (!machine.Require(id.process != 0, "no such id")) return ncclInvalidArgument;
    if (id.process != getpid()) return ncclSystemError;  // The model reaches no other process.
    const std::shared_ptr<Clique> clique = TheLibrary().cliques[id.serial];
    if (clique->ranks == 0) clique->ranks = ranks;
    const ncclConfig_t initial = NCCL_CONFIG_INITIALIZER;
    if (!machine.Require(
            config != nullptr && config->magic == initial.magic && config->blocking == 0,
            "only a non-blocking communicator can be aborted safely") ||
        !machine.Require(
            ranks == clique->ranks && rank >= 0 && rank < ranks && !clique->devices.contains(rank),
            "ranks differ in their number, or two have one rank") ||
        !machine.Require(
            group.depth > 0 || clique->ungrouped_starters.insert(std::this_thread::get_id()).second,
            "one thread initialized several ranks outside a group")) {
      return ncclInvalidArgument;
    }
    *out = new ncclComm{clique, rank, Machine::CurrentDevice()};
    TheLibrary().comms.insert(*out);
    machine.other_objects.insert(*out);
    Join(*out);
    return group.depth > 0 ? ncclInProgress : CloseGroup(machine);
  });
}

// Whether the task is over.
bool Work(Machine& machine, ncclComm& comm) {
  Clique& clique = *comm.clique;
  switch (comm.task) {
    case ncclComm::kStarting: {
      if (std::ssize(clique.devices) < clique.ranks) return false;
      std::set<int> devices;
      for (const auto& [rank, device] : clique.devices) devices.insert(device);
      if (!machine.Require(std::ssize(devices) == clique.ranks, "two ranks share a GPU")) {
        comm.error = ncclInvalidUsage;
      }
      return true;
    }
    case ncclComm::kLaunching:
      if (!Link(comm)) return false;
      LaunchKernel(machine, comm);
      return true;
    case ncclComm::kFinalizing:
      return comm.kernels.empty() && std::ssize(clique.finished) == clique.ranks;
    default:
      return true;
  }
}

ncclResult_t AsyncError(ncclComm_t comm, ncclResult_t* state) {
  return NcclCall("ncclCommGetAsyncError", [&](Machine& machine) {
    if (!MayUse(machine, comm)) return ncclInvalidArgument;
    if (comm->polls_left > 0) {
      --comm->polls_left;
    } else if (comm->error == ncclSuccess && Work(machine, *comm)) {
      comm->task = ncclComm::kNone;
    }
    *state =
        comm->error == ncclSuccess && comm->task != ncclComm::kNone ? ncclInProgress : comm->error;
    return ncclSuccess;
  });
}

ncclResult_t Finalize(ncclComm_t comm) {
  return NcclCall("ncclCommFinalize", [&](Machine& machine) {
    if (!IsReady(machine, comm) || !machine.Require(!comm->finalized, "finalized twice")) {
      return ncclInvalidArgument;
    }
    comm->finalized = true;
    comm->task = ncclComm::kFinalizing;
    comm->clique->finished.insert(comm->rank);
    return ncclInProgress;
  });
}

void Free(Machine& machine, ncclComm_t comm) {
  comm->clique->finished.insert(comm->rank);
  std::erase(group.members, comm);
  TheLibrary().comms.erase(comm);
  machine.other_objects.erase(comm);
  delete comm;
}

ncclResult_t Destroy(ncclComm_t comm) {
  return NcclCall("ncclCommDestroy", [&](Machine& machine) {
    if (!IsReady(machine, comm) ||
        !machine.Require(comm->finalized, "destroying before finalizing can block for good")) {
      return ncclInvalidArgument;
    }
    Free(machine, comm);
    return ncclSuccess;
  });
}

ncclResult_t Abort(ncclComm_t comm) {
  return NcclCall("ncclCommAbort", [&](Machine& machine) {
    if (!MayUse(machine, comm)) return ncclInvalidArgument;
    AbortKernels(machine, *comm);
    Free(machine, comm);
    return ncclSuccess;
  });
}

ncclResult_t Add(std::string_view function, ncclComm_t comm, Operation operation) {
  return NcclCall(function, [&](Machine& machine) {
    if (!IsReady(machine, comm)) return ncclInvalidArgument;
    if (comm->error != ncclSuccess) return comm->error;
    if (!machine.Require(!comm->finalized, "a communicator was used after it was finalized") ||
        !Admit(machine, *comm, operation)) {
      return ncclInvalidArgument;
    }
    comm->operations.push_back(std::move(operation));
    Join(comm);
    return group.depth > 0 ? ncclSuccess : CloseGroup(machine);
  });
}

ncclResult_t AllReduce(const void* source, void* target, size_t count, ncclDataType_t type,
                       ncclRedOp_t reduction, ncclComm_t comm, cudaStream_t stream) {
  return Add("ncclAllReduce", comm,
             {Operation::kAllReduce, source, target, count, type, reduction, 0, stream});
}

ncclResult_t AllGather(const void* source, void* target, size_t count, ncclDataType_t type,
                       ncclComm_t comm, cudaStream_t stream) {
  return Add("ncclAllGather", comm,
             {Operation::kAllGather, source, target, count, type, ncclSum, 0, stream});
}

ncclResult_t ReduceScatter(const void* source, void* target, size_t count, ncclDataType_t type,
                           ncclRedOp_t reduction, ncclComm_t comm, cudaStream_t stream) {
  return Add("ncclReduceScatter", comm,
             {Operation::kReduceScatter, source, target, count, type, reduction, 0, stream});
}

ncclResult_t Broadcast(const void* source, void* target, size_t count, ncclDataType_t type,
                       int root, ncclComm_t comm, cudaStream_t stream) {
  return Add("ncclBroadcast", comm,
             {Operation::kBroadcast, source, target, count, type, ncclSum, root, stream});
}

ncclResult_t Send(const void* source, size_t count, ncclDataType_t type, int peer, ncclComm_t comm,
                  cudaStream_t stream) {
  return Add("ncclSend", comm,
             {Operation::kSend, source, nullptr, count, type, ncclSum, peer, stream});
}

ncclResult_t Recv(void* target, size_t count, ncclDataType_t type, int peer, ncclComm_t comm,
                  cudaStream_t stream) {
  return Add("ncclRecv", comm,
             {Operation::kRecv, nullptr, target, count, type, ncclSum, peer, stream});
}

ncclResult_t Version(int* version) {
  *version = NCCL_VERSION_CODE;
  return ncclSuccess;
}

}  // namespace

void StallNccl(int device) { BreakNccl(device, ncclSuccess); }

void BreakNccl(int device, int error) {
  const std::scoped_lock lock(Machine::Get().mutex);
  for (ncclComm_t comm : TheLibrary().comms) {
    if (comm->device != device) continue;
    comm->stalled = true;
    comm->error = static_cast<ncclResult_t>(error);
  }
}

}  // namespace braid::cuda::model

namespace braid::nccl {

absl::StatusOr<NcclApi> InstalledNccl() {
  namespace model = cuda::model;
  return NcclApi{.version = model::Version,
                 .error_text = [](ncclResult_t /*result*/) { return "a modelled error"; },
                 .last_error = [](ncclComm_t /*comm*/) { return ""; },
                 .unique_id = model::UniqueId,
                 .init = model::Init,
                 .async_error = model::AsyncError,
                 .finalize = model::Finalize,
                 .destroy = model::Destroy,
                 .abort = model::Abort,
                 .group_start = model::GroupStart,
                 .group_end = model::GroupEnd,
                 .all_reduce = model::AllReduce,
                 .all_gather = model::AllGather,
                 .reduce_scatter = model::ReduceScatter,
                 .broadcast = model::Broadcast,
                 .send = model::Send,
                 .recv = model::Recv};
}

}  // namespace braid::nccl
