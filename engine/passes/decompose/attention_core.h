// What ONNX's Attention and ONNX Runtime's operators share, once their heads are split.

#ifndef BRAID_ENGINE_PASSES_DECOMPOSE_ATTENTION_CORE_H_
#define BRAID_ENGINE_PASSES_DECOMPOSE_ATTENTION_CORE_H_

#include <cstdint>
#include <optional>

#include "engine/passes/decompose/term.h"

namespace braid::engine {

// What hides keys from queries, as in FusedAttention.
struct KeyMasks {
  std::optional<Term> bias = {};  // These two broadcast to the scores.
  std::optional<Term> keep = {};
  std::optional<Term> offsets = {};  // These two are int64, for each sequence or for all.
  std::optional<Term> lengths = {};
  bool is_causal = false;
  int64_t window = 0;
  bool zero_empty_rows = false;
};

struct AttentionCore {
  Term q;  // All three are [batch, heads, tokens, size].
  Term k;
  Term v;
  KeyMasks masks = {};
  Dim head_size = 0;
  std::optional<float> scale = {};  // By default, 1 / sqrt(head_size).

  // Unless k has one head or as many as q, this is set, to the shape of `bias` or `keep` if any.
  std::optional<Dims> grouped_mask = {};

  // No kernel has these.
  float softcap = 0;
  bool softmax_in_double = false;
  // For the node's output 3: a qk_matmul_output_mode, or 4 for mode 2 with hidden scores as zeros.
  std::optional<int64_t> scores_stage = {};
  std::optional<Term> sinks = {};  // For each head, the score of one more key, whose value is 0.
};

// Gives [batch, heads, queries, size], by one FusedAttention where that can compute it.
Term Attend(AttentionCore core);

absl::Status DecomposeFusedAttention(Decomposer& out);

// The tokens of [batch, heads, tokens, size] that `picks`, of [batch, count], names.
Term PickTokens(const Term& all, const Term& picks);

}  // namespace braid::engine

#endif  // BRAID_ENGINE_PASSES_DECOMPOSE_ATTENTION_CORE_H_
