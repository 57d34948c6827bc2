// Files that are read and written in one piece. Errors name the path.

#ifndef BRAID_ENGINE_CORE_WHOLE_FILE_H_
#define BRAID_ENGINE_CORE_WHOLE_FILE_H_

#include <filesystem>
#include <span>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace braid::engine {

// Only a regular file. One that is absent is kNotFound.
absl::StatusOr<std::string> ReadWholeFile(const std::string& path);

// Replaces the file by the parts, one after another. Whatever happens meanwhile, even to the
// machine, the path names the old contents or the new. A process that is killed leaves no other
// file on a local file system; on others, a later write removes it.
absl::Status WriteWholeFile(const std::string& path, std::span<const std::string_view> parts);

// What that replaces: the file that a symbolic link names, and not the link.
std::filesystem::path TargetOf(const std::string& path);

// For the failure in `errno`. The action is "read" or "write".
absl::Status FileError(const std::string& path, std::string_view action);

}  // namespace braid::engine

#endif  // BRAID_ENGINE_CORE_WHOLE_FILE_H_
