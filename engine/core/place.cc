#include "engine/core/place.h"

#include <array>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "engine/core/nearest.h"

namespace braid::engine {
namespace {

std::string Suggestion(std::string_view typed) {
  const size_t last_letter = typed.find_last_not_of("0123456789");
  const std::string_view digits = typed.substr(last_letter + 1);
  const std::string index = digits.empty() ? "" : absl::StrCat(":", digits);
  // One letter away from "cpu", but not meant as that.
  if (absl::StartsWithIgnoreCase(typed, "gpu")) {
    return absl::StrCat("; did you mean \"cuda", index, "\"?");
  }
  return DidYouMean(typed, std::array{"cpu" + index, "cuda" + index});
}

}  // namespace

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
  return Invalid("\"", text, "\" is not a device: expected cpu, cpu:N or cuda:N", Suggestion(text));
}

std::string Place::ToString() const { return absl::StrCat(DeviceKindName(kind), ":", index); }

std::string_view RoleName(Role role) {
  if (role == Role::kCompute || role == Role::kFallback) return "compute";
  return role == Role::kCommunication ? "communication" : "copy";
}

}  // namespace braid::engine
