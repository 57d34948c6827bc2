#include "tools/cli/generate.h"

#include <algorithm>
#include <numeric>
#include <random>
#include <utility>
#include <vector>

#include "tools/cli/bench.h"
#include "tools/cli/errors.h"
#include "tools/cli/inputs.h"
#include "tools/cli/progress.h"
#include "tools/cli/timing.h"

namespace braid::cli {
namespace {

constexpr int64_t kDefaultTokens = 64;
constexpr int kDefaultRuns = 3;
constexpr int64_t kBlockTokens = 64;

// For so many conversations of so many tokens. The KV cache holds them all, unless a flag says
// less.
StatusOr<Generator> LoadGenerator(const Options& options, int conversations, int64_t tokens) {
  Progress progress("loading " + options.model);
  BRAID_ASSIGN_OR_RETURN(const Graph graph, LoadOnnx(options.model));
  GeneratorOptions settings = options.generation.generator;
  settings.session = SessionOptionsFor(graph, options);
  settings.max_conversations = conversations;
  settings.max_step_tokens = std::max(settings.max_step_tokens, conversations);
  settings.max_context = tokens;
  settings.kv_cache_tokens =
      conversations * ((tokens + kBlockTokens - 1) / kBlockTokens * kBlockTokens);
  progress.Set("preparing the decoder");
  return Annotate(options.model, Generator::Create(graph, settings));
}

struct Round {
  std::vector<std::vector<int64_t>> tokens;  // What each conversation generated.
  double ms = 0;
  double mean_ms = 0;  // Until one was done.
};

StatusOr<Round> RunTogether(const Generator& generator,
                            const std::vector<std::vector<int64_t>>& prompts, int64_t tokens) {
  const Stopwatch watch;
  std::vector<double> done_ms(prompts.size());
  std::vector<PendingGeneration> pending;
  pending.reserve(prompts.size());
  for (size_t i = 0; i < prompts.size(); ++i) {
    pending.push_back(generator.Submit(
        {.prompt = prompts[i],
         .max_tokens = tokens,
         .on_done = [&, i](const StatusOr<Generation>& /*outcome*/) { done_ms[i] = watch.ms(); }}));
  }
  Round round;
  Status status;
  for (const PendingGeneration& each : pending) {
    const StatusOr<Generation> generation = each.Wait();
    if (generation.ok()) round.tokens.push_back(generation->tokens);
    if (status.ok()) status = generation.status();
  }
  BRAID_RETURN_IF_ERROR(status);
  round.ms = std::ranges::max(done_ms);
  round.mean_ms = std::reduce(done_ms.begin(), done_ms.end()) / static_cast<double>(done_ms.size());
  return round;
}

}  // namespace

StatusOr<Generation> Generate(const Options& options) {
  const GenerationOptions& given = options.generation;
  GenerationRequest request = given.request;
  request.max_tokens = request.max_tokens.value_or(kDefaultTokens);
  request.seed = options.session.seed;
  if (given.has_filter && !given.has_temperature) request.temperature = 1;
  BRAID_ASSIGN_OR_RETURN(
      const Generator generator,
      LoadGenerator(options, 1, std::ssize(request.prompt) + *request.max_tokens));
  const Progress progress("generating");
  return generator.Submit(std::move(request)).Wait();
}

// Prompts and further tokens are timed apart: the second round continues the first's conversations
// from the KV cache.
StatusOr<GenerationBench> BenchGeneration(const Options& options) {
  GenerationBench bench{.device = "",
                        .conversations = std::max(options.concurrency, 1),
                        .prompt = options.generation.prompt,
                        .tokens = options.generation.request.max_tokens.value_or(kDefaultTokens)};
  const Stopwatch loading;
  BRAID_ASSIGN_OR_RETURN(const Generator generator, LoadGenerator(options, bench.conversations,
                                                                  bench.prompt + 1 + bench.tokens));
  bench.load_ms = loading.ms();
  bench.device = generator.device();
  BRAID_RETURN_IF_ERROR(CheckTimeable(bench.device, options));
  const Progress progress("timing");
  std::mt19937_64 random(options.session.seed.value_or(0));
  std::vector<double> prompt_ms;
  std::vector<double> first_token_ms;
  std::vector<double> decoding_ms;
  // The first is the warm-up.
  for (int run = -1; run < (options.runs > 0 ? options.runs : kDefaultRuns); ++run) {
    std::vector prompts(bench.conversations, std::vector<int64_t>(bench.prompt));
    for (std::vector<int64_t>& prompt : prompts) {
      for (int64_t& id : prompt) id = static_cast<int64_t>(random() % generator.vocabulary());
    }
    BRAID_ASSIGN_OR_RETURN(const Round first, RunTogether(generator, prompts, 1));
    for (size_t i = 0; i < prompts.size(); ++i) prompts[i].push_back(first.tokens[i][0]);
    BRAID_ASSIGN_OR_RETURN(
        const Round further,
        RunTogether(generator, prompts,
                    run < 0 ? std::min<int64_t>(bench.tokens, 4) : bench.tokens));
    if (run < 0) continue;
    prompt_ms.push_back(first.ms);
    first_token_ms.push_back(first.mean_ms);
    decoding_ms.push_back(further.ms);
  }
  const auto rate = [&](int64_t tokens, const std::vector<double>& ms) {
    return 1000 * static_cast<double>(bench.conversations * tokens) / Percentile(ms, 50);
  };
  bench.prompt_tokens_per_second = rate(bench.prompt, prompt_ms);
  bench.tokens_per_second = rate(bench.tokens, decoding_ms);
  bench.first_token_ms = Percentile(first_token_ms, 50);
  bench.stats = generator.stats();
  bench.peak_rss_bytes = PeakResidentBytes();
  return bench;
}

}  // namespace braid::cli
