#ifndef BRAID_ENGINE_CONTROL_CONTROL_STAGES_H_
#define BRAID_ENGINE_CONTROL_CONTROL_STAGES_H_

#include <memory>
#include <vector>

#include "engine/control/host_program.h"

namespace braid::engine {

// For an If or a Loop. `to_host` marks the outputs that the host will read.
std::unique_ptr<Stage> MakeControlStage(const Node& node, const std::vector<bool>& to_host,
                                        SegmentRunner& runner);

}  // namespace braid::engine

#endif  // BRAID_ENGINE_CONTROL_CONTROL_STAGES_H_
