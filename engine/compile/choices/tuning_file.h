// The tuning file. docs/guide/tuning.md describes the format.

#ifndef BRAID_ENGINE_COMPILE_CHOICES_TUNING_FILE_H_
#define BRAID_ENGINE_COMPILE_CHOICES_TUNING_FILE_H_

#include <map>
#include <string>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "engine/compile/choices/choices.h"
#include "engine/core/status.h"

namespace braid::engine {

inline constexpr int kTuningVersion = 1;

using TuningEntries = std::map<Subject, Choices>;

// Reads this version and every earlier one.
absl::StatusOr<TuningEntries> ParseTuning(std::string_view text);
std::string FormatTuning(const TuningEntries& entries);

// The errors of all that follow begin with the path.
absl::StatusOr<TuningEntries> ReadTuning(const std::string& path);

// The entries of a file that is about to be added to: none if it is absent or empty. Fails if
// replacing it would lose anything, or if its folder cannot be written.
absl::StatusOr<TuningEntries> ReadTuningToUpdate(const std::string& path);

// Replaces the file whole, or leaves it as it was. Updates take turns, also among processes.
absl::Status UpdateTuning(const std::string& path, absl::FunctionRef<void(TuningEntries&)> change);

}  // namespace braid::engine

#endif  // BRAID_ENGINE_COMPILE_CHOICES_TUNING_FILE_H_
