#include "engine/graph/print.h"

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "engine/core/list_type.h"
#include "engine/core/printable.h"

namespace braid::engine {
namespace {

struct AttributeText {
  std::string operator()(const Tensor& tensor) const { return FactsToString(Facts::Of(tensor)); }

  template <class T>
  std::string operator()(const std::vector<T>& list) const {
    return absl::StrCat("[", absl::StrJoin(list, ", "), "]");
  }

  template <class T>
  std::string operator()(const T& scalar) const {
    return absl::StrCat(scalar);
  }
};

}  // namespace

std::string FactsToString(const Facts& facts) {
  return absl::StrCat(TypeText(facts.dtype), " ",
                      facts.shape ? DimsToString(*facts.shape) : "[...]");
}

std::string GraphToString(const Graph& graph) {
  const auto name = [&](std::string* out, ValueId id) {
    *out += id == kNoValue ? "_" : graph.values[id].name;
  };
  const auto declare = [&](std::string* out, ValueId id) {
    name(out, id);
    if (id != kNoValue) absl::StrAppend(out, ": ", FactsToString(graph.facts(id)));
  };
  std::string text;
  for (ValueId id : graph.inputs) {
    absl::StrAppend(&text, "input ", absl::StrJoin({id}, "", declare), "\n");
  }
  for (const Graph::State& state : graph.states) {
    absl::StrAppend(&text, "state ", absl::StrJoin({state.value}, "", declare), " <- ",
                    absl::StrJoin({state.next}, "", name), "\n");
  }
  for (const Node& node : graph.nodes) {
    absl::StrAppend(&text, absl::StrJoin(node.outputs, ", ", declare), " = ", node.op, "(",
                    absl::StrJoin(node.inputs, ", ", name), ")");
    for (const auto& [key, value] : node.attributes) {
      absl::StrAppend(&text, " ", key, "=", std::visit(AttributeText(), value));
    }
    text += "\n";
    for (const auto& body : node.bodies) {
      const std::string lines = GraphToString(*body);
      absl::StrAppend(&text, "  {\n    ",
                      absl::StrJoin(absl::StrSplit(lines, '\n', absl::SkipEmpty()), "\n    "),
                      "\n  }\n");
    }
  }
  for (const Graph::Output& output : graph.outputs) {
    absl::StrAppend(&text, "output ", output.name, " = ", graph.values[output.value].name, "\n");
  }
  return PrintableLines(text);
}

}  // namespace braid::engine
