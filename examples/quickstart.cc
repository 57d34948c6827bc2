#include <braid/braid.h>

#include <iostream>

braid::Status Run() {
  BRAID_ASSIGN_OR_RETURN(auto weights, braid::Tensor::FromValues<float>({2, 2}, {1, 2, 3, -4}));
  braid::GraphBuilder g;
  auto x = g.Input("x", braid::kFloat32, {"batch", 2});
  g.Output("y", g.Relu(g.MatMul(x, g.Constant(weights))));

  BRAID_ASSIGN_OR_RETURN(auto graph, g.Build());  // Or braid::LoadOnnx("model.onnx").
  BRAID_ASSIGN_OR_RETURN(auto session, braid::Session::Create(graph));
  BRAID_ASSIGN_OR_RETURN(auto input, braid::Tensor::FromValues<float>({1, 2}, {1, 1}));
  BRAID_ASSIGN_OR_RETURN(auto outputs, session.Run({{"x", input}}));
  for (float value : outputs["y"].values<float>()) std::cout << value << '\n';  // 4, then 0.
  return {};
}

int main() {
  const braid::Status status = Run();
  if (!status.ok()) std::cerr << status << '\n';
  return status.ok() ? 0 : 1;
}
