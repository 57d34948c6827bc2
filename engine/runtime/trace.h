#ifndef BRAID_ENGINE_RUNTIME_TRACE_H_
#define BRAID_ENGINE_RUNTIME_TRACE_H_

#include <chrono>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "engine/runtime/executable.h"

namespace braid::engine {

// The events of one run, which may have several segments.
struct Timeline {
  std::chrono::steady_clock::time_point origin = {};  // When the first of them began.
  std::vector<std::string> entries = {};
};

// Timed events around every step of one run, on the device's own clock.
class Trace {
 public:
  static absl::StatusOr<Trace> Create(Device& device, const Executable& executable);

  // Queues the moment that times count from, before anything else on the run's streams.
  absl::Status Begin(std::span<Context* const> contexts) const;

  Event& start(int task) const { return *events_[2 * static_cast<size_t>(task)]; }
  Event& end(int task) const { return *events_[2 * static_cast<size_t>(task) + 1]; }

  // Appends the events of a run that has succeeded: a process for its rank, a lane for each stream,
  // and an arrow for each wait. It began `offset` microseconds into the timeline.
  absl::Status AddEvents(const Executable& executable, Place place,
                         std::vector<std::string>& entries, double offset = 0) const;
  // Chrome trace JSON.
  static std::string ToJson(const std::vector<std::string>& entries);

 private:
  Event& origin() const { return *events_.back(); }

  std::vector<std::unique_ptr<Event>> events_;
};

}  // namespace braid::engine

#endif  // BRAID_ENGINE_RUNTIME_TRACE_H_
