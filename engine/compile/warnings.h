#ifndef BRAID_ENGINE_COMPILE_WARNINGS_H_
#define BRAID_ENGINE_COMPILE_WARNINGS_H_

#include <functional>
#include <string_view>

#include "braid/session.h"

namespace braid::engine {

// Sends warnings to the options' sink, or else to standard error. It may outlive the options.
std::function<void(std::string_view)> WarningsOf(const SessionOptions& options);

}  // namespace braid::engine

#endif  // BRAID_ENGINE_COMPILE_WARNINGS_H_
