#ifndef BRAID_ENGINE_GENERATION_DECODER_H_
#define BRAID_ENGINE_GENERATION_DECODER_H_

#include <cstdint>
#include <optional>
#include <vector>

#include "engine/core/status.h"
#include "engine/graph/graph.h"
#include "engine/ops/caches.h"
#include "engine/passes/passes.h"

namespace braid::engine {

// A run of a decoder on one conversation: `count` tokens that follow `past` others.
struct Lengths {
  // Nothing if the extent depends on more than these.
  std::optional<int64_t> Of(const Dim& extent) const;
  std::optional<Shape> Of(const std::optional<Dims>& shape) const;

  int64_t past = 0;
  int64_t count = 0;
};

// A decoder's graph, simplified and inferred for one conversation. Its shapes depend on Lengths.
struct Decoder {
  // What a value depends on. Each kind may also read the ones before it.
  enum class Source : char {
    kWeights,
    kExtents,    // Inference has its elements, in terms of Lengths.
    kPositions,  // The mask, the position ids, or extents by a way that inference does not follow.
    kTokens,     // The token ids, or the KV cache.
  };

  const Node* Producer(ValueId id) const {
    return producers[id] >= 0 ? &graph.nodes[producers[id]] : nullptr;
  }
  // The axis whose extent is the count of tokens, if the other extents are fixed.
  std::optional<int64_t> TokenAxis(ValueId id) const;

  Graph graph = {};
  ValueId ids = kNoValue;
  ValueId mask = kNoValue;  // These two may be missing.
  ValueId positions = kNoValue;
  ValueId logits = kNoValue;
  int64_t vocabulary = 0;
  std::vector<Cache> caches = {};
  std::vector<Source> sources = {};  // These two are by value.
  std::vector<int> producers = {};
};

// Finds what a decoder's inputs are. Its arguments must outlive it.
class DecoderReader {
 public:
  static absl::StatusOr<DecoderReader> Create(const Graph& source, const Evaluator& evaluate,
                                              const Target& target);

  // The mask and the position ids look alike, so there may be two ways to take the inputs. At most
  // one passes the checks that follow. The likelier comes first.
  int readings() const { return others_.empty() ? 1 : 2; }
  absl::StatusOr<Decoder> Read(int reading) const;

  // Whether an If chooses between a branch for prompts and one for further tokens.
  bool is_merged() const { return is_merged_; }
  // The former, with the inputs that Read found.
  absl::StatusOr<Decoder> ReadPromptBranch(const Decoder& further) const;

 private:
  DecoderReader(const Graph& source, const Evaluator& evaluate, const Target& target)
      : source_(source), evaluate_(evaluate), target_(target) {}

  absl::StatusOr<Graph> Branch(bool has_past) const;
  absl::Status Settle(Graph& graph) const;
  absl::Status FindRoles();

  const Graph& source_;
  const Evaluator& evaluate_;
  const Target& target_;
  Graph graph_;
  bool is_merged_ = false;
  int logits_ = 0;  // These are positions among the outputs and the inputs.
  int ids_ = 0;
  std::vector<int> others_;
};

}  // namespace braid::engine

#endif  // BRAID_ENGINE_GENERATION_DECODER_H_
