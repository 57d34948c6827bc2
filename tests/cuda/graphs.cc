#include "tests/cuda/graphs.h"

#include <string>
#include <utility>

#include "tools/cli/compare.h"
#include "tools/cli/elements.h"

namespace braid::cuda::test {

testing::AssertionResult Agree(const StatusOr<TensorMap>& actual, const TensorMap& expected,
                               const cli::Tolerance& tolerance) {
  if (!actual.ok()) return testing::AssertionFailure() << actual.status();
  for (const auto& [name, tensor] : expected) {
    const Status status = cli::Compare((*actual)[name], tensor, tolerance);
    if (!status.ok()) return testing::AssertionFailure() << name << ": " << status;
  }
  return testing::AssertionSuccess();
}

TensorMap OnCpu(const Graph& graph, const TensorMap& inputs) {
  return Session::Create(graph, {.devices = "cpu", .streams = 1}).value().Run(inputs).value();
}

Session OnCuda(const Graph& graph, int streams, std::optional<int64_t> memory_limit) {
  return Session::Create(graph, {.devices = "cuda:0",
                                 .streams = streams,
                                 .memory_limit = memory_limit,
                                 .fallback = false})
      .value();
}

Tensor Floats(std::vector<int64_t> shape, int64_t seed) {
  return cli::RandomTensor(kFloat32, std::move(shape), std::to_string(seed)).value();
}

}  // namespace braid::cuda::test
