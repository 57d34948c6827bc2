// The activation that ONNX Runtime's optimizer has joined to a Conv or a Gemm.

#ifndef BRAID_ENGINE_OPS_FUSED_ACTIVATION_H_
#define BRAID_ENGINE_OPS_FUSED_ACTIVATION_H_

#include <algorithm>
#include <array>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "engine/core/status.h"
#include "engine/graph/graph.h"

namespace braid::engine {

// The node that it was, with only its operator and attributes. Clip has its bounds as the
// attributes "min" and "max". Without an activation, it is an Identity.
inline absl::StatusOr<Node> JoinedActivation(const Node& fused) {
  struct Kind {
    std::string_view op;
    std::array<std::string_view, 2> parameters = {};  // In the order of `activation_params`.
  };
  static constexpr Kind kKinds[] = {
      {"Identity"},
      {"Relu"},
      {"Sigmoid"},
      {"Tanh"},
      {"Softplus"},
      {"Softsign"},
      {"HardSwish"},
      {"Elu", {"alpha"}},
      {"LeakyRelu", {"alpha"}},
      {"ThresholdedRelu", {"alpha"}},
      {"Clip", {"min", "max"}},
      {"HardSigmoid", {"alpha", "beta"}},
      {"ParametricSoftplus", {"alpha", "beta"}},
      {"ScaledTanh", {"alpha", "beta"}},
      {"Selu", {"alpha", "gamma"}},
  };
  const std::string& name = fused.String("activation");
  Node activation{.op = name.empty() ? "Identity" : name};
  const Kind* kind = std::ranges::find(kKinds, activation.op, &Kind::op);
  if (kind == std::end(kKinds)) return Unsupported("activation \"", name, "\" is not supported");
  const auto listed = fused.attributes.find("activation_params");
  const size_t count = kind->parameters.size() - std::ranges::count(kind->parameters, "");
  for (size_t i = 0; i < count; ++i) {
    const std::string parameter(kind->parameters[i]);
    if (listed != fused.attributes.end()) {
      const auto& values = std::get<std::vector<float>>(listed->second);
      if (values.size() != count) {
        return Invalid(name, " needs ", count, " activation_params, not ", values.size());
      }
      activation.attributes[parameter] = values[i];
    } else if (name == "Clip") {
      return Invalid("Clip needs 2 activation_params");
    } else if (fused.Has("activation_" + parameter)) {
      activation.attributes[parameter] = fused.Float("activation_" + parameter);
    }
  }
  return activation;
}

}  // namespace braid::engine

#endif  // BRAID_ENGINE_OPS_FUSED_ACTIVATION_H_
