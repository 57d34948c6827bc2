#ifndef BRAID_ENGINE_GENERATION_PAGED_GRAPH_H_
#define BRAID_ENGINE_GENERATION_PAGED_GRAPH_H_

#include <cstdint>
#include <span>
#include <string_view>

#include "braid/generator.h"
#include "engine/device/device.h"
#include "engine/passes/passes.h"

namespace braid::engine {

// A block of the KV cache holds this many tokens, of every layer.
inline constexpr int64_t kBlockTokens = 64;

// A decoder as one step of a generator: any conversations' tokens one after another, as if they
// were one prompt. Its attention reads a paged KV cache, which is the graph's state, and it samples
// a token after each of the tokens that are picked.
struct PagedGraph {
  // The inputs. These are for each token,
  static constexpr std::string_view kIds = "ids";
  static constexpr std::string_view kPositions = "positions";
  static constexpr std::string_view kRows = "rows";
  // this for each row,
  static constexpr std::string_view kTables = "tables";
  // and these for each pick. See PagedOperand and SampleOperand.
  static constexpr std::string_view kPicks = "picks";
  static constexpr std::string_view kSettings = "settings";
  static constexpr std::string_view kSeen = "seen";
  // The outputs. The second is there if the options ask for it.
  static constexpr std::string_view kSampled = "sampled";
  static constexpr std::string_view kLogits = "logits";

  static absl::StatusOr<PagedGraph> Of(const Graph& source, const GeneratorOptions& options,
                                       const Evaluator& evaluate, const Target& target,
                                       std::span<const Backend> backends);

  Graph graph = {};
  int64_t vocabulary = 0;
  int64_t context = 0;
  int64_t blocks = 0;
};

}  // namespace braid::engine

#endif  // BRAID_ENGINE_GENERATION_PAGED_GRAPH_H_
