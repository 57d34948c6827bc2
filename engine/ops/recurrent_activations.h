// What the kernels of RNN, GRU and LSTM share with their decomposition.

#ifndef BRAID_ENGINE_OPS_RECURRENT_ACTIVATIONS_H_
#define BRAID_ENGINE_OPS_RECURRENT_ACTIVATIONS_H_

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/strings/str_split.h"
#include "engine/graph/graph.h"

namespace braid::engine {

struct RecurrentActivation {
  std::string op;
  float alpha = 1;
  float beta = 0;
  std::optional<float> clip = {};  // Of its argument.
};

// Those of an inferred node, one direction's after the other's. Those that take an alpha or a beta
// use up the node's lists in order.
inline std::vector<RecurrentActivation> ReadActivations(const Node& node) {
  const auto& alphas = std::get<std::vector<float>>(node.attributes.at("activation_alpha"));
  const auto& betas = std::get<std::vector<float>>(node.attributes.at("activation_beta"));
  auto alpha = alphas.begin();
  auto beta = betas.begin();
  std::vector<RecurrentActivation> all;
  for (std::string_view op : absl::StrSplit(node.String("activations"), ',')) {
    RecurrentActivation activation{std::string(op)};
    if (op == "HardSigmoid") activation = {activation.op, 0.2F, 0.5F};
    if (op == "LeakyRelu") activation.alpha = 0.01F;
    if (op == "ScaledTanh") activation.beta = 1;
    const bool has_beta = op == "Affine" || op == "ScaledTanh" || op == "HardSigmoid";
    const bool has_alpha = has_beta || op == "LeakyRelu" || op == "ThresholdedRelu" || op == "Elu";
    if (has_alpha && alpha != alphas.end()) activation.alpha = *alpha++;
    if (has_beta && beta != betas.end()) activation.beta = *beta++;
    // As in ONNX Runtime, only gates are clipped.
    const bool is_of_cell = node.op == "LSTM" && all.size() % 3 == 2;
    if (node.Has("clip") && !is_of_cell) activation.clip = node.Float("clip");
    all.push_back(activation);
  }
  return all;
}

}  // namespace braid::engine

#endif  // BRAID_ENGINE_OPS_RECURRENT_ACTIVATIONS_H_
