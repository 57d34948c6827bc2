// Tunes a model from deliberately bad defaults, and times the result against the shipped ones.

#include <chrono>
#include <cstdint>
#include <iostream>
#include <string>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "braid/braid.h"
#include "engine/api/access.h"
#include "engine/tuning/tuner.h"
#include "tools/benchmarks/measure.h"
#include "tools/cli/inputs.h"
#include "tools/cli/text.h"

namespace braid::benchmarks {
namespace {

constexpr double kAllowedRatio = 1.05;

// Whichever bound is further from the shipped value: for a tile, by their ratio.
int64_t BadValue(const engine::Knob& knob) {
  const auto preferred = static_cast<double>(knob.preferred);
  const auto least = static_cast<double>(knob.least);
  const auto most = static_cast<double>(knob.most);
  const bool least_is_further =
      knob.extent > 0 ? preferred * preferred >= least * most : 2 * preferred >= least + most;
  return least_is_further ? knob.least : knob.most;
}

int Usage() {
  std::cerr << "usage: tuning MODEL [--shape NAME=1x128]... [--device NAME] [--budget SECONDS]\n";
  return 2;
}

int Main(const std::vector<std::string>& args) {
  if (args.size() % 2 == 0) return Usage();
  cli::InputSources sources;
  SessionOptions session;
  double seconds = 60;
  for (size_t i = 1; i < args.size(); i += 2) {
    const std::string& value = args[i + 1];
    if (const size_t equals = value.find('=');
        args[i] == "--shape" && equals != std::string::npos) {
      sources.shapes[value.substr(0, equals)] = Must(cli::ParseShape(value.substr(equals + 1)));
    } else if (args[i] == "--device") {
      session.devices = value;
    } else if (args[i] != "--budget" || !absl::SimpleAtod(value, &seconds)) {
      return Usage();
    }
  }
  const Graph graph = Must(LoadOnnx(args[0]));
  const TensorMap inputs = Must(cli::MakeInputs(graph, sources));
  const std::vector<engine::Backend> backends = engine::LinkedBackends();
  const engine::TuningProblem shipped{engine::Access::Source(graph), inputs, session, backends};
  engine::TuningProblem bad = shipped;
  bad.defaults = {BadValue, engine::StreamChoice{16, engine::Heuristic::kSteps}};

  const engine::Tuned tuned = Must(engine::RunTuner(bad, {std::chrono::duration<double>(seconds)}));
  engine::Trial holder = Must(engine::Trial::Create(shipped, {}));
  const auto race = [&](const char* name, const engine::Choices& choices) {
    engine::Trial trial = Must(engine::Trial::Create(bad, choices));
    const engine::RaceResult result = Must(engine::Race(holder, trial, /*to_the_end=*/true));
    absl::PrintF("%-16s %9.3f ms, %.3f of the shipped defaults' %.3f ms\n", name,
                 result.ratio * result.holder_ms, result.ratio, result.holder_ms);
    return result.ratio;
  };
  race("bad defaults", {});
  const double ratio = race("tuned from them", tuned.choices);
  absl::PrintF("%d trials, %d changes\n", tuned.report.trials, tuned.report.changes);
  return ratio <= kAllowedRatio ? 0 : 1;
}

}  // namespace
}  // namespace braid::benchmarks

int main(int argc, char** argv) { return braid::benchmarks::Main({argv + 1, argv + argc}); }
