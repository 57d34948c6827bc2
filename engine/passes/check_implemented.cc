#include <algorithm>
#include <map>
#include <string_view>

#include "absl/strings/str_join.h"
#include "engine/ops/registry.h"
#include "engine/ops/schema.h"
#include "engine/passes/passes.h"

namespace braid::engine {

absl::Status CheckImplemented(const Graph& graph, const Target& target) {
  std::vector<bool> known = FindShapeSources(graph);
  const auto is_known = [&](ValueId id) {
    return id == kNoValue || known[id] || graph.IsConstant(id);
  };
  std::map<std::string_view, std::string_view> missing;
  for (const Node& node : graph.nodes) {
    const Schema::Kind kind = SchemaOf(node).kind;
    if (kind == Schema::kCommunication) continue;
    if (kind == Schema::kShapeOnly || std::ranges::all_of(node.inputs, is_known)) {
      for (ValueId id : node.outputs) {
        if (id != kNoValue) known[id] = true;
      }
    } else if (kind == Schema::kKernel && node.custom == nullptr && !target.Supports(graph, node)) {
      missing.try_emplace(node.op, node.name);
    }
  }
  if (missing.empty()) return absl::OkStatus();
  return Unsupported("no kernel for ", absl::StrJoin(missing, ", ", [](auto* out, const auto& op) {
                       absl::StrAppend(out, op.first, " (node \"", op.second, "\")");
                     }));
}

}  // namespace braid::engine
