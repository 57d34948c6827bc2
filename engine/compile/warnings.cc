#include "engine/compile/warnings.h"

#include <iostream>

#include "absl/strings/str_cat.h"
#include "engine/core/printable.h"

namespace braid::engine {

std::function<void(std::string_view)> WarningsOf(const SessionOptions& options) {
  if (options.log) return std::bind_front(options.log, LogLevel::kWarning);
  return [](std::string_view text) {
    std::cerr << absl::StrCat("braid: warning: ", PrintableLines(text), "\n");
  };
}

}  // namespace braid::engine
