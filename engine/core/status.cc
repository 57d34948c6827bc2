#include "engine/core/status.h"

#include <cstdio>
#include <cstdlib>
#include <ostream>
#include <string>

#include "engine/core/printable.h"

namespace braid {

std::ostream& operator<<(std::ostream& out, const Status& status) {
  return status.ok() ? out << "OK" : out << status.message();
}

void internal::AbortOnMissingValue(const Status& status) {
  std::fprintf(stderr, "braid: read the value of a failed result: %s\n", status.message().c_str());
  std::abort();
}

namespace engine {
namespace {

StatusCode PublicCode(absl::StatusCode code) {
  switch (code) {
    case absl::StatusCode::kOk:
    case absl::StatusCode::kCancelled:
    case absl::StatusCode::kInvalidArgument:
    case absl::StatusCode::kDeadlineExceeded:
    case absl::StatusCode::kNotFound:
    case absl::StatusCode::kResourceExhausted:
    case absl::StatusCode::kFailedPrecondition:
    case absl::StatusCode::kOutOfRange:
    case absl::StatusCode::kUnimplemented:
    case absl::StatusCode::kUnavailable:
      return static_cast<StatusCode>(code);
    case absl::StatusCode::kAborted:
      return StatusCode::kUnavailable;
    case absl::StatusCode::kDataLoss:
    case absl::StatusCode::kPermissionDenied:
      return StatusCode::kInvalidArgument;
    default:
      return StatusCode::kInternal;
  }
}

}  // namespace

absl::Status Annotate(std::string_view context, const absl::Status& status) {
  if (status.ok()) return status;
  return {status.code(), absl::StrCat(context, ": ", status.message())};
}

braid::Status ToPublic(const absl::Status& status) {
  return {PublicCode(status.code()), PrintableLines(status.message())};
}

absl::Status FromPublic(const braid::Status& status) {
  return {static_cast<absl::StatusCode>(status.code()), status.message()};
}

}  // namespace engine
}  // namespace braid
