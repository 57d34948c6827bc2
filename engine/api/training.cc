#include "braid/training.h"

#include <utility>

#include "engine/api/access.h"
#include "engine/api/boundary.h"
#include "engine/core/deferred.h"
#include "engine/core/fork.h"
#include "engine/training/differentiate.h"
#include "engine/training/trainer.h"

namespace braid {

using engine::Access;
using engine::AtBoundary;

TensorMap Weights(const Graph& graph) {
  TensorMap weights;
  for (engine::ValueId id : Access::WeightsOf(graph).ids) {
    const engine::Value& value = Access::Source(graph).values[id];
    const Tensor& tensor = value.facts.constant;
    weights.Set(value.name, engine::KeepElements(tensor).ok() ? tensor : Tensor());
  }
  return weights;
}

StatusOr<Graph> Differentiate(const Graph& graph, std::string_view loss,
                              const std::vector<std::string>& names) {
  return AtBoundary([&]() -> absl::StatusOr<Graph> {
    const engine::WeightList& weights = Access::WeightsOf(graph);
    BRAID_ASSIGN_OR_RETURN(engine::Graph both,
                           engine::WithGradients(Access::Source(graph), weights.ids, loss, names));
    return Access::MakeRewritten(std::move(both), weights);
  });
}

struct Trainer::Rep {
  explicit Rep(std::unique_ptr<engine::Trainer> made) : trainer(made.release()) {}

  // Calls `work`, and converts its result.
  template <class Work>
  auto Call(const Work& work) const {
    return AtBoundary(trainer, "trainer", work);
  }

  // The same for a call that all processes make.
  template <class Work>
  auto InTurn(const RunOptions& options, const TensorMap* shared_inputs, const Work& work) const {
    return Call([&] { return engine::WhenDue(trainer->session(), options, shared_inputs, work); });
  }

  const engine::ProcessOwned<engine::Trainer> trainer;
};

Trainer::Trainer(std::unique_ptr<Rep> rep) : rep_(std::move(rep)) {}
Trainer::Trainer(Trainer&&) noexcept = default;
Trainer& Trainer::operator=(Trainer&&) noexcept = default;
Trainer::~Trainer() = default;

StatusOr<Trainer> Trainer::Create(const Graph& graph, const TrainOptions& options) {
  return AtBoundary([&]() -> absl::StatusOr<Trainer> {
    const auto& [weights, origins] = Access::WeightsOf(graph);
    BRAID_ASSIGN_OR_RETURN(
        std::unique_ptr<engine::Trainer> trainer,
        engine::Trainer::Create({Access::Source(graph), weights, origins}, options,
                                engine::LinkedBackends(), engine::LinkedTransports()));
    return Trainer(std::make_unique<Rep>(std::move(trainer)));
  });
}

int Trainer::rank() const { return rep_->trainer->session().share().rank; }
int Trainer::ranks() const { return rep_->trainer->session().share().ranks; }
int64_t Trainer::plans_built() const { return rep_->trainer->session().first().plans_built(); }
int64_t Trainer::steps() const { return rep_->trainer->progress().steps; }
double Trainer::learning_rate() const { return rep_->trainer->progress().learning_rate; }

Status Trainer::SetLearningRate(double rate) {
  return rep_->Call([&] { return rep_->trainer->SetLearningRate(rate); });
}

StatusOr<StepResult> Trainer::Step(const TensorMap& batch, const RunOptions& options) {
  return rep_->InTurn(options, &batch, [&] { return rep_->trainer->Step(batch, options); });
}

StatusOr<StepResult> Trainer::StepEach(const std::vector<TensorMap>& shards,
                                       const RunOptions& options) {
  return rep_->InTurn(options, nullptr, [&] { return rep_->trainer->StepEach(shards, options); });
}

StatusOr<Plan> Trainer::PlanFor(const TensorMap& batch) {
  return rep_->Call([&] { return engine::ToPlan(rep_->trainer->PlanFor(batch)); });
}

Status Trainer::Save(const std::string& path) const {
  return rep_->InTurn({}, nullptr, [&] { return rep_->trainer->Save(path); });
}

StatusOr<Graph> Trainer::Trained(const std::vector<std::string>& outputs) const {
  return rep_->Call([&]() -> absl::StatusOr<Graph> {
    BRAID_ASSIGN_OR_RETURN(engine::Model model, rep_->trainer->Trained(outputs));
    return Access::MakeRewritten(std::move(model.graph), {std::move(model.weights), model.origins});
  });
}

}  // namespace braid
