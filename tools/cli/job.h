#ifndef BRAID_TOOLS_CLI_JOB_H_
#define BRAID_TOOLS_CLI_JOB_H_

#include <string>
#include <vector>

#include "braid/braid.h"
#include "tools/cli/options.h"
#include "tools/cli/processes.h"

namespace braid::cli {

// A model that is ready to run. The graph is gone, and with it the weights that the session does
// not need, such as other ranks' shares.
struct Job {
  Processes processes;
  Session session;
  TensorMap inputs;
  double load_ms = 0;                  // Reading the model and creating the session.
  std::vector<std::string> gradients;  // The outputs that --grad has added.
  InputDraws draws;
};

StatusOr<Job> LoadJob(const Options& options);

}  // namespace braid::cli

#endif  // BRAID_TOOLS_CLI_JOB_H_
