#include "engine/session/options.h"

#include <algorithm>
#include <ranges>
#include <string>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "engine/core/nearest.h"
#include "engine/execute/executor.h"
#include "engine/graph/bodies.h"
#include "engine/passes/passes.h"

namespace braid::engine {
namespace {

constexpr int kMaxThreads = 1024;
// Each run that RunAsync merges waits on a thread.
constexpr int kMaxBatch = 256;
// Some thirty years, which clocks can still add.
constexpr double kMaxTimeoutSeconds = 1e9;

absl::Status CheckRange(std::string_view name, int value, int least, int most) {
  if (value >= least && value <= most) return absl::OkStatus();
  return Invalid(name, " is ", value, ", but must be from ", least, " to ", most);
}

// An output or a value that has a source, by name.
ValueId FindValue(const Graph& graph, std::string_view name) {
  const auto output = std::ranges::find(graph.outputs, name, &Graph::Output::name);
  if (output != graph.outputs.end()) return output->value;
  const auto is_named = [&](ValueId id) { return id != kNoValue && graph.values[id].name == name; };
  for (const Node& node : graph.nodes) {
    for (const auto* ids : {&node.outputs, &node.inputs}) {
      if (const auto found = std::ranges::find_if(*ids, is_named); found != ids->end())
        return *found;
    }
  }
  const auto input = std::ranges::find_if(graph.inputs, is_named);
  return input != graph.inputs.end() ? *input : kNoValue;
}

absl::Status CheckIsOutput(const Graph& graph, const std::string& name) {
  const auto names = graph.outputs | std::views::transform(&Graph::Output::name);
  if (std::ranges::count(names, name) > 0) return absl::OkStatus();
  return Invalid("the graph has no output \"", name, "\": its outputs are [\"",
                 absl::StrJoin(names.begin(), names.end(), "\", \""), "\"]",
                 FindValue(graph, name) != kNoValue ? "; use keep for an intermediate value"
                                                    : DidYouMean(name, names));
}

void IgnoreUnreadInputs(Graph& graph) {
  std::vector<bool> is_read(graph.values.size());
  for (ValueId id : FreeValues({.nodes = graph.nodes, .outputs = graph.Results()}))
    is_read[id] = true;
  for (ValueId id : graph.inputs) {
    if (!is_read[id]) graph.ignored_inputs.push_back(graph.values[id].name);
  }
  std::erase_if(graph.inputs, [&](ValueId id) { return !is_read[id]; });
}

}  // namespace

absl::Status CheckRanges(const SessionOptions& options) {
  BRAID_RETURN_IF_ERROR(CheckRange("threads", options.threads, 0, kMaxThreads));
  BRAID_RETURN_IF_ERROR(CheckRange("streams", options.streams, 0, kMaxStreams));
  BRAID_RETURN_IF_ERROR(
      CheckRange("max_concurrent_runs", options.max_concurrent_runs, 1, kMaxThreads));
  BRAID_RETURN_IF_ERROR(CheckRange("max_batch", options.max_batch, 1, kMaxBatch));
  if (options.share_with != nullptr) return Invalid("only Session::Create takes share_with");
  if (options.memory_limit.value_or(0) < 0) return Invalid("the memory limit is negative");
  if (options.cache_limit < 0) return Invalid("the cache limit is negative");
  if (const double seconds = options.timeout ? options.timeout->count() : 1;
      !(seconds > 0) || seconds > kMaxTimeoutSeconds) {
    return Invalid("the timeout is ", seconds, " seconds, but must be above 0 and at most ",
                   kMaxTimeoutSeconds);
  }
  return absl::OkStatus();
}

absl::StatusOr<SessionOptions> InheritRuntimeOptions(SessionOptions options,
                                                     const SessionOptions& host) {
  const auto differs = [](std::string_view name) {
    return Invalid("the option `", name, "` differs from that of the session to share with");
  };
  const auto inherit = [&](std::string_view name, auto SessionOptions::* field) -> absl::Status {
    if (options.*field != SessionOptions().*field && options.*field != host.*field) {
      return differs(name);
    }
    options.*field = host.*field;
    return absl::OkStatus();
  };
  BRAID_ASSIGN_OR_RETURN(const std::vector<Place> places, NamedPlaces(options));
  if (places.size() == 1) options.devices = places[0].ToString();
  BRAID_RETURN_IF_ERROR(inherit("devices", &SessionOptions::devices));
  BRAID_RETURN_IF_ERROR(inherit("threads", &SessionOptions::threads));
  BRAID_RETURN_IF_ERROR(inherit("memory_limit", &SessionOptions::memory_limit));
  BRAID_RETURN_IF_ERROR(inherit("max_concurrent_runs", &SessionOptions::max_concurrent_runs));
  BRAID_RETURN_IF_ERROR(inherit("fuse", &SessionOptions::fuse));
  // It changes results, so it is never inherited in silence.
  if (options.precision != host.precision) return differs("precision");
  options.share_with = nullptr;
  BRAID_RETURN_IF_ERROR(CheckRanges(options));
  return options;
}

absl::StatusOr<std::vector<Place>> NamedPlaces(const SessionOptions& options) {
  std::vector<Place> places;
  if (options.devices.empty()) return places;
  for (std::string_view name : absl::StrSplit(options.devices, ',')) {
    BRAID_ASSIGN_OR_RETURN(const Place place, Place::Parse(absl::StripAsciiWhitespace(name)));
    if (std::ranges::count(places, place) > 0)
      return Invalid("device ", place.ToString(), " is listed twice");
    if (std::ssize(places) == kMaxLocalRanks)
      return Invalid("a session takes at most ", kMaxLocalRanks, " devices");
    places.push_back(place);
  }
  return places;
}

absl::Status SelectInputsAndOutputs(const SessionOptions& options, Graph& graph) {
  for (const std::string& name : options.overrides) {
    const auto is_named = [&](ValueId id) { return graph.values[id].name == name; };
    if (std::ranges::any_of(graph.inputs, is_named)) continue;
    const auto found = std::ranges::find_if(graph.defaulted_inputs, is_named);
    if (found == graph.defaulted_inputs.end()) {
      return Invalid("cannot override \"", name, "\": the graph has no such defaulted input");
    }
    Facts& facts = graph.values[*found].facts;
    facts = {facts.dtype, facts.shape};
    graph.inputs.push_back(*found);
    graph.defaulted_inputs.erase(found);
  }
  for (const std::string& name : options.outputs) BRAID_RETURN_IF_ERROR(CheckIsOutput(graph, name));
  std::vector<std::string> names = options.outputs;
  names.insert(names.end(), options.keep.begin(), options.keep.end());
  std::vector<Graph::Output> outputs;
  if (options.outputs.empty()) outputs = graph.outputs;
  for (const std::string& name : names) {
    if (std::ranges::count(outputs, name, &Graph::Output::name) > 0) continue;
    const ValueId id = FindValue(graph, name);
    if (id == kNoValue) {
      return Invalid("cannot keep \"", name, "\": the graph has no such value",
                     DidYouMean(name, graph.values | std::views::transform(&Value::name)));
    }
    outputs.push_back({name, id});
  }
  graph.outputs = std::move(outputs);
  if (options.outputs.empty()) return absl::OkStatus();
  RemoveDead(graph);
  IgnoreUnreadInputs(graph);
  return absl::OkStatus();
}

}  // namespace braid::engine
