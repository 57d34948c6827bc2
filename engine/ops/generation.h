// The operators of a generator's step. docs/internals/generator.md says how they work together.

#ifndef BRAID_ENGINE_OPS_GENERATION_H_
#define BRAID_ENGINE_OPS_GENERATION_H_

#include <string_view>

namespace braid::engine {

// Puts each token's key and value in its block. The result is the very bytes of the cache.
inline constexpr std::string_view kWriteKvBlocksOp = "WriteKvBlocks";
// Each token attends to those of its conversation up to itself, or to the last "window" of them. It
// gives float32 [tokens, heads, "value_size"], and multiplies the scores by "scale".
inline constexpr std::string_view kPagedAttentionOp = "PagedAttention";

// Both have the attributes of portable::KvLayout, and trust their indices.
struct PagedOperand {
  enum : int {
    kCache,      // [blocks, elements] of unsigned integers, each the bits of a float.
    kVectors,    // float32 [tokens, heads, "key_size"]: the keys to write, or the queries.
    kPositions,  // int64 [tokens]. A token with a negative one is padding, and its result is 0.
    kRows,       // int64 [tokens], of the tables. A row's tokens are neighbours, in their order.
    kTables,     // int32 [conversations, blocks].
    kValues,     // float32 [tokens, heads, "value_size"], to write.
    kCount,
  };
};

// Gives an int64 token for each row of logits, or -1 if their maximum is not a finite number.
inline constexpr std::string_view kSampleTokensOp = "SampleTokens";
struct SampleOperand {
  enum : int {
    kLogits,    // float32 [rows, vocabulary].
    kSettings,  // float32 [rows, 5]: penalty, temperature, top-k, top-p and a uniform draw.
    kSeen,      // uint8 [rows, bytes]: a bit for each token to penalize, the low bits first.
    kCount,
  };
};

}  // namespace braid::engine

#endif  // BRAID_ENGINE_OPS_GENERATION_H_
