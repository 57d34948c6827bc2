// The state behind the modelled NCCL. Everything needs the machine's mutex.

#ifndef BRAID_TESTS_CUDA_MODEL_NCCL_STATE_H_
#define BRAID_TESTS_CUDA_MODEL_NCCL_STATE_H_

#include <nccl.h>

#include <deque>
#include <map>
#include <memory>
#include <set>
#include <thread>
#include <utility>
#include <vector>

#include "tests/cuda/model/machine.h"

namespace braid::cuda::model {

using Bytes = std::vector<std::byte>;

// One call of a collective, or of ncclSend or ncclRecv.
struct Operation {
  enum Kind { kAllReduce, kAllGather, kReduceScatter, kBroadcast, kSend, kRecv };

  bool is_pairwise() const { return kind == kSend || kind == kRecv; }

  Kind kind = kAllReduce;
  const void* source = nullptr;
  void* target = nullptr;
  size_t count = 0;
  ncclDataType_t type = ncclUint8;
  ncclRedOp_t reduction = ncclSum;
  int peer = 0;  // Or the root.
  cudaStream_t stream = nullptr;

  int64_t source_bytes = 0;
  int64_t target_bytes = 0;
  Bytes input = {};                  // What the source held when the stream got here.
  std::optional<Bytes> result = {};  // Once the peers have got here too.
};

// What one group asks of one communicator. It holds its stream until every operation has a result.
struct NcclKernel {
  std::vector<Operation> operations;
  Mark released = std::make_shared<std::optional<int64_t>>();
  Mark ended = std::make_shared<std::optional<int64_t>>();
  bool aborted = false;
};

// An operation that its stream has reached.
struct Arrival {
  std::shared_ptr<NcclKernel> kernel;
  Operation* operation;
};

// The communicators that share an id.
struct Clique {
  int ranks = 0;
  std::map<int, int> devices = {};  // By rank.
  std::set<std::thread::id> ungrouped_starters = {};
  std::set<int> finished = {};  // Ranks that were finalized or aborted.
  // Links are made on first use, by the hosts at both ends.
  std::set<int> used_collectives = {};
  std::set<std::pair<int, int>> used_sends = {};  // From, to.
  std::set<std::pair<int, int>> used_recvs = {};

  std::map<int, std::deque<Arrival>> collectives = {};
  std::map<std::pair<int, int>, std::deque<Arrival>> sends = {};
  std::map<std::pair<int, int>, std::deque<Arrival>> recvs = {};
};

}  // namespace braid::cuda::model

struct ncclComm {
  // What it does in the background. Only a poll moves that on.
  enum Task { kNone, kStarting, kLaunching, kFinalizing };

  std::shared_ptr<braid::cuda::model::Clique> clique;
  int rank = 0;
  int device = 0;
  Task task = kStarting;
  int polls_left = 0;
  bool finalized = false;
  bool stalled = false;
  ncclResult_t error = ncclSuccess;
  std::thread::id grouping = {};  // The thread whose open group holds it.
  std::vector<braid::cuda::model::Operation> operations = {};                // On no stream yet.
  std::deque<std::shared_ptr<braid::cuda::model::NcclKernel>> kernels = {};  // Not yet ended.
};

namespace braid::cuda::model {

// Checks the arguments, and fills in the sizes. False after a violation.
bool Admit(Machine& machine, const ncclComm& comm, Operation& operation);

// Notes the links that the communicator's operations need. Whether all their other ends have too.
bool Link(ncclComm& comm);

// Puts the communicator's operations on their stream.
void LaunchKernel(Machine& machine, ncclComm& comm);

// Makes its kernels end as soon as they are reached, with their outputs unwritten.
void AbortKernels(Machine& machine, ncclComm& comm);

}  // namespace braid::cuda::model

#endif  // BRAID_TESTS_CUDA_MODEL_NCCL_STATE_H_
