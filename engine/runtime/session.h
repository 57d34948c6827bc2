#ifndef BRAID_ENGINE_RUNTIME_SESSION_H_
#define BRAID_ENGINE_RUNTIME_SESSION_H_

#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <vector>

#include "braid/session.h"
#include "engine/runtime/binding.h"
#include "engine/runtime/compiler.h"
#include "engine/runtime/executor.h"
#include "engine/runtime/host_evaluator.h"

namespace braid::engine {

// One rank of a session, on one device. With other ranks, only its Team may run it. Any number of
// threads may call it at once, and a run has finished when its call returns. A failed allocation on
// the host may throw.
class Session {
 public:
  // `source` is sorted, and its operators are supported. `backends` includes the CPU, which folds
  // constants. A `device` that is given takes the place of the one that the options name.
  static absl::StatusOr<std::unique_ptr<Session>> Create(const Graph& source,
                                                         const SessionOptions& options,
                                                         std::span<const Backend> backends,
                                                         std::unique_ptr<Device> device = nullptr,
                                                         const Membership& membership = {});

  // The graph after the rewrites that do not depend on shapes.
  const Graph& model() const { return model_; }
  Device& device() const { return *device_; }
  Executor& executor() { return executor_; }
  bool assigns_state() const { return assigns_state_; }

  // The result must not outlive the session.
  Compiler::Result Compile(const TensorMap& inputs);
  Compiler::Result CompileForShapes(const ShapeMap& shapes) { return compiler_.ForShapes(shapes); }

  Plan Describe(const Executable& executable, Place place) const;

  absl::StatusOr<TensorMap> Run(const TensorMap& inputs, const RunOptions& options = {});
  absl::Status RunInto(const TensorMap& inputs, const TensorMap& outputs,
                       const RunOptions& options = {});

  // A run that holds its frame.
  struct ActiveRun {
    FramePool::Lease frame = {};
    std::shared_ptr<const Executable> executable = nullptr;
  };

  // With `allocated`, the outputs are made there unless it has them, and `outputs` must refer to
  // the same map.
  absl::StatusOr<ActiveRun> Bind(const TensorMap& inputs, const TensorMap& outputs,
                                 TensorMap* allocated);

  // See Executor::Start. If `outputs` is empty, it gets new tensors. A graph that assigns state
  // runs to its end here. Either way Finish must follow a success, on any thread.
  absl::StatusOr<ActiveRun> Start(const TensorMap& inputs, TensorMap& outputs, void* stream);
  absl::Status Finish(ActiveRun run);

  absl::StatusOr<Tensor> AllocatePinned(DType dtype, std::span<const int64_t> shape);

 private:
  struct Parts;

  Session(Parts parts, const SessionOptions& options, const Membership& membership);

  absl::Status Execute(const TensorMap& inputs, const TensorMap& outputs, TensorMap* allocated,
                       const RunOptions& options);

  const std::unique_ptr<HostEvaluator> evaluator_;
  const std::unique_ptr<Device> device_;
  const std::unique_ptr<Watchdog> watchdog_;
  const Graph model_;
  const std::vector<Plan::Split> splits_;
  const Signature signature_;
  const bool assigns_state_;
  Compiler compiler_;
  Executor executor_;
  std::mutex state_mutex_;
};

}  // namespace braid::engine

#endif  // BRAID_ENGINE_RUNTIME_SESSION_H_
