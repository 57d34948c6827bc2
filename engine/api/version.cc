#include "braid/version.h"

#include "engine/device/device.h"

namespace braid {

std::string_view Version() { return BRAID_VERSION; }

std::vector<std::string> BuiltInBackEnds() {
  std::vector<std::string> names;
  for (const engine::Backend& backend : engine::LinkedBackends()) {
    names.emplace_back(engine::DeviceKindName(backend.kind));
  }
  return names;
}

}  // namespace braid
