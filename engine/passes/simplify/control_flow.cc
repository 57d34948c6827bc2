#include "engine/passes/simplify/control_flow.h"

#include <algorithm>
#include <limits>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "engine/core/host_tensor.h"
#include "engine/core/list_type.h"
#include "engine/graph/bodies.h"
#include "engine/ops/infer.h"

namespace braid::engine {
namespace {

bool HasBodies(const Graph& graph) {
  return std::ranges::any_of(graph.nodes, [](const Node& node) { return !node.bodies.empty(); });
}

// Appends nodes that bear the name of a Scan or a SequenceMap.
class Writer {
 public:
  Writer(Graph& graph, std::vector<Node>& nodes, const Node& scan)
      : graph_(graph), nodes_(nodes), name_(scan.name) {}

  ValueId NewValue(std::string_view role) { return graph_.AddValue(NewName(role)); }

  ValueId List(int64_t number) {
    return graph_.AddConstant(NewName("list"), IntsTensor({&number, 1}));
  }

  ValueId Op(std::string_view op, std::vector<ValueId> inputs, Attributes attributes = {},
             ValueId output = kNoValue) {
    if (output == kNoValue) output = NewValue(op);
    nodes_.push_back({name_, std::string(op), std::move(inputs), {output}, std::move(attributes)});
    return output;
  }

 private:
  std::string NewName(std::string_view role) const {
    return absl::StrCat(name_, "/", role, "_", graph_.values.size());
  }

  Graph& graph_;
  std::vector<Node>& nodes_;
  const std::string name_;
};

// Gives a body the index and the condition of a Loop's, and returns the index.
ValueId AddLoopControls(Graph& body, Writer& out) {
  const ValueId index = out.NewValue("index");
  const ValueId condition = out.NewValue("condition");
  // A body whose shapes are impossible is never inferred.
  body.values[index].facts.dtype = kInt64;
  body.values[condition].facts.dtype = kBool;
  body.inputs.insert(body.inputs.begin(), {index, condition});
  body.outputs.insert(body.outputs.begin(), {body.values[condition].name, condition});
  return index;
}

// The body of a Loop that captures the scanned inputs, and gathers a slice of each.
absl::StatusOr<Graph> LoopBodyOf(const Node& scan, int carried, int scanned) {
  Graph body = *scan.bodies[0];
  std::vector<Node> nodes;
  Writer out(body, nodes, scan);
  const ValueId index = AddLoopControls(body, out);
  BRAID_ASSIGN_OR_RETURN(const Tensor last, FromPublic(Tensor::FromValues<int64_t>({}, {-1})));
  for (int i = 0; i < scanned; ++i) {
    const ValueId whole = out.NewValue("scanned");
    ValueId& formal = body.inputs[2 + carried + i];
    body.values[whole].facts.dtype = body.facts(formal).dtype;
    const ValueId position =
        scan.Ints("scan_input_directions")[i] == 0
            ? index
            : out.Op("Sub", {body.AddConstant(scan.name + "/last", last), index});
    out.Op("Gather", {whole, position}, {{"axis", scan.Ints("scan_input_axes")[i]}},
           std::exchange(formal, whole));
  }
  body.nodes.insert(body.nodes.begin(), nodes.begin(), nodes.end());
  return body;
}

absl::Status AppendLoop(Graph& graph, const Node& scan, std::vector<Node>& nodes) {
  const int scanned = static_cast<int>(scan.Int("num_scan_inputs"));
  const int carried = OwnInputs(scan) - scanned;
  Writer out(graph, nodes, scan);
  std::vector<ValueId> lengths;
  lengths.reserve(scanned);
  for (int i = 0; i < scanned; ++i) {
    lengths.push_back(out.Op("Gather", {out.Op("Shape", {scan.inputs[carried + i]}),
                                        out.List(scan.Ints("scan_input_axes")[i])}));
  }
  // Should data make the lengths differ, a Gather from the shorter input fails the run.
  const ValueId trips = scanned == 1 ? lengths[0] : out.Op("Max", lengths);
  Node loop{scan.name, "Loop", {trips, kNoValue}, scan.outputs};
  loop.inputs.insert(loop.inputs.end(), scan.inputs.begin(), scan.inputs.end());
  loop.captures = scanned + scan.captures;
  BRAID_ASSIGN_OR_RETURN(Graph body, LoopBodyOf(scan, carried, scanned));
  loop.bodies = {std::make_shared<Graph>(std::move(body))};
  const size_t position = nodes.size();
  nodes.push_back(std::move(loop));

  for (size_t i = carried; i < scan.outputs.size(); ++i) {
    const int64_t axis = scan.Ints("scan_output_axes")[i - carried];
    const bool backward = scan.Ints("scan_output_directions")[i - carried] != 0;
    if (axis == 0 && !backward) continue;
    ValueId value = nodes[position].outputs[i] = out.NewValue("stacked");
    if (backward) {
      value = out.Op("Slice", {value, out.List(-1), out.List(std::numeric_limits<int64_t>::min()),
                               out.List(0), out.List(-1)});
    }
    if (axis != 0) {
      const std::optional<Dims> shape = graph.facts(scan.outputs[i]).shape;
      if (!shape) return Unsupported("scan_output_axes needs outputs of known rank");
      const Shape all = RowMajorOrder(static_cast<int>(shape->size()));
      std::vector<int64_t> order(all.begin() + 1, all.end());
      order.insert(order.begin() + (axis < 0 ? axis + std::ssize(all) : axis), 0);
      value = out.Op("Transpose", {value}, {{"perm", order}});
    }
    out.Op("Identity", {value}, {}, scan.outputs[i]);
  }
  return absl::OkStatus();
}

// A Loop that captures the inputs of a SequenceMap, and carries its outputs.
void AppendLoopOverItems(Graph& graph, const Node& map, std::vector<Node>& nodes) {
  Writer outside(graph, nodes, map);
  Graph body = *map.bodies[0];
  const std::vector<Node> own = std::exchange(body.nodes, {});
  Writer inside(body, body.nodes, map);
  const ValueId index = AddLoopControls(body, inside);
  const auto new_list = [&](DType type) {
    const ValueId list = inside.NewValue("list");
    body.values[list].facts.dtype = type;
    return list;
  };
  std::vector<ValueId> lengths;
  for (int i = 0; i < OwnInputs(map); ++i) {
    const DType type = graph.facts(map.inputs[i]).dtype;
    if (!IsList(type)) continue;
    lengths.push_back(outside.Op("SequenceLength", {map.inputs[i]}));
    const ValueId list = new_list(type);
    inside.Op("SequenceAt", {list, index}, {}, std::exchange(body.inputs[2 + i], list));
  }
  body.nodes.insert(body.nodes.end(), own.begin(), own.end());
  // Should the lengths differ, reading the shorter sequence fails the run.
  const ValueId trips = lengths.size() == 1 ? lengths[0] : outside.Op("Max", lengths);
  Node loop{map.name, "Loop", {trips, kNoValue}, map.outputs};
  for (int i = 0; i < std::ssize(map.outputs); ++i) {
    const DType type = graph.facts(map.outputs[i]).dtype;
    loop.inputs.push_back(outside.Op("SequenceEmpty", {}, {{"dtype", int64_t{ItemType(type)}}}));
    const ValueId list = *body.inputs.insert(body.inputs.begin() + 2 + i, new_list(type));
    ValueId& result = body.outputs[1 + i].value;
    result = inside.Op("SequenceInsert", {list, result});
  }
  loop.inputs.insert(loop.inputs.end(), map.inputs.begin(), map.inputs.end());
  loop.captures = static_cast<int>(map.inputs.size());
  loop.bodies = {std::make_shared<Graph>(std::move(body))};
  nodes.push_back(std::move(loop));
}

void AppendBranch(Graph& graph, const Node& owner, const Graph& branch, std::vector<Node>& nodes) {
  std::vector<ValueId> outer(branch.values.size(), kNoValue);
  for (size_t i = 0; i < branch.inputs.size(); ++i) outer[branch.inputs[i]] = owner.inputs[1 + i];
  const auto renumber = [&](ValueId& id) {
    if (id == kNoValue) return;
    if (outer[id] == kNoValue) outer[id] = graph.AddValue(branch.values[id].name, branch.facts(id));
    id = outer[id];
  };
  for (Node node : branch.nodes) {
    std::ranges::for_each(node.inputs, renumber);
    std::ranges::for_each(node.outputs, renumber);
    nodes.push_back(std::move(node));
  }
  for (size_t i = 0; i < owner.outputs.size(); ++i) {
    ValueId result = branch.outputs[i].value;
    renumber(result);
    nodes.push_back({owner.name, "Identity", {result}, {owner.outputs[i]}});
  }
}

void DropUnneededCaptures(Node& node, std::vector<Graph>& bodies) {
  std::vector<bool> needed(node.captures);
  for (const Graph& body : bodies) {
    std::vector<bool> read(body.values.size());
    for (ValueId id : FreeValues({.nodes = body.nodes, .outputs = body.Results()})) {
      read[id] = !body.IsConstant(id);
    }
    const auto captures = std::span(body.inputs).last(node.captures);
    for (int i = 0; i < node.captures; ++i) needed[i] = needed[i] || read[captures[i]];
  }
  const auto keep_needed = [&](std::vector<ValueId>& ids) {
    const size_t first = ids.size() - needed.size();
    size_t kept = first;
    for (size_t i = 0; i < needed.size(); ++i) {
      if (needed[i]) ids[kept++] = ids[first + i];
    }
    ids.resize(kept);
  };
  keep_needed(node.inputs);
  for (Graph& body : bodies) keep_needed(body.inputs);
  node.captures = static_cast<int>(std::ranges::count(needed, true));
}

}  // namespace

absl::StatusOr<bool> LowerScans(Graph& graph) {
  if (!HasBodies(graph)) return false;
  std::vector<Node> nodes;
  bool lowered = false;
  for (Node& node : graph.nodes) {
    for (std::shared_ptr<const Graph>& body : node.bodies) {
      Graph copy = *body;
      BRAID_ASSIGN_OR_RETURN(const bool changed, LowerScans(copy));
      if (changed) body = std::make_shared<Graph>(std::move(copy));
      lowered |= changed;
    }
    if (node.op == "Scan") {
      BRAID_RETURN_IF_ERROR(Annotate(node.Label(), AppendLoop(graph, node, nodes)));
    } else if (node.op == "SequenceMap") {
      AppendLoopOverItems(graph, node, nodes);
    } else {
      nodes.push_back(std::move(node));
      continue;
    }
    lowered = true;
  }
  graph.nodes = std::move(nodes);
  return lowered;
}

bool InlineBranches(Graph& graph) {
  if (!HasBodies(graph)) return false;
  std::vector<Node> nodes;
  bool inlined = false;
  for (Node& node : graph.nodes) {
    if (node.op != "If" || !graph.IsConstant(node.inputs[0])) {
      nodes.push_back(std::move(node));
      continue;
    }
    const bool truth = ReadInts(graph.facts(node.inputs[0]).constant)[0] != 0;
    AppendBranch(graph, node, *node.bodies[truth ? 0 : 1], nodes);
    inlined = true;
  }
  graph.nodes = std::move(nodes);
  return inlined;
}

absl::Status RewriteBodies(Graph& graph, const std::function<absl::Status(Graph&)>& rewrite) {
  for (Node& node : graph.nodes) {
    if (node.bodies.empty()) continue;
    std::vector<Graph> bodies;
    for (const auto& original : node.bodies) {
      Graph& body = bodies.emplace_back(*original);
      DetachInputs(body);
      absl::Status status = InferGraph(body);
      if (status.ok()) status = rewrite(body);
      if (absl::IsResourceExhausted(status)) return Annotate(node.Label(), status);
      if (!status.ok()) body = *original;
    }
    DropUnneededCaptures(node, bodies);
    for (size_t i = 0; i < bodies.size(); ++i) {
      node.bodies[i] = std::make_shared<Graph>(std::move(bodies[i]));
    }
  }
  return absl::OkStatus();
}

}  // namespace braid::engine
