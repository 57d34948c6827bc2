#ifndef BRAID_TOOLS_CLI_GENERATE_H_
#define BRAID_TOOLS_CLI_GENERATE_H_

#include <cstdint>
#include <string>

#include "braid/braid.h"
#include "tools/cli/options.h"

namespace braid::cli {

StatusOr<Generation> Generate(const Options& options);

struct GenerationBench {
  std::string device;
  int conversations = 1;
  int64_t prompt = 0;  // These two are the tokens of each.
  int64_t tokens = 0;
  double load_ms = 0;
  // These three are medians of the runs.
  double prompt_tokens_per_second = 0;
  double tokens_per_second = 0;
  double first_token_ms = 0;  // The mean over the conversations.
  GeneratorStats stats = {};
  int64_t peak_rss_bytes = 0;
};

StatusOr<GenerationBench> BenchGeneration(const Options& options);

}  // namespace braid::cli

#endif  // BRAID_TOOLS_CLI_GENERATE_H_
