#ifndef BRAID_ENGINE_EXECUTE_TIMELINE_H_
#define BRAID_ENGINE_EXECUTE_TIMELINE_H_

#include <chrono>
#include <optional>
#include <string>
#include <vector>

#include "braid/session.h"
#include "engine/execute/profile.h"
#include "engine/execute/trace.h"

namespace braid::engine {

// When each step of one run took place. The run may have several segments or several ranks.
class Timeline {
 public:
  explicit Timeline(const RunOptions& options) : json_(options.trace), profile_(options.profile) {}

  bool wanted() const { return json_ != nullptr || profile_ != nullptr; }
  // A long loop's later iterations are left out.
  bool full() const { return steps_.size() > 1 << 20; }

  // Microseconds since the first call.
  double Now();

  // Adds a replay that has succeeded, and that began at `offset`.
  absl::Status Add(const Trace& trace, const Executable& executable, Place place,
                   double offset = 0);

  // Fills in what the run's options asked for.
  void Deliver() const;

 private:
  // For the steps from `first` on: a process for their rank, a lane for each stream, and an arrow
  // for each wait.
  void AddJson(const Executable& executable, Place place, size_t first);

  std::string* const json_;
  Profile* const profile_;
  std::optional<std::chrono::steady_clock::time_point> origin_;
  std::vector<TimedStep> steps_;
  NodeTimes nodes_;
  std::vector<std::string> entries_;  // In Chrome's trace format.
};

}  // namespace braid::engine

#endif  // BRAID_ENGINE_EXECUTE_TIMELINE_H_
