#ifndef BRAID_ENGINE_CORE_PLACE_H_
#define BRAID_ENGINE_CORE_PLACE_H_

#include <compare>
#include <string>
#include <string_view>

#include "engine/core/status.h"

namespace braid::engine {

enum class DeviceKind { kCpu, kCuda };

std::string_view DeviceKindName(DeviceKind kind);

// Where memory lives. A place says nothing about order: that is a stream's job.
struct Place {
  DeviceKind kind = DeviceKind::kCpu;
  int index = 0;

  // Reads "cpu", "cpu:1" or "cuda:0".
  static absl::StatusOr<Place> Parse(std::string_view text);
  std::string ToString() const;

  auto operator<=>(const Place&) const = default;
};

// What a stream is for. kFallback is the CPU computing for a device that lacks a kernel.
enum class Role { kCompute, kCommunication, kCopy, kFallback };

std::string_view RoleName(Role role);

}  // namespace braid::engine

#endif  // BRAID_ENGINE_CORE_PLACE_H_
