// Adds an operator that Braid lacks: the median of each row of a matrix.

#include <braid/braid.h>

#include <algorithm>
#include <cstdint>
#include <iostream>
#include <vector>

namespace {

using Infos = std::vector<braid::ValueInfo>;

braid::StatusOr<Infos> InferMedian(const Infos& inputs, const braid::Attributes& /*attributes*/) {
  const braid::ValueInfo& x = inputs[0];
  if (x.dtype != braid::kFloat32 || (x.shape && (x.shape->size() != 2 || x.shape->back() == 0))) {
    return braid::Status(braid::StatusCode::kInvalidArgument,
                         "takes a float32 matrix with columns");
  }
  const braid::Dimension rows = x.shape ? x.shape->front() : braid::Dimension();
  return Infos{{.name = "median", .dtype = braid::kFloat32, .shape = std::vector{rows}}};
}

// Called for each new shape. The launch gets planned scratch, so it allocates nothing.
braid::PreparedKernel PrepareMedian(const Infos& inputs, const braid::Attributes& attributes) {
  const std::vector<int64_t> shape = inputs[0].Extents().value_or(std::vector<int64_t>(2));
  const int64_t rows = shape[0];
  const int64_t columns = shape[1];
  const int64_t middle =
      (columns - 1 + (std::get<int64_t>(attributes.at("upper")) != 0 ? 1 : 0)) / 2;
  const auto launch = [=](const braid::KernelCall& call) {
    auto* sorted = static_cast<float*>(call.scratch);
    for (int64_t row = 0; row < rows; ++row) {
      std::copy_n(static_cast<const float*>(call.inputs[0]) + row * columns, columns, sorted);
      std::nth_element(sorted, sorted + middle, sorted + columns);
      static_cast<float*>(call.outputs[0])[row] = sorted[middle];
    }
    return braid::Status();
  };
  return {.launch = launch, .scratch_bytes = columns * int64_t{sizeof(float)}};
}

braid::Status Run() {
  const braid::Operator median = {.name = "com.example.Median",
                                  .attributes = {{"upper", 0}},
                                  .infer = InferMedian,
                                  .cpu = PrepareMedian};
  braid::GraphBuilder g;
  g.Register(median);  // Or braid::LoadOnnx("model.onnx", {median}).
  auto x = g.Input("x", braid::kFloat32, {"batch", 4});
  g.Output("y", g.Op(median.name, {g.Relu(x)}, {{"upper", 1}}));

  BRAID_ASSIGN_OR_RETURN(auto graph, g.Build());
  BRAID_ASSIGN_OR_RETURN(auto session, braid::Session::Create(graph));
  BRAID_ASSIGN_OR_RETURN(auto input,
                         braid::Tensor::FromValues<float>({2, 4}, {9, 1, 5, 3, -1, -2, 8, 2}));
  BRAID_ASSIGN_OR_RETURN(auto outputs, session.Run({{"x", input}}));
  for (float value : outputs["y"].values<float>()) std::cout << value << '\n';  // 5, then 2.
  return {};
}

}  // namespace

int main() {
  const braid::Status status = Run();
  if (!status.ok()) std::cerr << status << '\n';
  return status.ok() ? 0 : 1;
}
