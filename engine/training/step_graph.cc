#include "engine/training/step_graph.h"

#include <algorithm>
#include <cstring>
#include <map>
#include <set>
#include <unordered_set>
#include <utility>

#include "engine/core/host_tensor.h"
#include "engine/graph/name_hints.h"
#include "engine/ops/infer.h"
#include "engine/ops/random.h"
#include "engine/passes/partition/localize.h"
#include "engine/training/buckets.h"
#include "engine/training/differentiate.h"
#include "engine/training/gradients/backward.h"
#include "engine/training/optimizers.h"
#include "engine/training/tables.h"
#include "engine/training/weights.h"
#include "engine/training/whole_batch.h"

namespace braid::engine {
namespace {

// The inputs of BatchNormalization that hold its running mean and variance.
constexpr int kStatistics[] = {3, 4};

// What a rank computes of no rows may be NaN.
Term Weighted(const Term& value, const Term& share) {
  return Where(share.Test("Equal", {0}), 0, value * share);
}

class StepBuilder {
 public:
  StepBuilder(const Graph& model, std::span<const ValueId> weights, const TrainOptions& options,
              const Converter& convert)
      : step_{model}, weights_(weights), options_(options), convert_(convert) {
    for (const Graph::State& state : model.states) step_.origins.push_back(state.value);
  }

  absl::StatusOr<StepGraph> Run(const StepContext& context) && {
    if (const Node* ranked = FindRankedNode(graph_)) {
      return Invalid(ranked->Label(),
                     ": a graph that communicates or pins nodes cannot be trained");
    }
    DropNameHints(graph_);
    BRAID_RETURN_IF_ERROR(TrackStatistics());
    BRAID_RETURN_IF_ERROR(InferGraphStrictly(graph_));
    BRAID_ASSIGN_OR_RETURN(const ValueId loss, FindLoss(graph_, options_.loss));
    BRAID_ASSIGN_OR_RETURN(const std::vector<ValueId> chosen, ChooseWeights(loss, context));
    BRAID_RETURN_IF_ERROR(PrepareToDifferentiate(graph_, loss, chosen));
    BRAID_RETURN_IF_ERROR(VaryDraws());

    const Term rows = AddInput(kRowsInput, kFloat64, {});
    const Term ranks = AddInput(kRanksInput, kFloat64, {});
    WholeBatch whole(graph_, rows.id(), ranks.id());
    if (options_.count.empty()) {
      const absl::StatusOr<Crossings> crossings =
          FindCrossings(graph_, loss, context.batched_inputs, normalizations_);
      step_.on_several_ranks = crossings.status();
      if (crossings.ok()) BRAID_RETURN_IF_ERROR(whole.Join(*crossings, chosen));
    }
    BRAID_ASSIGN_OR_RETURN(const Shares shares, WeighRank(rows, ranks));
    const Term own = Weighted(TermOf(loss).As(kFloat64).Reshape({}), shares.of_loss);
    graph_.outputs.push_back({std::string(kLossOutput), own.Op("AllReduce").id()});
    const Term seed = shares.of_loss.As(WideType(graph_.facts(loss).dtype));
    Flush();
    BRAID_ASSIGN_OR_RETURN(
        const std::vector<ValueId> gradients,
        AddGradients(graph_, loss, seed.id(), chosen, [&](Backward& back) { whole.OfSum(back); }));
    std::vector<Trained> trained;
    for (size_t i = 0; i < chosen.size(); ++i) {
      if (gradients[i] != kNoValue) {
        trained.push_back({chosen[i], gradients[i]});
      } else if (!options_.weights.empty()) {
        return NoGradientReaches(graph_, chosen[i]);
      }
    }
    if (trained.empty()) return Invalid("the loss depends on no weight that trains");
    std::ranges::stable_sort(trained, {}, &Trained::gradient);
    BRAID_RETURN_IF_ERROR(AddUpdates(trained, shares.of_state));
    Flush();
    BRAID_RETURN_IF_ERROR(CheckStateNames());
    ForgetInference(graph_);
    BRAID_RETURN_IF_ERROR(SortNodes(graph_));
    return std::move(step_);
  }

 private:
  struct Trained {
    ValueId weight = kNoValue;
    ValueId gradient = kNoValue;
  };

  // By which a rank's values are multiplied before they are summed.
  struct Shares {
    Term of_loss;
    Term of_state;
  };

  Term TermOf(ValueId id) { return {out_, id, graph_.facts(id).dtype}; }

  Term AddInput(std::string_view name, DType dtype, Dims shape) {
    graph_.inputs.push_back(graph_.AddValue(std::string(name), {dtype, std::move(shape)}));
    return TermOf(graph_.inputs.back());
  }

  void Flush() {
    for (Node& node : out_.TakeNodes()) graph_.nodes.push_back(std::move(node));
  }

  ValueId AddState(std::string name, const Tensor& initial, ValueId origin = kNoValue) {
    const ValueId id = graph_.AddValue(std::move(name), {initial.dtype(), ToDims(initial.shape())});
    graph_.states.push_back({id, initial});
    step_.origins.push_back(origin);
    return id;
  }

  // Makes a weight the reading of a new last state, of type `held`.
  absl::Status Hold(ValueId weight, DType held) {
    const Value value = graph_.values[weight];
    BRAID_ASSIGN_OR_RETURN(const Tensor initial, convert_(value.facts.constant, held));
    const ValueId state = AddState(value.name, initial, weight);
    graph_.values[weight].facts = {value.facts.dtype, value.facts.shape};
    std::erase(graph_.defaulted_inputs, weight);
    graph_.nodes.push_back(
        {value.name, "Cast", {state}, {weight}, {{"to", int64_t{value.facts.dtype}}}});
    return absl::OkStatus();
  }

  // A BatchNormalization in training mode carries its statistics from step to step.
  absl::Status TrackStatistics() {
    for (size_t index = 0, count = graph_.nodes.size(); index < count; ++index) {
      const Node node = graph_.nodes[index];
      if (node.op != "BatchNormalization" || node.custom != nullptr) continue;
      normalizations_.insert(node.name);
      for (int input : kStatistics) {
        const ValueId id = node.inputs[input];
        const bool is_first = statistics_.insert(id).second;
        if (!node.Has("training_mode") || node.Int("training_mode") == 0 ||
            std::ranges::count(weights_, id) == 0) {
          continue;
        }
        if (!is_first) {
          return Unsupported(node.Label(), ": its running statistics are another node's too");
        }
        std::vector<ValueId>& outputs = graph_.nodes[index].outputs;
        outputs.resize(3, kNoValue);
        ValueId& next = outputs[input - 2];
        if (next == kNoValue) next = graph_.AddValue(graph_.values[id].name + "/next");
        const ValueId assigned = next;
        BRAID_RETURN_IF_ERROR(Hold(id, graph_.facts(id).dtype));
        graph_.states.back().next = assigned;
      }
    }
    return SortNodes(graph_);
  }

  absl::StatusOr<std::vector<ValueId>> ChooseWeights(ValueId loss, const StepContext& context) {
    std::vector<ValueId> candidates(weights_.begin(), weights_.end());
    std::erase_if(candidates, [&](ValueId id) { return !graph_.IsConstant(id); });
    if (!options_.weights.empty()) {
      return FindNamed(graph_, candidates, options_.weights, "weight to train named");
    }
    std::erase_if(candidates, [&](ValueId id) { return statistics_.contains(id); });
    if (!context.origins.has_file) return candidates;
    const auto is_declared = [&](ValueId id) {
      return context.origins.declared.contains(graph_.values[id].name);
    };
    std::erase_if(candidates, [&](ValueId id) {
      return graph_.facts(id).constant.shape().empty() && !is_declared(id);
    });
    BRAID_ASSIGN_OR_RETURN(SortedConstants sorted,
                           SortConstants(graph_, loss, candidates, convert_));
    std::erase_if(sorted.fixed, is_declared);
    std::erase_if(sorted.doubtful,
                  [&](const SortedConstants::Doubt& doubt) { return is_declared(doubt.id); });
    // A checkpoint names what was trained.
    if (!context.checkpoint && !sorted.doubtful.empty())
      return AskForNames(graph_, sorted.doubtful);
    const TensorMap saved = context.checkpoint.value_or(TensorMap());
    std::erase_if(candidates, [&](ValueId id) {
      const bool is_table =
          std::ranges::count(sorted.fixed, id) > 0 ||
          std::ranges::count(sorted.doubtful, id, &SortedConstants::Doubt::id) > 0;
      return is_table && !saved[graph_.values[id].name].has_value();
    });
    return candidates;
  }

  // The trainer counts the draws itself, so that they go on from a checkpoint.
  absl::Status VaryDraws() {
    AddInput(kDrawCounter, kUInt64, {});
    for (const Node& node : graph_.nodes) {
      if (node.custom == nullptr && node.op == "Dropout") {
        return Unsupported(node.Label(), ": training needs a constant ratio and mode");
      }
    }
    return absl::OkStatus();
  }

  absl::StatusOr<Shares> WeighRank(const Term& rows, const Term& ranks) {
    // Each rank has the whole batch's loss.
    if (options_.count.empty()) return Shares{1 / ranks, rows / rows.Op("AllReduce")};
    BRAID_ASSIGN_OR_RETURN(const ValueId id, FindNumber(graph_, options_.count));
    const Term takes_part = rows.Op("Min", {1});
    const Term count = TermOf(id).As(kFloat64).Reshape({}) * takes_part;
    const Term total = count.Op("AllReduce");
    return Shares{takes_part / total, count / total};
  }

  absl::Status AddUpdates(const std::vector<Trained>& trained, const Term& share) {
    // The model's own states stay equal on all ranks too. Floats are averaged.
    std::vector<Summand> summands;
    std::vector<size_t> own_states;
    for (size_t i = 0; i < graph_.states.size(); ++i) {
      const Graph::State state = graph_.states[i];
      if (state.next == kNoValue) continue;
      own_states.push_back(i);
      const Term next = TermOf(state.next).Wide();
      if (!IsFloat(next.dtype())) continue;
      summands.push_back({Weighted(next, share.As(next.dtype())), ToShape(state.initial.shape())});
    }
    for (const auto& [weight, gradient] : trained) {
      const Tensor values = graph_.facts(weight).constant;
      summands.push_back({{out_, gradient, WideType(values.dtype())}, ToShape(values.shape())});
    }
    const Sums sums = SumInBuckets(graph_, summands, options_.bucket_bytes);
    graph_.outputs.push_back({std::string(kFiniteOutput), sums.are_finite.id()});

    auto sum = sums.terms.begin();
    for (size_t i : own_states) {
      const Term held = TermOf(graph_.states[i].value);
      const Term next = IsFloat(held.dtype()) ? (sum++)->As(held.dtype())
                                              : TermOf(graph_.states[i].next).Op("Broadcast");
      graph_.states[i].next = Where(sums.are_finite, next, held).id();
    }
    // Rank 0's, so that replicas cannot drift apart.
    const Term given = AddInput(kRatesInput, kFloat64, {std::tuple_size_v<Rates>}).Op("Broadcast");
    std::map<DType, std::vector<Term>> rates;
    for (const Trained& each : trained) {
      std::vector<Term>& typed = rates[sum->dtype()];
      for (auto i = std::ssize(typed); i < std::ssize(Rates()); ++i) {
        typed.push_back(given.At(0, i).As(sum->dtype()));
      }
      BRAID_RETURN_IF_ERROR(AddUpdate(each.weight, *sum++, typed, sums.are_finite));
    }
    return absl::OkStatus();
  }

  // A 16-bit weight is held in float32, since most updates would be lost in its rounding.
  absl::Status AddUpdate(ValueId weight, const Term& gradient, std::span<const Term> rates,
                         const Term& applies) {
    const size_t first = graph_.states.size();
    const std::string name = graph_.values[weight].name;
    BRAID_RETURN_IF_ERROR(Hold(weight, gradient.dtype()));
    std::vector<Term> held = {TermOf(graph_.states[first].value)};
    Tensor zeros;
    for (std::string_view moment : MomentsOf(options_.optimizer)) {
      if (!zeros.has_value()) {
        BRAID_ASSIGN_OR_RETURN(
            zeros, AllocateTensor(gradient.dtype(), graph_.states[first].initial.shape()));
        std::memset(zeros.data(), 0, zeros.bytes());
      }
      held.push_back(TermOf(AddState(absl::StrCat(name, ":", moment), zeros)));
    }
    const Node owner{name + "/update"};
    Decomposer out(graph_, owner);
    const auto named = [&](const Term& term) { return Term(out, term.id(), term.dtype()); };
    std::ranges::transform(held, held.begin(), named);
    const std::vector<Term> next =
        Update(options_.optimizer, rates, named(applies), named(gradient), held);
    for (size_t i = 0; i < next.size(); ++i) graph_.states[first + i].next = next[i].id();
    Flush();
    for (Node& node : out.TakeNodes()) graph_.nodes.push_back(std::move(node));
    return absl::OkStatus();
  }

  // Checkpoints go by these names.
  absl::Status CheckStateNames() const {
    std::unordered_set<std::string_view> names;
    for (const Graph::State& state : graph_.states) {
      const std::string& name = graph_.values[state.value].name;
      if (!names.insert(name).second)
        return Invalid("two weights or states are named \"", name, "\"");
    }
    return absl::OkStatus();
  }

  StepGraph step_;
  Graph& graph_ = step_.graph;
  const std::span<const ValueId> weights_;
  const TrainOptions& options_;
  const Converter& convert_;
  const Node owner_{std::string(kStepNodeName)};
  Decomposer out_{graph_, owner_};
  std::unordered_set<ValueId> statistics_;
  std::set<std::string> normalizations_;  // As in PyTorch's DDP, these see one rank's rows.
};

}  // namespace

absl::StatusOr<StepGraph> MakeStepGraph(const Graph& model, std::span<const ValueId> weights,
                                        const StepContext& context, const TrainOptions& options,
                                        const Converter& convert) {
  BRAID_ASSIGN_OR_RETURN(StepGraph step,
                         StepBuilder(model, weights, options, convert).Run(context));
  RestoreNameHints(model, step.graph);
  return step;
}

}  // namespace braid::engine
