#ifndef BRAID_ENGINE_EXECUTE_TRACE_H_
#define BRAID_ENGINE_EXECUTE_TRACE_H_

#include <memory>
#include <span>
#include <vector>

#include "engine/execute/executable.h"

namespace braid::engine {

// Timed events around every step of one run, on the device's own clock.
class Trace {
 public:
  static absl::StatusOr<Trace> Create(Device& device, const Executable& executable);

  // Queues the moment that times count from, before anything else on the run's streams.
  absl::Status Begin(std::span<Context* const> contexts) const;

  Event& start(int task) const { return *events_[2 * static_cast<size_t>(task)]; }
  Event& end(int task) const { return *events_[2 * static_cast<size_t>(task) + 1]; }

  // Once the run has succeeded.
  absl::StatusOr<double> MicrosecondsTo(const Event& event) const {
    return event.MicrosecondsSince(origin());
  }

 private:
  Event& origin() const { return *events_.back(); }

  std::vector<std::unique_ptr<Event>> events_;
};

}  // namespace braid::engine

#endif  // BRAID_ENGINE_EXECUTE_TRACE_H_
