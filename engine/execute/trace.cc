#include "engine/execute/trace.h"

namespace braid::engine {

absl::StatusOr<Trace> Trace::Create(Device& device, const Executable& executable) {
  Trace trace;
  trace.events_.resize(2 * executable.program.steps.size() + 1);
  for (std::unique_ptr<Event>& event : trace.events_) {
    BRAID_ASSIGN_OR_RETURN(event, device.CreateEvent(/*timed=*/true));
  }
  return trace;
}

absl::Status Trace::Begin(std::span<Context* const> contexts) const {
  for (Context* context : contexts) {
    BRAID_RETURN_IF_ERROR(context == contexts[0] ? context->Record(origin())
                                                 : context->Wait(origin()));
  }
  return absl::OkStatus();
}

}  // namespace braid::engine
