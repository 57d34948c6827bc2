#include "engine/graph/graph.h"

#include <functional>
#include <queue>
#include <utility>

#include "absl/log/absl_check.h"
#include "engine/core/host_tensor.h"

namespace braid::engine {
namespace {

template <class T>
const T& Get(const Node& node, std::string_view attribute) {
  const auto found = node.attributes.find(attribute);
  const T* value = found != node.attributes.end() ? std::get_if<T>(&found->second) : nullptr;
  ABSL_CHECK(value != nullptr) << node.Label() << " lacks attribute " << attribute;
  return *value;
}

constexpr int kGiven = -1;      // The source of an input, a state or a constant.
constexpr int kUndefined = -2;  // The source of a value that has none.

absl::StatusOr<std::vector<int>> FindSources(const Graph& graph) {
  std::vector<int> source(graph.values.size(), kUndefined);
  for (ValueId id = 0; id < std::ssize(source); ++id) {
    if (graph.IsConstant(id)) source[id] = kGiven;
  }
  for (ValueId id : graph.inputs) source[id] = kGiven;
  for (const Graph::State& state : graph.states) source[state.value] = kGiven;
  for (int index = 0; index < std::ssize(graph.nodes); ++index) {
    for (ValueId id : graph.nodes[index].outputs) {
      if (id == kNoValue) continue;
      if (source[id] != kUndefined) {
        return Invalid(graph.nodes[index].Label(), ": output \"", graph.values[id].name,
                       "\" is already defined");
      }
      source[id] = index;
    }
  }
  for (const Graph::Output& output : graph.outputs) {
    if (source[output.value] == kUndefined) {
      return Invalid("output \"", output.name, "\" is not produced by any node");
    }
  }
  return source;
}

bool IsSorted(const Graph& graph, const std::vector<int>& source) {
  for (int index = 0; index < std::ssize(graph.nodes); ++index) {
    for (ValueId id : graph.nodes[index].inputs) {
      if (id != kNoValue && (source[id] == kUndefined || source[id] >= index)) return false;
    }
  }
  return true;
}

// Follows unfinished producers from an unfinished node until one comes round again.
absl::Status DescribeCycle(const Graph& graph, const std::vector<int>& source,
                           const std::vector<int>& missing) {
  int index = 0;
  while (missing[index] == 0) ++index;
  std::vector<bool> seen(graph.nodes.size());
  ValueId through = kNoValue;
  while (!seen[index]) {
    seen[index] = true;
    for (ValueId id : graph.nodes[index].inputs) {
      if (id != kNoValue && source[id] >= 0 && missing[source[id]] > 0) through = id;
    }
    index = source[through];
  }
  return Invalid(graph.nodes[index].Label(),
                 ": the graph has a cycle: the node depends on its own output \"",
                 graph.values[through].name, "\"");
}

}  // namespace

Facts Facts::Of(const Tensor& constant) {
  Facts facts{.dtype = constant.dtype(), .shape = ToDims(constant.shape()), .constant = constant};
  if ((IsIndex(facts.dtype) || facts.dtype == kBool) && constant.size() <= kMaxFollowedElements) {
    facts.elements = ToDims(ReadInts(constant));
  }
  return facts;
}

int64_t Node::Int(std::string_view attribute) const { return Get<int64_t>(*this, attribute); }
float Node::Float(std::string_view attribute) const { return Get<float>(*this, attribute); }

const std::string& Node::String(std::string_view attribute) const {
  return Get<std::string>(*this, attribute);
}

const std::vector<int64_t>& Node::Ints(std::string_view attribute) const {
  return Get<std::vector<int64_t>>(*this, attribute);
}

const Tensor& Node::TensorValue(std::string_view attribute) const {
  return Get<Tensor>(*this, attribute);
}

std::string Node::Label() const { return absl::StrCat("node \"", name, "\" (", op, ")"); }

ValueId Graph::AddValue(std::string name, Facts facts) {
  values.push_back({std::move(name), std::move(facts)});
  return static_cast<ValueId>(values.size()) - 1;
}

ValueId Graph::AddConstant(std::string name, const Tensor& tensor) {
  return AddValue(std::move(name), Facts::Of(tensor));
}

std::vector<ValueId> Graph::Results() const {
  std::vector<ValueId> results;
  results.reserve(outputs.size() + states.size());
  for (const Output& output : outputs) results.push_back(output.value);
  for (const State& state : states) {
    if (state.next != kNoValue) results.push_back(state.next);
  }
  return results;
}

absl::Status SortNodes(Graph& graph) {
  BRAID_ASSIGN_OR_RETURN(const std::vector<int> source, FindSources(graph));
  if (IsSorted(graph, source)) return absl::OkStatus();
  std::vector<std::vector<int>> readers(graph.nodes.size());
  std::vector<int> missing(graph.nodes.size());
  std::priority_queue<int, std::vector<int>, std::greater<>> ready;
  for (int index = 0; index < std::ssize(graph.nodes); ++index) {
    for (ValueId id : graph.nodes[index].inputs) {
      if (id == kNoValue || source[id] == kGiven) continue;
      if (source[id] == kUndefined) {
        return Invalid(graph.nodes[index].Label(), ": input \"", graph.values[id].name,
                       "\" is not defined anywhere in the graph");
      }
      readers[source[id]].push_back(index);
      ++missing[index];
    }
    if (missing[index] == 0) ready.push(index);
  }
  std::vector<int> order;
  while (!ready.empty()) {
    order.push_back(ready.top());
    ready.pop();
    for (int reader : readers[order.back()]) {
      if (--missing[reader] == 0) ready.push(reader);
    }
  }
  if (order.size() != graph.nodes.size()) return DescribeCycle(graph, source, missing);
  std::vector<Node> sorted;
  sorted.reserve(order.size());
  for (int index : order) sorted.push_back(std::move(graph.nodes[index]));
  graph.nodes = std::move(sorted);
  return absl::OkStatus();
}

}  // namespace braid::engine
