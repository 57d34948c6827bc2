#ifndef BRAID_ENGINE_TRAINING_TRAINER_H_
#define BRAID_ENGINE_TRAINING_TRAINER_H_

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "braid/training.h"
#include "engine/distributed/session.h"
#include "engine/graph/weight_origins.h"
#include "engine/training/checkpoint.h"
#include "engine/training/shards.h"

namespace braid::engine {

// A graph, and which of its constants are weights.
struct Model {
  Graph graph;
  std::vector<ValueId> weights;
  WeightOrigins origins = {};
};

// What braid::Trainer does, for one thread at a time. A failed allocation on the host may throw.
class Trainer {
 public:
  static absl::StatusOr<std::unique_ptr<Trainer>> Create(Model model, const TrainOptions& options,
                                                         std::span<const Backend> backends,
                                                         const Transports& transports);

  Session& session() const { return *session_; }
  const Progress& progress() const { return progress_; }
  absl::Status SetLearningRate(double rate);

  absl::StatusOr<StepResult> Step(const TensorMap& batch, const RunOptions& options = {});
  absl::StatusOr<StepResult> StepEach(std::span<const TensorMap> shards,
                                      const RunOptions& options = {});
  absl::StatusOr<Planned> PlanFor(const TensorMap& batch);

  // Copies of all that training changes, as a rank of this process holds it.
  absl::StatusOr<TensorMap> States(size_t member = 0) const;
  absl::Status Save(const std::string& path) const;
  absl::StatusOr<Model> Trained(std::span<const std::string> outputs) const;

 private:
  Trainer(Model model, const Graph& inferred, const TrainOptions& options,
          std::unique_ptr<Device> host);

  // All but the session, which is then made of `step`.
  static absl::StatusOr<std::unique_ptr<Trainer>> Prepare(Model model, const TrainOptions& options,
                                                          std::span<const Backend> backends,
                                                          Graph& step);
  absl::StatusOr<Tensor> Convert(const Tensor& tensor, DType dtype) const;
  absl::Status Resume(const Checkpoint& checkpoint, Graph& step);
  TensorMap InputsFor(Shard shard) const;
  absl::StatusOr<StepResult> Run(std::vector<Shard> shards, const RunOptions& options);

  const Model model_;
  const Optimizer optimizer_;
  const Sharder sharder_;
  const std::unique_ptr<HostEvaluator> evaluator_;
  Progress progress_;
  std::vector<ValueId> origins_;  // See StepGraph.
  absl::Status on_several_ranks_;
  std::unique_ptr<Session> session_;
};

}  // namespace braid::engine

#endif  // BRAID_ENGINE_TRAINING_TRAINER_H_
