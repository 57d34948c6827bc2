#include "engine/execute/executable.h"

#include <algorithm>
#include <utility>

#include "engine/execute/shortcuts.h"
#include "engine/plan/planner.h"
#include "engine/plan/verifier.h"

namespace braid::engine {

Executable::Executable(Program lowered, std::shared_ptr<const Arrangement> decided)
    : program(std::move(lowered)),
      arrangement(std::move(decided)),
      event_of(program.steps.size(), kNoEvent),
      shortcuts(FindShortcuts(program.workload)),
      shortcut_of(program.steps.size(), kNoShortcut) {
  for (int i = 0; i < std::ssize(shortcuts); ++i) shortcut_of[shortcuts[i].task] = i;
  for (const std::vector<int>& waits : arrangement->waits) {
    for (int task : waits) {
      if (event_of[task] == kNoEvent) event_of[task] = events++;
    }
  }
  for (const Program::Step& step : program.steps) {
    operands += step.inputs.size() + step.outputs.size();
  }
}

std::span<const int> Executable::TasksOf(Phase phase) const {
  return std::ranges::equal_range(arrangement->schedule.order, phase, {},
                                  [&](int task) { return program.workload.tasks[task].phase; });
}

Plan Executable::Describe(const Device& device) const {
  return DescribePlan(program.workload, *arrangement, device.place(), device.rates());
}

absl::StatusOr<Executable> MakeVerified(Program program,
                                        std::shared_ptr<const Arrangement> arrangement,
                                        const Device& device) {
  Executable executable(std::move(program), std::move(arrangement));
  if (const absl::Status status = VerifyOwnRanks(executable.Describe(device)); !status.ok()) {
    return absl::InternalError(absl::StrCat("Braid made an unsafe plan: ", status.message()));
  }
  return executable;
}

}  // namespace braid::engine
