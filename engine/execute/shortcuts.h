// Lets steps use a caller's tensors where they lie on a GPU, with the plan that would copy them.
//
// A temporary that moves onto the caller's memory only leaves its bytes of the arena unused, so the
// plan's waits still suffice. A step that would have overwritten it in place writes those instead.

#ifndef BRAID_ENGINE_EXECUTE_SHORTCUTS_H_
#define BRAID_ENGINE_EXECUTE_SHORTCUTS_H_

#include <vector>

#include "engine/execute/executable.h"
#include "engine/execute/frame.h"

namespace braid::engine {

std::vector<Executable::Shortcut> FindShortcuts(const Workload& workload);

// Whether launching the body's steps costs about as little as launching a recording of them.
bool HasShortBody(const Executable& executable);

// Settles this run's `targets`, and moves the `bases` of their temporaries. Once for each run,
// on the device at `place`.
void TakeShortcuts(const Executable& executable, Place place, Frame& frame);

}  // namespace braid::engine

#endif  // BRAID_ENGINE_EXECUTE_SHORTCUTS_H_
