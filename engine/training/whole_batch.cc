#include "engine/training/whole_batch.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "engine/ops/communication.h"
#include "engine/ops/infer.h"
#include "engine/training/dataflow.h"
#include "engine/training/step_graph.h"

namespace braid::engine {

absl::Status WholeBatch::Join(const Crossings& crossings, std::span<const ValueId> weights) {
  std::vector<Node> nodes;
  for (size_t index = 0; index < graph_.nodes.size(); ++index) {
    const auto found = crossings.find(index);
    if (found == crossings.end()) {
      nodes.push_back(std::move(graph_.nodes[index]));
      continue;
    }
    Decomposer out(graph_, graph_.nodes[index]);
    Decompose(out, found->second);
    for (Node& node : std::move(out).Finish()) {
      if (Communicates(node)) node.name = kStepNodeName;
      nodes.push_back(std::move(node));
    }
  }
  graph_.nodes = std::move(nodes);
  BRAID_RETURN_IF_ERROR(InferGraph(graph_));
  PutCountsFirst(weights);
  return absl::OkStatus();
}

void WholeBatch::OfSum(Backward& back) const {
  const bool is_alike = alike_.contains(back.node().outputs[0]);
  back.Give(0, is_alike ? back.g() * Term(back.decomposer(), ranks_, kFloat64)
                        : back.g().Op("AllReduce"));
}

void WholeBatch::Decompose(Decomposer& out, const Crossing& crossing) {
  const Term x = Term(out, 0).Wide();
  if (crossing.kind == Crossing::kProduct) {
    Return(Sum(x.Op("MatMul", {Term(out, 1).Wide()}), crossing), 0);
  } else if (crossing.kind == Crossing::kExtent) {
    const auto list = [&](const Shape& numbers) {
      return Term(out, out.Ints(numbers), kInt64).Reshape({x.Extents()});
    };
    const Term extents = x.As(kInt64);
    const Term own = (extents - list(crossing.offsets)) * list(crossing.grows);
    Return((extents - own).As(kFloat64) + Sum(own, crossing), 0);
  } else {
    DecomposeReduction(out, crossing);
  }
}

void WholeBatch::DecomposeReduction(Decomposer& out, const Crossing& crossing) {
  const std::string& op = out.node().op;
  const std::vector<int64_t>& axes = crossing.axes;
  const bool keeps = out.node().Int("keepdims") != 0;
  const Term x = Term(out, 0).Wide();
  const auto total = [&](const Term& terms) {
    return Sum(terms.Reduce("ReduceSum", axes, keeps), crossing);
  };
  if (op == "ReduceSum") {
    const bool averages = crossing.kind == Crossing::kAveragedSum;
    const Term sum = total(x);
    return Return(averages ? sum / Term(out, ranks_, kFloat64) : sum, 0);
  }
  if (op == "ReduceMean") {
    Term own = x.Extent(axes[0]);
    for (size_t i = 1; i < axes.size(); ++i) own = own * x.Extent(axes[i]);
    const Term count = Sum(own.Reshape({}), crossing);
    return Return(total(IsFloat(x.dtype()) ? x : x.As(kFloat64)) / count, 0);
  }
  const auto extreme = [&](bool keep) {
    const Term own = x.Reduce(op, axes, keep);
    return op == "ReduceMax" ? Reduce(own, "max", -kInfinity) : Reduce(own, "min", kInfinity);
  };
  if (!IsFloat(x.dtype())) return Return(extreme(keeps).Op("Identity"), 0);
  // The mean of the elements that equal the extreme, so that they share its gradient.
  const Term chosen = x.Test("Equal", {extreme(true).As(x.dtype())});
  const Term count = total(chosen.As(x.dtype()));
  Return(total(Where(chosen, x, 0)) / count, 0);
}

Term WholeBatch::Reduce(const Term& own, const char* reduction, double neutral) const {
  const Term is_idle = Term(own.decomposer(), rows_, kFloat64).Test("Equal", {0});
  return Where(is_idle, neutral, own.As(kFloat64)).Op("AllReduce", {}, {{"reduction", reduction}});
}

Term WholeBatch::Sum(const Term& own, const Crossing& crossing) {
  const Term sum = Reduce(own, "sum", 0);
  if (!crossing.meets_rows) alike_.insert(sum.id());
  // Returning the sum itself would give it another id.
  return sum.Op("Identity");
}

// Collectives run in the graph's order. The gradient of a mean needs only its count, so the
// backward pass does not wait for other ranks' forward passes if that is summed before the terms.
void WholeBatch::PutCountsFirst(std::span<const ValueId> weights) {
  const std::vector<bool> varies = FindVarying(graph_, weights, /*only_floats=*/false);
  std::vector<bool> is_late(graph_.values.size());
  for (const Node& node : graph_.nodes) {
    if (AnyMarked(node.inputs, is_late) || (Communicates(node) && varies[node.inputs[0]])) {
      MarkAll(node.outputs, is_late);
    }
  }
  std::ranges::stable_partition(graph_.nodes,
                                [&](const Node& node) { return !is_late[node.outputs[0]]; });
}

}  // namespace braid::engine
