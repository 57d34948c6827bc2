// Times a training step on the ranks of mpiexec, and its parts. `tools/models/run training` runs
// it.
//
//   training MODEL TOKENS.npy LABELS.npy ROUNDS [TRACE]
//
// Rank 0 prints the first steps' losses and the median times as JSON.

#include <algorithm>
#include <cmath>
#include <exception>
#include <iostream>
#include <string>
#include <vector>

#include "braid/braid.h"
#include "engine/api/access.h"
#include "engine/training/trainer.h"
#include "nlohmann/json.hpp"
#include "tools/benchmarks/measure.h"
#include "tools/benchmarks/tap.h"
#include "tools/cli/files.h"
#include "tools/cli/npy.h"

namespace braid::benchmarks {
namespace {

using Json = nlohmann::json;

constexpr int kLosses = 3;

// From the start of the first step of the backward pass to the end of its last.
double BackwardMs(const std::string& trace) {
  double begin = INFINITY;
  double end = 0;
  const Json events = Json::parse(trace).at("traceEvents");
  for (const Json& event : events) {
    if (event.at("ph") != "X" || !event.at("args").value("node", "").ends_with("/grad")) continue;
    begin = std::min(begin, event.at("ts").get<double>());
    end = std::max(end, event.at("ts").get<double>() + event.at("dur").get<double>());
  }
  return (end - begin) / 1000;
}

void Measure(const std::vector<std::string>& arguments) {
  const Graph graph = Must(LoadOnnx(arguments[0]));
  const auto load = [&](int index) {
    return Must(cli::ParseNpy(Must(cli::ReadFile(arguments[index]))));
  };
  const TensorMap batch = {{"tokens", load(1)}, {"labels", load(2)}};
  Tap* tap = nullptr;
  const auto trainer = Must(engine::Trainer::Create(
      {engine::Access::Source(graph), engine::Access::WeightsOf(graph).ids},
      {.session = {.devices = "cpu", .threads = 1}}, engine::LinkedBackends(), Tapped(tap)));
  if (tap == nullptr) Check(engine::Invalid("start two or more of these with mpiexec"));
  Json report;
  for (int i = 0; i < kLosses; ++i) report["losses"].push_back(Must(trainer->Step(batch)).loss);

  std::vector<std::string> all;
  std::string trace;
  const auto line_up = [&] { Check(tap->Exchange("", all)); };
  const auto step = [&](std::string* traced = nullptr) {
    if (Must(trainer->Step(batch, {.trace = traced})).skipped) {
      Check(absl::InternalError("a gradient is not finite"));
    }
  };
  const auto communicate = [&] {
    tap->Replay();
    line_up();
  };
  const std::vector<double> ms = Race({[&] { tap->WhileMuted(step); }, communicate, step},
                                      std::max(std::stoi(arguments[3]), 1), line_up);
  report["compute_ms"] = ms[0];
  report["communication_ms"] = ms[1];
  report["step_ms"] = ms[2];
  tap->WhileMuted([&] { step(&trace); });
  report["backward_ms"] = BackwardMs(trace);
  step(&trace);
  if (tap->share().rank > 0) return;
  if (arguments.size() > 4) Check(cli::WriteFile(arguments[4], {trace}));
  std::cout << report << "\n";
}

}  // namespace
}  // namespace braid::benchmarks

int main(int argc, char** argv) try {
  if (argc != 5 && argc != 6) {
    std::cerr << "usage: training MODEL TOKENS.npy LABELS.npy ROUNDS [TRACE]\n";
    return 2;
  }
  braid::benchmarks::Measure({argv + 1, argv + argc});
} catch (const std::exception& error) {
  std::cerr << "error: " << error.what() << "\n";
  return 2;
}
