#ifndef BRAID_ENGINE_EXECUTE_PROFILE_H_
#define BRAID_ENGINE_EXECUTE_PROFILE_H_

#include <array>
#include <map>
#include <span>
#include <string>

#include "braid/profile.h"
#include "engine/core/place.h"

namespace braid::engine {

struct TimedStep {
  std::string op;
  int rank = 0;
  int stream = 0;
  Place place = {};
  Role role = Role::kCompute;
  double from = 0;  // In microseconds, on its rank's clock.
  double to = 0;
};

// Adds the steps of one run.
void AddRun(std::span<const TimedStep> steps, Profile& profile);

// Sums steps by node. A decomposition's parts share a name, so what they compute tells them apart.
class NodeTimes {
 public:
  void Add(const Profile::Node& node);
  void AddTo(Profile& profile) const;

 private:
  std::map<std::array<std::string, 3>, Profile::Node> nodes_;
};

}  // namespace braid::engine

#endif  // BRAID_ENGINE_EXECUTE_PROFILE_H_
