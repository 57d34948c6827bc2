// Every error here begins with the path.

#ifndef BRAID_TOOLS_CLI_FILES_H_
#define BRAID_TOOLS_CLI_FILES_H_

#include <initializer_list>
#include <string>
#include <string_view>

#include "braid/braid.h"

namespace braid::cli {

// The contents of a regular file or a pipe.
StatusOr<std::string> ReadFile(const std::string& path);

// Writes the parts one after another. A file is replaced whole or left as it was; a pipe or a
// device such as /dev/stdout is written in place.
Status WriteFile(const std::string& path, std::initializer_list<std::string_view> parts);

// Makes a folder and its parents, unless they exist.
Status MakeFolder(const std::string& path);

}  // namespace braid::cli

#endif  // BRAID_TOOLS_CLI_FILES_H_
