#include "engine/compile/choices/tuned_chooser.h"

#include <algorithm>

#include "engine/compile/choices/keys.h"
#include "engine/compile/choices/tuning_file.h"

namespace braid::engine {
namespace {

constexpr std::string_view kConsequence = "; using the defaults";

// The first way in which all the entries differ from the subject.
std::string Mismatch(const TuningEntries& entries, const Subject& subject) {
  int consensus = 0;
  for (const auto& [other, choices] : entries) {
    if (other.hardware != subject.hardware) continue;
    const bool same_threads = other.threads == subject.threads;
    consensus = std::max(consensus, !same_threads ? 1 : other.model != subject.model ? 2 : 3);
  }
  if (consensus == 0) return absl::StrCat("this hardware (", subject.hardware, ")");
  if (consensus == 1) return absl::StrCat("this hardware with threads = ", subject.threads);
  return consensus == 2 ? "this model" : absl::StrCat("this model in ", subject.precision);
}

}  // namespace

std::shared_ptr<TunedChooser> TunedChooser::Load(const std::string& path, const Subject& subject,
                                                 const Warn& warn) {
  absl::StatusOr<TuningEntries> entries = ReadTuning(path);
  if (!entries.ok()) {
    warn(absl::StrCat("tuning file ", entries.status().message(), kConsequence));
    return nullptr;
  }
  const Warn about_file = [warn, path](std::string_view cause) {
    warn(absl::StrCat("tuning file ", path, ": ", cause, kConsequence));
  };
  const auto found = entries->find(subject);
  if (found == entries->end()) {
    about_file(absl::StrCat("nothing in it is for ", Mismatch(*entries, subject)));
    return nullptr;
  }
  return std::make_shared<TunedChooser>(std::move(found->second), about_file);
}

std::optional<int64_t> TunedChooser::Find(std::string_view key, std::string_view knob) const {
  const auto kernel = choices_.kernels.find(key);
  if (kernel == choices_.kernels.end()) return std::nullopt;
  const auto value = kernel->second.find(knob);
  return value != kernel->second.end() ? std::optional(value->second) : std::nullopt;
}

int64_t TunedChooser::Choose(const PrepareContext& kernel, const Knob& knob) {
  if (choices_.kernels.empty()) return knob.preferred;
  const std::optional<int64_t> value = Find(KernelKey(kernel), knob.name);
  if (!value) return knob.preferred;
  if (*value >= knob.least && *value <= knob.most) return *value;
  if (const Warn warn = std::exchange(warn_, nullptr)) {
    warn(absl::StrCat("\"", knob.name, "\" of ", kernel.node().Label(), " is ", *value,
                      ", but must be from ", knob.least, " to ", knob.most));
  }
  return knob.preferred;
}

PlannerOptions TunedChooser::Adjust(const Workload& workload, PlannerOptions options) {
  if (options.streams > 0 || choices_.plans.empty()) return options;
  if (const auto plan = choices_.plans.find(WorkloadKey(workload)); plan != choices_.plans.end()) {
    options.streams = plan->second.streams;
    options.heuristic = plan->second.heuristic;
  }
  return options;
}

}  // namespace braid::engine
