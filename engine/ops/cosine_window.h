#ifndef BRAID_ENGINE_OPS_COSINE_WINDOW_H_
#define BRAID_ENGINE_OPS_COSINE_WINDOW_H_

#include <array>

#include "engine/graph/graph.h"

namespace braid::engine {

// Of the cosines of 0, 1 and 2 times the angle.
using CosineWeights = std::array<double, 3>;

// For a BlackmanWindow, HannWindow or HammingWindow.
inline CosineWeights WindowWeights(const Node& node) {
  if (node.op == "BlackmanWindow") return {0.42, -0.5, 0.08};
  if (node.op == "HannWindow") return {0.5, -0.5};
  if (!node.Has("alpha") && !node.Has("beta")) return {25.0 / 46, -21.0 / 46};
  return {node.Has("alpha") ? node.Float("alpha") : 0.54F,
          -(node.Has("beta") ? node.Float("beta") : 0.46F)};
}

}  // namespace braid::engine

#endif  // BRAID_ENGINE_OPS_COSINE_WINDOW_H_
