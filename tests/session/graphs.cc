#include "tests/session/graphs.h"

#include <fstream>
#include <string>
#include <vector>

#include "tests/support/helpers.h"

namespace braid::test {

Graph Heads() {
  GraphBuilder g;
  const Value x = g.Input("x", kFloat32, {"batch", "seq", 16});
  uint64_t seed = 100;
  const auto project = [&] { return g.MatMul(x, g.Constant(RandomFloats({16, 8}, ++seed))); };
  std::vector<Value> heads;
  for (int head = 0; head < 4; ++head) {
    const Value queries = project();
    const Value scores = g.MatMul(queries, g.Transpose(project(), {0, 2, 1}));
    const Value weights = g.Softmax(scores);
    heads.push_back(g.Gelu(g.MatMul(weights, project())));
  }
  const Value normal = g.LayerNorm(g.Concat(heads, -1), g.Constant(RandomFloats({32}, 1)), {});
  const auto extent = [&](int64_t axis) { return g.Gather(g.Op("Shape", {x}), g.Ints({axis})); };
  g.Output("y",
           g.Op("Reshape", {normal, g.Concat({g.Mul(extent(0), extent(1)), g.Ints({32})}, 0)}));
  return Must(g.Build());
}

TensorMap HeadsInput(int64_t batch, int64_t seq, uint64_t seed) {
  return {{"x", RandomFloats({batch, seq, 16}, seed)}};
}

GraphBuilder SmallGraph() {
  GraphBuilder g;
  const Value x = g.Input("x", kFloat32, {"n", 4});
  const Value weights = g.Transpose(g.Constant(RandomFloats({4, 4}, 1)), {1, 0});
  const Value product = g.Relu(g.MatMul(x, weights));
  g.Output("y", g.Reshape(g.Concat({g.Softmax(product), g.Tanh(x)}, 1), {-1}));
  return g;
}

int64_t ResidentBytes() {
  std::ifstream file("/proc/self/smaps_rollup");
  std::string word;
  while (file >> word && word != "Anonymous:") continue;
  int64_t kibibytes = 0;
  file >> kibibytes;
  return kibibytes * 1024;
}

Session CpuSession(const Graph& graph, SessionOptions options) {
  options.devices = "cpu";
  if (options.threads == 0) options.threads = 3;
  return Must(Session::Create(graph, options));
}

}  // namespace braid::test
