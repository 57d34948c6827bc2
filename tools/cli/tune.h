#ifndef BRAID_TOOLS_CLI_TUNE_H_
#define BRAID_TOOLS_CLI_TUNE_H_

#include <string>

#include "braid/braid.h"
#include "tools/cli/options.h"

namespace braid::cli {

struct ModelTuning {
  TuneReport report;
  std::string file;
  double seconds = 0;

  double speedup() const { return report.default_ms / report.tuned_ms; }
};

// Shows its progress on standard error.
StatusOr<ModelTuning> TuneModel(const Options& given);

}  // namespace braid::cli

#endif  // BRAID_TOOLS_CLI_TUNE_H_
