#ifndef BRAID_ENGINE_CONTROL_SEGMENT_RUNNER_H_
#define BRAID_ENGINE_CONTROL_SEGMENT_RUNNER_H_

#include <map>
#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "engine/compile/segment.h"
#include "engine/control/value_pool.h"

namespace braid::engine {

// The plans that a run has replayed, each once, in order.
using Route = std::vector<std::shared_ptr<const Executable>>;

// One rank's part in a run of several, each of which follows the same host program.
class Seat {
 public:
  // Runs a segment that meets, together with the other ranks. All of them get the same status.
  virtual absl::Status RunTogether(ActiveRun run) = 0;

 protected:
  ~Seat() = default;
};

// What all the segments of one run share, on one rank.
struct RunContext {
  const RunOptions& options;
  Timeline* timeline = nullptr;
  Route* route = nullptr;
  Seat* seat = nullptr;  // Null for a lone rank.
};

// Runs a bound segment to its end.
absl::Status RunBound(ActiveRun run, Executor& executor, const RunContext& run_context);

// Runs segments one at a time, and holds the values that one hands to the next. Any thread may call
// it, and each call returns when its work has drained. Tensors must not outlive it.
class SegmentRunner {
 public:
  // Both must outlive this.
  SegmentRunner(CompileContext& context, Executor& executor)
      : context_(context),
        executor_(executor),
        pool_(context.device, context.options.memory_limit, context.options.cache_limit) {}

  ValuePool& pool() { return pool_; }

  std::unique_ptr<Segment> NewSegment(Graph graph, std::vector<Memory> states = {},
                                      const SegmentRole& role = {}) const;

  // The outputs stay on the device, unless `to_host` marks them.
  absl::StatusOr<std::vector<Tensor>> Run(Segment& segment, std::span<const Tensor> inputs,
                                          const std::vector<bool>& to_host,
                                          const RunContext& run_context);

  // These make a tensor row-major, where the host or the device reads it with no further copy.
  absl::Status BringToHost(Tensor& tensor, const RunContext& run_context);
  absl::Status BringToDevice(Tensor& tensor, const RunContext& run_context);

  // Waits for what the caller's stream holds, if the run has one.
  absl::Status AwaitCaller(const RunContext& run_context);

 private:
  absl::Status Copy(Tensor& tensor, bool to_host, const RunContext& run_context);

  CompileContext& context_;
  Executor& executor_;
  ValuePool pool_;
  std::mutex mutex_;
  std::map<DType, std::unique_ptr<Segment>> copiers_;
};

// The tensors under the names of a graph's inputs.
TensorMap NameInputs(const Graph& graph, std::span<const Tensor> tensors);

}  // namespace braid::engine

#endif  // BRAID_ENGINE_CONTROL_SEGMENT_RUNNER_H_
