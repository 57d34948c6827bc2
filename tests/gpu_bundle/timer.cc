// Times graphs for the GPU bundle's script, one for each line of standard input, so that CUDA and
// its libraries start only once. It leaves in a folder what another engine needs to compute the
// same:
//
//   input_K.npy               Read if it is there, else generated and written.
//   weight_K.npy              Of a built-in graph, in the order that its nodes first read them.
//   streams_N/output_K.npy    What the timed runs wrote.
//
// Prints a line of JSON for each stream count. It exits at the first failure.

#include <filesystem>
#include <iostream>
#include <map>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "braid/braid.h"
#include "tests/gpu_bundle/trial.h"
#include "tools/cli/builtin_graphs.h"
#include "tools/cli/errors.h"
#include "tools/cli/files.h"
#include "tools/cli/inputs.h"
#include "tools/cli/npy.h"
#include "tools/cli/timing.h"

namespace braid::bundle {
namespace {

constexpr char kUsage[] =
    "usage: timer, with requests on standard input. Each is a line of these, between tabs:\n"
    "  MODEL.onnx|BUILTIN FOLDER cpu|cuda:0 fp32|tf32|fp16 MILLISECONDS STREAMS...\n"
    "0 streams leaves the number to the cost model.\n";
// The sessions take turns, so that a drift in the clocks meets them all.
constexpr int kRounds = 5;

struct Request {
  std::string model;
  std::string folder;
  SessionOptions session;
  int ms = 0;  // For each stream count.
  std::vector<int> streams;
};

std::string NpyPath(const std::string& folder, const char* role, size_t index) {
  return absl::StrCat(folder, "/", role, "_", index, ".npy");
}

// A graph does not show its constants, but a session can keep them.
Status SaveWeights(const Graph& graph, const std::string& folder) {
  BRAID_ASSIGN_OR_RETURN(const Inference inference, graph.Infer());
  std::set<std::string> weights;
  for (const ValueInfo& value : inference.values) {
    if (value.dtype == kFloat32 && value.shape && !value.shape->empty()) weights.insert(value.name);
  }
  for (const ValueInfo& input : graph.inputs()) weights.erase(input.name);
  SessionOptions options = {.devices = "cpu"};
  for (const NodeInfo& node : inference.nodes) {
    for (const std::string& name : node.inputs) {
      if (weights.erase(name) > 0) options.keep.push_back(name);
    }
    for (const std::string& name : node.outputs) weights.erase(name);
  }
  BRAID_ASSIGN_OR_RETURN(const Session session, Session::Create(graph, options));
  BRAID_ASSIGN_OR_RETURN(const TensorMap inputs, cli::MakeInputs(graph, {}));
  BRAID_ASSIGN_OR_RETURN(const TensorMap kept, session.Run(inputs));
  for (size_t i = 0; i < options.keep.size(); ++i) {
    BRAID_RETURN_IF_ERROR(cli::SaveNpy(NpyPath(folder, "weight", i), kept[options.keep[i]]));
  }
  return {};
}

StatusOr<Graph> LoadGraph(const Request& request) {
  for (const cli::BuiltinGraph& builtin : cli::BuiltinGraphs()) {
    if (builtin.name != request.model) continue;
    BRAID_ASSIGN_OR_RETURN(Graph graph, builtin.build());
    BRAID_RETURN_IF_ERROR(SaveWeights(graph, request.folder));
    return graph;
  }
  return LoadOnnx(request.model);
}

StatusOr<TensorMap> LoadInputs(const Graph& graph, const std::string& folder) {
  const std::vector<ValueInfo> wanted = graph.inputs();
  cli::InputSources sources;
  for (size_t i = 0; i < wanted.size(); ++i) {
    const std::string path = NpyPath(folder, "input", i);
    if (std::filesystem::exists(path)) sources.files[wanted[i].name] = {path};
  }
  BRAID_ASSIGN_OR_RETURN(TensorMap inputs, cli::MakeInputs(graph, sources));
  for (size_t i = 0; i < wanted.size(); ++i) {
    if (sources.Has(wanted[i].name)) continue;
    BRAID_RETURN_IF_ERROR(cli::SaveNpy(NpyPath(folder, "input", i), inputs[wanted[i].name]));
  }
  return inputs;
}

Status Report(const Trial& trial, int streams, const std::string& parent) {
  const std::string folder = absl::StrCat(parent, "/streams_", streams);
  BRAID_RETURN_IF_ERROR(cli::MakeFolder(folder));
  BRAID_ASSIGN_OR_RETURN(const TensorMap outputs, trial.Outputs());
  for (size_t i = 0; i < outputs.size(); ++i) {
    BRAID_RETURN_IF_ERROR(cli::SaveNpy(NpyPath(folder, "output", i), outputs[i]));
  }
  std::cout << R"({"streams": )" << trial.streams() << R"(, "runs": )" << trial.run_ms().size()
            << R"(, "median_ms": )" << cli::Percentile(trial.run_ms(), 50) << "}\n";
  return {};
}

Status Measure(const Request& request) {
  BRAID_ASSIGN_OR_RETURN(const Graph graph, LoadGraph(request));
  BRAID_ASSIGN_OR_RETURN(const TensorMap inputs, LoadInputs(graph, request.folder));
  std::vector<Trial> trials;
  for (int streams : request.streams) {
    SessionOptions options = request.session;
    options.streams = streams;
    BRAID_ASSIGN_OR_RETURN(Session session, Session::Create(graph, options));
    BRAID_ASSIGN_OR_RETURN(Trial trial, Trial::WarmUp(std::move(session), inputs));
    trials.push_back(std::move(trial));
  }
  for (int round = 0; round < kRounds; ++round) {
    for (Trial& trial : trials) BRAID_RETURN_IF_ERROR(trial.Time(1.0 * request.ms / kRounds));
  }
  for (size_t i = 0; i < trials.size(); ++i) {
    BRAID_RETURN_IF_ERROR(Report(trials[i], request.streams[i], request.folder));
  }
  return {};
}

bool Parse(const std::vector<std::string>& words, Request& request) {
  if (words.size() < 6) return false;
  request.model = words[0];
  request.folder = words[1];
  const std::map<std::string, Precision> precisions = {
      {"fp32", Precision::kFloat32}, {"tf32", Precision::kTf32}, {"fp16", Precision::kFloat16}};
  if (!precisions.contains(words[3])) return false;
  request.session = {.devices = words[2], .precision = precisions.at(words[3]), .fallback = false};
  for (size_t i = 5; i < words.size(); ++i) {
    if (!absl::SimpleAtoi(words[i], &request.streams.emplace_back())) return false;
  }
  return (words[2] == "cpu" || words[2] == "cuda:0") && absl::SimpleAtoi(words[4], &request.ms);
}

}  // namespace
}  // namespace braid::bundle

int main(int argc, char** /*argv*/) {
  for (std::string line; argc > 1 || std::getline(std::cin, line);) {
    braid::bundle::Request request;
    if (!braid::bundle::Parse(absl::StrSplit(line, '\t'), request)) {
      std::cerr << braid::bundle::kUsage;
      return 2;
    }
    if (const braid::Status status = braid::bundle::Measure(request); !status.ok()) {
      std::cerr << "timer: " << status.message() << "\n";
      return 1;
    }
    std::cout.flush();
  }
  return 0;
}
