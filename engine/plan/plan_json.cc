#include "engine/plan/plan_json.h"

#include <algorithm>
#include <limits>
#include <unordered_map>
#include <utility>

#include "absl/strings/str_join.h"
#include "engine/core/dtype.h"
#include "engine/plan/critical_path.h"
#include "nlohmann/json.hpp"

namespace braid::engine {
namespace {

using Json = nlohmann::json;

constexpr int64_t kVersion = 1;
constexpr int kMaxRanks = 1 << 20;

// The positions of the streams, buffers or steps with each id.
using Ids = std::unordered_map<int64_t, int>;

bool HasPeer(const Collective& collective) {
  return collective.is_pairwise() || collective.kind == Collective::kBroadcast;
}

// Notes the first fault and goes on with harmless values, so that callers need no checks.
class Reader {
 public:
  absl::StatusOr<Plan> Read(const Json& root) {
    if (const int64_t version = Integer(Member(root, "version")); ok() && version != kVersion) {
      return Unsupported("the plan has version ", version, ", and this Braid reads ", kVersion);
    }
    const Json& streams = List(root, "streams");
    const Json& buffers = List(root, "buffers");
    const Json& steps = List(root, "steps");
    streams_ = Index(streams, "stream");
    buffers_ = Index(buffers, "buffer");
    steps_ = Index(steps, "step");
    Plan plan;
    if (root.contains("ranks")) ranks_ = Bounded(Member(root, "ranks"), 1, kMaxRanks);
    plan.ranks = ranks_;
    for (const Json& stream : streams) plan.streams.push_back(ReadStream(stream));
    for (const Json& buffer : buffers) plan.buffers.push_back(ReadBuffer(buffer));
    for (const Json& step : steps) plan.steps.push_back(ReadStep(step));
    if (!ok()) return status_;
    return plan;
  }

 private:
  bool ok() const { return status_.ok(); }

  template <class... Parts>
  void Fail(const Parts&... parts) {
    if (ok()) status_ = Invalid("malformed plan: ", where_, parts...);
  }

  const Json& Member(const Json& object, const char* key) {
    key_ = key;
    if (object.contains(key)) return object[key];
    Fail("\"", key, "\" is missing");
    return empty_;
  }

  const Json& List(const Json& object, const char* key) {
    const Json& list = Member(object, key);
    if (list.is_array()) return list;
    Fail("\"", key, "\" must be a list");
    return empty_;
  }

  const Json& OptionalList(const Json& object, const char* key) {
    return object.contains(key) ? List(object, key) : empty_;
  }

  int64_t Integer(const Json& value) {
    const bool too_large = value.is_number_unsigned() &&
                           value.get<uint64_t>() > uint64_t{std::numeric_limits<int64_t>::max()};
    if (value.is_number_integer() && !too_large) return value.get<int64_t>();
    Fail("\"", key_, "\" must hold 64-bit integers");
    return 0;
  }

  int64_t Size(const Json& value) {
    const int64_t size = Integer(value);
    if (size < 0) Fail("\"", key_, "\" is negative");
    return size;
  }

  int Bounded(const Json& value, int least, int most) {
    const int64_t number = Integer(value);
    if (number >= least && number <= most) return static_cast<int>(number);
    Fail("\"", key_, "\" must be from ", least, " to ", most);
    return least;
  }

  int OptionalRank(const Json& object, const char* key) {
    return object.contains(key) ? Bounded(Member(object, key), 0, ranks_ - 1) : 0;
  }

  std::string Text(const Json& value) {
    if (value.is_string()) return value.get<std::string>();
    Fail("\"", key_, "\" must be a string");
    return "";
  }

  Ids Index(const Json& list, std::string_view what) {
    Ids ids;
    for (const Json& item : list) {
      const int64_t id = Integer(Member(item, "id"));
      if (!ids.try_emplace(id, ids.size()).second) Fail("two ", what, "s have id ", id);
    }
    return ids;
  }

  int Find(const Ids& ids, std::string_view what, const Json& value) {
    const int64_t id = Integer(value);
    if (const auto found = ids.find(id); found != ids.end()) return found->second;
    Fail("there is no ", what, " ", id);
    return 0;
  }

  int64_t Enter(const Json& item, std::string_view what) {
    const int64_t id = Integer(Member(item, "id"));
    where_ = absl::StrCat(what, " ", id, ": ");
    return id;
  }

  Plan::Stream ReadStream(const Json& item) {
    Enter(item, "stream");
    Plan::Stream stream{Text(Member(item, "device"))};
    const std::string name = Text(Member(item, "role"));
    for (Role role : {Role::kCompute, Role::kCommunication, Role::kCopy}) {
      if (RoleName(role) == name) stream.role = role;
    }
    if (RoleName(stream.role) != name) Fail("\"", name, "\" is not a role");
    stream.rank = OptionalRank(item, "rank");
    return stream;
  }

  Plan::Buffer ReadBuffer(const Json& item) {
    Plan::Buffer buffer{Enter(item, "buffer"), Text(Member(item, "device"))};
    buffer.bytes = Size(Member(item, "bytes"));
    const std::string name = Text(Member(item, "kind"));
    const auto* kind = std::ranges::find(kBufferKindNames, name);
    if (kind == kBufferKindNames.end()) Fail("\"", name, "\" is not a kind of buffer");
    buffer.kind = static_cast<BufferKind>(kind - kBufferKindNames.begin());
    buffer.rank = OptionalRank(item, "rank");
    return buffer;
  }

  Collective ReadCollective(Collective::Kind kind, const Json& item) {
    Collective collective{kind};
    const std::string type = Text(Member(item, "dtype"));
    for (int64_t number = 0; number <= kBFloat16; ++number) {
      const std::optional<DType> dtype = DTypeFromNumber(number);
      if (dtype && DTypeName(*dtype) == type) collective.dtype = *dtype;
    }
    if (DTypeName(collective.dtype) != type) Fail("\"", type, "\" is not a type");
    collective.count = Size(Member(item, "count"));
    if (collective.reduces()) {
      const std::string name = Text(Member(item, "reduction"));
      const std::optional<Reduction> reduction = ReductionNamed(name);
      if (!reduction) Fail("\"", name, "\" is not a reduction");
      collective.reduction = reduction.value_or(Reduction::kSum);
    }
    if (HasPeer(collective)) collective.peer = Bounded(Member(item, "peer"), 0, ranks_ - 1);
    for (const Json& count : OptionalList(item, "counts")) collective.counts.push_back(Size(count));
    for (const Json& extent : OptionalList(item, "shape")) collective.shape.push_back(Size(extent));
    return collective;
  }

  Plan::Range ReadRange(const Json& item) {
    Plan::Range range{Text(Member(item, "value")), Find(buffers_, "buffer", Member(item, "buffer")),
                      Size(Member(item, "offset")), Size(Member(item, "bytes"))};
    for (const Json& pair : OptionalList(item, "repeat")) {
      key_ = "repeat";
      if (pair.is_array() && pair.size() == 2) {
        range.repeat.push_back({Size(pair[0]), Integer(pair[1])});
      } else {
        Fail("each repeat must be [count, stride]");
      }
    }
    return range;
  }

  Plan::Step ReadStep(const Json& item) {
    Plan::Step step{Enter(item, "step"), Find(streams_, "stream", Member(item, "stream")),
                    Text(Member(item, "op"))};
    if (item.contains("name")) step.name = Text(Member(item, "name"));
    for (const Json& id : List(item, "waits")) step.waits.push_back(Find(steps_, "step", id));
    for (const Json& range : List(item, "reads")) step.reads.push_back(ReadRange(range));
    for (const Json& range : List(item, "writes")) step.writes.push_back(ReadRange(range));
    if (const std::optional<Collective::Kind> kind = CollectiveNamed(step.op)) {
      step.collective = ReadCollective(*kind, Member(item, "collective"));
    }
    return step;
  }

  const Json empty_ = Json::array();
  absl::Status status_;
  std::string where_;
  std::string_view key_;
  int ranks_ = 1;
  Ids streams_;
  Ids buffers_;
  Ids steps_;
};

std::string RangesToJson(const Plan& plan, const std::vector<Plan::Range>& ranges) {
  const auto repeat = [](std::string* out, const Plan::Repeat& each) {
    absl::StrAppend(out, "[", each.count, ", ", each.stride, "]");
  };
  return absl::StrJoin(ranges, ", ", [&](std::string* out, const Plan::Range& range) {
    absl::StrAppend(out, R"({"value": )", JsonString(range.value), R"(, "buffer": )",
                    plan.buffers[range.buffer].id, R"(, "offset": )", range.offset,
                    R"(, "bytes": )", range.bytes);
    if (!range.repeat.empty()) {
      absl::StrAppend(out, R"(, "repeat": [)", absl::StrJoin(range.repeat, ", ", repeat), "]");
    }
    *out += "}";
  });
}

std::string CollectiveToJson(const std::optional<Collective>& collective) {
  if (!collective) return "";
  std::string json = absl::StrCat(R"(, "collective": {"dtype": ")", DTypeName(collective->dtype),
                                  R"(", "count": )", collective->count);
  if (collective->reduces()) {
    absl::StrAppend(&json, R"(, "reduction": ")",
                    kReductionNames[static_cast<int>(collective->reduction)], "\"");
  }
  if (HasPeer(*collective)) absl::StrAppend(&json, R"(, "peer": )", collective->peer);
  if (!collective->counts.empty()) {
    absl::StrAppend(&json, R"(, "counts": [)", absl::StrJoin(collective->counts, ", "), "]");
  }
  return absl::StrCat(json, R"(, "shape": [)", absl::StrJoin(collective->shape, ", "), "]}");
}

// The keys that only a plan for several ranks has.
std::string RanksToJson(const Plan& plan) {
  if (plan.ranks == 1) return "";
  const auto split = [](std::string* out, const Plan::Split& each) {
    absl::StrAppend(out, "\n  ", R"({"value": )", JsonString(each.value), R"(, "how": )",
                    JsonString(each.how), "}");
  };
  return absl::StrCat(R"(, "ranks": )", plan.ranks, R"(, "predicted_ms": )",
                      FindCriticalPath(plan).nanoseconds / 1e6, ",\n \"splits\": [",
                      absl::StrJoin(plan.splits, ",", split), "]");
}

}  // namespace

std::string JsonString(std::string_view text) {
  return Json(text).dump(-1, ' ', false, Json::error_handler_t::replace);
}

// One line for each stream, buffer and step, so that plans can be compared and searched as text.
std::string PlanToJson(const Plan& plan) {
  const auto rank = [&](int number) {
    return plan.ranks > 1 ? absl::StrCat(R"(, "rank": )", number) : "";
  };
  const auto stream = [&](std::string* out, const Plan::Stream& each) {
    absl::StrAppend(out, "\n  ", R"({"id": )", &each - plan.streams.data(), R"(, "device": )",
                    JsonString(each.device), R"(, "role": ")", RoleName(each.role), "\"",
                    rank(each.rank), "}");
  };
  const auto buffer = [&](std::string* out, const Plan::Buffer& each) {
    absl::StrAppend(out, "\n  ", R"({"id": )", each.id, R"(, "device": )", JsonString(each.device),
                    R"(, "kind": ")", kBufferKindNames[static_cast<int>(each.kind)],
                    R"(", "bytes": )", each.bytes, rank(each.rank), "}");
  };
  const auto id = [&](std::string* out, int index) { absl::StrAppend(out, plan.steps[index].id); };
  const auto step = [&](std::string* out, const Plan::Step& each) {
    absl::StrAppend(out, "\n  ", R"({"id": )", each.id, R"(, "stream": )", each.stream,
                    R"(, "op": )", JsonString(each.op), R"(, "name": )", JsonString(each.name),
                    R"(, "waits": [)", absl::StrJoin(each.waits, ", ", id), R"(], "reads": [)",
                    RangesToJson(plan, each.reads), R"(], "writes": [)",
                    RangesToJson(plan, each.writes), "]", CollectiveToJson(each.collective), "}");
  };
  return absl::StrCat(R"({"version": )", kVersion, RanksToJson(plan), ",\n \"streams\": [",
                      absl::StrJoin(plan.streams, ",", stream), "],\n \"buffers\": [",
                      absl::StrJoin(plan.buffers, ",", buffer), "],\n \"steps\": [",
                      absl::StrJoin(plan.steps, ",", step), "]}\n");
}

absl::StatusOr<Plan> PlanFromJson(std::string_view text) {
  Json root;
  try {
    root = Json::parse(text);
  } catch (const Json::exception& error) {
    return Invalid("the plan is not JSON: ", error.what());
  }
  return Reader().Read(root);
}

}  // namespace braid::engine
