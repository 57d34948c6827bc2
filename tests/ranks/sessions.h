#ifndef BRAID_TESTS_RANKS_SESSIONS_H_
#define BRAID_TESTS_RANKS_SESSIONS_H_

#include <functional>
#include <string>
#include <vector>

#include "braid/braid.h"
#include "tests/support/helpers.h"

namespace braid::test {

using Body = std::function<Value(GraphBuilder&, Value x)>;

// From the input "x" to the output "y".
inline Graph GraphOf(const std::vector<Dimension>& shape, const Body& body,
                     DType dtype = kFloat32) {
  GraphBuilder g;
  g.Output("y", body(g, g.Input("x", dtype, shape)));
  return Must(g.Build());
}

inline SessionOptions OnCpus(int ranks, SessionOptions options = {}) {
  for (int rank = 0; rank < ranks; ++rank) {
    options.devices += (rank > 0 ? ",cpu:" : "cpu:") + std::to_string(rank);
  }
  return options;
}

inline std::vector<TensorMap> AsInputs(const std::vector<Tensor>& tensors) {
  std::vector<TensorMap> inputs;
  inputs.reserve(tensors.size());
  for (const Tensor& x : tensors) inputs.push_back({{"x", x}});
  return inputs;
}

}  // namespace braid::test

#endif  // BRAID_TESTS_RANKS_SESSIONS_H_
