#include "braid/graph.h"

#include <set>
#include <unordered_set>
#include <utility>

#include "engine/api/access.h"
#include "engine/core/deferred.h"
#include "engine/core/float_mode.h"
#include "engine/graph/bodies.h"
#include "engine/graph/name_hints.h"
#include "engine/graph/print.h"
#include "engine/ops/infer.h"
#include "engine/ops/registry.h"
#include "engine/ops/scales.h"

namespace braid {

struct Graph::Rep {
  engine::Graph source;
  engine::Graph inferred;
  engine::WeightList weights;
};

namespace engine {
namespace {

absl::Status CheckNames(const Graph& graph, const WeightList& weights) {
  std::unordered_set<std::string_view> names;
  for (ValueId id : graph.inputs) {
    const std::string& name = graph.values[id].name;
    if (!names.insert(name).second) return Invalid("two inputs are named \"", name, "\"");
  }
  for (ValueId id : weights.ids) {
    const std::string& name = graph.values[id].name;
    if (!names.insert(name).second)
      return Invalid("two weights or inputs are named \"", name, "\"");
  }
  names.clear();
  for (const Graph::Output& output : graph.outputs) {
    if (!names.insert(output.name).second) {
      return Invalid("two outputs are named \"", output.name, "\"");
    }
  }
  return absl::OkStatus();
}

using Constants = std::set<std::pair<std::string, const void*>>;

// The last `captures` inputs are listed with the enclosing graph. A constant may be in several.
void AddToReport(const Graph& graph, int captures, Constants& constants, Inference& report) {
  std::vector<bool> listed(graph.values.size());
  for (ValueId id : std::span(graph.inputs).last(captures)) listed[id] = true;
  const auto list = [&](ValueId id) {
    if (id == kNoValue) return std::string();
    const Value& value = graph.values[id];
    const Tensor& constant = value.facts.constant;
    if (!listed[id] &&
        (!constant.has_value() || constants.emplace(value.name, IdentityOf(constant)).second)) {
      report.values.push_back(ToValueInfo(value.name, value.facts));
    }
    listed[id] = true;
    return value.name;
  };
  for (ValueId id : graph.inputs) list(id);
  for (const Node& node : graph.nodes) {
    NodeInfo info{node.name, node.op, {}, {}, node.attributes};
    for (ValueId id : node.inputs) info.inputs.push_back(list(id));
    info.inputs.resize(OwnInputs(node));
    for (ValueId id : node.outputs) info.outputs.push_back(list(id));
    report.nodes.push_back(std::move(info));
    for (const auto& body : node.bodies) AddToReport(*body, node.captures, constants, report);
  }
  for (ValueId id : graph.Results()) list(id);
}

Inference Report(const Graph& graph) {
  Inference report;
  Constants constants;
  AddToReport(graph, 0, constants, report);
  return report;
}

}  // namespace

absl::StatusOr<braid::Graph> Access::MakeGraph(Graph graph, WeightList weights) {
  BRAID_RETURN_IF_ERROR(CheckSupported(graph.nodes));
  BRAID_ASSIGN_OR_RETURN(braid::Graph made, MakeRewritten(std::move(graph), std::move(weights)));
  const DefaultFloatMode mode;
  BRAID_RETURN_IF_ERROR(CheckConstantScales(made.rep_->inferred));
  return made;
}

absl::StatusOr<braid::Graph> Access::MakeRewritten(Graph graph, WeightList weights) {
  const DefaultFloatMode mode;
  BRAID_RETURN_IF_ERROR(CheckNames(graph, weights));
  BRAID_RETURN_IF_ERROR(SortNodes(graph));
  Graph inferred = graph;
  absl::Status status = InferGraphStrictly(inferred);
  // No run could succeed with equal extents, but one may with others.
  if (absl::IsInvalidArgument(status) && !NameHints(graph).empty()) {
    DropNameHints(graph);
    inferred = graph;
    status = InferGraphStrictly(inferred);
  }
  BRAID_RETURN_IF_ERROR(status);
  return braid::Graph(std::make_shared<braid::Graph::Rep>(std::move(graph), std::move(inferred),
                                                          std::move(weights)));
}

const Graph& Access::Source(const braid::Graph& graph) { return graph.rep_->source; }

const WeightList& Access::WeightsOf(const braid::Graph& graph) { return graph.rep_->weights; }

std::vector<ValueInfo> ValueInfos(const Graph& graph, const std::vector<ValueId>& ids) {
  std::vector<ValueInfo> infos;
  infos.reserve(ids.size());
  for (ValueId id : ids) infos.push_back(ToValueInfo(graph.values[id].name, graph.facts(id)));
  return infos;
}

std::vector<ValueInfo> OutputInfos(const Graph& graph) {
  std::vector<ValueInfo> infos;
  infos.reserve(graph.outputs.size());
  for (const Graph::Output& output : graph.outputs) {
    infos.push_back(ToValueInfo(output.name, graph.facts(output.value)));
  }
  return infos;
}

}  // namespace engine

std::vector<ValueInfo> Graph::inputs() const {
  return engine::ValueInfos(rep_->inferred, rep_->inferred.inputs);
}

std::vector<ValueInfo> Graph::defaulted_inputs() const {
  return engine::ValueInfos(rep_->inferred, rep_->inferred.defaulted_inputs);
}

std::vector<ValueInfo> Graph::outputs() const { return engine::OutputInfos(rep_->inferred); }

StatusOr<Inference> Graph::Infer(const ShapeMap& shapes) const {
  const engine::DefaultFloatMode mode;
  return engine::ToPublic(engine::CatchOutOfMemory([&]() -> absl::StatusOr<Inference> {
    if (shapes.empty()) return engine::Report(rep_->inferred);
    engine::Graph graph = rep_->source;
    BRAID_RETURN_IF_ERROR(engine::BindInputShapes(graph, shapes));
    BRAID_RETURN_IF_ERROR(engine::InferGraphStrictly(graph));
    return engine::Report(graph);
  }));
}

std::string Graph::ToText() const { return engine::GraphToString(rep_->inferred); }

}  // namespace braid
