#include "engine/ops/scales.h"

#include <cmath>
#include <set>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include "engine/core/deferred.h"
#include "engine/core/format_of.h"
#include "engine/core/visit_type.h"
#include "engine/ops/registry.h"
#include "engine/ops/schema.h"

namespace braid::engine {
namespace {

absl::Status CheckScale(const Tensor& scale, bool divides) {
  BRAID_ASSIGN_OR_RETURN(const auto elements, HoldElements(scale));
  const StorageFormat format = FormatOf(scale.dtype());
  return VisitType(scale.dtype(), [&]<class T>(std::type_identity<T> /*type*/) {
    for (int64_t i = 0, size = scale.size(); i < size; ++i) {
      auto x = static_cast<double>(Widened(reinterpret_cast<const T*>(elements.get())[i]));
      if (format.IsFloat()) x = format.Decode(static_cast<uint8_t>(elements.get()[i]));
      if (std::isfinite(x) && (x != 0 || !divides)) continue;
      return Invalid(size > 1 ? absl::StrCat("element ", i, " is ") : "it is ", x,
                     ", but must be finite", divides ? " and not 0" : "");
    }
    return absl::OkStatus();
  });
}

// Each is a tensor's identity, and whether it was checked as a divisor.
using CheckedScales = std::set<std::pair<const void*, bool>>;

absl::Status CheckScalesOf(const Graph& graph, CheckedScales& checked) {
  // Exporters put an Identity or a Reshape between a constant and its readers.
  std::vector<const Tensor*> constants(graph.values.size());
  for (size_t id = 0; id < constants.size(); ++id) constants[id] = &graph.values[id].facts.constant;
  for (const Node& node : graph.nodes) {
    if (OnlyReshapes(node)) constants[node.outputs[0]] = constants[node.inputs[0]];
    for (const auto& body : node.bodies) {
      BRAID_RETURN_IF_ERROR(Annotate(node.Label(), CheckScalesOf(*body, checked)));
    }
    const std::vector<std::string_view>& names = SchemaOf(node).operands;
    for (size_t index = 0; index < names.size(); ++index) {
      const bool is_scale = names[index].ends_with("_scale") || names[index] == "scales";
      if (!is_scale || !node.HasInput(index)) continue;
      const ValueId id = node.inputs[index];
      const Tensor& scale = *constants[id];
      const bool divides = names[index] == "y_scale";
      if (!scale.has_value() || !checked.emplace(IdentityOf(scale), divides).second) continue;
      if (const absl::Status status = CheckScale(scale, divides); !status.ok()) {
        return Annotate(absl::StrCat(node.Label(), ": scale \"", graph.values[id].name, "\""),
                        status);
      }
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status CheckConstantScales(const Graph& graph) {
  CheckedScales checked;
  return CheckScalesOf(graph, checked);
}

}  // namespace braid::engine
