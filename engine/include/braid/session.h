#ifndef BRAID_SESSION_H_
#define BRAID_SESSION_H_

#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <stop_token>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "braid/graph.h"
#include "braid/plan.h"
#include "braid/profile.h"
#include "braid/status.h"
#include "braid/tensor.h"

namespace braid {

struct DeviceInfo {
  std::string name;  // Such as "cpu:0" or "cuda:1"; only "cuda" for an unavailable back end.
  bool available = false;
  std::string description;  // The hardware, or why the back end is unavailable.
};

// Every device, and every back end that has none.
std::vector<DeviceInfo> ListDevices();

// What the products and convolutions of a float32 model may round their operands to. Inputs,
// outputs and sums stay float32. A device that would gain nothing by a type keeps float32. The
// integer types quantize the weights of matmuls while the session is created.
enum class Precision { kFloat32, kTf32, kFloat16, kBFloat16, kInt8, kInt4 };

// How a model that was written for one device is spread over several ranks. Every rank must be
// given the same inputs, and gets the whole outputs.
enum class Parallel {
  kNone,
  kData,      // Each rank computes some rows of the batch, which is the inputs' first axis.
  kTensor,    // Each rank holds and multiplies a share of the weights.
  kPipeline,  // Each rank holds and runs consecutive layers. Concurrent runs keep all ranks busy.
};

// An urgent run goes ahead of normal ones at their next step, also of those of sessions that share
// its device. Runs that assign state or communicate keep the order of their calls.
enum class Priority { kNormal, kUrgent };

enum class LogLevel { kInfo, kWarning };

class Session;

struct SessionOptions {
  // Such as "cpu" or "cuda:0". By default the first GPU, or else the CPU. With a list, such as
  // "cuda:0,cuda:1", each is a rank. Under MPI each process is one, and those on a machine take the
  // listed devices in turn.
  std::string devices = {};
  // The cores that a CPU device keeps busy. With 0, the ranks of a machine divide the cores and
  // CPU quotas that they have in common.
  int threads = 0;
  // Spread work over this many compute streams wherever the graph allows. With 0, a cost model
  // decides.
  int streams = 0;
  // A cap, in bytes, on the temporary memory of all runs together.
  std::optional<int64_t> memory_limit = {};
  // Runs of each priority in flight at once. Further calls wait their turn.
  int max_concurrent_runs = 4;
  // Intermediate values to return after the graph's own outputs.
  std::vector<std::string> keep = {};
  // The defaulted inputs that runs will supply. All others are compiled in as constants.
  std::vector<std::string> overrides = {};
  Precision precision = Precision::kFloat32;
  // Use the CPU, with a warning, for what a GPU cannot do. If false, that is an error.
  bool fallback = true;
  // On a GPU, replay a plan that has run before as one CUDA Graph.
  bool capture = true;
  // On a GPU, compile each chain of element-wise operators into one kernel. By default this happens
  // where NVRTC is present. With true, its absence also prints a warning.
  std::optional<bool> fuse = {};
  Parallel parallel = Parallel::kNone;
  // Fails a run that takes longer from its call, apart from its own planning and from what RunAsync
  // has left on a lone GPU's `stream`, and ends any wait for another rank. By default only the
  // latter ends, after five minutes.
  std::optional<std::chrono::duration<double>> timeout = {};
  // The address of an MPI_Comm, whose processes all create this session and are its ranks. Without
  // it, a graph that communicates uses the processes that mpiexec started, if it did.
  const void* mpi_communicator = nullptr;
  // A file that Tune wrote. One that is damaged, or is for other hardware, gives a warning and the
  // defaults.
  std::string tuning_file = {};
  // A session of one rank, whose device, workers, streams and temporary memory this one also uses.
  // The limits on memory and on runs in flight then cover both together. Either may be destroyed
  // first.
  const Session* share_with = nullptr;
  // Receives the session's messages, on any thread. It must not throw or call the session. Without
  // it, warnings go to standard error.
  std::function<void(LogLevel, std::string_view)> log = {};
  // Random operators draw anew in every run. Sessions with one seed make the same sequence of
  // runs; without it, each session has its own.
  std::optional<uint64_t> seed = {};
  // The graph's outputs that runs return, in this order. What only the others need is never
  // computed. By default, all of them.
  std::vector<std::string> outputs = {};
  // A cap, in bytes, on what each rank keeps for shapes that may come again: prepared kernels,
  // plans and the constants that shapes determine. The least recently used go first.
  int64_t cache_limit = int64_t{128} << 20;
  // Above 1, runs that wait at the same time are merged along their inputs' first axis, up to this
  // many into one. Create fails unless inference proves the rows independent.
  int max_batch = 1;
};

struct RunOptions {
  // Receives the run's timeline as Chrome trace JSON, which Perfetto opens.
  std::string* trace = nullptr;
  // The run's times are added to it, unless the run fails.
  Profile* profile = nullptr;
  // A cudaStream_t of the session's GPU. The run reads tensors on the GPU, and pinned ones, only
  // after the work that is queued there now.
  std::optional<void*> stream = {};
  // These end the run early, also while it waits, with kCancelled and kDeadlineExceeded. It changes
  // no state, and its outputs hold garbage. A step that has begun is not interrupted.
  std::stop_token stop = {};
  std::optional<std::chrono::steady_clock::time_point> deadline = {};
  Priority priority = Priority::kNormal;
};

struct AsyncOptions {
  // Buffers for all the outputs, as for RunInto. When empty, the run allocates them.
  TensorMap outputs = {};
  // Called once, on a thread of the session, before the run counts as done. It may call Run and
  // RunAsync, but must not throw or wait for a PendingRun of the same session.
  std::function<void(const StatusOr<TensorMap>&)> on_done = {};
  // As in RunOptions, and work that is queued there afterwards sees the outputs that are on the GPU
  // or pinned. The calling thread enqueues such a run, so it waits if the shapes are new, no more
  // runs fit, or the graph assigns state, communicates, falls back to the CPU or has several
  // segments.
  std::optional<void*> stream = {};
  // As in RunOptions. A run that has been left on a `stream` no longer heeds them.
  std::stop_token stop = {};
  std::optional<std::chrono::steady_clock::time_point> deadline = {};
  Priority priority = Priority::kNormal;
};

// The bytes that a session holds now, on all its ranks in this process.
struct MemoryUsage {
  int64_t constants = 0;  // The weights that its plans read, in the layouts that they read them in.
  int64_t state = 0;
  int64_t temporaries = 0;  // The arenas of its runs, and of the sessions that it shares with.
  int64_t caches = 0;       // Prepared kernels and plans. See SessionOptions::cache_limit.

  int64_t total() const { return constants + state + temporaries + caches; }
};

// A run that RunAsync started. Dropping the handle does not stop the run.
class PendingRun {
 public:
  bool done() const;
  // Blocks until the run is done. Any thread may call it, any number of times.
  StatusOr<TensorMap> Wait() const;

 private:
  friend class Session;
  struct Rep;

  explicit PendingRun(std::shared_ptr<Rep> rep) : rep_(std::move(rep)) {}

  std::shared_ptr<Rep> rep_;
};

// A graph made ready for its devices. Any number of threads may call one session at once; with
// several ranks their runs start in the order of the calls, which each process must keep the same.
// A failed run leaves it usable, unless a device or a rank was lost. Destruction waits for runs
// that RunAsync started. In a child of fork() an inherited session only returns errors.
class Session {
 public:
  static StatusOr<Session> Create(const Graph& graph, const SessionOptions& options = {});

  Session(Session&&) noexcept;
  Session& operator=(Session&&) noexcept;
  ~Session();

  const std::vector<ValueInfo>& inputs() const;
  const std::vector<ValueInfo>& outputs() const;
  // Where the session runs in this process, such as "cpu:0" or "cuda:0,cuda:1".
  const std::string& devices() const;
  // The first rank of this process, and the number in all processes.
  int rank() const;
  int ranks() const;

  // An uninitialized host tensor that the session's GPU reads and writes with no further copy. For
  // a CPU it is an ordinary one. It may outlive the session.
  StatusOr<Tensor> AllocatePinned(DType dtype, const std::vector<int64_t>& shape) const;

  // An uninitialized tensor in the memory of the session's first device, for values that go from
  // one run to the next. It may outlive the session.
  StatusOr<Tensor> Allocate(DType dtype, const std::vector<int64_t>& shape) const;

  // Plans every bucket of shapes from `smallest` to `largest`, packs the weights and reserves the
  // memory of one run, so that no request in that range waits for those. Inputs with a fixed shape
  // may be left out. It runs nothing, and fails where a shape in the graph depends on data.
  Status Warmup(const ShapeMap& smallest, const ShapeMap& largest) const;

  MemoryUsage memory() const;

  // How often the session has scheduled and placed a plan. Shapes of one bucket share theirs.
  int64_t plans_built() const;

  // The plan for these inputs, and with it the outputs' sizes. Also readies the session for them.
  // No cache grows in place in it. It holds the ranks of this process, and waits for no other.
  // Where data settles a size or a branch, all but the graph's last segment have to run; no state
  // changes.
  StatusOr<Plan> PlanFor(const TensorMap& inputs) const;
  // The same from shapes alone; inputs with a fixed shape may be left out. Fails where a shape in
  // the graph depends on data.
  StatusOr<Plan> PlanForShapes(const ShapeMap& shapes) const;

  // Returns the outputs, in graph order, when they can be read. Row-major, aligned inputs are read
  // where they lie; others are copied first. All ranks of this process get these inputs, and the
  // outputs are those of the first.
  StatusOr<TensorMap> Run(const TensorMap& inputs, const RunOptions& options = {}) const;

  // The same with inputs and outputs for each rank of this process.
  StatusOr<std::vector<TensorMap>> RunEach(const std::vector<TensorMap>& inputs,
                                           const RunOptions& options = {}) const;

  // Writes every output into the caller's tensor of that name, which must have the right type and
  // shape and overlap no other. The exception is a cache that grows in place: an output that
  // concatenates an input with more may begin with that input's very elements. With shapes that the
  // session has seen, and a graph of one segment, this allocates nothing.
  Status RunInto(const TensorMap& inputs, const TensorMap& outputs,
                 const RunOptions& options = {}) const;

  // Queues a run and returns at once. Borrowed memory must stay untouched until it is done. Runs
  // that assign state or communicate happen in the order of the calls, those of Run included.
  PendingRun RunAsync(TensorMap inputs, AsyncOptions options = {}) const;

 private:
  struct Rep;

  explicit Session(std::unique_ptr<Rep> rep);

  std::unique_ptr<Rep> rep_;
};

// Ranks that need not exist.
struct Cluster {
  int ranks = 1;                        // Up to 64, each like the first device of the options.
  double link_bytes_per_second = 25e9;  // In each direction, for each rank.
};

// Plans and verifies all the ranks of a cluster, and predicts their time. It communicates nothing.
StatusOr<Plan> PredictPlan(const Graph& graph, const ShapeMap& shapes,
                           const SessionOptions& options, const Cluster& cluster);

}  // namespace braid

#endif  // BRAID_SESSION_H_
