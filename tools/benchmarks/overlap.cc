// Measures how much of an MLP's communication hides behind its compute under Parallel::kTensor.
// tools/benchmarks/overlap_on_slow_link runs it.
//
//   overlap --rate   prints the link's rate, in Mbit/s, at which the two would take equally long.
//   overlap TRACE    prints the times, writes rank 0's trace, and fails if under 70% is hidden.

#include <cmath>
#include <cstdio>
#include <fstream>
#include <random>

#include "braid/braid.h"
#include "engine/api/access.h"
#include "engine/distributed/session.h"
#include "tools/benchmarks/measure.h"
#include "tools/benchmarks/tap.h"

namespace braid::benchmarks {
namespace {

constexpr int64_t kRows = 2048;
constexpr int64_t kWidth = 1024;
constexpr int64_t kHidden = 4096;
constexpr int kRounds = 15;
constexpr double kTarget = 0.7;
constexpr float kTolerance = 1e-4F;

Tensor Random(std::vector<int64_t> shape, float deviation, std::mt19937& random) {
  Tensor tensor = Must(Tensor::Allocate(kFloat32, std::move(shape)));
  std::normal_distribution<float> normal(0, deviation);
  for (float& value : tensor.values<float>()) value = normal(random);
  return tensor;
}

// Written for one device.
Graph Mlp(std::mt19937& random) {
  GraphBuilder g;
  const auto dense = [&](Value x, int64_t from, int64_t to) {
    const Value weights = g.Constant(Random({from, to}, 1 / std::sqrt(from), random));
    return g.Add(g.MatMul(x, weights), g.Constant(Random({to}, 0.1F, random)));
  };
  const Value x = g.Input("x", kFloat32, {"rows", kWidth});
  g.Output("y", dense(g.Relu(dense(x, kWidth, kHidden)), kHidden, kWidth));
  return Must(g.Build());
}

struct Split {
  Split(const Graph& graph, engine::Role communication_role) {
    session = Must(
        engine::Session::Create(engine::Access::Source(graph),
                                {.devices = "cpu", .threads = 1, .parallel = Parallel::kTensor},
                                engine::LinkedBackends(), Tapped(tap), communication_role));
  }

  Tap* tap = nullptr;
  std::unique_ptr<engine::Session> session;
};

void CheckClose(const Tensor& actual, const Tensor& expected) {
  const auto close = [](float a, float b) { return std::abs(a - b) <= kTolerance; };
  if (!std::ranges::equal(actual.values<float>(), expected.values<float>(), close)) {
    Check(absl::InternalError("the split model's output differs from one device's"));
  }
}

int Measure(const std::string& argument) {
  std::mt19937 random(1);
  const Graph graph = Mlp(random);
  const TensorMap inputs = {{"x", Random({kRows, kWidth}, 1, random)}};
  const TensorMap outputs = {{"y", Must(Tensor::Allocate(kFloat32, {kRows, kWidth}))}};
  const Split serial(graph, engine::Role::kCompute);
  Tap& tap = *serial.tap;
  const bool prints = tap.share().rank == 0;

  std::vector<std::string> all;
  const auto line_up = [&] { Check(tap.Exchange("", all)); };
  const auto one_stream = [&] { Check(serial.session->RunInto(inputs, outputs)); };
  const auto compute = [&] { tap.WhileMuted(one_stream); };
  if (argument == "--rate") {
    const double ms = Race({compute}, kRounds, line_up)[0];
    if (prints) std::printf("%.0f\n", std::ceil(8e-3 * tap.link_bytes() / ms));
    return 0;
  }

  const Split overlapped(graph, engine::Role::kCommunication);
  const auto two_streams = [&] { Check(overlapped.session->RunInto(inputs, outputs)); };
  const auto communicate = [&] {
    tap.Replay();
    line_up();
  };
  const std::vector<double> ms =
      Race({compute, communicate, one_stream, two_streams}, kRounds, line_up);

  const Tensor expected =
      Must(Must(Session::Create(graph, {.devices = "cpu", .threads = 1})).Run(inputs))["y"];
  line_up();
  std::string trace;
  CheckClose(Must(overlapped.session->Run(inputs))["y"], expected);
  line_up();
  Check(overlapped.session->RunInto(inputs, outputs, RunOptions{.trace = &trace}));
  if (!prints) return 0;
  if (!(std::ofstream(argument) << trace << std::flush)) {
    Check(engine::Invalid("cannot write ", argument));
  }

  const double hidden = (ms[0] + ms[1] - ms[3]) / std::min(ms[0], ms[1]);
  std::printf("MLP of %ld rows, %ld -> %ld -> %ld, on %d ranks of one thread, median of %d\n",
              kRows, kWidth, kHidden, kWidth, tap.share().ranks, kRounds);
  std::printf("  compute alone             %8.1f ms\n", ms[0]);
  std::printf("  communication alone       %8.1f ms  (%zu collectives, %.1f MB at %.0f Mbit/s)\n",
              ms[1], tap.collectives(), tap.link_bytes() / 1e6, 8e-3 * tap.link_bytes() / ms[1]);
  std::printf("  both on one stream        %8.1f ms\n", ms[2]);
  std::printf("  both on separate streams  %8.1f ms\n", ms[3]);
  std::printf("Hidden share %.0f%% (target %.0f%%). The trace is in %s\n", 100 * hidden,
              100 * kTarget, argument.c_str());
  return hidden >= kTarget ? 0 : 1;
}

}  // namespace
}  // namespace braid::benchmarks

int main(int argc, char** argv) {
  if (argc == 2) return braid::benchmarks::Measure(argv[1]);
  std::fprintf(stderr, "usage: overlap --rate|TRACE\n");
  return 2;
}
