#include <charconv>
#include <cstdint>
#include <utility>
#include <variant>

#include "nlohmann/json.hpp"
#include "tools/cli/elements.h"
#include "tools/cli/report.h"

namespace braid::cli {
namespace {

using Json = nlohmann::ordered_json;

// Names come from the model, and need not be valid UTF-8.
std::string Dump(const Json& json) {
  return json.dump(-1, ' ', false, Json::error_handler_t::replace) + "\n";
}

template <class Range, class Convert>
Json Array(const Range& range, Convert convert) {
  Json array = Json::array();
  for (const auto& element : range) array.push_back(convert(element));
  return array;
}

Json Describe(const Tensor& tensor) {
  const Summary summary = Summarize(tensor);
  return {{"dtype", DTypeName(tensor.dtype())},
          {"shape", std::vector(tensor.shape().begin(), tensor.shape().end())},
          {"min", summary.min},
          {"max", summary.max},
          {"mean", summary.mean},
          {"nans", summary.nans}};
}

Json Describe(const Profile& profile) {
  const auto ms = [&](double microseconds) {
    return microseconds / 1000 / static_cast<double>(profile.runs);
  };
  const auto describe_operator = [&](const Profile::Operator& op) -> Json {
    return {{"op", op.op}, {"steps", op.steps / profile.runs}, {"ms", ms(op.microseconds)}};
  };
  const auto describe_node = [&](const Profile::Node& node) -> Json {
    return {{"name", node.name},
            {"op", node.op},
            {"holds", node.holds},
            {"description", node.description},
            {"steps", node.steps / profile.runs},
            {"ms", ms(node.microseconds)}};
  };
  const auto describe_stream = [&](const Profile::Stream& stream) -> Json {
    return {{"rank", stream.rank},
            {"index", stream.index},
            {"device", stream.device},
            {"role", stream.role},
            {"busy_share", profile.busy_share(stream)}};
  };
  return {{"runs", profile.runs},
          {"ms", ms(profile.microseconds)},
          {"operators", Array(profile.operators, describe_operator)},
          {"nodes", Array(profile.nodes, describe_node)},
          {"streams", Array(profile.streams, describe_stream)},
          {"communication_ms", ms(profile.communication_microseconds)},
          {"hidden_share", profile.hidden_share()}};
}

Json Describe(const MemoryUsage& memory) {
  return {{"constants", memory.constants},
          {"state", memory.state},
          {"temporaries", memory.temporaries},
          {"caches", memory.caches}};
}

Json Describe(const Measurement& timed) {
  return {{"mean_ms", timed.mean_ms}, {"median_ms", timed.median_ms},    {"p90_ms", timed.p90_ms},
          {"p99_ms", timed.p99_ms},   {"min_ms", timed.min_ms},          {"runs", timed.runs},
          {"streams", timed.streams}, {"arena_bytes", timed.arena_bytes}};
}

Json DimensionJson(const Dimension& dimension) {
  if (dimension.extent()) return *dimension.extent();
  return dimension.symbol().empty() ? Json() : Json(dimension.symbol());
}

Json ValueJson(const ValueInfo& value) {
  return {{"name", value.name},
          {"dtype", DTypeName(value.dtype)},
          {"shape", value.shape ? Array(*value.shape, DimensionJson) : Json()}};
}

struct AttributeJson {
  // Through its shortest text, so that 0.01F prints as 0.01.
  Json operator()(float value) const {
    char text[32];
    double wide = value;
    std::from_chars(text, std::to_chars(text, std::end(text), value).ptr, wide);
    return wide;
  }
  Json operator()(const std::vector<float>& values) const { return Array(values, *this); }
  Json operator()(const Tensor& tensor) const { return Describe(tensor); }
  Json operator()(const auto& value) const { return value; }
};

Json NodeJson(const NodeInfo& node) {
  Json attributes = Json::object();
  for (const auto& [name, value] : node.attributes) {
    attributes[name] = std::visit(AttributeJson(), value);
  }
  return {{"name", node.name},
          {"op", node.op},
          {"inputs", node.inputs},
          {"outputs", node.outputs},
          {"attributes", std::move(attributes)}};
}

Json Reason(const Status& status) { return status.ok() ? Json() : Json(status.message()); }

}  // namespace

std::string ToJson(const TensorMap& outputs) {
  const auto describe = [](const TensorMap::Entry& output) {
    Json json = {{"name", output.name}};
    json.update(Describe(output.tensor));
    return json;
  };
  return Dump({{"outputs", Array(outputs, describe)}});
}

std::string ToJson(const ModelBench& bench) {
  Json json = Describe(bench.timed);
  json["load_ms"] = bench.load_ms;
  json["first_run_ms"] = bench.first_run_ms;
  json["peak_rss_bytes"] = bench.peak_rss_bytes;
  json["plans_built"] = bench.plans_built;
  json["memory"] = Describe(bench.memory);
  json["device"] = bench.device;
  json["ranks"] = bench.ranks;
  if (bench.runs_per_second) json["runs_per_second"] = *bench.runs_per_second;
  if (bench.profile) json["profile"] = Describe(*bench.profile);
  return Dump(json);
}

std::string ToJson(const Generation& generation) { return Dump({{"ids", generation.tokens}}); }

std::string ToJson(const GenerationBench& bench) {
  return Dump({{"prompt_tokens_per_second", bench.prompt_tokens_per_second},
               {"tokens_per_second", bench.tokens_per_second},
               {"first_token_ms", bench.first_token_ms},
               {"load_ms", bench.load_ms},
               {"plans_built", bench.stats.plans_built},
               {"peak_rss_bytes", bench.peak_rss_bytes},
               {"memory", Describe(bench.stats.memory)},
               {"device", bench.device}});
}

std::string ToJson(const ModelTuning& tuning) {
  return Dump({{"default_ms", tuning.report.default_ms},
               {"tuned_ms", tuning.report.tuned_ms},
               {"speedup", tuning.speedup()},
               {"changes", tuning.report.changes},
               {"trials", tuning.report.trials},
               {"seconds", tuning.seconds},
               {"file", tuning.file}});
}

std::string ToJson(const BuiltinBench& bench) {
  const auto describe = [](const StreamComparison& graph) -> Json {
    return {{"name", graph.name},
            {"one_stream", Describe(graph.one)},
            {"several_streams", Describe(graph.several)},
            {"speedup", graph.speedup()},
            {"concurrent",
             {{"callers", graph.callers},
              {"one_stream_runs_per_second", graph.in_turn},
              {"own_streams_runs_per_second", graph.side_by_side}}},
            {"agree", graph.agreement.ok()}};
  };
  return Dump({{"device", bench.device},
               {"graphs", Array(bench.graphs, describe)},
               {"peak_rss_bytes", bench.peak_rss_bytes}});
}

std::string ToJson(const std::vector<CollectiveTiming>& timings) {
  const auto describe = [](const CollectiveTiming& timing) -> Json {
    return {{"collective", timing.collective},
            {"bytes", timing.bytes},
            {"median_ms", timing.seconds * 1e3},
            {"algorithm_gb_per_second", timing.algorithm_bandwidth / 1e9},
            {"bus_gb_per_second", timing.bus_bandwidth / 1e9}};
  };
  return Dump({{"ranks", timings.front().ranks}, {"collectives", Array(timings, describe)}});
}

std::string ToJson(const std::vector<CheckResult>& results) {
  const auto describe = [](const CheckResult& result) -> Json {
    return {{"name", result.name}, {"ok", result.status.ok()}, {"reason", Reason(result.status)}};
  };
  const auto passed = std::ranges::count_if(results, &Status::ok, &CheckResult::status);
  return Dump({{"cases", Array(results, describe)},
               {"passed", passed},
               {"failed", std::ssize(results) - passed}});
}

std::string ToJson(const Inference& inference) {
  return Dump({{"values", Array(inference.values, ValueJson)},
               {"nodes", Array(inference.nodes, NodeJson)}});
}

std::string ToJson(const std::vector<DeviceInfo>& devices) {
  const auto describe = [](const DeviceInfo& device) -> Json {
    return {{"name", device.name},
            {"available", device.available},
            {"description", device.description}};
  };
  return Dump({{"devices", Array(devices, describe)}});
}

std::string VerdictToJson(const Status& verdict) {
  return Dump({{"ok", verdict.ok()}, {"reason", Reason(verdict)}});
}

}  // namespace braid::cli
