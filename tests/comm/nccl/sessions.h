// Graphs for the tests of sessions on several GPUs.

#ifndef BRAID_TESTS_COMM_NCCL_SESSIONS_H_
#define BRAID_TESTS_COMM_NCCL_SESSIONS_H_

#include <cstdint>
#include <string>

#include "absl/strings/str_cat.h"
#include "braid/braid.h"
#include "tests/support/helpers.h"

namespace braid::test {

// With no fallback, so that ranks cannot communicate through the host instead.
inline SessionOptions OnGpus(int count, Parallel parallel = Parallel::kNone) {
  std::string devices = "cuda:0";
  for (int index = 1; index < count; ++index) absl::StrAppend(&devices, ",cuda:", index);
  return {.devices = devices, .fallback = false, .parallel = parallel};
}

// y = relu(x W + b) V + c, for x of [batch, width].
inline Graph Mlp(int64_t width, int64_t hidden) {
  GraphBuilder g;
  const auto layer = [&](Value x, int64_t from, int64_t to) {
    const Value product = g.MatMul(x, g.Constant(RandomFloats({from, to}, from)));
    return g.Add(product, g.Constant(RandomFloats({to}, to + 1)));
  };
  const Value x = g.Input("x", kFloat32, {"batch", width});
  g.Output("y", layer(g.Relu(layer(x, width, hidden)), hidden, width));
  return Must(g.Build());
}

}  // namespace braid::test

#endif  // BRAID_TESTS_COMM_NCCL_SESSIONS_H_
