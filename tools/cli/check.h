#ifndef BRAID_TOOLS_CLI_CHECK_H_
#define BRAID_TOOLS_CLI_CHECK_H_

#include <string>

#include "braid/braid.h"
#include "tools/cli/options.h"
#include "tools/cli/processes.h"

namespace braid::cli {

struct CheckResult {
  std::string name;  // The folder's own name.
  Status status;
};

// Runs `model.onnx` on every `test_data_set_N` beside it, in order on one session, and compares the
// outputs. A GPU that captures plans then does it all again. A folder with nothing to compare
// fails.
CheckResult CheckFolder(const std::string& folder, const SessionOptions& options,
                        const Tolerance& tolerance, const Processes& processes = {});

}  // namespace braid::cli

#endif  // BRAID_TOOLS_CLI_CHECK_H_
