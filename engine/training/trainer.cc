#include "engine/training/trainer.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <new>
#include <optional>
#include <unordered_set>
#include <utility>

#include "engine/core/deferred.h"
#include "engine/core/dtype.h"
#include "engine/core/host_tensor.h"
#include "engine/graph/print.h"
#include "engine/ops/infer.h"
#include "engine/ops/random.h"
#include "engine/session/devices.h"
#include "engine/training/inference_form.h"
#include "engine/training/optimizers.h"
#include "engine/training/step_graph.h"
#include "engine/training/weights.h"

namespace braid::engine {
namespace {

absl::Status CheckOptions(const TrainOptions& options) {
  if (options.session.parallel != Parallel::kNone) {
    return Invalid("training always divides the batch among the ranks: leave `parallel` unset");
  }
  if (!options.session.outputs.empty()) {
    return Invalid("a trainer chooses its own outputs, so session.outputs must be empty");
  }
  if (options.bucket_bytes < 0) return Invalid("bucket_bytes is negative");
  return CheckOptimizer(options.optimizer);
}

template <class T>
Tensor Numbers(std::vector<int64_t> shape, const std::vector<T>& values) {
  StatusOr<Tensor> tensor = Tensor::FromValues(std::move(shape), values);
  if (!tensor.ok()) throw std::bad_alloc();
  return *std::move(tensor);
}

std::string Describe(const Tensor& tensor) {
  return FactsToString({tensor.dtype(), ToDims(tensor.shape())});
}

// Some exporters keep weights in Constant nodes. Those that the user or a checkpoint names count.
void AdoptNamedConstants(Model& model, std::span<const std::string> names,
                         const std::optional<TensorMap>& saved) {
  std::unordered_set<std::string_view> wanted(names.begin(), names.end());
  if (saved) {
    for (const TensorMap::Entry& entry : *saved) wanted.insert(entry.name);
  }
  for (ValueId id : model.weights) wanted.erase(model.graph.values[id].name);
  for (ValueId id = 0; id < std::ssize(model.graph.values); ++id) {
    const auto& [name, facts] = model.graph.values[id];
    if (facts.constant.has_value() && IsFloat(facts.dtype) && wanted.erase(name) > 0) {
      model.weights.push_back(id);
    }
  }
}

}  // namespace

Trainer::Trainer(Model model, const Graph& inferred, const TrainOptions& options,
                 std::unique_ptr<Device> host)
    : model_(std::move(model)),
      optimizer_(options.optimizer),
      sharder_(inferred),
      evaluator_(std::make_unique<HostEvaluator>(std::move(host))) {}

absl::StatusOr<std::unique_ptr<Trainer>> Trainer::Create(Model model, const TrainOptions& options,
                                                         std::span<const Backend> backends,
                                                         const Transports& transports) {
  Graph step;
  absl::StatusOr<std::unique_ptr<Trainer>> prepared =
      CatchOutOfMemory([&] { return Prepare(std::move(model), options, backends, step); });
  if (!prepared.ok()) {
    // Other processes may have got further, and be waiting for this one.
    RankTopology::Gather(step, true, options.session, backends, transports, prepared.status())
        .IgnoreError();
    return prepared;
  }
  Trainer& trainer = **prepared;
  // A checkpoint holds no seed, and a run that resumes from one must draw as the first would have.
  SessionOptions seeded = options.session;
  seeded.seed = seeded.seed.value_or(0);
  BRAID_ASSIGN_OR_RETURN(trainer.session_, Session::Create(step, seeded, backends, transports));
  if (trainer.session_->share().ranks > 1) BRAID_RETURN_IF_ERROR(trainer.on_several_ranks_);
  trainer.session_->AllowUnevenInputs();
  // The weights have been read by now, perhaps from a file that had changed.
  absl::Status read;
  for (ValueId id : trainer.model_.weights)
    read.Update(CheckElements(trainer.model_.graph.facts(id).constant));
  BRAID_RETURN_IF_ERROR(trainer.session_->Agree(read));
  return prepared;
}

absl::StatusOr<std::unique_ptr<Trainer>> Trainer::Prepare(Model model, const TrainOptions& options,
                                                          std::span<const Backend> backends,
                                                          Graph& step) {
  BRAID_RETURN_IF_ERROR(CheckOptions(options));
  std::optional<Checkpoint> checkpoint;
  StepContext context{.origins = model.origins};
  if (!options.resume_from.empty()) {
    BRAID_ASSIGN_OR_RETURN(checkpoint, ReadCheckpoint(options.resume_from));
    context.checkpoint = checkpoint->tensors;
  }
  if (model.origins.has_file) AdoptNamedConstants(model, options.weights, context.checkpoint);
  CaptureWeights(model.graph, model.weights);
  Graph inferred = model.graph;
  BRAID_RETURN_IF_ERROR(InferGraphStrictly(inferred));
  BRAID_ASSIGN_OR_RETURN(std::unique_ptr<Device> host, OpenDevice(backends, {}, {.threads = 1}));
  std::unique_ptr<Trainer> trainer(
      new Trainer(std::move(model), inferred, options, std::move(host)));
  BRAID_RETURN_IF_ERROR(trainer->SetLearningRate(options.learning_rate));
  context.batched_inputs = trainer->sharder_.batched_inputs();
  BRAID_ASSIGN_OR_RETURN(StepGraph made,
                         MakeStepGraph(trainer->model_.graph, trainer->model_.weights, context,
                                       options, std::bind_front(&Trainer::Convert, trainer.get())));
  if (checkpoint) {
    BRAID_RETURN_IF_ERROR(Annotate(options.resume_from, trainer->Resume(*checkpoint, made.graph)));
  }
  trainer->on_several_ranks_ = made.on_several_ranks;
  trainer->origins_ = std::move(made.origins);
  step = std::move(made.graph);
  return trainer;
}

absl::StatusOr<Tensor> Trainer::Convert(const Tensor& tensor, DType dtype) const {
  if (tensor.dtype() == dtype) return tensor;
  Graph graph;
  const ValueId from = graph.AddConstant("weight", tensor);
  const ValueId to = graph.AddValue("converted", {dtype, ToDims(tensor.shape())});
  graph.nodes = {{"convert", "Cast", {from}, {to}, {{"to", int64_t{dtype}}}}};
  BRAID_ASSIGN_OR_RETURN(const std::vector<Tensor> results,
                         evaluator_->AsFunction()(graph, graph.nodes[0]));
  return results[0];
}

absl::Status Trainer::Resume(const Checkpoint& checkpoint, Graph& step) {
  if (checkpoint.optimizer != NameOf(optimizer_)) {
    return Invalid("the checkpoint is of ", checkpoint.optimizer, ", not of ", NameOf(optimizer_));
  }
  for (Graph::State& state : step.states) {
    const std::string& name = step.values[state.value].name;
    const Tensor saved = checkpoint.tensors[name];
    if (!saved.has_value()) return Invalid("the checkpoint lacks \"", name, "\"");
    if (Describe(saved) != Describe(state.initial)) {
      return Invalid("\"", name, "\" is ", Describe(saved), " in the checkpoint, but ",
                     Describe(state.initial), " in the graph");
    }
    state.initial = saved;
  }
  for (const auto& entry : checkpoint.tensors) {
    if (checkpoint.tensors.size() == step.states.size()) break;
    const auto holds = [&](const Graph::State& s) {
      return step.values[s.value].name == entry.name;
    };
    if (std::ranges::any_of(step.states, holds)) continue;
    return Invalid("the checkpoint holds \"", entry.name, "\", which is not trained here");
  }
  progress_ = checkpoint.progress;
  return absl::OkStatus();
}

absl::Status Trainer::SetLearningRate(double rate) {
  if (!(rate >= 0) || std::isinf(rate)) {
    return Invalid("the learning rate is ", rate, ", but must be finite and not negative");
  }
  progress_.learning_rate = rate;
  return absl::OkStatus();
}

TensorMap Trainer::InputsFor(Shard shard) const {
  const Rates rates = RatesFor(optimizer_, progress_.learning_rate, progress_.updates + 1);
  shard.inputs.Set(kRanksInput,
                   Numbers<double>({}, {static_cast<double>(session_->share().ranks)}));
  shard.inputs.Set(kRowsInput, Numbers<double>({}, {static_cast<double>(shard.rows)}));
  shard.inputs.Set(kRatesInput, Numbers<double>({std::ssize(rates)}, {rates.begin(), rates.end()}));
  shard.inputs.Set(kDrawCounter, Numbers<uint64_t>({}, {static_cast<uint64_t>(progress_.steps)}));
  return std::move(shard.inputs);
}

absl::StatusOr<StepResult> Trainer::Step(const TensorMap& batch, const RunOptions& options) {
  std::vector<Shard> shards(session_->size());
  Share share = session_->share();
  for (Shard& shard : shards) {
    absl::StatusOr<Shard> cut = sharder_.Cut(batch, share);
    if (!cut.ok()) return session_->Refuse(cut.status());
    shard = *std::move(cut);
    ++share.rank;
  }
  return Run(std::move(shards), options);
}

absl::StatusOr<StepResult> Trainer::StepEach(std::span<const TensorMap> shards,
                                             const RunOptions& options) {
  std::vector<Shard> counted;
  counted.reserve(shards.size());
  for (const TensorMap& inputs : shards) counted.push_back(sharder_.Whole(inputs));
  return Run(std::move(counted), options);
}

absl::StatusOr<StepResult> Trainer::Run(std::vector<Shard> shards, const RunOptions& options) {
  std::vector<TensorMap> inputs;
  inputs.reserve(shards.size());
  for (Shard& shard : shards) inputs.push_back(InputsFor(std::move(shard)));
  BRAID_ASSIGN_OR_RETURN(const std::vector<TensorMap> outputs, session_->RunEach(inputs, options));
  StepResult result{.loss = outputs[0][kLossOutput].values<double>()[0],
                    .skipped = !outputs[0][kFiniteOutput].values<bool>()[0]};
  ++progress_.steps;
  if (!result.skipped) ++progress_.updates;
  for (const TensorMap& all : outputs) {
    TensorMap& own = result.outputs.emplace_back();
    for (const auto& [name, tensor] : all) {
      if (name != kLossOutput && name != kFiniteOutput) own.Set(name, tensor);
    }
  }
  return result;
}

absl::StatusOr<Planned> Trainer::PlanFor(const TensorMap& batch) {
  BRAID_ASSIGN_OR_RETURN(Shard shard, sharder_.Cut(batch, session_->share()));
  return session_->PlanFor(InputsFor(std::move(shard)));
}

absl::StatusOr<TensorMap> Trainer::States(size_t member) const {
  return session_->ReadStates(member);
}

absl::Status Trainer::Save(const std::string& path) const {
  // All replicas are equal, so one writes, and the others learn how that went.
  return session_->Agree(CatchOutOfMemory([&]() -> absl::Status {
    if (session_->share().rank > 0) return absl::OkStatus();
    BRAID_ASSIGN_OR_RETURN(TensorMap tensors, States());
    return WriteCheckpoint(path, {std::string(NameOf(optimizer_)), progress_, std::move(tensors)});
  }));
}

absl::StatusOr<Model> Trainer::Trained(std::span<const std::string> outputs) const {
  BRAID_ASSIGN_OR_RETURN(const TensorMap states, States());
  Model model = model_;
  Graph& graph = model.graph;
  for (size_t i = 0; i < origins_.size(); ++i) {
    if (i < graph.states.size()) {
      graph.states[i].initial = states[i];
    } else if (origins_[i] != kNoValue) {
      Facts& facts = graph.values[origins_[i]].facts;
      BRAID_ASSIGN_OR_RETURN(facts.constant, Convert(states[i], facts.dtype));
    }
  }
  BRAID_RETURN_IF_ERROR(MakeInferenceForm(graph, model.weights, outputs));
  return model;
}

}  // namespace braid::engine
