#ifndef BRAID_TRAINING_H_
#define BRAID_TRAINING_H_

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "braid/graph.h"
#include "braid/plan.h"
#include "braid/session.h"
#include "braid/status.h"
#include "braid/tensor.h"

namespace braid {

// A model's floating-point initializers, in the file's order, or what GraphBuilder::Weight made.
// The tensors are the graph's own, and must not be written. One has no value if it was still in the
// model's file, and has been overwritten there.
TensorMap Weights(const Graph& graph);

// The graph with a further output, "grad/NAME", for each name: the gradient of the output `loss`,
// in the type and shape of that weight, input or state. With no names it takes all the weights, and
// gives zeros for one that the loss does not depend on.
StatusOr<Graph> Differentiate(const Graph& graph, std::string_view loss,
                              const std::vector<std::string>& names = {});

// Both mean what they mean in PyTorch.
struct Sgd {
  double momentum = 0;
  double weight_decay = 0;
};

struct AdamW {
  double beta1 = 0.9;
  double beta2 = 0.999;
  double epsilon = 1e-8;
  double weight_decay = 0.01;
};

using Optimizer = std::variant<Sgd, AdamW>;

struct TrainOptions {
  // The output to minimize: one number. Several ranks give that of the whole batch.
  std::string loss = "loss";
  // If this names an output, each rank's loss is a sum of that many terms, of its own rows alone.
  // Training then minimizes the mean of all ranks' terms.
  std::string count = {};
  // The weights that train. By default all that the loss depends on, except the statistics of batch
  // normalization. A loaded model that may hold fixed tables, such as masks, needs these names.
  std::vector<std::string> weights = {};
  Optimizer optimizer = AdamW{};
  double learning_rate = 1e-3;
  // Gradients leave for the other ranks in buckets of about this size. With 0, Braid picks one.
  int64_t bucket_bytes = 0;
  // A file that Trainer::Save wrote for the same weights and kind of optimizer. Its learning rate
  // replaces the one above.
  std::string resume_from = {};
  // Each listed device, or each process of mpiexec, is a rank that trains a replica.
  SessionOptions session = {};
};

struct StepResult {
  double loss = 0;  // Of the whole batch, before the update.
  // Whether a gradient was not finite on some rank, so that no rank changed anything.
  bool skipped = false;
  std::vector<TensorMap> outputs = {};  // The graph's, for each rank of this process.
};

// Trains a graph's weights, for one thread at a time. Under MPI every process makes the same calls.
// A step that fails changes nothing.
class Trainer {
 public:
  static StatusOr<Trainer> Create(const Graph& graph, const TrainOptions& options = {});

  Trainer(Trainer&&) noexcept;
  Trainer& operator=(Trainer&&) noexcept;
  ~Trainer();

  // As for a Session.
  int rank() const;
  int ranks() const;
  int64_t plans_built() const;

  // The steps so far, with those that were skipped and those before the checkpoint.
  int64_t steps() const;
  double learning_rate() const;
  // For the steps from now on. It needs no new plan. Rank 0's counts for all.
  Status SetLearningRate(double rate);

  // Every process gives the whole batch, and each rank takes its rows. They lie along the first
  // input's symbolic first axis, and along that of every input which gives it the same name.
  StatusOr<StepResult> Step(const TensorMap& batch, const RunOptions& options = {});
  // The same with the inputs of each rank of this process, which may differ in shape.
  StatusOr<StepResult> StepEach(const std::vector<TensorMap>& shards,
                                const RunOptions& options = {});
  // A step's plan, with the first rank's share of the batch on each rank of this process.
  StatusOr<Plan> PlanFor(const TensorMap& batch);

  // Writes the weights that train and the optimizer's state, whole or not at all. Rank 0 writes.
  Status Save(const std::string& path) const;

  // The graph with its weights as they are now, without dropout, and with batch normalization on
  // its running statistics. If outputs are named, it has only those and the inputs that they need.
  StatusOr<Graph> Trained(const std::vector<std::string>& outputs = {}) const;

 private:
  struct Rep;

  explicit Trainer(std::unique_ptr<Rep> rep);

  std::unique_ptr<Rep> rep_;
};

}  // namespace braid

#endif  // BRAID_TRAINING_H_
