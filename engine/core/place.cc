#include "engine/core/place.h"

#include "absl/strings/numbers.h"

namespace braid::engine {

std::string_view DeviceKindName(DeviceKind kind) {
  return kind == DeviceKind::kCpu ? "cpu" : "cuda";
}

absl::StatusOr<Place> Place::Parse(std::string_view text) {
  const size_t colon = text.find(':');
  for (DeviceKind kind : {DeviceKind::kCpu, DeviceKind::kCuda}) {
    if (text.substr(0, colon) != DeviceKindName(kind)) continue;
    int index = 0;
    if (colon == std::string_view::npos ||
        (absl::SimpleAtoi(text.substr(colon + 1), &index) && index >= 0)) {
      return Place{kind, index};
    }
  }
  return Invalid("\"", text, "\" is not a device: expected cpu, cpu:N or cuda:N");
}

std::string Place::ToString() const { return absl::StrCat(DeviceKindName(kind), ":", index); }

std::string_view RoleName(Role role) {
  if (role == Role::kCompute || role == Role::kFallback) return "compute";
  return role == Role::kCommunication ? "communication" : "copy";
}

}  // namespace braid::engine
