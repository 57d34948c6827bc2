// Each rank has its own numbers, and all get the mean. Run it as it is for two ranks in one
// process, or as `tools/mpiexec -n 3 bazel-bin/examples/ranks` for a rank in each process.

#include <braid/braid.h>

#include <algorithm>
#include <iostream>
#include <vector>

braid::Status Run() {
  braid::GraphBuilder g;
  auto x = g.Input("x", braid::kFloat32, {"n"});
  g.Output("mean", g.AllReduce(g.Relu(x), braid::Reduction::kMean));
  BRAID_ASSIGN_OR_RETURN(auto graph, g.Build());
  BRAID_ASSIGN_OR_RETURN(auto session, braid::Session::Create(graph, {.devices = "cpu:0,cpu:1"}));

  std::vector<braid::TensorMap> inputs;
  const auto ranks_here = std::ranges::count(session.devices(), ',') + 1;
  for (int i = 0; i < ranks_here; ++i) {
    const auto rank = static_cast<float>(session.rank() + i);
    BRAID_ASSIGN_OR_RETURN(auto own, braid::Tensor::FromValues<float>({2}, {rank, 10}));
    inputs.push_back({{"x", own}});
  }
  BRAID_ASSIGN_OR_RETURN(auto outputs, session.RunEach(inputs));
  if (session.rank() == 0) {
    for (float value : outputs[0]["mean"].values<float>()) std::cout << value << '\n';
  }
  return {};
}

int main() {
  const braid::Status status = Run();
  if (!status.ok()) std::cerr << status << '\n';
  return status.ok() ? 0 : 1;
}
