// Inside the engine, failures are abseil's. These functions convert at the public boundary.

#ifndef BRAID_ENGINE_CORE_STATUS_H_
#define BRAID_ENGINE_CORE_STATUS_H_

#include <new>
#include <string_view>
#include <utility>

#include "absl/status/status.h"    // IWYU pragma: export
#include "absl/status/statusor.h"  // IWYU pragma: export
#include "absl/strings/str_cat.h"  // IWYU pragma: export
#include "braid/status.h"          // IWYU pragma: export

namespace braid::engine {

template <class... Parts>
absl::Status Invalid(const Parts&... parts) {
  return absl::InvalidArgumentError(absl::StrCat(parts...));
}

template <class... Parts>
absl::Status Unsupported(const Parts&... parts) {
  return absl::UnimplementedError(absl::StrCat(parts...));
}

// A failure with "`context`: " before its message. OK stays OK.
absl::Status Annotate(std::string_view context, const absl::Status& status);

braid::Status ToPublic(const absl::Status& status);
absl::Status FromPublic(const braid::Status& status);

// Calls `work`, which returns a status or a StatusOr. A failed allocation becomes its failure.
template <class Work>
auto CatchOutOfMemory(const Work& work) -> decltype(work()) {
  try {
    return work();
  } catch (const std::bad_alloc&) {
    return absl::ResourceExhaustedError("out of host memory");
  }
}

template <class T>
braid::StatusOr<T> ToPublic(absl::StatusOr<T> result) {
  if (!result.ok()) return ToPublic(result.status());
  return *std::move(result);
}

template <class T>
absl::StatusOr<T> FromPublic(braid::StatusOr<T> result) {
  if (!result.ok()) return FromPublic(result.status());
  return *std::move(result);
}

}  // namespace braid::engine

#endif  // BRAID_ENGINE_CORE_STATUS_H_
