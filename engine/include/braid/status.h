#ifndef BRAID_STATUS_H_
#define BRAID_STATUS_H_

#include <iosfwd>
#include <optional>
#include <string>
#include <utility>

namespace braid {

// The numbers are those of abseil's and gRPC's canonical codes.
enum class StatusCode {
  kOk = 0,
  kCancelled = 1,           // A run that was asked to stop.
  kInvalidArgument = 3,     // A malformed model, or inputs that do not suit it.
  kDeadlineExceeded = 4,    // A run, or a wait for another rank, that outlasted the timeout.
  kNotFound = 5,            // A missing file.
  kResourceExhausted = 8,   // A failed allocation, or a memory limit that cannot be met.
  kFailedPrecondition = 9,  // A plan that is not safe to run, or ranks that disagree.
  kOutOfRange = 11,         // Data that an operator cannot use, such as a bad index.
  kUnimplemented = 12,      // An operator or type that Braid lacks.
  kInternal = 13,           // A fault in Braid or in a library below it.
  kUnavailable = 14,        // A device or rank that is absent or lost.
};

// Success, or a failure and its cause.
class [[nodiscard]] Status {
 public:
  Status() = default;
  Status(StatusCode code, std::string message) : code_(code), message_(std::move(message)) {}

  bool ok() const { return code_ == StatusCode::kOk; }
  StatusCode code() const { return code_; }
  const std::string& message() const { return message_; }

 private:
  StatusCode code_ = StatusCode::kOk;
  std::string message_;
};

// Prints "OK", or the message.
std::ostream& operator<<(std::ostream& out, const Status& status);

namespace internal {
[[noreturn]] void AbortOnMissingValue(const Status& status);
}  // namespace internal

// A value, or the reason that there is none. Reading the value of a failure prints that reason and
// ends the program.
template <class T>
class [[nodiscard]] StatusOr {
 public:
  // NOLINTBEGIN(google-explicit-constructor): functions return either side as it is.
  StatusOr(const T& value) : value_(value) {}
  StatusOr(T&& value) : value_(std::move(value)) {}
  StatusOr(Status failure) : status_(std::move(failure)) {
    if (status_.ok()) status_ = {StatusCode::kInternal, "a StatusOr was made without a value"};
  }
  // NOLINTEND(google-explicit-constructor)

  bool ok() const { return value_.has_value(); }
  const Status& status() const { return status_; }

  T& value() & { return Unwrap(*this); }
  const T& value() const& { return Unwrap(*this); }
  T&& value() && { return std::move(Unwrap(*this)); }

  T& operator*() & { return value(); }
  const T& operator*() const& { return value(); }
  T&& operator*() && { return std::move(value()); }
  T* operator->() { return &value(); }
  const T* operator->() const { return &value(); }

 private:
  template <class Self>
  static auto& Unwrap(Self& self) {
    if (!self.value_.has_value()) internal::AbortOnMissingValue(self.status_);
    return *self.value_;
  }

  Status status_;
  std::optional<T> value_;
};

}  // namespace braid

// Returns the status `expression` from the calling function unless it is OK.
#define BRAID_RETURN_IF_ERROR(...)                                                  \
  do {                                                                              \
    if (auto braid_status = (__VA_ARGS__); !braid_status.ok()) return braid_status; \
  } while (false)

// Assigns a StatusOr's value to `target`, which may be a declaration, or returns its failure.
#define BRAID_ASSIGN_OR_RETURN(target, ...) \
  BRAID_INTERNAL_ASSIGN(BRAID_INTERNAL_JOIN(braid_result_, __LINE__), target, __VA_ARGS__)

// NOLINTBEGIN(bugprone-macro-parentheses): `result` and `target` are declared here.
#define BRAID_INTERNAL_ASSIGN(result, target, ...) \
  auto result = (__VA_ARGS__);                     \
  if (!result.ok()) return result.status();        \
  target = *std::move(result)
// NOLINTEND(bugprone-macro-parentheses)
#define BRAID_INTERNAL_JOIN(a, b) BRAID_INTERNAL_PASTE(a, b)
#define BRAID_INTERNAL_PASTE(a, b) a##b

#endif  // BRAID_STATUS_H_
