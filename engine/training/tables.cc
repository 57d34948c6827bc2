#include "engine/training/tables.h"

#include <algorithm>
#include <cmath>
#include <optional>
#include <string>
#include <unordered_set>
#include <utility>

#include "engine/core/deferred.h"
#include "engine/core/dtype.h"
#include "engine/ops/registry.h"
#include "engine/ops/schema.h"
#include "engine/passes/rewrite/ranges.h"
#include "engine/training/dataflow.h"

namespace braid::engine {
namespace {

// How a constant is used. Of several uses, the earliest in this list counts.
enum class ConstantUse {
  kParameter,  // Of an operator that defines it as one, such as a normalization's scale.
  kMatrix,     // Of a matmul.
  kEmbedding,
  kBias,    // A vector that is added to a layer's result.
  kScale,   // A vector that multiplies a normalized value.
  kAddend,  // Such as position embeddings, or a class token.
  // From here on, the use says nothing.
  kFactor,
  kShift,
  kOther,
  kFixed,  // A loss's class weights, or attention's scale.
};

bool IsLayerMatMul(const Node& node) {
  return IsAny(node, {"MatMul", "Gemm", "Einsum", "Conv", "ConvTranspose"});
}

bool IsNormalization(const Node& node) {
  return node.custom == nullptr && node.op.ends_with("Normalization");
}

// Whether the result holds the elements of input 0.
bool PassesOn(const Node& node) {
  return SchemaOf(node).kind == Schema::kView ||
         IsAny(node, {"Cast", "CastLike", "Identity", "Expand", "Tile", "Dropout"});
}

bool IsVector(const Tensor& tensor) {
  return std::ranges::count_if(tensor.shape(), [](int64_t extent) { return extent != 1; }) <= 1;
}

class ConstantUses {
 public:
  ConstantUses(const Graph& graph, const std::vector<bool>& needed)
      : graph_(graph),
        is_data_(FindVarying(graph, graph.inputs, /*only_floats=*/false)),
        producers_(graph.values.size()),
        readers_(graph.values.size()) {
    for (const Node& node : graph.nodes) {
      for (ValueId id : node.outputs) {
        if (id != kNoValue) producers_[id] = &node;
      }
      if (!AnyMarked(node.outputs, needed)) continue;
      for (ValueId id : ElementInputs(node)) readers_[id].push_back(&node);
    }
  }

  bool IsComputed(ValueId id) const { return producers_[id] != nullptr; }

  ConstantUse Of(ValueId constant) const {
    std::optional<ConstantUse> best;
    std::unordered_set<ValueId> seen = {constant};
    for (std::vector<ValueId> open = {constant}; !open.empty();) {
      const ValueId id = open.back();
      open.pop_back();
      for (const Node* node : readers_[id]) {
        const bool joins = node->op == "Concat" && !is_data_[node->outputs[0]];
        if (!joins && !(PassesOn(*node) && node->inputs[0] == id)) {
          best = std::min(best.value_or(ConstantUse::kFixed),
                          In(*node, id, graph_.facts(constant).constant));
          continue;
        }
        for (ValueId next : node->outputs) {
          if (next != kNoValue && seen.insert(next).second) open.push_back(next);
        }
      }
    }
    return best.value_or(ConstantUse::kOther);
  }

 private:
  // Patterns are a few nodes long.
  static constexpr int kReach = 4;

  ConstantUse In(const Node& node, ValueId id, const Tensor& constant) const {
    using enum ConstantUse;
    const bool is_vector = IsVector(constant);
    const auto input = std::ranges::find(node.inputs, id) - node.inputs.begin();
    if (IsLayerMatMul(node)) return input < 2 || node.op == "Einsum" ? kMatrix : kBias;
    if (IsNormalization(node) || IsAny(node, {"PRelu"}))
      return input == 1 || input == 2 ? kParameter : kOther;
    if (IsAny(node, {"RNN", "GRU", "LSTM"})) {
      constexpr int kPeepholes = 7;
      return (input >= 1 && input <= 3) || input == kPeepholes ? kParameter : kOther;
    }
    if (IsAny(node, {"SoftmaxCrossEntropyLoss", "NegativeLogLikelihoodLoss"}) && input == 2) {
      return kFixed;
    }
    if (IsAny(node, {"Gather"})) return is_vector ? kOther : kEmbedding;
    if (IsAny(node, {"Concat"})) return kAddend;
    if (constant.size() == 1 && ScalesAttention(node)) return kFixed;
    if (!IsAny(node, {"Add", "Mul"})) return kOther;
    const ValueId other = node.inputs[1 - input];
    if (node.op == "Mul") return is_vector && IsNormalized(other) ? kScale : kFactor;
    if (is_vector) return TakesABias(other, kReach) ? kBias : kShift;
    return LeadsToSoftmax(node.outputs[0], kReach) ? kOther : kAddend;
  }

  // The node that computes a value's elements, or null.
  const Node* SourceOf(ValueId id) const {
    const Node* node = producers_[id];
    while (node != nullptr && PassesOn(*node)) node = producers_[node->inputs[0]];
    return node;
  }

  // Whether it scales an operand or the result of a matmul of two activations.
  bool ScalesAttention(const Node& node) const {
    const auto is_scores = [&](const Node* n) {
      return n != nullptr && n->op == "MatMul" && is_data_[n->inputs[0]] && is_data_[n->inputs[1]];
    };
    return IsAny(node, {"Mul", "Div"}) &&
           (is_scores(SourceOf(node.inputs[0])) || is_scores(SourceOf(node.inputs[1])) ||
            std::ranges::any_of(readers_[node.outputs[0]], is_scores));
  }

  bool IsDeviation(ValueId id) const {
    const Node* node = SourceOf(id);
    if (node != nullptr && IsAny(*node, {"Reciprocal", "Div"})) {
      node = SourceOf(node->inputs.back());
    }
    return node != nullptr && IsAny(*node, {"Sqrt", "Pow"}) && is_data_[node->outputs[0]];
  }

  bool IsNormalized(ValueId id) const {
    const Node* node = SourceOf(id);
    if (node == nullptr || IsNormalization(*node)) return node != nullptr;
    return IsAny(*node, {"Div", "Mul"}) &&
           (IsDeviation(node->inputs[1]) || (node->op == "Mul" && IsDeviation(node->inputs[0])));
  }

  bool TakesABias(ValueId id, int reach) const {
    const Node* node = SourceOf(id);
    if (node == nullptr || reach == 0) return false;
    const auto any_input = [&](const auto& holds) {
      return holds(node->inputs[0]) || (node->HasInput(1) && holds(node->inputs[1]));
    };
    if (IsLayerMatMul(*node) || node->op == "Gather") {
      return any_input([&](ValueId input) { return !is_data_[input]; });
    }
    if (node->op == "Add") {
      return any_input([&](ValueId input) { return TakesABias(input, reach - 1); });
    }
    return IsNormalized(id) ||
           (node->op == "Mul" && any_input([&](ValueId input) { return IsNormalized(input); }));
  }

  bool LeadsToSoftmax(ValueId id, int reach) const {
    return reach > 0 && std::ranges::any_of(readers_[id], [&](const Node* node) {
             return node->op == "Softmax" ||
                    ((PassesOn(*node) || IsAny(*node, {"Add", "Mul", "Div", "Where"})) &&
                     LeadsToSoftmax(node->outputs[0], reach - 1));
           });
  }

  const Graph& graph_;
  const std::vector<bool> is_data_;
  std::vector<const Node*> producers_;
  std::vector<std::vector<const Node*>> readers_;  // On the way to the loss.
};

// Whether the lines of a matrix are sinusoids of different frequencies. A sinusoid of any phase and
// amplitude has v[p - 1] + v[p + 1] = c * v[p], where c is twice the cosine of its step.
bool AreSinusoids(std::span<const float> values, int64_t lines, int64_t line_step, int64_t length,
                  int64_t step) {
  // The last few positions, since a table may begin with padding or have the rows of a grid.
  const int64_t points = std::min<int64_t>(length, 5);
  if ((points - 3) * lines < 4) return false;
  double least = INFINITY;
  double most = -INFINITY;
  for (int64_t line = 0; line < lines; ++line) {
    const auto v = [&](int64_t p) -> double {
      return values[line * line_step + (length - points + p) * step];
    };
    double product = 0;
    double energy = 0;
    for (int64_t p = 1; p + 1 < points; ++p) {
      product += (v(p - 1) + v(p + 1)) * v(p);
      energy += v(p) * v(p);
    }
    if (energy < 1e-12) continue;
    const double c = product / energy;
    for (int64_t p = 1; p + 1 < points; ++p) {
      // Wide enough for bfloat16.
      if (std::abs(v(p - 1) + v(p + 1) - c * v(p)) > 0.02 * std::sqrt(energy)) return false;
    }
    least = std::min(least, c);
    most = std::max(most, c);
  }
  return most - least > 0.05;
}

// Why the elements are not those of a weight with this use. Empty if they may be.
std::string_view FaultOfElements(const Tensor& floats, ConstantUse use) {
  using enum ConstantUse;
  const std::span<const float> values = floats.values<const float>();
  if (std::ranges::any_of(values, [](float v) { return !(std::abs(v) < 1e3F); })) {
    return "has huge elements, as an additive mask does";
  }
  const auto [least, most] = std::ranges::minmax(values);
  const auto count = [&](float value) { return std::ranges::count(values, value); };
  const int64_t size = std::ssize(values);
  if (least == most) return use == kAddend ? "has one value throughout" : "";
  if (count(least) + count(most) == size &&
      (use == kBias ? least <= -10 : least == 0 || most == 0 || size > 4)) {
    return "has only two values, as a mask does";
  }
  if (IsVector(floats)) return {};
  if (least == 0 && 3 * count(0) >= size) return "is sparse and never negative";
  int64_t columns = 1;
  for (int64_t extent : floats.shape()) columns = extent != 1 ? extent : columns;
  const int64_t rows = size / columns;
  // The sines and cosines of position 0.
  const bool starts_like_a_table =
      use != kMatrix && least >= -1 && most == 1 &&
      std::ranges::count(values.first(columns), 1) > 0 &&
      std::ranges::all_of(values.first(columns), [](float v) { return v == 0 || v == 1; });
  if (starts_like_a_table || AreSinusoids(values, columns, 1, rows, columns) ||
      AreSinusoids(values, rows, columns, columns, 1)) {
    return "holds sinusoids, as a position table does";
  }
  return {};
}

absl::StatusOr<std::string_view> FaultOf(const Tensor& constant, ConstantUse use,
                                         const Converter& convert) {
  std::string_view fault;
  if (use == ConstantUse::kParameter || constant.size() == 0) return fault;
  BRAID_ASSIGN_OR_RETURN(const Tensor floats, convert(constant, kFloat32));
  BRAID_RETURN_IF_ERROR(WithElements(floats, [&] {
    fault = FaultOfElements(floats, use);
    return absl::OkStatus();
  }));
  return fault;
}

}  // namespace

absl::StatusOr<SortedConstants> SortConstants(const Graph& graph, ValueId loss,
                                              std::span<const ValueId> initializers,
                                              const Converter& convert) {
  using enum ConstantUse;
  const std::vector<bool> needed = FindNeeded(graph, loss, /*only_floats=*/true);
  const ConstantUses uses(graph, needed);
  std::vector<bool> is_initializer(graph.values.size());
  MarkAll(initializers, is_initializer);
  SortedConstants sorted;
  std::vector<SortedConstants::Doubt> unexplained;
  std::vector<ConstantUse> unexplained_uses;
  for (ValueId id = 0; id < std::ssize(graph.values); ++id) {
    const Tensor& constant = graph.facts(id).constant;
    if (!needed[id] || !constant.has_value() || uses.IsComputed(id)) continue;
    const ConstantUse use = uses.Of(id);
    if (!is_initializer[id] && (IsVector(constant) || (use != kMatrix && use != kEmbedding))) {
      continue;
    }
    if (use == kFixed) {
      sorted.fixed.push_back(id);
      continue;
    }
    BRAID_ASSIGN_OR_RETURN(const std::string_view fault, FaultOf(constant, use, convert));
    if (!is_initializer[id]) {
      if (fault.empty()) sorted.doubtful.push_back({id, "is a Constant node used as a weight"});
    } else if (!fault.empty()) {
      sorted.doubtful.push_back({id, fault});
    } else if (use < kFactor) {
      sorted.weights.push_back(id);
    } else {
      unexplained.push_back({id, "is not used as a layer's weight or bias"});
      unexplained_uses.push_back(use);
    }
  }
  // A model with no layer has nothing else to train than its one constant, or its scale and shift.
  std::ranges::sort(unexplained_uses);
  const bool is_all = sorted.weights.empty() &&
                      (unexplained.size() == 1 || unexplained_uses == std::vector{kFactor, kShift});
  for (const SortedConstants::Doubt& doubt : unexplained) {
    is_all ? sorted.weights.push_back(doubt.id) : sorted.doubtful.push_back(doubt);
  }
  return sorted;
}

absl::Status AskForNames(const Graph& graph, std::span<const SortedConstants::Doubt> doubtful) {
  constexpr size_t kMostListed = 32;
  std::string list;
  for (const auto& [id, why] : doubtful.first(std::min(doubtful.size(), kMostListed))) {
    absl::StrAppend(&list, list.empty() ? "" : "; ", "\"", graph.values[id].name, "\" ", why);
  }
  if (doubtful.size() > kMostListed) {
    absl::StrAppend(&list, "; and ", doubtful.size() - kMostListed, " more");
  }
  return Invalid(
      "cannot tell the model's weights from its fixed tables, so name the weights to train in "
      "TrainOptions::weights: ",
      list);
}

}  // namespace braid::engine
