#ifndef BRAID_ENGINE_SESSION_RANK_SESSION_H_
#define BRAID_ENGINE_SESSION_RANK_SESSION_H_

#include <atomic>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "braid/session.h"
#include "engine/graph/name_hints.h"
#include "engine/session/device_runtime.h"
#include "engine/session/variant.h"

namespace braid::engine {

// One rank of a session, on one device. With other ranks, only its Session may run it. Any number
// of threads may call it at once, unless it assigns state, and a run has finished when its call
// returns. A failed allocation on the host may throw.
class RankSession {
 public:
  // `source` is sorted, and its operators are supported. `backends` includes the CPU, which folds
  // constants. A `device` that is given takes the place of the one that the options name, and a
  // `chooser` that of their tuning file.
  static absl::StatusOr<std::unique_ptr<RankSession>> Create(
      const Graph& source, const SessionOptions& options, std::span<const Backend> backends,
      std::unique_ptr<Device> device = nullptr, const RankInfo& rank_info = {},
      std::shared_ptr<TunedChooser> chooser = nullptr);

  // The same in two halves. The runtime must have been made with options like the session's.
  static absl::StatusOr<std::shared_ptr<DeviceRuntime>> OpenRuntime(
      const SessionOptions& options, std::span<const Backend> backends,
      std::unique_ptr<Device> device = nullptr, Link* link = nullptr);
  static absl::StatusOr<std::unique_ptr<RankSession>> CreateOn(
      std::shared_ptr<DeviceRuntime> runtime, const Graph& source, const SessionOptions& options,
      std::span<const Backend> backends, const RankInfo& rank_info = {},
      std::shared_ptr<TunedChooser> chooser = nullptr);

  ~RankSession();

  // The graph after the rewrites that do not depend on shapes.
  const Graph& model() const { return usual_->model(); }
  const SessionOptions& options() const { return context_.options; }
  const std::shared_ptr<DeviceRuntime>& runtime() const { return runtime_; }
  Device& device() const { return device_; }
  Executor& executor() { return executor_; }
  bool is_one_segment() const { return usual_->is_one_segment(); }
  // The inputs whose first axis is the batch, if the model is proved to keep its rows apart.
  absl::StatusOr<std::vector<int>> ProveRowsIndependent();
  bool HintsHoldFor(const TensorMap& inputs) const { return hints_.HoldFor(inputs); }
  bool assigns_state() const { return assigns_state_; }

  // Whether the graph has random operators. A run whose inputs lack kDrawCounter takes the next.
  bool draws() const { return draws_; }
  uint64_t TakeDrawCounter() { return draw_counter_++; }
  void SetDrawCounter(uint64_t next) { draw_counter_ = next; }

  // The variant for these inputs or shapes, which is made when it is first needed.
  template <class Inputs>
  absl::StatusOr<Variant*> VariantFor(const Inputs& inputs) {
    RunRequest patient;
    return VariantWhere(hints_.HoldFor(inputs), patient);
  }

  int64_t plans_built() const { return context_.plans_built; }
  void AddMemory(MemoryUsage& usage);
  absl::Status Warmup(const ShapeMap& smallest, const ShapeMap& largest);

  // The plan of the last segment, which must not outlive the session. Any before it have to run,
  // and `before` gets their plans.
  Compiler::Result Compile(const TensorMap& inputs, Route* before = nullptr, Seat* seat = nullptr);
  Compiler::Result CompileForShapes(const ShapeMap& shapes);

  Plan Describe(const Executable& executable, Place place) const;

  absl::StatusOr<TensorMap> Run(const TensorMap& inputs, const RunRequest& request = {});
  absl::Status RunInto(const TensorMap& inputs, const TensorMap& outputs,
                       const RunRequest& request = {});

  // Every run comes here, and follows the host program. With `allocated`, the outputs are made
  // there, as for Segment::Bind. The timeout has been started, and the last two may be null.
  absl::Status Follow(const TensorMap& inputs, const TensorMap& outputs, TensorMap* allocated,
                      RunRequest& request, Timeline* timeline, Seat* seat);
  // The same for a lone rank.
  absl::Status Execute(const TensorMap& inputs, const TensorMap& outputs, TensorMap* allocated,
                       const RunRequest& request);

  // The request, with the session's timeout started if it has not been.
  RunRequest WithTimeout(RunRequest request) const;

  // See Segment::Bind. It runs the segments before the last.
  absl::StatusOr<ActiveRun> Bind(const TensorMap& inputs, const TensorMap& outputs,
                                 TensorMap* allocated, RunRequest request);

  // See Executor::Start; the options have a stream. If `outputs` is empty, it gets new tensors. A
  // graph that assigns state runs to its end here. Either way Finish must follow a success, on any
  // thread.
  absl::StatusOr<ActiveRun> Start(const TensorMap& inputs, TensorMap& outputs,
                                  const RunRequest& request);
  absl::Status Finish(ActiveRun run);

  absl::StatusOr<Tensor> Allocate(DType dtype, std::span<const int64_t> shape, MemoryUse use);

  // Copies of the states, on the host.
  absl::StatusOr<TensorMap> ReadStates();

 private:
  RankSession(std::shared_ptr<DeviceRuntime> runtime, const Graph& source,
              const SessionOptions& options, const RankInfo& rank_info,
              std::shared_ptr<TunedChooser> chooser);

  absl::StatusOr<std::unique_ptr<Variant>> MakeVariant(Graph model, const Graph& source);
  absl::StatusOr<Variant*> VariantWhere(bool hints_hold, RunRequest& request);
  absl::StatusOr<ActiveRun> BindLast(const TensorMap& inputs, const TensorMap& outputs,
                                     TensorMap* allocated, RunRequest& request,
                                     const RunContext& run_context);

  HostEvaluator evaluator_;
  const std::shared_ptr<DeviceRuntime> runtime_;
  Device& device_;
  Executor& executor_;
  const NameHints hints_;
  const Graph source_;  // Empty if there are no hints to break.
  const bool assigns_state_;
  bool draws_ = false;
  std::atomic<uint64_t> draw_counter_ = 0;
  std::vector<Memory> states_;
  CompileContext context_;
  std::unique_ptr<Variant> usual_;
  std::unique_ptr<Variant> general_;  // For inputs that break a hint.
  std::atomic<Variant*> made_general_ =
      nullptr;  // The same, to read without the compile context's mutex.
};

}  // namespace braid::engine

#endif  // BRAID_ENGINE_SESSION_RANK_SESSION_H_
