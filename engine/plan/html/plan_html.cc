#include "engine/plan/html/plan_html.h"

#include <algorithm>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "absl/strings/str_replace.h"
#include "engine/plan/critical_path.h"
#include "nlohmann/json.hpp"

namespace braid::engine {
namespace {

using Json = nlohmann::json;

constexpr std::string_view kPage =
#include "engine/plan/html/page.inc"
    ;

// The time for which a value has its bytes of the arena.
struct Life {
  std::string_view value;
  int64_t begin = 0;
  int64_t end = 0;
  double from = 0;
  double to = 0;
  int stream = 0;  // Of its first writer.
};

std::vector<Life> LivesInFirstArena(const Plan& plan, const std::vector<double>& finish) {
  std::vector<Life> lives;
  std::unordered_map<std::string_view, size_t> latest;
  for (const Plan::Step& step : plan.steps) {
    const double start = finish[step.id] - step.predicted_ns;
    for (const auto* ranges : {&step.reads, &step.writes}) {
      for (const Plan::Range& range : *ranges) {
        if (range.buffer != 0) continue;
        int64_t end = range.offset + range.bytes;
        for (const auto [count, stride] : range.repeat) end += (count - 1) * stride;
        const auto [entry, added] = latest.try_emplace(range.value, lives.size());
        if (added) lives.push_back({range.value, range.offset, end, start, start, step.stream});
        Life& life = lives[entry->second];
        life.begin = std::min(life.begin, range.offset);
        life.end = std::max(life.end, end);
        life.from = std::min(life.from, start);
        life.to = std::max(life.to, finish[step.id]);
      }
    }
  }
  return lives;
}

}  // namespace

std::string PlanToHtml(const Plan& plan) {
  const CriticalPath path = FindCriticalPath(plan);
  Json data = {{"ranks", plan.ranks},      {"arena", plan.ArenaBytes()}, {"time", path.nanoseconds},
               {"streams", Json::array()}, {"steps", Json::array()},     {"values", Json::array()}};
  for (const Plan::Stream& stream : plan.streams) {
    data["streams"].push_back(
        {{"rank", stream.rank}, {"device", stream.device}, {"role", RoleName(stream.role)}});
  }
  for (const Plan::Step& step : plan.steps) {
    data["steps"].push_back({{"op", step.op},
                             {"text", step.description},
                             {"stream", step.stream},
                             {"waits", step.waits},
                             {"from", path.finish[step.id] - step.predicted_ns},
                             {"to", path.finish[step.id]},
                             {"critical", static_cast<bool>(path.has_step[step.id])}});
  }
  for (const Life& life : LivesInFirstArena(plan, path.finish)) {
    data["values"].push_back({{"text", life.value},
                              {"offset", life.begin},
                              {"bytes", life.end - life.begin},
                              {"from", life.from},
                              {"to", life.to},
                              {"stream", life.stream}});
  }
  // With no "<" left, no name can end the element that holds the data.
  const std::string text = absl::StrReplaceAll(
      data.dump(-1, ' ', false, Json::error_handler_t::replace), {{"<", "\\u003c"}});
  return absl::StrReplaceAll(kPage, {{"@PLAN@", text}});
}

}  // namespace braid::engine
