#include <algorithm>
#include <cmath>
#include <optional>
#include <ranges>

#include "engine/core/dtype.h"
#include "engine/core/first_real.h"
#include "engine/core/host_tensor.h"
#include "engine/passes/parallel/lanes.h"
#include "engine/training/crossings.h"
#include "engine/training/dataflow.h"

namespace braid::engine {
namespace {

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
        factors_(graph.values.size(), 1.0) {}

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
      if (IsSumOrExtreme(node) && needed_[result] && !is_spread_[result] && node.Has("axes") &&
          std::ranges::count(node.Ints("axes"), 0) > 0 && IsOneNumber(graph_.facts(result))) {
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
    }
    for (const Node& node : std::views::reverse(graph_.nodes)) {
      if (!AnyMarked(node.outputs, needed_)) continue;
      const ValueId result = node.outputs[0];
      for (ValueId id : ElementInputs(node)) {
        if (is_spread_[result] || !IsOneNumber(graph_.facts(result))) is_spread_[id] = true;
        factors_[id] = FactorOf(node, id);
      }
    }
  }

  std::optional<double> FactorOf(const Node& node, ValueId id) const {
    const std::optional<double>& after = factors_[node.outputs[0]];
    if (node.op != "Mul" && node.op != "Div") return after;
    const ValueId other = node.inputs[node.inputs[0] == id ? 1 : 0];
    const bool is_divided = node.op == "Div" && node.inputs[0] == id;
    // A ratio of two sums is the same whether they are totals or averages.
    if (is_data_[other] || (node.op == "Div" && !is_divided)) return 1;
    const std::optional<double>& number = numbers_[other];
    if (!after || (is_divided && !number)) return std::nullopt;
    return is_divided ? *after / number.value_or(1) : *after * number.value_or(1);
  }

  absl::StatusOr<bool> BecomesAMean(const Node& sum) const {
    const std::optional<double>& factor = factors_[sum.outputs[0]];
    if (!factor) return true;
    if (std::abs(*factor) == 1) return false;
    for (const Dim& count : {Dim(rows_), Product(DimsOf(graph_, sum.inputs[0]))}) {
      if (!count.is_number()) continue;
      if (std::abs(std::abs(*factor) * static_cast<double>(count.number()) - 1) < 1e-3) return true;
    }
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
  // The constant that multiplies a value on that way. Nothing if an extent divides it.
  std::vector<std::optional<double>> factors_;
};

}  // namespace

absl::StatusOr<Crossings> FindCrossingsOfFixedBatch(const Graph& graph, ValueId loss,
                                                    std::span<const ValueId> batched,
                                                    int64_t rows) {
  return FixedBatch(graph, loss, rows).Run(batched);
}

}  // namespace braid::engine
