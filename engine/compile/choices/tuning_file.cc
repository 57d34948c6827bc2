#include "engine/compile/choices/tuning_file.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <filesystem>
#include <limits>
#include <system_error>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "engine/core/whole_file.h"
#include "engine/execute/executor.h"
#include "nlohmann/json.hpp"

namespace braid::engine {
namespace {

namespace fs = std::filesystem;
using Json = nlohmann::json;

constexpr std::string_view kFormat = "braid-tuning";
constexpr uintmax_t kMaxFileBytes = uintmax_t{64} << 20;

absl::Status Damaged(std::string_view name, std::string_view expected) {
  return Invalid("the file is damaged: \"", name, "\" must be ", expected);
}

// Null if it is absent, or if `object` is none.
const Json* Member(const Json& object, std::string_view name) {
  const auto found = object.find(name);
  return found != object.end() ? &*found : nullptr;
}

absl::StatusOr<std::string> Text(const Json& object, std::string_view name) {
  const Json* member = Member(object, name);
  if (member == nullptr || !member->is_string()) return Damaged(name, "a string");
  return member->get<std::string>();
}

absl::StatusOr<int64_t> Integer(const Json& object, std::string_view name) {
  const Json* member = Member(object, name);
  if (member == nullptr || !member->is_number_integer() ||
      (member->is_number_unsigned() && !std::in_range<int64_t>(member->get<uint64_t>()))) {
    return Damaged(name, "a whole number");
  }
  return member->get<int64_t>();
}

absl::StatusOr<int> Count(const Json& object, std::string_view name, int least,
                          int most = std::numeric_limits<int>::max()) {
  BRAID_ASSIGN_OR_RETURN(const int64_t value, Integer(object, name));
  if (value < least || value > most) return Damaged(name, absl::StrCat(least, " to ", most));
  return static_cast<int>(value);
}

absl::StatusOr<const Json::object_t*> Object(const Json& object, std::string_view name) {
  const Json* member = Member(object, name);
  if (member == nullptr || !member->is_object()) return Damaged(name, "an object");
  return member->get_ptr<const Json::object_t*>();
}

absl::StatusOr<StreamChoice> ParseStreams(const Json& plan) {
  BRAID_ASSIGN_OR_RETURN(const int streams, Count(plan, "streams", 1, kMaxStreams));
  BRAID_ASSIGN_OR_RETURN(const std::string name, Text(plan, "scheduler"));
  const auto* const found = std::ranges::find(kHeuristicNames, name);
  if (found == kHeuristicNames.end()) return Damaged("scheduler", "the name of one");
  return StreamChoice{streams, static_cast<Heuristic>(found - kHeuristicNames.begin())};
}

absl::Status ParseEntry(const Json& entry, TuningEntries& entries) {
  Subject subject;
  BRAID_ASSIGN_OR_RETURN(subject.hardware, Text(entry, "hardware"));
  BRAID_ASSIGN_OR_RETURN(subject.threads, Count(entry, "threads", 0));
  BRAID_ASSIGN_OR_RETURN(subject.precision, Text(entry, "precision"));
  BRAID_ASSIGN_OR_RETURN(subject.model, Text(entry, "model"));
  Choices& choices = entries[subject];
  BRAID_ASSIGN_OR_RETURN(const Json::object_t* const kernels, Object(entry, "kernels"));
  for (const auto& [key, knobs] : *kernels) {
    if (!knobs.is_object()) return Damaged(key, "an object");
    for (const auto& knob : knobs.items()) {
      BRAID_ASSIGN_OR_RETURN(choices.kernels[key][knob.key()], Integer(knobs, knob.key()));
    }
  }
  BRAID_ASSIGN_OR_RETURN(const Json::object_t* const plans, Object(entry, "plans"));
  for (const auto& [key, plan] : *plans) {
    BRAID_ASSIGN_OR_RETURN(choices.plans[key], ParseStreams(plan));
  }
  return absl::OkStatus();
}

absl::StatusOr<std::string> Contents(const std::string& path) {
  std::error_code error;
  if (const uintmax_t size = fs::file_size(path, error); !error && size > kMaxFileBytes) {
    return Invalid(path, ": this is too large to be a tuning file");
  }
  return ReadWholeFile(path);
}

}  // namespace

absl::StatusOr<TuningEntries> ParseTuning(std::string_view text) {
  const Json root = Json::parse(text, nullptr, /*allow_exceptions=*/false);
  if (root.is_discarded()) return Invalid("the file is damaged, or is not JSON");
  if (Text(root, "format").value_or("") != kFormat) return Invalid("this is not a tuning file");
  BRAID_ASSIGN_OR_RETURN(const int version, Count(root, "version", 1));
  if (version > kTuningVersion) {
    return Unsupported("the file has version ", version, ", and this release reads up to ",
                       kTuningVersion);
  }
  const Json* list = Member(root, "entries");
  if (list == nullptr || !list->is_array()) return Damaged("entries", "a list");
  TuningEntries entries;
  for (const Json& entry : *list) BRAID_RETURN_IF_ERROR(ParseEntry(entry, entries));
  return entries;
}

std::string FormatTuning(const TuningEntries& entries) {
  Json list = Json::array();
  for (const auto& [subject, choices] : entries) {
    Json& entry = list.emplace_back();
    entry["hardware"] = subject.hardware;
    entry["threads"] = subject.threads;
    entry["precision"] = subject.precision;
    entry["model"] = subject.model;
    entry["kernels"] = choices.kernels;
    entry["plans"] = Json::object();
    for (const auto& [key, plan] : choices.plans) {
      entry["plans"][key] = {{"streams", plan.streams},
                             {"scheduler", kHeuristicNames[static_cast<int>(plan.heuristic)]}};
    }
  }
  const Json root = {
      {"format", kFormat}, {"version", kTuningVersion}, {"entries", std::move(list)}};
  return root.dump(1, ' ', false, Json::error_handler_t::replace) + "\n";
}

absl::StatusOr<TuningEntries> ReadTuning(const std::string& path) {
  BRAID_ASSIGN_OR_RETURN(const std::string text, Contents(path));
  absl::StatusOr<TuningEntries> entries = ParseTuning(text);
  if (!entries.ok()) return Annotate(path, entries.status());
  return entries;
}

absl::StatusOr<TuningEntries> ReadTuningToUpdate(const std::string& path) {
  // With the dot, this fails for a parent that is no folder.
  if (access((TargetOf(path).parent_path() / ".").c_str(), W_OK) != 0) {
    return FileError(path, "write");
  }
  const absl::StatusOr<std::string> text = Contents(path);
  if (text.ok() ? text->empty() : absl::IsNotFound(text.status())) return TuningEntries();
  BRAID_RETURN_IF_ERROR(text.status());
  absl::StatusOr<TuningEntries> entries = ParseTuning(*text);
  if (entries.ok()) return entries;
  return absl::Status(entries.status().code(),
                      absl::StrCat(path, ": ", entries.status().message(),
                                   ". It is left as it is: remove it, or name another file"));
}

absl::Status UpdateTuning(const std::string& path, absl::FunctionRef<void(TuningEntries&)> change) {
  const fs::path target = TargetOf(path);
  // The lock is the folder's, since the file is replaced. Not every file system has locks.
  const int folder = open(target.parent_path().c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (folder < 0) return FileError(path, "write");
  const absl::Cleanup unlock = [folder] { close(folder); };
  while (flock(folder, LOCK_EX) != 0 && errno == EINTR) {
  }
  BRAID_ASSIGN_OR_RETURN(TuningEntries entries, ReadTuningToUpdate(path));
  change(entries);
  const std::string text = FormatTuning(entries);
  if (text.size() > kMaxFileBytes) return Invalid(path, ": the file is full: name another");
  const std::string_view whole = text;
  return WriteWholeFile(path, {&whole, 1});
}

}  // namespace braid::engine
