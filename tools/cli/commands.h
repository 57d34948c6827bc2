// The subcommands. Each prints its results on standard output and leaves a failure to its caller.
// A failure that the results already show has no message.

#ifndef BRAID_TOOLS_CLI_COMMANDS_H_
#define BRAID_TOOLS_CLI_COMMANDS_H_

#include "braid/braid.h"
#include "tools/cli/options.h"

namespace braid::cli {

Status RunCommand(const Options& options);
Status BenchCommand(const Options& options);
Status GenerateCommand(const Options& options);
Status CheckCommand(const Options& options);
Status InferCommand(const Options& options);
Status PlanCommand(const Options& options);
Status TuneCommand(const Options& options);
Status VerifyCommand(const Options& options);
Status DevicesCommand(const Options& options);

}  // namespace braid::cli

#endif  // BRAID_TOOLS_CLI_COMMANDS_H_
