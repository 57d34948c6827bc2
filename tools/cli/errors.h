#ifndef BRAID_TOOLS_CLI_ERRORS_H_
#define BRAID_TOOLS_CLI_ERRORS_H_

#include <string_view>

#include "absl/strings/str_cat.h"  // IWYU pragma: export
#include "braid/braid.h"           // IWYU pragma: export

namespace braid::cli {

template <class... Parts>
Status Invalid(const Parts&... parts) {
  return {StatusCode::kInvalidArgument, absl::StrCat(parts...)};
}

// A failure with "`context`: " before its message. Success stays success.
inline Status Annotate(std::string_view context, const Status& status) {
  if (status.ok()) return status;
  return {status.code(), absl::StrCat(context, ": ", status.message())};
}

template <class T>
StatusOr<T> Annotate(std::string_view context, StatusOr<T> result) {
  if (result.ok()) return result;
  return Annotate(context, result.status());
}

}  // namespace braid::cli

#endif  // BRAID_TOOLS_CLI_ERRORS_H_
