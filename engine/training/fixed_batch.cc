#include <algorithm>
#include <cmath>
#include <functional>
#include <numeric>
#include <optional>
#include <ranges>

#include "engine/core/dtype.h"
#include "engine/core/first_real.h"
#include "engine/core/host_tensor.h"
#include "engine/ops/registry.h"
#include "engine/ops/schema.h"
#include "engine/ops/sharding.h"
#include "engine/training/crossings.h"
#include "engine/training/dataflow.h"

namespace braid::engine {
namespace {

bool ReducesFirstAxis(const Node& node) {
  return node.Has("axes") && std::ranges::count(node.Ints("axes"), 0) > 0;
}

// A fixed shape does not show which axis is the batch. So each rank computes its own examples, up
// to the reductions after which the loss is made of single numbers alone.
class FixedBatch {
 public:
  FixedBatch(const Graph& graph, ValueId loss, int64_t rows)
      : graph_(graph),
        loss_(loss),
        rows_(rows),
        needed_(FindNeeded(graph, loss, /*only_floats=*/false)),
        is_data_(graph.values.size()),
        numbers_(graph.values.size()),
        is_spread_(graph.values.size()),
        before_(graph.values.size()),
        after_(graph.values.size()) {}

  absl::StatusOr<Crossings> Run(std::span<const ValueId> batched) && {
    for (ValueId id : graph_.inputs) {
      is_data_[id] = !IsOneNumber(graph_.facts(id)) || std::ranges::count(batched, id) > 0;
    }
    std::vector<bool> own = is_data_;
    Survey();
    Crossings crossings;
    for (size_t index = 0; index < graph_.nodes.size(); ++index) {
      const Node& node = graph_.nodes[index];
      if (!AnyMarked(ElementInputs(node), own)) continue;
      const ValueId result = node.outputs[0];
      if (IsSumOrExtreme(node) && needed_[result] && !is_spread_[result] &&
          ReducesFirstAxis(node) && IsOneNumber(graph_.facts(result))) {
        crossings[index] = {Crossing::kReduction, node.Ints("axes")};
      } else {
        MarkAll(node.outputs, own);
      }
    }
    for (auto& [index, crossing] : crossings) {
      const Node& node = graph_.nodes[index];
      if (node.op != "ReduceSum") continue;
      // What stays a rank's own is averaged in the end, and the sums beside it must match.
      BRAID_ASSIGN_OR_RETURN(const bool is_mean, own[loss_] ? true : BecomesAMean(node));
      if (is_mean) crossing.kind = Crossing::kAveragedSum;
    }
    MarkThoseThatMeetRows(graph_, needed_, own, crossings);
    return crossings;
  }

 private:
  // How a value is scaled, along some stretch of the way from the examples to the loss.
  struct Scaling {
    std::vector<double> factors = {};  // By constants.
    bool averages = false;  // By a mean along the first axis, or a quotient by an extent.
    bool is_ratio = false;  // Against other data, which leaves out what comes after.
  };

  void Survey() {
    for (ValueId id = 0; id < std::ssize(graph_.values); ++id) {
      const Facts& facts = graph_.facts(id);
      if (facts.constant.size() != 1 || !facts.constant.has_value()) continue;
      if (IsFloat(facts.dtype)) numbers_[id] = FirstReal(facts.constant);
      if (IsIndex(facts.dtype)) numbers_[id] = static_cast<double>(ReadInts(facts.constant)[0]);
    }
    for (const Node& node : graph_.nodes) {
      if (AnyMarked(ElementInputs(node), is_data_)) MarkAll(node.outputs, is_data_);
      if (node.op == "Cast") numbers_[node.outputs[0]] = numbers_[node.inputs[0]];
      const std::vector<ValueId> operands = ElementInputs(node);
      const auto data = std::ranges::find_if(operands, [&](ValueId id) { return is_data_[id]; });
      if (data == operands.end()) continue;
      // Only the last steps before a sum count, and not the model's own scales.
      const bool is_linear = node.op == "Mul" || node.op == "Div" || node.op == "Add" ||
                             node.op == "Sub" || node.op == "Neg" || node.op == "Cast" ||
                             IsSumOrExtreme(node) || SchemaOf(node).kind == Schema::kView;
      Scaling& scaling = before_[node.outputs[0]];
      if (is_linear) scaling = Through(node, *data, before_[*data]);
      scaling.averages |= node.op == "ReduceMean" && ReducesFirstAxis(node);
    }
    for (const Node& node : std::views::reverse(graph_.nodes)) {
      if (!AnyMarked(node.outputs, needed_)) continue;
      const ValueId result = node.outputs[0];
      for (ValueId id : ElementInputs(node)) {
        if (is_spread_[result] || !IsOneNumber(graph_.facts(result))) is_spread_[id] = true;
        after_[id] = Through(node, id, after_[result]);
      }
    }
  }

  // Adds what a node does to its operand `id`.
  Scaling Through(const Node& node, ValueId id, Scaling scaling) const {
    if (node.op != "Mul" && node.op != "Div") return scaling;
    const ValueId other = node.inputs[node.inputs[0] == id ? 1 : 0];
    const bool is_divided = node.op == "Div" && node.inputs[0] == id;
    // A ratio of two sums is the same whether they are totals or averages.
    if (is_data_[other] || (node.op == "Div" && !is_divided)) return {.is_ratio = true};
    if (const std::optional<double>& number = numbers_[other]) {
      scaling.factors.push_back(std::abs(is_divided ? 1 / *number : *number));
    } else {
      scaling.averages |= is_divided && IsOneNumber(graph_.facts(other));
    }
    return scaling;
  }

  absl::StatusOr<bool> BecomesAMean(const Node& sum) const {
    const Scaling& before = before_[sum.inputs[0]];
    const Scaling& after = after_[sum.outputs[0]];
    const double scale =
        std::accumulate(after.factors.begin(), after.factors.end(), 1.0, std::multiplies());
    if (after.is_ratio && scale == 1 && !after.averages) return false;
    if (before.averages || after.averages) return true;
    // With one row, a sum is its mean.
    const auto divides_by_a_count = [&](double factor) {
      const Dim counts[] = {rows_, Product(DimsOf(graph_, sum.inputs[0]))};
      return std::ranges::any_of(counts, [&](const Dim& count) {
        return count.is_number() &&
               std::abs(factor * static_cast<double>(count.number()) - 1) < 1e-3;
      });
    };
    if (divides_by_a_count(scale) || std::ranges::any_of(before.factors, divides_by_a_count) ||
        std::ranges::any_of(after.factors, divides_by_a_count)) {
      return true;
    }
    if (scale == 1) return false;
    return CannotCombine(sum,
                         "its sum is scaled by a number that may or may not stand for the size of "
                         "the batch, which the graph fixes and does not name");
  }

  const Graph& graph_;
  const ValueId loss_;
  const int64_t rows_;
  const std::vector<bool> needed_;
  std::vector<bool> is_data_;  // Computed from the examples.
  std::vector<std::optional<double>> numbers_;
  std::vector<bool> is_spread_;  // Over a value of several elements, on the way to the loss.
  std::vector<Scaling> before_;  // From the examples.
  std::vector<Scaling> after_;   // Up to the loss.
};

}  // namespace

absl::StatusOr<Crossings> FindCrossingsOfFixedBatch(const Graph& graph, ValueId loss,
                                                    std::span<const ValueId> batched,
                                                    int64_t rows) {
  return FixedBatch(graph, loss, rows).Run(batched);
}

}  // namespace braid::engine
