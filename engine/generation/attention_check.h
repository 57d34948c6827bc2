#ifndef BRAID_ENGINE_GENERATION_ATTENTION_CHECK_H_
#define BRAID_ENGINE_GENERATION_ATTENTION_CHECK_H_

#include <cstdint>
#include <span>

#include "engine/device/device.h"
#include "engine/generation/attention_layers.h"

namespace braid::engine {

// Shows that each layer computes causal attention with its scale, and finds its window. Its masks
// and its order of heads may be spelled in any way, since each distinct layer is run and compared.
// Without `on_prompts`, it is only given one token at a time.
absl::Status CheckAttention(const Decoder& decoder, std::span<const Backend> backends,
                            int64_t context, bool on_prompts, std::span<AttentionLayer> layers);

// For a graph that has no KV cache to read: each softmax hides exactly the later tokens.
absl::Status CheckCausal(const Decoder& decoder, std::span<const Backend> backends);

}  // namespace braid::engine

#endif  // BRAID_ENGINE_GENERATION_ATTENTION_CHECK_H_
